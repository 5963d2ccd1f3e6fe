//! Becoming the owner of a run that is open.

use std::time::{Duration, Instant};

use idem_core::new_record::capped_micros;

use super::rows::{RunRow, StepRow};
use super::tables::SHARED;
use super::writes::Ownership;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::rows::duration;
use crate::transaction::state::Transaction;

/// A run that has just been taken, with all that it has recorded.
pub(super) struct Taken {
    pub(super) ownership: Ownership,
    pub(super) steps: Vec<StepRow>,
    /// When the completer would have taken it.
    pub(super) due_at: Option<Instant>,
    call_age: Duration,
    read_at: Instant,
}

impl Taken {
    /// How long ago the last call's request was recorded.
    pub(super) fn call_age(&self) -> Duration {
        self.call_age + self.read_at.elapsed()
    }
}

/// A query for the whole run. `selection` is what follows the table's name.
fn select<'a>(table: &Table, run: RunKey<'a>, selection: &'static str) -> Statement<'a> {
    run.bind(table, selection).within(const { SHARED.get("runs") })
}

pub(super) async fn read(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
) -> Result<Option<RunRow>, Error> {
    tx.load_first(select(table, run, const { SHARED.get("by_id") })).await
}

/// Locks the run. `None` means that it has ended, or that its owner is committing, which may be frozen.
pub(super) async fn try_lock(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
) -> Result<Option<RunRow>, Error> {
    tx.load_first(select(table, run, const { SHARED.get("unless_locked") })).await
}

pub(super) async fn steps_of(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
) -> Result<Vec<StepRow>, Error> {
    // A driver holds a whole result several times over.
    const PAGE: u8 = 32;
    let mut steps = Vec::<StepRow>::new();
    loop {
        let query = run.bind(table, const { SHARED.get("steps") }).int("limit", i64::from(PAGE));
        let page: Vec<_> =
            tx.load(query.int("after", steps.last().map_or(i64::MIN, |step| step.position))).await?;
        let is_last = page.len() < usize::from(PAGE);
        steps.extend(page);
        if is_last {
            return Ok(steps);
        }
    }
}

/// Takes a run that is locked. From this commit on, whatever an earlier owner writes is refused.
pub(super) async fn take(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: &RunRow,
    owner: i64,
    lease: Duration,
    attempts: i64,
) -> Result<Taken, Error> {
    let ownership = Ownership { run: run.id.clone(), scope: run.scope.clone(), owner };
    let read_at = Instant::now();
    let statement = ownership.bind(table, const { SHARED.get("take") });
    tx.execute(statement.int("lease", capped_micros(lease)).int("attempts", attempts)).await?;
    let steps = steps_of(tx, table, ownership.key()).await?;
    let due_at =
        run.until_due.filter(|_| !run.is_waiting).and_then(|micros| read_at.checked_add(duration(micros)));
    Ok(Taken { ownership, steps, due_at, call_age: duration(run.call_age), read_at })
}
