//! Waiting, at shutdown, for the calls that have outlived their clients.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

static RUNNING: AtomicUsize = AtomicUsize::new(0);
/// Dropped with their runtime since the last `drain`.
static LOST: AtomicUsize = AtomicUsize::new(0);
static ENDED: Notify = Notify::const_new();

/// Waits up to `timeout` for the handlers' calls that have outlived their clients. Returns how many did not finish.
///
/// A server's graceful shutdown waits only for clients. A call that does not finish may still commit, with its
/// record, and a retry tells.
///
/// On axum, call this once `serve` has returned. actix-web drops such calls with its workers, so there call it first
/// in `HttpServer::shutdown_signal`. A later call counts those that were dropped.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let unfinished = idem_diesel::drain(std::time::Duration::from_secs(30)).await;
/// assert_eq!(unfinished, 0);
/// # }
/// ```
pub async fn drain(timeout: Duration) -> usize {
    let all_ended = async {
        loop {
            let ended = ENDED.notified();
            if RUNNING.load(SeqCst) == 0 {
                return;
            }
            ended.await;
        }
    };
    drop(tokio::time::timeout(timeout, all_ended).await);
    RUNNING.load(SeqCst) + LOST.swap(0, SeqCst)
}

/// Counts one call whose client has gone, until it is dropped.
pub(super) struct Outlived {
    is_finished: bool,
}

impl Outlived {
    pub(super) fn start() -> Self {
        RUNNING.fetch_add(1, SeqCst);
        Self { is_finished: false }
    }

    pub(super) fn finish(&mut self) {
        self.is_finished = true;
    }
}

impl Drop for Outlived {
    fn drop(&mut self) {
        if !self.is_finished && !std::thread::panicking() {
            LOST.fetch_add(1, SeqCst);
        }
        RUNNING.fetch_sub(1, SeqCst);
        ENDED.notify_waiters();
    }
}
