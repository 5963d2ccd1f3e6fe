//! The loop on a thread or a task of its own.

use std::sync::{Arc, Mutex};

use super::run::{Work, run_until_stopped};
use super::signal::Signal;
use crate::driver::interface::block_on;
#[cfg(feature = "tokio")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
#[cfg(feature = "tokio")]
use crate::transaction::dyn_pool::AsyncDynPool;
use crate::transaction::dyn_pool::{Locked, SyncDynPool};

#[derive(Debug)]
struct StopsOnDrop(Arc<Signal>);

impl Drop for StopsOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Dropping this stops the thread, without waiting for it.
#[derive(Debug)]
pub(crate) struct Thread(StopsOnDrop, std::thread::JoinHandle<()>);

impl Thread {
    pub(crate) fn spawn(
        name: &str,
        mut work: impl Work + 'static,
        pool: impl Pool + Send + 'static,
    ) -> std::io::Result<Self> {
        let (signal, pool) = (Arc::<Signal>::default(), SyncDynPool(Locked(Mutex::new(pool))));
        let stops = StopsOnDrop(signal.clone());
        let run = in_current_runtime(move || block_on(run_until_stopped(&mut work, &pool, &signal)));
        Ok(Self(stops, std::thread::Builder::new().name(name.into()).spawn(run)?))
    }

    pub(crate) fn stop(self) {
        drop(self.0);
        // The panic hook has already reported a panic of the work.
        drop(self.1.join());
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

/// Dropping this stops the task, without waiting for it.
#[cfg(feature = "tokio")]
#[derive(Debug)]
pub(crate) struct Task(StopsOnDrop, tokio::task::JoinHandle<()>);

#[cfg(feature = "tokio")]
impl Task {
    pub(crate) fn spawn(mut work: impl Work + 'static, pool: impl AsyncPool + Send + 'static) -> Self {
        let (signal, pool) = (Arc::<Signal>::default(), AsyncDynPool(pool));
        let stops = StopsOnDrop(signal.clone());
        Self(stops, tokio::spawn(async move { run_until_stopped(&mut work, &pool, &signal).await }))
    }

    pub(crate) async fn stop(self) {
        drop(self.0);
        drop(self.1.await);
    }
}

/// Declares a worker's two public handles.
macro_rules! handles {
    ($worker:literal, $thread:ident, $task:ident, $waits_for:literal) => {
        #[doc = concat!("A ", $worker, "'s thread. Dropping this stops it too, without waiting.")]
        #[derive(Debug)]
        #[must_use = "dropping this stops the work"]
        pub struct $thread($crate::worker::handle::Thread);

        impl $thread {
            #[doc = concat!("Stops the ", $worker, ", and waits for ", $waits_for, ".")]
            pub fn stop(self) {
                self.0.stop();
            }
        }

        #[doc = concat!("A ", $worker, "'s task. Dropping this stops it too, without waiting.")]
        #[cfg(feature = "tokio")]
        #[derive(Debug)]
        #[must_use = "dropping this stops the work"]
        pub struct $task($crate::worker::handle::Task);

        #[cfg(feature = "tokio")]
        impl $task {
            #[doc = concat!("Stops the ", $worker, ", and waits for ", $waits_for, ".")]
            pub async fn stop(self) {
                self.0.stop().await;
            }
        }
    };
}
pub(crate) use handles;
