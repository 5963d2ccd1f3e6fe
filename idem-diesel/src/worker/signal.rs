//! What ends a worker's pause early, and what stops it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::driver::mode::Mode;

/// A wake-up that comes while the worker is busy ends its next pause.
#[derive(Debug, Default)]
pub(crate) struct Signal {
    /// Set once the worker is to stop, with the time at which it gives up what is under way.
    stop: OnceLock<Option<Instant>>,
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

    pub(super) fn stop(&self, deadline: Option<Instant>) {
        self.stop.get_or_init(|| deadline);
        self.wake();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.get().is_some()
    }

    /// How long the worker may still wait for what is under way.
    pub(crate) fn time_left(&self) -> Duration {
        let deadline = self.stop.get().copied().flatten();
        deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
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

/// Asks for a turn on one of a worker's stores.
pub(crate) struct Alarm {
    is_rung: AtomicBool,
    pub(crate) signal: Arc<Signal>,
}

impl Alarm {
    pub(crate) fn new(signal: Arc<Signal>) -> Arc<Self> {
        Arc::new(Self { is_rung: false.into(), signal })
    }

    pub(crate) fn ring(&self) {
        self.is_rung.store(true, SeqCst);
        self.signal.wake();
    }

    pub(crate) fn take_ring(&self) -> bool {
        self.is_rung.swap(false, SeqCst)
    }
}

/// Ignores poisoning, as a panic never leaves a worker's state half changed.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
