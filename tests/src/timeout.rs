//! Fails a test case that hangs, so that the rest of its suite still runs.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

/// Several times what the slowest case needs on a loaded machine.
pub const CASE_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs `case` on a thread of its own, and panics if it has not ended within `limit`.
pub fn within<T: Send + 'static>(limit: Duration, case: impl FnOnce() -> T + Send + 'static) -> T {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        case()
    });
    assert!(ended.recv_timeout(limit) != Err(RecvTimeoutError::Timeout), "the case took over {limit:?}");
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

#[test]
#[should_panic = "the case took over"]
fn a_case_that_hangs_fails() {
    within(Duration::from_millis(1), || thread::sleep(CASE_TIMEOUT));
}
