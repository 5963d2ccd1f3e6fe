//! A completer's turn on one store: give up the leases of attempts that have ended, and resume the runs that are due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use idem_core::retry::Attempts;

use super::due::{self, DueRun, Owned};
use super::functions::Function;
use super::handover::Stage;
use super::job::{Job, Jobs, Place};
use super::observe;
use super::overdue::Lookout;
use super::release::Release;
use super::rows::ParkReason;
use super::waits::{self, Woken};
use crate::context::within;
use crate::driver::interface::BoxFuture;
use crate::error::Error;
use crate::keys::params::RunKey;
use crate::keys::rows::duration;
use crate::transaction::dyn_pool::DynPool;
use crate::worker::run::{Assignment, Turn, Work};
use crate::worker::wake::Watch;
use crate::worker::{jobs, trace};

/// The most runs that one transaction takes.
const TAKEN_TOGETHER: usize = 16;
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

impl Shared {
    fn function(&self, operation: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.operation == operation)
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
                result = self.start_jobs(pool, counts, &mut started).await;
                let is_known = |operation: &str| self.shared.function(operation).is_some();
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
        release.pause = limits.pause_after(attempts).min(release.longest_pause);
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
        let store = &self.assignment.store.clone();
        let table = store.valid_table()?;
        let limit = 2 * shared.limits.concurrency + self.jobs.len();
        let within = shared.interval.saturating_mul(60).min(HORIZON).max(shared.interval);
        let functions = &shared.functions;
        let look = pool.with(|mut tx, _| {
            Box::pin(async move {
                // A failure to wake some runs must not keep the others from being resumed.
                let woken = waits::wake_runs(&mut tx, store).await;
                Ok((woken, due::find(&mut tx, store, functions, within, limit).await?))
            })
        });
        let (woken, due) = look.await?;
        let mut result = woken.map(|Woken { wakes, has_more }| {
            let after_write = self.watch.as_ref().and_then(|watch| watch.pause(wakes));
            *started = Started { next: if has_more { Some(Duration::ZERO) } else { after_write }, has_more };
        });
        let (chosen, is_alone) = self.choose(&due, started);
        // On Citus, a transaction with several tenants would commit in two phases.
        let together = if table.colocated_with().is_some() { 1 } else { TAKEN_TOGETHER };
        for runs in chosen.chunks(together) {
            let attempts = shared.limits.attempts;
            let take = pool.with(|mut tx, _| {
                Box::pin(async move {
                    let busy_timeout = store.limits().busy_timeout;
                    tx.run_repeatable(table, busy_timeout, |tx, _| {
                        Box::pin(due::take_all(tx, store, attempts, runs))
                    })
                    .await
                })
            });
            let owned = take.await?;
            if owned.len() < runs.len() {
                // A caller's retry may have a run's lock for a moment.
                started.look_within(PAUSE_WITHOUT_PLACE);
            }
            for owned in owned {
                result = result.and(self.start_job(pool, owned, is_alone, counts).await);
            }
        }
        result
    }

    /// The runs that may start now, and whether that is one which must run alone.
    fn choose<'d>(&self, due: &'d [(&Function, DueRun)], started: &mut Started) -> (Vec<RunKey<'d>>, bool) {
        let Limits { concurrency, attempts } = self.shared.limits;
        let mut chosen = Vec::new();
        let mut has_lone_run = false;
        for (function, due) in due {
            if self.jobs.iter().any(|job| job.ownership.run == due.id) {
                continue;
            }
            if due.until_due > 0 {
                started.look_within(duration(due.until_due));
                break;
            }
            let is_alone = due.has_crashed && (due.attempts >= 2 || attempts.are_used_up(due.attempts + 1));
            let has_room = !has_lone_run && (!is_alone || chosen.is_empty());
            match self.shared.jobs.place(&function.operation, is_alone, chosen.len(), concurrency) {
                Place::Free if has_room => {
                    chosen.push(RunKey { id: &due.id, scope: &due.scope });
                    has_lone_run = is_alone;
                }
                Place::NotForOperation => {}
                Place::Free | Place::NotForAny => {
                    started.look_within(PAUSE_WITHOUT_PLACE);
                    started.has_more = true;
                    break;
                }
            }
        }
        (chosen, has_lone_run)
    }

    async fn start_job(
        &mut self,
        pool: &dyn DynPool,
        Owned { run, ownership, handover, cause }: Owned,
        is_alone: bool,
        counts: &mut Completed,
    ) -> Result<(), Error> {
        let store = &self.assignment.store;
        let limits = self.shared.limits.attempts;
        let Some(function) = self.shared.function(&run.operation) else { return Ok(()) };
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
                return self.release(pool, &run.operation, release, attempts, counts).await;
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
        Ok(())
    }
}
