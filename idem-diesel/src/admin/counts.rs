//! Counting records at a bounded cost, and helpers for counting and listing runs and messages.

use super::state::{Count, Sample};
use crate::backend::Backend;
use crate::driver::row::FromRow;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::sql_file::SqlFile;
use crate::store::Store;
use crate::transaction::state::Transaction;

const SQL: SqlFile = SqlFile::parse(include_str!("counts.sql"));

pub(crate) async fn records(
    tx: &mut Transaction<'_>,
    store: &Store,
    limit: u32,
) -> Result<Vec<Count>, Error> {
    let oldest = match tx.backend() {
        Backend::Sqlite => const { SQL.get("oldest_on_sqlite") },
        Backend::Postgres => const { SQL.get("oldest_on_postgres") },
        Backend::Mysql | Backend::Mariadb => const { SQL.get("oldest_on_mysql") },
    };
    let mut counts = Vec::new();
    for (state, sql) in [("stored", const { SQL.get("stored") }), ("expired", const { SQL.get("expired") })] {
        let mut count = Count::new("records", state);
        add_sample(tx, store, &mut count, Statement::on(store.valid_table()?, oldest).within(sql), limit)
            .await?;
        counts.push(count);
    }
    Ok(counts)
}

pub(crate) async fn add_sample(
    tx: &mut Transaction<'_>,
    store: &Store,
    count: &mut Count,
    query: Statement<'_>,
    limit: u32,
) -> Result<(), Error> {
    for sample in load_alone::<Sample>(tx, store, query.int("limit", i64::from(limit))).await? {
        count.add(&sample, limit);
    }
    Ok(())
}

/// The database's time, in microseconds since 1970.
pub(crate) async fn now(tx: &mut Transaction<'_>, store: &Store) -> Result<i64, Error> {
    Ok(load_alone(tx, store, Statement::new(const { SQL.get("now") })).await?.pop().unwrap_or_default())
}

/// Runs one query, and leaves no transaction of its own open.
pub(crate) async fn load_alone<T: FromRow + Send + 'static>(
    tx: &mut Transaction<'_>,
    store: &Store,
    query: Statement<'_>,
) -> Result<Vec<T>, Error> {
    let query = &query;
    let rows = tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.load(query.clone()))).await?;
    tx.end_implicit().await.map(|()| rows)
}
