//! Counting the web calls that have outlived their clients, so that a shutdown can wait for them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::driver::mode::Mode;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// How many calls were dropped with their runtime since the last `wait`.
static LOST: AtomicUsize = AtomicUsize::new(0);

/// Waits up to `timeout` for the running calls. Returns how many did not finish.
pub(crate) async fn wait(mode: Mode, timeout: Duration) -> usize {
    let started = Instant::now();
    while RUNNING.load(SeqCst) > 0 && started.elapsed() < timeout {
        mode.pause(timeout.saturating_sub(started.elapsed()).min(Duration::from_millis(10))).await;
    }
    RUNNING.load(SeqCst) + LOST.swap(0, SeqCst)
}

/// Counts one call whose client has gone, until it is dropped.
pub(crate) struct Outlived {
    is_finished: bool,
}

impl Outlived {
    pub(crate) fn start() -> Self {
        RUNNING.fetch_add(1, SeqCst);
        Self { is_finished: false }
    }

    pub(crate) fn finish(&mut self) {
        self.is_finished = true;
    }
}

impl Drop for Outlived {
    fn drop(&mut self) {
        if !self.is_finished && !std::thread::panicking() {
            LOST.fetch_add(1, SeqCst);
        }
        RUNNING.fetch_sub(1, SeqCst);
    }
}
