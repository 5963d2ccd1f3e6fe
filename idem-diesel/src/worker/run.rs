//! The loop.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use super::signal::Signal;
use crate::driver::interface::BoxFuture;
use crate::error::Error;
use crate::transaction::dyn_pool::DynPool;

pub(crate) trait Work: Send {
    /// Does what is due. Once the signal is stopped, it starts nothing new.
    fn turn<'a>(&'a mut self, pool: &'a dyn DynPool, signal: &'a Arc<Signal>) -> BoxFuture<'a, Turn>;
}

pub(crate) struct Turn {
    /// The longest pause before the next turn.
    pub(crate) pause: Duration,
    /// Whether nothing is due, and nothing is under way.
    pub(crate) is_idle: bool,
}

/// Takes turns until the work is idle.
#[cfg(any(feature = "steps", feature = "outbox"))]
pub(crate) async fn run_once(work: &mut dyn Work, pool: &dyn DynPool) {
    let signal = Arc::default();
    while let Turn { pause, is_idle: false } = work.turn(pool, &signal).await {
        signal.pause(pool.mode(), pause).await;
    }
}

/// Takes turns until the signal is stopped and the work is idle.
pub(super) async fn run_until_stopped(work: &mut dyn Work, pool: &dyn DynPool, signal: &Arc<Signal>) {
    loop {
        let Turn { pause, is_idle } = work.turn(pool, signal).await;
        if !(is_idle && signal.is_stopped()) {
            signal.pause(pool.mode(), pause).await;
        }
        if is_idle && signal.is_stopped() {
            return;
        }
    }
}

/// A worker that always fails lets work pile up unseen, so without a callback a failure goes to standard error.
pub(crate) fn print_failure(worker: &str, error: &Error) {
    // `eprintln!` would panic if the stream is closed.
    drop(writeln!(std::io::stderr(), "idem's {worker}: {error}"));
}
