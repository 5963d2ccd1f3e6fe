//! A completer's turn: give up the leases of attempts that have ended, and take and resume the runs that are due.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use idem_core::random;

use super::handover::{Handover, Stage};
use super::rows::{ParkReason, RunRow};
use super::tables::SHARED;
use super::writes::{Ownership, Release};
use super::{observe, take};
use crate::context::within;
use crate::driver::interface::BoxFuture;
use crate::driver::mode::Mode;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::records;
use crate::keys::rows::{duration, row};
use crate::transaction::dyn_pool::DynPool;
use crate::transaction::state::Transaction;
use crate::worker::builder::{Reporter, Settings};
use crate::worker::jobs;
use crate::worker::run::{Turn, Work};
use crate::worker::signal::Signal;

/// What a [`Completer`](super::Completer) has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Completed {
    /// Runs that it has finished.
    pub finished: u64,
    /// Attempts that failed, and whose runs will be tried again.
    pub failed: u64,
    /// Runs that it has parked.
    pub parked: u64,
}

/// Gives the call of a function with these arguments, or `None` if they do not decode.
type CallWithJson = dyn Fn(&[u8]) -> Option<BoxFuture<'static, ()>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Function {
    pub(super) operation: String,
    pub(super) mode: Mode,
    pub(super) call: Arc<CallWithJson>,
}

row! {
    struct DueRun {
        id: String,
        has_crashed: bool,
        attempts: i64,
        due_at: i64,
    }
}

/// An attempt that is under way.
struct Job {
    handover: Arc<Handover>,
    ownership: Ownership,
    attempts: i64,
    has_ended: Arc<AtomicBool>,
    started: Instant,
    lease: Duration,
    is_alone: bool,
}

pub(super) struct Completing {
    settings: Settings,
    functions: Vec<Function>,
    jobs: Vec<Job>,
    pub(super) reporter: Reporter<Completed>,
    #[cfg(feature = "metrics")]
    gauges_set_at: Option<Instant>,
}

impl Work for Completing {
    fn turn<'a>(&'a mut self, pool: &'a dyn DynPool, signal: &'a Arc<Signal>) -> BoxFuture<'a, Turn> {
        Box::pin(async move {
            let ended = self.end_jobs(pool).await;
            let may_start = !signal.is_stopped() && !self.reporter.has_failed() && ended.is_ok();
            let has_more =
                if may_start { self.start_jobs(pool, signal).await } else { ended.map(|()| false) };
            #[cfg(feature = "metrics")]
            self.set_gauges(pool).await;
            let is_due = has_more.as_ref().is_ok_and(|has_more| *has_more);
            self.reporter.end_turn("completer", has_more.map(drop));
            Turn {
                pause: if is_due { Duration::ZERO } else { self.settings.interval },
                is_idle: !is_due && self.jobs.is_empty(),
            }
        })
    }
}

impl Completing {
    pub(super) fn new(settings: Settings, functions: Vec<Function>, reporter: Reporter<Completed>) -> Self {
        Self {
            settings,
            functions,
            jobs: Vec::new(),
            reporter,
            #[cfg(feature = "metrics")]
            gauges_set_at: None,
        }
    }

    async fn end_jobs(&mut self, pool: &dyn DynPool) -> Result<(), Error> {
        let mut result = Ok(());
        for job in self.jobs.extract_if(.., |job| job.has_ended.load(SeqCst)).collect::<Vec<_>>() {
            let operation = &job.handover.address.operation;
            let release = match job.handover.replace(Stage::Closed) {
                Stage::Finished => {
                    self.reporter.counts.finished += 1;
                    observe::resumed(operation, "finished");
                    continue;
                }
                Stage::Unfinished(release) => release,
                _ => Release::new(
                    job.ownership,
                    Some("the completer's closure did not call the function".into()),
                    None,
                ),
            };
            observe::resumed(operation, "failed");
            result = result.and(self.release(pool, operation, release, job.attempts).await);
        }
        result
    }

    /// Gives a lease up, with a pause or for an operator.
    async fn release(
        &mut self,
        pool: &dyn DynPool,
        operation: &str,
        mut release: Release,
        attempts: i64,
    ) -> Result<(), Error> {
        let Settings { store, attempts: limits, .. } = &self.settings;
        release.parked =
            release.parked.or(limits.are_used_up(attempts).then_some(ParkReason::TooManyAttempts));
        release.pause = limits.pause_after(attempts);
        let release = &release;
        match (pool.with(|tx, _| Box::pin(release.commit(tx, store))).await?, release.parked) {
            (true, Some(reason)) => {
                self.reporter.counts.parked += 1;
                observe::parked(operation, &release.ownership.run, reason);
            }
            _ => self.reporter.counts.failed += 1,
        }
        Ok(())
    }

    /// Returns whether more runs may be due at once.
    async fn start_jobs(&mut self, pool: &dyn DynPool, signal: &Arc<Signal>) -> Result<bool, Error> {
        let mut has_more = false;
        for (function, due) in self.find_due(pool).await? {
            if self.jobs.iter().any(|job| job.ownership.run == due.id) {
                continue;
            }
            // A run that crashes its process must not use up the attempts of those beside it.
            let is_alone = due.has_crashed
                && (due.attempts >= 2 || self.settings.attempts.are_used_up(due.attempts + 1));
            let mut active = self.jobs.iter().filter(|job| job.started.elapsed() < job.lease);
            if self.jobs.len() >= self.settings.concurrency || active.any(|job| job.is_alone || is_alone) {
                return Ok(false);
            }
            has_more |= self.start_job(pool, signal, &function, &due.id, is_alone).await?;
        }
        Ok(has_more)
    }

    /// Each operation has its own range of an index, so parked runs and those of other operations cost nothing.
    async fn find_due(&self, pool: &dyn DynPool) -> Result<Vec<(Function, DueRun)>, Error> {
        let (Settings { store, concurrency, .. }, functions) = (&self.settings, &self.functions);
        let (table, limit) = (store.valid_table()?, i64::try_from(2 * concurrency).unwrap_or(i64::MAX));
        let find = pool.with(|mut tx, _| {
            Box::pin(async move {
                let mut found = Vec::new();
                for function in functions {
                    let query = Statement::on(table, const { SHARED.get("due") })
                        .text("operation", &*function.operation);
                    let query = &query.int("limit", limit);
                    let due = tx.run_alone(store.limits().busy_timeout, |tx, _| {
                        Box::pin(tx.load::<DueRun>(query.clone()))
                    });
                    found.extend(due.await?.into_iter().map(|due| (function.clone(), due)));
                }
                found.sort_by_key(|(_, due)| due.due_at);
                tx.end_implicit().await.map(|()| found)
            })
        });
        find.await
    }

    /// Returns whether the run was still due.
    async fn start_job(
        &mut self,
        pool: &dyn DynPool,
        signal: &Arc<Signal>,
        function: &Function,
        id: &str,
        is_alone: bool,
    ) -> Result<bool, Error> {
        let (settings, owner) = (&self.settings, random::positive().map_err(Error::of)?);
        let taken = pool.in_own(settings.store.limits().busy_timeout, |tx, _| {
            Box::pin(take_due(tx, settings, id, owner))
        });
        let (run, handover) = match taken.await? {
            Take::Taken(run, handover) => (run, handover),
            Take::NotDue => return Ok(false),
            Take::DeletedOrphan => return Ok(true),
        };
        let (ownership, attempts) = (Ownership { run: run.id.clone(), owner }, run.attempts + 1);
        let call = match run.decrypt_arguments(&settings.store.encryption) {
            _ if settings.attempts.are_used_up(run.attempts) => {
                Err((None, Some(ParkReason::TooManyAttempts)))
            }
            Ok(json) => catch_unwind(AssertUnwindSafe(|| (function.call)(&json)))
                .ok()
                .flatten()
                .ok_or((None, Some(ParkReason::ArgumentsChanged))),
            Err(error) => Err((Some(error.to_string()), None)),
        };
        let call = match call {
            Ok(call) => call,
            Err((error, parked)) => {
                return self
                    .release(pool, &run.operation, Release::new(ownership, error, parked), attempts)
                    .await
                    .map(|()| true);
            }
        };
        let (has_ended, context, signal) = (Arc::<AtomicBool>::default(), handover.context(), signal.clone());
        let (started, lease) = (Instant::now(), duration(run.lease));
        self.jobs.push(Job {
            handover,
            ownership,
            attempts,
            has_ended: has_ended.clone(),
            started,
            lease,
            is_alone,
        });
        let job = async move {
            jobs::unless_panic(Box::pin(within(Some(context), call))).await;
            has_ended.store(true, SeqCst);
            signal.wake();
        };
        jobs::spawn(pool.mode(), function.mode, Box::pin(job));
        Ok(true)
    }

    /// Counting reads every open run, so it is done only now and then.
    #[cfg(feature = "metrics")]
    #[allow(clippy::cast_precision_loss)]
    async fn set_gauges(&mut self, pool: &dyn DynPool) {
        if !self.reporter.is_spawned()
            || self.gauges_set_at.is_some_and(|at| at.elapsed() < Duration::from_secs(15))
        {
            return;
        }
        self.gauges_set_at = Some(Instant::now());
        let store = &self.settings.store;
        if let Ok(status) = pool.with(|tx, _| Box::pin(super::operators::read_status(tx, store))).await {
            metrics::gauge!("idem_runs_open").set(status.open as f64);
            metrics::gauge!("idem_runs_parked").set(status.parked as f64);
            metrics::gauge!("idem_runs_oldest_seconds").set(status.oldest.unwrap_or_default());
        }
    }
}

enum Take {
    /// With the run as it was before.
    Taken(Box<RunRow>, Arc<Handover>),
    NotDue,
    DeletedOrphan,
}

/// Takes the run if it is still due, and counts the attempt before it can crash.
async fn take_due(
    tx: &mut Transaction<'_>,
    settings: &Settings,
    id: &str,
    owner: i64,
) -> Result<Take, Error> {
    let table = settings.store.valid_table()?;
    let Some(run) = take::try_lock(tx, table, id).await?.filter(RunRow::is_due) else {
        return Ok(Take::NotDue);
    };
    let address = run.address();
    let record = records::lookup(tx, table, &address).await?;
    // The first release forgets a key without its run.
    let Some(record) = record.filter(|record| record.run_id().as_deref() == Some(id)) else {
        return records::delete_run(tx, table, id, None).await.map(|_| Take::DeletedOrphan);
    };
    let attempts = run.attempts + i64::from(!settings.attempts.are_used_up(run.attempts));
    let taken = take::take(tx, table, &run, owner, duration(run.lease), attempts).await?;
    Ok(Take::Taken(Box::new(run), Handover::new(address, record.into_found(), taken)))
}
