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

/// How many steps one query reads. A driver holds a whole result several times over.
const PAGE: usize = 32;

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
    tx.load_first(lock_query(table, run)).await
}

pub(super) fn lock_query<'a>(table: &Table, run: RunKey<'a>) -> Statement<'a> {
    select(table, run, const { SHARED.get("unless_locked") })
}

pub(super) async fn steps_of(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
) -> Result<Vec<StepRow>, Error> {
    let first_page = tx.load(page_query(table, run, i64::MIN)).await?;
    with_later_pages(tx, table, run, first_page).await
}

fn page_query<'a>(table: &Table, run: RunKey<'a>, after: i64) -> Statement<'a> {
    run.bind(table, const { SHARED.get("steps") }).rough_limit("limit", PAGE).int("after", after)
}

async fn with_later_pages(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
    mut steps: Vec<StepRow>,
) -> Result<Vec<StepRow>, Error> {
    let mut is_full = steps.len() == PAGE;
    while let Some(last) = steps.last().filter(|_| is_full) {
        let page = tx.load(page_query(table, run, last.position)).await?;
        is_full = page.len() == PAGE;
        steps.extend(page);
    }
    Ok(steps)
}

/// The taking of a run that is locked. From its commit on, whatever an earlier owner writes is refused.
pub(super) struct Takeover {
    /// As it was before.
    pub(super) run: RunRow,
    pub(super) ownership: Ownership,
    read_at: Instant,
}

impl Takeover {
    pub(super) fn new(run: RunRow, owner: i64) -> Self {
        let ownership = Ownership { run: run.id.clone(), scope: run.scope.clone(), owner };
        Self { run, ownership, read_at: Instant::now() }
    }

    pub(super) fn write(&self, table: &Table, lease: Duration, attempts: i64) -> Statement<'_> {
        let statement = self.ownership.bind(table, const { SHARED.get("take") });
        statement.int("lease", capped_micros(lease)).int("attempts", attempts)
    }

    pub(super) fn steps_query(&self, table: &Table) -> Statement<'_> {
        page_query(table, self.ownership.key(), i64::MIN)
    }

    /// Follows `write`, with the answer to `steps_query`.
    pub(super) async fn finish(
        &self,
        tx: &mut Transaction<'_>,
        table: &Table,
        first_page: Vec<StepRow>,
    ) -> Result<Taken, Error> {
        let Self { run, ownership, read_at } = self;
        Ok(Taken {
            ownership: ownership.clone(),
            steps: with_later_pages(tx, table, ownership.key(), first_page).await?,
            due_at: run
                .until_due
                .filter(|_| !run.is_waiting)
                .and_then(|micros| read_at.checked_add(duration(micros))),
            call_age: duration(run.call_age),
            read_at: *read_at,
        })
    }
}

/// Takes one run that is locked.
pub(super) async fn take(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: &RunRow,
    owner: i64,
    lease: Duration,
    attempts: i64,
) -> Result<Taken, Error> {
    let takeover = Takeover::new(run.clone(), owner);
    tx.execute(takeover.write(table, lease, attempts)).await?;
    let first_page = tx.load(takeover.steps_query(table)).await?;
    takeover.finish(tx, table, first_page).await
}
