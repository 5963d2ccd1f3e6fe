//! The settings and the methods that the completer and the relay have in common, so that the two read alike.

use std::sync::Arc;
use std::time::Duration;

use idem_core::retry::Attempts;

use super::run::print_failure;
use crate::error::Error;
use crate::store::Store;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) store: Store,
    pub(crate) interval: Duration,
    pub(crate) concurrency: usize,
    pub(crate) attempts: Attempts,
}

impl Settings {
    pub(crate) fn new(concurrency: usize) -> Self {
        Self {
            store: Store::new(),
            interval: Duration::from_secs(1),
            concurrency,
            attempts: Attempts::DEFAULT,
        }
    }
}

pub(crate) type OnSweep<T> = Arc<dyn Fn(Result<T, Error>) + Send + Sync>;

pub(crate) fn print_failures<T>(worker: &'static str) -> OnSweep<T> {
    Arc::new(move |swept| swept.err().iter().for_each(|error| print_failure(worker, error)))
}

/// Where a worker's counts go: to the callback of one that was spawned, or into the result of `run_once`.
pub(crate) struct Reporter<T> {
    on_sweep: Option<OnSweep<T>>,
    pub(crate) counts: T,
    error: Option<Error>,
}

impl<T: Default + PartialEq> Reporter<T> {
    pub(crate) fn new(on_sweep: Option<OnSweep<T>>) -> Self {
        Self { on_sweep, counts: T::default(), error: None }
    }

    pub(crate) fn is_spawned(&self) -> bool {
        self.on_sweep.is_some()
    }

    /// Whether `run_once` has met an error, after which it starts nothing new.
    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    #[cfg_attr(not(any(feature = "tracing", feature = "metrics")), allow(unused_variables))]
    pub(crate) fn end_turn(&mut self, worker: &'static str, result: Result<(), Error>) {
        if let Err(error) = &result {
            #[cfg(feature = "tracing")]
            tracing::warn!(target: "idem", worker, error = ?error.kind(), "background work failed");
            #[cfg(feature = "metrics")]
            metrics::counter!("idem_worker_failures_total", "worker" => worker).increment(1);
        }
        let Some(on_sweep) = &self.on_sweep else {
            self.error = self.error.take().or(result.err());
            return;
        };
        let counts = Some(std::mem::take(&mut self.counts)).filter(|counts| *counts != T::default());
        for swept in counts.map(Ok).into_iter().chain(result.err().map(Err)) {
            // A callback that panics must not end the work.
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| on_sweep(swept))));
        }
    }

    pub(crate) fn into_result(self) -> Result<T, Error> {
        self.error.map_or(Ok(self.counts), Err)
    }
}

/// The builder has the fields `settings` and `on_sweep`, and a method `work` that takes a `Reporter`.
macro_rules! builder_methods {
    ($worker:literal, $counts:ty, $thread:ident, $task:ident) => {
        /// Works on this store, in place of the default one.
        pub fn store(mut self, store: impl Into<$crate::store::Store>) -> Self {
            self.settings.store = store.into();
            self
        }

        /// Sets the pause between two looks at the database, while there is no work. The default is a second.
        pub fn interval(mut self, interval: std::time::Duration) -> Self {
            self.settings.interval = interval;
            self
        }

        /// Sets how many calls of a closure may be under way at once. [`new`](Self::new) names the default.
        pub fn concurrency(mut self, concurrency: usize) -> Self {
            self.settings.concurrency = concurrency.clamp(1, 10_000);
            self
        }

        /// Sets after how many failed attempts a piece of work is parked. The default is 20.
        pub fn max_attempts(mut self, max_attempts: u32) -> Self {
            self.settings.attempts.max = max_attempts.max(1);
            self
        }

        /// Sets the pause after a first failure, and the longest. It doubles in between, and jitter takes off up to half.
        /// The defaults are a second and an hour.
        pub fn backoff(mut self, first: std::time::Duration, longest: std::time::Duration) -> Self {
            (self.settings.attempts.first_pause, self.settings.attempts.longest_pause) = (first, longest.max(first));
            self
        }

        #[doc = concat!("Sets a callback that runs whenever a spawned ", $worker, " has done something, or has failed.")]
        /// It carries on either way. Without a callback, it prints each error to standard error.
        pub fn on_sweep(mut self, report: impl Fn(Result<$counts, $crate::error::Error>) + Send + Sync + 'static) -> Self {
            self.on_sweep = std::sync::Arc::new(report);
            self
        }

        /// Works until nothing is due, and says what it has done. It fails only if the database does.
        pub fn run_once(&self, pool: &(impl $crate::driver::pool::Pool + Sync)) -> Result<$counts, $crate::error::Error> {
            $crate::driver::interface::block_on(self.run_once_on(&$crate::transaction::dyn_pool::SyncDynPool(pool)))
        }

        /// Like [`run_once`](Self::run_once), on an async pool.
        #[cfg(feature = "tokio")]
        pub async fn run_once_async(&self, pool: &impl $crate::driver::pool::AsyncPool) -> Result<$counts, $crate::error::Error> {
            self.run_once_on(&$crate::transaction::dyn_pool::AsyncDynPool(pool)).await
        }

        async fn run_once_on(&self, pool: &dyn $crate::transaction::dyn_pool::DynPool) -> Result<$counts, $crate::error::Error> {
            let mut work = self.work($crate::worker::builder::Reporter::new(None));
            $crate::worker::run::run_once(&mut work, pool).await;
            work.reporter.into_result()
        }

        /// Starts a thread of its own.
        pub fn spawn(self, pool: impl $crate::driver::pool::Pool + Send + 'static) -> std::io::Result<$thread> {
            let work = self.work($crate::worker::builder::Reporter::new(Some(self.on_sweep.clone())));
            $crate::worker::handle::Thread::spawn(concat!("idem-", $worker), work, pool).map($thread)
        }

        /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
        #[cfg(feature = "tokio")]
        pub fn spawn_async(self, pool: impl $crate::driver::pool::AsyncPool + Send + 'static) -> $task {
            let work = self.work($crate::worker::builder::Reporter::new(Some(self.on_sweep.clone())));
            $task($crate::worker::handle::Task::spawn(work, pool))
        }
    };
}
pub(crate) use builder_methods;
