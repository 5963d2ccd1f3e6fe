//! What ends a worker's pause early.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::driver::mode::Mode;

/// A wake-up that comes while the worker is busy ends its next pause.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    is_stopped: AtomicBool,
    is_woken: Mutex<bool>,
    thread: Condvar,
    #[cfg(feature = "tokio")]
    task: tokio::sync::Notify,
}

impl Signal {
    pub(crate) fn wake(&self) {
        if !std::mem::replace(&mut *lock(&self.is_woken), true) {
            self.thread.notify_one();
            #[cfg(feature = "tokio")]
            self.task.notify_one();
        }
    }

    pub(crate) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.wake();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.is_stopped.load(SeqCst)
    }

    #[cfg_attr(not(feature = "tokio"), allow(clippy::unused_async))]
    pub(super) async fn pause(&self, mode: Mode, limit: Duration) {
        match mode {
            Mode::Sync => {
                drop(self.thread.wait_timeout_while(lock(&self.is_woken), limit, |is_woken| !*is_woken));
            }
            // Work that is always ready must not keep the thread from other tasks.
            #[cfg(feature = "tokio")]
            Mode::Async if limit.is_zero() => tokio::task::yield_now().await,
            #[cfg(feature = "tokio")]
            Mode::Async => drop(tokio::time::timeout(limit, self.task.notified()).await),
        }
        *lock(&self.is_woken) = false;
    }
}

/// A panic leaves nothing of a worker's half changed, so a poisoned lock is still good.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
