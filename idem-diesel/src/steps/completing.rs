//! A completer's turn on one store: give up the leases of attempts that have ended, and resume the runs that are due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use idem_core::new_record::capped_micros;
use idem_core::retry::Attempts;
use idem_core::{ErrorKind, random};

use super::functions::Function;
use super::handover::{Handover, Stage};
use super::job::{Job, Jobs, Place};
use super::overdue::Lookout;
use super::release::Release;
use super::rows::{ParkReason, RunRow, StepRow};
use super::tables::SHARED;
use super::writes::Ownership;
use super::{observe, take, waits};
use crate::context::within;
use crate::driver::interface::BoxFuture;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::records;
use crate::keys::rows::{duration, row};
use crate::store::Store;
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::worker::run::{Assignment, Turn, Work};
use crate::worker::wake::Watch;
use crate::worker::{jobs, trace};

/// How soon a store looks again, while it has runs due and other attempts have all the places.
const PAUSE_WITHOUT_PLACE: Duration = Duration::from_millis(100);
/// A turn also finds the runs that are due within this time, so that the next one comes in time for them.
const HORIZON: Duration = Duration::from_secs(3600);

/// What a [`Completer`](super::Completer) has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Completed {
    /// Runs that it has finished.
    pub finished: u64,
    /// Attempts that failed, and whose runs will be tried again.
    pub failed: u64,
    /// Attempts that ended in a wait, for a signal or a time.
    pub waiting: u64,
    /// Runs that it has parked.
    pub parked: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) concurrency: usize,
    pub(super) attempts: Attempts,
}

/// What a completer's stores share.
pub(super) struct Shared {
    pub(super) limits: Limits,
    pub(super) functions: Vec<Function>,
    pub(super) jobs: Jobs,
    pub(super) interval: Duration,
}

row! {
    struct DueRun {
        id: String,
        scope: String,
        has_crashed: bool,
        attempts: i64,
        until_due: i64,
    }
}

pub(super) struct Completing {
    assignment: Assignment,
    shared: Arc<Shared>,
    jobs: Vec<Arc<Job>>,
    lookout: Lookout,
    watch: Option<Watch>,
}

/// What a look for due runs has come to.
#[derive(Default)]
struct Started {
    next: Option<Duration>,
    has_more: bool,
}

impl Started {
    fn look_within(&mut self, pause: Duration) {
        self.next = Some(self.next.map_or(pause, |next| next.min(pause)));
    }
}

impl Work for Completing {
    const WORKER: &str = waits::WORKER;

    type Counts = Completed;

    fn turn<'a>(
        &'a mut self,
        pool: &'a dyn DynPool,
        may_start: bool,
        counts: &'a mut Completed,
    ) -> BoxFuture<'a, Turn> {
        Box::pin(async move {
            let mut result = self.end_jobs(pool, counts).await;
            let mut started = Started::default();
            if may_start && result.is_ok() {
                // A failure to wake some runs must not keep the others from being resumed.
                let woken = self.wake_runs(pool).await.map(|woken| started = woken);
                result = self.start_jobs(pool, counts, &mut started).await.and(woken);
                let is_known =
                    |operation: &str| self.shared.functions.iter().any(|it| it.operation == operation);
                self.lookout.look(pool, &self.assignment, &is_known).await;
            }
            let Started { next, has_more } = if result.is_ok() { started } else { Started::default() };
            Turn { next, is_idle: !has_more && self.jobs.is_empty(), result }
        })
    }
}

impl Completing {
    pub(super) fn new(assignment: Assignment, shared: Arc<Shared>) -> Self {
        let table = assignment.store.valid_table().ok().filter(|_| assignment.is_spawned);
        let watch = table.map(|table| Watch::start(Self::WORKER, table, assignment.alarm.clone()));
        Self { assignment, shared, jobs: Vec::new(), lookout: Lookout::default(), watch }
    }

    /// Makes the runs due whose signals have come.
    async fn wake_runs(&self, pool: &dyn DynPool) -> Result<Started, Error> {
        let store = &self.assignment.store;
        let table = store.valid_table()?;
        let busy_timeout = store.limits().busy_timeout;
        let woken = pool.with(|mut tx, _| {
            Box::pin(async move {
                let wakes =
                    &match tx.run_alone(busy_timeout, |tx, _| Box::pin(waits::read_wakes(tx, table))).await {
                        // A program whose runs never wait need not have the table.
                        Err(error) if error.kind() == ErrorKind::NotInstalled => Vec::new(),
                        wakes => wakes?,
                    };
                tx.end_implicit().await?;
                let has_more = !wakes.is_empty()
                    && tx
                        .run_repeatable(table, busy_timeout, |tx, _| Box::pin(waits::wake(tx, table, wakes)))
                        .await?;
                Ok((wakes.len(), has_more))
            })
        });
        let (found, has_more) = woken.await?;
        let after_write = self.watch.as_ref().and_then(|watch| watch.pause(found));
        Ok(Started { next: if has_more { Some(Duration::ZERO) } else { after_write }, has_more })
    }

    async fn end_jobs(&mut self, pool: &dyn DynPool, counts: &mut Completed) -> Result<(), Error> {
        let mut result = Ok(());
        for job in self.jobs.extract_if(.., |job| job.has_ended.load(SeqCst)).collect::<Vec<_>>() {
            let operation = &job.handover.address.operation;
            let release = match job.handover.replace(Stage::Closed) {
                Stage::Finished => {
                    counts.finished += 1;
                    observe::resumed(operation, "finished");
                    continue;
                }
                Stage::Unfinished(release) => release,
                _ => Release::new(
                    job.ownership.clone(),
                    Some("the completer's closure did not call the function".into()),
                    None,
                ),
            };
            observe::resumed(operation, if release.waiting.is_some() { "waiting" } else { "failed" });
            let has_progress = job.handover.has_saved() || !release.unsaved.is_empty();
            let attempts = if has_progress { 1 } else { job.attempts };
            result = result.and(self.release(pool, operation, release, attempts, counts).await);
        }
        result
    }

    /// Gives a lease up, with a pause or for an operator.
    async fn release(
        &self,
        pool: &dyn DynPool,
        operation: &str,
        mut release: Release,
        attempts: i64,
        counts: &mut Completed,
    ) -> Result<(), Error> {
        let limits = self.shared.limits.attempts;
        if release.waiting.is_none() && limits.are_used_up(attempts) {
            release.parked.get_or_insert(ParkReason::TooManyAttempts);
        }
        release.pause = limits.pause_after(attempts);
        let release = &release;
        let store = &self.assignment.store;
        match (pool.with(|tx, _| Box::pin(release.commit(tx, store))).await?, release.parked) {
            (true, Some(reason)) => {
                counts.parked += 1;
                observe::parked(operation, &release.ownership.run, reason);
            }
            (true, None) if release.waiting.is_some() => counts.waiting += 1,
            _ => counts.failed += 1,
        }
        Ok(())
    }

    async fn start_jobs(
        &mut self,
        pool: &dyn DynPool,
        counts: &mut Completed,
        started: &mut Started,
    ) -> Result<(), Error> {
        let shared = self.shared.clone();
        let Limits { concurrency, attempts } = shared.limits;
        for (function, due) in self.find_due(pool, &shared.functions).await? {
            if self.jobs.iter().any(|job| job.ownership.run == due.id) {
                continue;
            }
            if due.until_due > 0 {
                started.look_within(duration(due.until_due));
                break;
            }
            let is_alone = due.has_crashed && (due.attempts >= 2 || attempts.are_used_up(due.attempts + 1));
            match shared.jobs.place(&function.operation, is_alone, concurrency) {
                Place::Free if self.start_job(pool, function, &due, is_alone, counts).await? => {
                    *started = Started { next: Some(Duration::ZERO), has_more: true };
                }
                // A caller's retry may have the run's lock for a moment.
                Place::Free => started.look_within(PAUSE_WITHOUT_PLACE),
                Place::NotForOperation => {}
                Place::NotForAny => {
                    started.look_within(PAUSE_WITHOUT_PLACE);
                    started.has_more = true;
                    break;
                }
            }
        }
        Ok(())
    }

    /// Each operation has its own range of an index, so parked runs and those of other operations cost nothing.
    async fn find_due<'f>(
        &self,
        pool: &dyn DynPool,
        functions: &'f [Function],
    ) -> Result<Vec<(&'f Function, DueRun)>, Error> {
        let store = &self.assignment.store;
        let table = store.valid_table()?;
        let limit = 2 * self.shared.limits.concurrency + self.jobs.len();
        let within =
            capped_micros(self.shared.interval.saturating_mul(60).min(HORIZON).max(self.shared.interval));
        let find = pool.with(|mut tx, _| {
            Box::pin(async move {
                let mut found = Vec::new();
                for function in functions {
                    let query = Statement::on(table, const { SHARED.get("due") })
                        .text("operation", &*function.operation);
                    let query = &query.int("within", within).rough_limit("limit", limit);
                    let due = tx.run_alone(store.limits().busy_timeout, |tx, _| {
                        Box::pin(tx.load::<DueRun>(query.clone()))
                    });
                    found.extend(due.await?.into_iter().map(|due| (function, due)));
                }
                found.sort_by_key(|(_, due)| due.until_due);
                tx.end_implicit().await.map(|()| found)
            })
        });
        find.await
    }

    /// Returns whether the run was still due.
    async fn start_job(
        &mut self,
        pool: &dyn DynPool,
        function: &Function,
        due: &DueRun,
        is_alone: bool,
        counts: &mut Completed,
    ) -> Result<bool, Error> {
        let store = &self.assignment.store;
        let limits = self.shared.limits.attempts;
        let owner = random::positive().map_err(Error::of)?;
        let ownership = Ownership { run: due.id.clone(), scope: due.scope.clone(), owner };
        let table = store.valid_table()?;
        let owned = &ownership;
        let taken = pool.with(|mut tx, _| {
            Box::pin(async move {
                let busy_timeout = store.limits().busy_timeout;
                tx.run_repeatable(table, busy_timeout, |tx, _| Box::pin(take_due(tx, store, limits, owned)))
                    .await
            })
        });
        let (run, handover, cause) = match taken.await? {
            Take::Taken { run, handover, cause } => (run, handover, cause),
            Take::NotDue => return Ok(false),
            Take::DeletedOrphan => return Ok(true),
        };
        let attempts = run.attempts + 1;
        let call = match run.decrypt_arguments(&store.encryption) {
            _ if limits.are_used_up(run.attempts) => Err((None, Some(ParkReason::TooManyAttempts))),
            Ok(json) => catch_unwind(AssertUnwindSafe(|| (function.call)(&json)))
                .ok()
                .flatten()
                .ok_or((Some("its arguments no longer decode".into()), Some(ParkReason::ArgumentsChanged))),
            Err(error) => Err((Some(error.to_string()), None)),
        };
        let call = match call {
            Ok(call) => trace::Span::new("idem.resume", cause.as_deref().into_iter()).around(call),
            Err((error, parked)) => {
                let release = Release::new(ownership, error, parked);
                return self.release(pool, &run.operation, release, attempts, counts).await.map(|()| true);
            }
        };
        let context = handover.context();
        let job = Arc::new(Job {
            handover,
            ownership,
            attempts,
            lease: duration(run.lease),
            is_alone,
            has_ended: false.into(),
        });
        self.jobs.push(job.clone());
        self.shared.jobs.add(job.clone());
        let shared = self.shared.clone();
        let alarm = self.assignment.alarm.clone();
        let work = async move {
            jobs::unless_panic(Box::pin(within(Some(context), call))).await;
            shared.jobs.end(&job);
            alarm.ring();
        };
        jobs::spawn(pool.mode(), function.mode, Box::pin(work));
        Ok(true)
    }
}

enum Take {
    Taken {
        /// As it was before.
        run: Box<RunRow>,
        handover: Arc<Handover>,
        /// The `traceparent` of the call that began it.
        cause: Option<String>,
    },
    NotDue,
    DeletedOrphan,
}

/// Takes the run if it is still due, and counts the attempt before it can crash.
async fn take_due(
    tx: &mut Transaction<'_>,
    store: &Store,
    limits: Attempts,
    ownership: &Ownership,
) -> Result<Take, Error> {
    let id = &*ownership.run;
    let table = store.valid_table()?;
    let Some(run) = take::try_lock(tx, table, ownership.key()).await?.filter(RunRow::is_due) else {
        return Ok(Take::NotDue);
    };
    let address = run.address();
    let record = records::lookup(tx, table, &address).await?;
    // SQL of an operator may have deleted the key without its run.
    let Some(record) = record.filter(|record| record.run_id().as_deref() == Some(id)) else {
        return records::delete_run(tx, table, ownership.key(), None).await.map(|_| Take::DeletedOrphan);
    };
    let attempts = run.attempts + i64::from(!limits.are_used_up(run.attempts));
    let taken = take::take(tx, table, &run, ownership.owner, duration(run.lease), attempts).await?;
    let trace = taken.steps.iter().find(|step| step.kind == StepRow::TRACE);
    let cause = trace
        .and_then(|step| String::from_utf8(step.clone().decrypt(&address, id, &store.encryption).ok()?).ok());
    Ok(Take::Taken {
        run: Box::new(run),
        handover: Handover::new(store.clone(), address, record.into_found(), taken),
        cause,
    })
}
