//! Finding and counting open runs by state, at a cost that does not grow with their number.

use super::run::{OpenRow, Run, SQL};
use super::selection::Selection;
use super::tables::SHARED;
use super::take::steps_of;
use crate::admin::clean_id;
use crate::admin::counts::{load_alone, now};
use crate::admin::state::{Count, Sample, State};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::rows::row;
use crate::store::Store;
use crate::transaction::state::Transaction;

/// Up to so many runs of a state are found in the index on `due_at`. More are sooner met along the primary key.
const FEW: u32 = 900;

row! {
    struct Found {
        id: String,
        created_at: i64,
        has_owner: bool,
        due_at: Option<i64>,
    }
}

pub(super) async fn lookup(mut tx: Transaction<'_>, store: &Store, id: &str) -> Result<Option<Run>, Error> {
    Ok(with_ids(&mut tx, store, &[clean_id(id)], 1).await?.pop())
}

pub(super) async fn page(
    mut tx: Transaction<'_>,
    store: &Store,
    state: Option<State>,
    operation: Option<&str>,
    after: Option<&str>,
    limit: u32,
) -> Result<Vec<Run>, Error> {
    let after = clean_id(after.unwrap_or_default());
    let operation = operation.map(|name| name.replace('\0', "\n"));
    let selection = Selection::new(state, now(&mut tx, store).await?);
    if state.is_some() || operation.is_some() {
        let operations = match &operation {
            Some(operation) => vec![operation.clone()],
            None => operations(&mut tx, store).await?,
        };
        let found = find(&mut tx, store, &operations, &selection, FEW).await?;
        if found.len() < FEW as usize {
            let is_wanted = |run: &Found| run.id > after && selection.contains(run.due_at, run.has_owner);
            let ids: Vec<_> = found.into_iter().filter(is_wanted).map(|run| run.id).collect();
            return with_ids(&mut tx, store, &ids, limit).await;
        }
    }
    let query = Statement::on(store.valid_table()?, const { SQL.get("page") })
        .text("after", &*after)
        .text("operation", operation.as_deref())
        .bool("has_parked", selection.has_parked)
        .int("has_owner", selection.has_owner.map(i64::from))
        .int("first", *selection.range.start())
        .int("last", *selection.range.end())
        .int("other_first", *selection.other_range.start())
        .int("other_last", *selection.other_range.end());
    load_runs(&mut tx, store, query, limit).await
}

pub(crate) async fn counts(tx: &mut Transaction<'_>, store: &Store, limit: u32) -> Result<Vec<Count>, Error> {
    let operations = operations(tx, store).await?;
    let now = now(tx, store).await?;
    let mut counts = Vec::new();
    for &state in State::ALL {
        let selection = Selection::new(Some(state), now);
        let mut sample = Sample { read: 0, matching: 0, oldest: None };
        for run in find(tx, store, &operations, &selection, limit).await? {
            sample.read += 1;
            if selection.contains(run.due_at, run.has_owner) {
                sample.matching += 1;
                sample.oldest = sample.oldest.max(Some(now.saturating_sub(run.created_at)));
            }
        }
        let mut count = Count::new("runs", state.name());
        count.add(&sample, limit);
        counts.push(count);
    }
    Ok(counts)
}

/// Steps from one operation to the next in the index.
pub(super) async fn operations(tx: &mut Transaction<'_>, store: &Store) -> Result<Vec<String>, Error> {
    row! {
        struct Next {
            operation: String,
            is_last: bool,
        }
    }
    let mut operations = Vec::<String>::new();
    loop {
        let query = Statement::on(store.valid_table()?, const { SHARED.get("next_operation") })
            .text("after", operations.last().map_or("", String::as_str));
        let next = load_alone::<Next>(tx, store, query).await?.pop();
        let has_more = next.as_ref().is_some_and(|next| !next.is_last);
        operations.extend(next.map(|next| next.operation));
        if !has_more {
            return Ok(operations);
        }
    }
}

/// Up to `limit` runs whose `due_at` fits the selection, whatever their owner.
async fn find(
    tx: &mut Transaction<'_>,
    store: &Store,
    operations: &[String],
    selection: &Selection,
    limit: u32,
) -> Result<Vec<Found>, Error> {
    let table = store.valid_table()?;
    let mut queries = Vec::new();
    if selection.has_parked {
        queries.push(Statement::on(table, const { SQL.get("never_due") }));
    }
    for range in [&selection.range, &selection.other_range] {
        if !range.is_empty() {
            let query = Statement::on(table, const { SQL.get("due_between") });
            queries.push(query.int("first", *range.start()).int("last", *range.end()));
        }
    }
    let mut found = Vec::new();
    for operation in operations {
        for query in &queries {
            let left = i64::from(limit) - i64::try_from(found.len()).unwrap_or(i64::MAX);
            if left > 0 {
                let query = query.clone().text("operation", &**operation).int("limit", left);
                found.extend(load_alone::<Found>(tx, store, query).await?);
            }
        }
    }
    Ok(found)
}

async fn with_ids(
    tx: &mut Transaction<'_>,
    store: &Store,
    ids: &[String],
    limit: u32,
) -> Result<Vec<Run>, Error> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = Statement::on(store.valid_table()?, const { SQL.get("with_ids") });
    let query = query.among_texts("ids", tx.backend(), ids.iter().map(String::as_str));
    load_runs(tx, store, query, limit).await
}

async fn load_runs(
    tx: &mut Transaction<'_>,
    store: &Store,
    selection: Statement<'_>,
    limit: u32,
) -> Result<Vec<Run>, Error> {
    let table = store.valid_table()?;
    let query = &selection.within(const { SQL.get("runs") }).int("limit", i64::from(limit));
    let runs = tx.run_alone(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            let mut runs = Vec::new();
            for run in tx.load::<OpenRow>(query.clone()).await? {
                let steps = steps_of(tx, table, run.run_key()).await?;
                runs.push(Run::new(run, &steps, store));
            }
            tx.end_implicit().await.map(|()| runs)
        })
    });
    runs.await
}
