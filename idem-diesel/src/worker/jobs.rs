//! Running a user's closure beside a worker's loop.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;

use super::handle::in_current_runtime;
use crate::driver::interface::{BoxFuture, block_on};
use crate::driver::mode::Mode;

/// Starts a job. `closure` says whether the job blocks, and `worker` whether there is a runtime to put it on.
pub(crate) fn spawn(worker: Mode, closure: Mode, job: BoxFuture<'static, ()>) {
    match (worker, closure) {
        (Mode::Sync, _) => blocking::unblock(in_current_runtime(|| block_on(job))).detach(),
        #[cfg(feature = "tokio")]
        (Mode::Async, Mode::Sync) => drop(tokio::task::spawn_blocking(|| block_on(job))),
        #[cfg(feature = "tokio")]
        (Mode::Async, Mode::Async) => drop(tokio::spawn(job)),
    }
}

/// The future's output, or `None` if it panics. The panic hook has reported that by then.
pub(crate) async fn unless_panic<T>(mut future: BoxFuture<'_, T>) -> Option<T> {
    poll_fn(|task| match catch_unwind(AssertUnwindSafe(|| future.as_mut().poll(task))) {
        Ok(polled) => polled.map(Some),
        Err(_) => Poll::Ready(None),
    })
    .await
}

/// As much of an error's text as is stored.
pub(crate) fn error_text(mut text: String) -> String {
    const MAX_BYTES: usize = 1000;
    text.truncate((0..=MAX_BYTES).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0));
    text
}
