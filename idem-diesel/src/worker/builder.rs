//! The settings and the methods that the workers have in common, so that they read alike.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::run::{Assignment, ListStores, Loop, OnSweep, Work};
use crate::error::Error;
use crate::store::Store;
use crate::warnings::warn;

pub(crate) struct Settings<W: Work> {
    pub(crate) stores: ListStores,
    pub(crate) interval: Duration,
    pub(crate) on_sweep: OnSweep<W::Counts>,
}

impl<W: Work> Settings<W> {
    pub(crate) fn new(interval: Duration) -> Self {
        // A worker that always fails lets work pile up unseen.
        let print_failure = |swept: Result<W::Counts, Error>| {
            swept.err().iter().for_each(|error| warn(&format!("the {} failed: {error}", W::WORKER)));
        };
        Self {
            stores: Arc::new(Mutex::new(|| vec![Store::of_process().clone()])),
            interval,
            on_sweep: Arc::new(Mutex::new(print_failure)),
        }
    }

    pub(crate) fn new_loop(&self, assign: impl Fn(Assignment) -> W + Send + 'static) -> Loop<W> {
        Loop::new(self.stores.clone(), self.interval, assign)
    }
}

impl<W: Work> Clone for Settings<W> {
    fn clone(&self) -> Self {
        Self { stores: self.stores.clone(), interval: self.interval, on_sweep: self.on_sweep.clone() }
    }
}

/// The methods of every worker's builder, which needs a field `settings` and a method `prepare`.
macro_rules! worker_methods {
    ($counts:ty) => {
        /// Works on this store, in place of the default one.
        pub fn store(self, store: impl Into<$crate::store::Store>) -> Self {
            let store = store.into();
            self.stores(move || [store.clone()])
        }

        /// Works on many stores, as with a schema for each tenant. `list` runs once an interval, so its answer may change.
        ///
        /// The stores share the worker's limits, and one that fails holds up no other. Of more than eight, the idle ones are
        /// looked at less and less often, down to once in 60 intervals.
        pub fn stores<I: IntoIterator<Item = $crate::store::Store>>(
            mut self,
            mut list: impl FnMut() -> I + Send + 'static,
        ) -> Self {
            self.settings.stores = std::sync::Arc::new(std::sync::Mutex::new(move || Vec::from_iter(list())));
            self
        }

        /// Sets the pause between two looks at the database, while there is no work. [`new`](Self::new) names the default.
        pub fn interval(mut self, interval: std::time::Duration) -> Self {
            self.settings.interval = interval;
            self
        }

        /// Sets a callback for what a spawned worker has done on a store, or for its error. The worker carries on, even if
        /// the callback panics. Without a callback, it prints each error to standard error.
        pub fn on_sweep(
            mut self,
            report: impl FnMut(Result<$counts, $crate::error::Error>) + Send + 'static,
        ) -> Self {
            self.settings.on_sweep = std::sync::Arc::new(std::sync::Mutex::new(report));
            self
        }

        /// Works until nothing is due, and says what it has done. It fails only if the database does.
        pub fn run_once(
            &self,
            pool: &(impl $crate::driver::pool::Pool + Sync),
        ) -> Result<$counts, $crate::error::Error> {
            $crate::driver::interface::block_on(
                self.prepare().work.run_once(&$crate::transaction::dyn_pool::SyncDynPool(pool)),
            )
        }

        /// Like [`run_once`](Self::run_once), on an async pool.
        #[cfg(feature = "tokio")]
        pub async fn run_once_async(
            &self,
            pool: &impl $crate::driver::pool::AsyncPool,
        ) -> Result<$counts, $crate::error::Error> {
            self.prepare().work.run_once(&$crate::transaction::dyn_pool::AsyncDynPool(pool)).await
        }

        /// Starts a thread of its own.
        pub fn spawn(
            self,
            pool: impl $crate::driver::pool::Pool + Send + 'static,
        ) -> std::io::Result<$crate::worker::handle::WorkerHandle> {
            self.prepare().spawn(self.settings.on_sweep, pool)
        }

        /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
        #[cfg(feature = "tokio")]
        pub fn spawn_async(
            self,
            pool: impl $crate::driver::pool::AsyncPool + Send + 'static,
        ) -> $crate::worker::handle::AsyncWorkerHandle {
            self.prepare().spawn_async(self.settings.on_sweep, pool)
        }
    };
}
pub(crate) use worker_methods;

/// For a worker that calls closures. The builder has the field `limits`, with `concurrency` and `attempts`.
macro_rules! attempt_methods {
    () => {
        /// Sets how many calls of a closure may be under way at once. [`new`](Self::new) names the default.
        ///
        /// Calls that seem to hang make room for others, up to a few times this number.
        pub fn concurrency(mut self, concurrency: usize) -> Self {
            self.limits.concurrency = concurrency.clamp(1, 10_000);
            self
        }

        /// Sets after how many failed attempts a piece of work is parked. The default is 20.
        pub fn max_attempts(mut self, max_attempts: u32) -> Self {
            self.limits.attempts.max = max_attempts.max(1);
            self
        }

        /// Sets the pause after a first failure, and the longest. It doubles in between, and jitter takes off up to half.
        /// The defaults are a second and an hour.
        pub fn backoff(mut self, first: std::time::Duration, longest: std::time::Duration) -> Self {
            self.limits.attempts.first_pause = first;
            self.limits.attempts.longest_pause = longest.max(first);
            self
        }
    };
}
pub(crate) use attempt_methods;
