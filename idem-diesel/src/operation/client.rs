//! Whether anybody still waits for a web handler's call.
//!
//! A call that has claimed its key finishes even if its client hangs up. A call that still waits for a connection is
//! cancelled, or an overloaded server would fill up with work that nobody waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use idem_core::cause::{Cause, ErrorKind};

use crate::error::Error;

#[derive(Default)]
pub(crate) struct Client {
    is_gone: AtomicBool,
    is_queued: AtomicBool,
    has_run_body: AtomicBool,
}

#[cfg(feature = "http")]
tokio::task_local! {
    /// The client of the handler that is running.
    pub(crate) static CLIENT: Arc<Client>;
}

impl Client {
    /// Notes that the client has gone. Returns whether its handler must go on all the same.
    pub(crate) fn hang_up(&self) -> bool {
        self.is_gone.store(true, SeqCst);
        self.has_run_body.load(SeqCst) || !self.is_queued.load(SeqCst)
    }
}

fn current() -> Option<Arc<Client>> {
    #[cfg(feature = "http")]
    return CLIENT.try_with(Arc::clone).ok();
    #[cfg(not(feature = "http"))]
    None
}

/// Notes whether the call is waiting for a pool. Fails if its client has gone before any body has run.
pub(super) fn set_queued(is_queued: bool) -> Result<(), Error> {
    let Some(client) = current() else { return Ok(()) };
    client.is_queued.store(is_queued, SeqCst);
    if client.is_gone.load(SeqCst) && !client.has_run_body.load(SeqCst) {
        return Err(Error::of(Cause::new(ErrorKind::PoolUnavailable, "the client hung up while it waited")));
    }
    Ok(())
}

pub(super) fn note_body_start() {
    if let Some(client) = current() {
        client.has_run_body.store(true, SeqCst);
    }
}
