//! Finding the runs that are due, and taking them for the completer.

use std::sync::Arc;
use std::time::Duration;

use idem_core::new_record::capped_micros;
use idem_core::random;
use idem_core::retry::Attempts;

use super::functions::Function;
use super::handover::Handover;
use super::rows::{RunRow, StepRow};
use super::tables::SHARED;
use super::take::{self, Takeover};
use super::writes::Ownership;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::records;
use crate::keys::rows::{RecordRow, duration, row};
use crate::store::Store;
use crate::transaction::state::Transaction;

row! {
    pub(super) struct DueRun {
        id: String,
        scope: String,
        has_crashed: bool,
        attempts: i64,
        until_due: i64,
    }
}

/// The runs that are due `within` this time, the earliest first. Each function gets about `limit` of them.
///
/// Each operation has its own range of an index, so parked runs and those of other operations cost nothing.
pub(super) async fn find<'f>(
    tx: &mut Transaction<'_>,
    store: &Store,
    functions: &'f [Function],
    within: Duration,
    limit: usize,
) -> Result<Vec<(&'f Function, DueRun)>, Error> {
    let query = Statement::on(store.valid_table()?, const { SHARED.get("due") })
        .int("within", capped_micros(within))
        .rough_limit("limit", limit);
    let queries: &Vec<_> =
        &functions.iter().map(|function| query.clone().text("operation", &*function.operation)).collect();
    let answers = tx
        .run_alone(store.limits().busy_timeout, |tx, _| Box::pin(tx.run_all(Vec::new(), queries.clone())))
        .await?;
    tx.end_implicit().await?;
    let mut found = Vec::new();
    for (function, rows) in functions.iter().zip(answers) {
        found.extend(rows.all::<DueRun>()?.into_iter().map(|due| (function, due)));
    }
    found.sort_by_key(|(_, due)| due.until_due);
    Ok(found)
}

/// A run that the completer now owns.
pub(super) struct Owned {
    /// As it was before.
    pub(super) run: RunRow,
    pub(super) ownership: Ownership,
    pub(super) handover: Arc<Handover>,
    /// The `traceparent` of the call that began it.
    pub(super) cause: Option<String>,
}

/// Takes those of the runs that are still due and not locked, and counts their attempts before those can crash.
pub(super) async fn take_all(
    tx: &mut Transaction<'_>,
    store: &Store,
    limits: Attempts,
    runs: &[RunKey<'_>],
) -> Result<Vec<Owned>, Error> {
    let table = store.valid_table()?;
    let locks = runs.iter().map(|&run| take::lock_query(table, run)).collect();
    let mut takeovers = Vec::new();
    for locked in tx.run_all(Vec::new(), locks).await? {
        if let Some(run) = locked.first()?.filter(RunRow::is_due) {
            takeovers.push((run.address(), Takeover::new(run, random::positive().map_err(Error::of)?)));
        }
    }

    let mut writes = Vec::new();
    let mut queries = Vec::new();
    for (address, takeover) in &takeovers {
        let run = &takeover.run;
        let attempts = run.attempts + i64::from(!limits.are_used_up(run.attempts));
        writes.push(takeover.write(table, duration(run.lease), attempts));
        queries.extend([records::lookup_query(tx.backend(), table, address), takeover.steps_query(table)]);
    }
    let mut answers = tx.run_all(writes, queries).await?.into_iter();

    let mut owned = Vec::new();
    for (address, takeover) in takeovers {
        let record = answers.next().unwrap_or_default().first::<RecordRow>()?;
        let taken = takeover.finish(tx, table, answers.next().unwrap_or_default().all()?).await?;
        let Takeover { run, ownership, .. } = takeover;
        // An operator's SQL may have deleted the key without its run.
        let Some(record) = record.filter(|record| record.run_id().as_ref() == Some(&run.id)) else {
            records::delete_run(tx, table, ownership.key(), None).await?;
            continue;
        };
        let trace = taken.steps.iter().find(|step| step.kind == StepRow::TRACE);
        let cause = trace.and_then(|step| {
            String::from_utf8(step.clone().decrypt(&address, &run.id, &store.encryption).ok()?).ok()
        });
        let handover = Handover::new(store.clone(), address, record.into_found(), taken);
        owned.push(Owned { run, ownership, handover, cause });
    }
    Ok(owned)
}
