//! Background work, on a thread or a task: once at the start, and then at an interval until it is stopped.

use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

#[cfg(feature = "async")]
use crate::driver::interface::BoxFuture;

/// Tells long work that it should end early.
pub(crate) type ShouldStop<'a> = &'a (dyn Fn() -> bool + Sync);

/// Dropping this stops the thread, without waiting for it.
#[derive(Debug)]
pub(crate) struct Thread {
    /// Nothing is ever sent: dropping the sender is the signal.
    running: mpsc::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Thread {
    pub(crate) fn spawn(
        name: &str,
        interval: Duration,
        mut work: impl FnMut(ShouldStop) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (running, stopped) = mpsc::channel::<()>();
        // `deadpool-diesel` needs the context that it was made in.
        #[cfg(feature = "deadpool")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            #[cfg(feature = "deadpool")]
            let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
            let stopped = Mutex::new(stopped);
            let signal = || stopped.lock().unwrap_or_else(PoisonError::into_inner);
            loop {
                work(&|| signal().try_recv() != Err(TryRecvError::Empty));
                if signal().recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(Self { running, thread })
    }

    pub(crate) fn stop(self) {
        drop(self.running);
        // The panic hook has already reported a panic of the work.
        drop(self.thread.join());
    }
}

/// Dropping this stops the task, without waiting for it.
#[cfg(feature = "async")]
#[derive(Debug)]
pub(crate) struct Task {
    running: tokio::sync::oneshot::Receiver<()>,
    task: tokio::task::JoinHandle<()>,
}

#[cfg(feature = "async")]
impl Task {
    pub(crate) fn spawn<S: Send + 'static>(
        interval: Duration,
        mut state: S,
        work: for<'a> fn(&'a mut S, ShouldStop<'a>) -> BoxFuture<'a, ()>,
    ) -> Self {
        let (mut stopped, running) = tokio::sync::oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            loop {
                work(&mut state, &|| stopped.is_closed()).await;
                if tokio::time::timeout(interval, stopped.closed()).await.is_ok() {
                    return;
                }
            }
        });
        Self { running, task }
    }

    pub(crate) async fn stop(self) {
        drop(self.running);
        drop(self.task.await);
    }
}
