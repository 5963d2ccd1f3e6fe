//! The loop on a thread or a task of its own, and how it is stopped.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::run::{Loop, OnSweep, Work};
use super::signal::Signal;
use crate::driver::interface::block_on;
use crate::driver::mode::Mode;
#[cfg(feature = "tokio")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
#[cfg(feature = "tokio")]
use crate::transaction::dyn_pool::AsyncDynPool;
use crate::transaction::dyn_pool::{Locked, SyncDynPool};

/// What workers left when their deadline came. Nothing of it is lost: another process takes it up once its lease has lapsed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unfinished {
    /// The ids of the messages that were still being sent.
    pub messages: Vec<String>,
    /// The ids of the runs that were still being resumed.
    pub runs: Vec<String>,
    /// The workers that were still waiting for the database, such as `relay`.
    pub workers: Vec<&'static str>,
    /// How many web calls were still running whose clients had gone. Each may yet commit, and a retry tells.
    pub calls: usize,
}

impl Unfinished {
    /// Whether everything has ended.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Adds what a worker has under way.
pub(crate) type AddUnfinished = Box<dyn Fn(&mut Unfinished) + Send + Sync>;

/// A worker that is ready to start.
pub(crate) struct Prepared<W: Work> {
    pub(crate) work: Loop<W>,
    pub(crate) add_unfinished: AddUnfinished,
}

/// Dropping this stops the worker, without waiting for it.
struct Running {
    worker: &'static str,
    signal: Arc<Signal>,
    /// A signal that is stopped once the loop has ended.
    ended: Arc<Signal>,
    add_unfinished: AddUnfinished,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal.stop(None);
    }
}

/// Reports the loop's end, also after a panic.
struct Ends(Arc<Signal>);

impl Drop for Ends {
    fn drop(&mut self) {
        self.0.stop(None);
    }
}

impl<W: Work> Prepared<W> {
    pub(crate) fn spawn(
        self,
        on_sweep: OnSweep<W::Counts>,
        pool: impl Pool + Send + 'static,
    ) -> std::io::Result<WorkerHandle> {
        let (running, work, ends) = self.split();
        let run = in_current_runtime(move || {
            block_on(work.run_until_stopped(&SyncDynPool(Locked(Mutex::new(pool))), &on_sweep));
            drop(on_sweep);
            drop(ends);
        });
        std::thread::Builder::new().name(format!("idem-{}", W::WORKER)).spawn(run)?;
        Ok(WorkerHandle(Handle::of(running)))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn spawn_async(
        self,
        on_sweep: OnSweep<W::Counts>,
        pool: impl AsyncPool + Send + 'static,
    ) -> AsyncWorkerHandle {
        let (running, work, ends) = self.split();
        tokio::spawn(async move {
            work.run_until_stopped(&AsyncDynPool(pool), &on_sweep).await;
            drop(on_sweep);
            drop(ends);
        });
        AsyncWorkerHandle(Handle::of(running))
    }

    fn split(self) -> (Running, Loop<W>, Ends) {
        let ended = Arc::<Signal>::default();
        let running = Running {
            worker: W::WORKER,
            signal: self.work.signal.clone(),
            ended: ended.clone(),
            add_unfinished: self.add_unfinished,
        };
        (running, self.work, Ends(ended))
    }
}

/// Gives work on another thread this one's tokio context, which `deadpool-diesel` and async closures need.
pub(super) fn in_current_runtime(work: impl FnOnce() + Send) -> impl FnOnce() + Send {
    #[cfg(feature = "tokio")]
    let runtime = tokio::runtime::Handle::try_current().ok();
    move || {
        #[cfg(feature = "tokio")]
        let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
        work();
    }
}

pub(crate) struct Handle {
    workers: Vec<Running>,
    drains_calls: bool,
}

impl Handle {
    fn of(running: Running) -> Self {
        Self { workers: vec![running], drains_calls: false }
    }

    /// One handle for all of these, which also waits for web calls.
    pub(crate) fn join(handles: Vec<Self>) -> Self {
        Self { workers: handles.into_iter().flat_map(|handle| handle.workers).collect(), drains_calls: true }
    }

    async fn stop_within(self, mode: Mode, limit: Duration) -> Unfinished {
        let started = Instant::now();
        let time_left = || limit.saturating_sub(started.elapsed());
        for running in &self.workers {
            // Keep the last fifth of the time for writing the results to the database.
            running.signal.stop(started.checked_add(limit / 5 * 4));
        }
        let mut unfinished = Unfinished::default();
        if self.drains_calls {
            unfinished.calls = super::outlived::wait(mode, time_left()).await;
        }
        for running in &self.workers {
            while !running.ended.is_stopped() && !time_left().is_zero() {
                running.ended.pause(mode, time_left()).await;
            }
            if !running.ended.is_stopped() {
                unfinished.workers.push(running.worker);
            }
            (running.add_unfinished)(&mut unfinished);
        }
        unfinished
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.workers.iter().map(|running| running.worker)).finish()
    }
}

/// Workers on threads of their own. Dropping this stops them too, without waiting.
#[derive(Debug)]
#[must_use = "dropping this stops the work"]
pub struct WorkerHandle(pub(crate) Handle);

impl WorkerHandle {
    /// Stops the workers, and waits for what they have under way.
    pub fn stop(self) {
        self.stop_within(Duration::MAX);
    }

    /// Like [`stop`](Self::stop), but returns within `limit`, and says what was left.
    ///
    /// ```
    /// # use diesel::{prelude::*, r2d2};
    /// # let pool = r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::<SqliteConnection>::new(":memory:"))?;
    /// # idem_diesel::install(&mut pool.get()?)?;
    /// let reaper = idem_diesel::Reaper::new().spawn(pool)?;
    /// assert!(reaper.stop_within(std::time::Duration::from_secs(20)).is_empty());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop_within(self, limit: Duration) -> Unfinished {
        block_on(self.0.stop_within(Mode::Sync, limit))
    }
}

/// Workers on tasks of their own. Dropping this stops them too, without waiting.
#[cfg(feature = "tokio")]
#[derive(Debug)]
#[must_use = "dropping this stops the work"]
pub struct AsyncWorkerHandle(pub(crate) Handle);

#[cfg(feature = "tokio")]
impl AsyncWorkerHandle {
    /// Like [`WorkerHandle::stop`].
    pub async fn stop(self) {
        self.stop_within(Duration::MAX).await;
    }

    /// Like [`WorkerHandle::stop_within`].
    pub async fn stop_within(self, limit: Duration) -> Unfinished {
        self.0.stop_within(Mode::Async, limit).await
    }
}

/// For async code with a sync pool, which must not block while the workers stop.
#[cfg(feature = "tokio")]
impl From<WorkerHandle> for AsyncWorkerHandle {
    fn from(handle: WorkerHandle) -> Self {
        Self(handle.0)
    }
}
