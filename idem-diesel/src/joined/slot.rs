//! Where a call keeps its connection while its body runs, and where the body's leases take it from.

use std::ops::DerefMut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use idem_core::cause::{Cause, ErrorKind};

use crate::error::Error;

/// A connection as its pool gives it out. Nobody outside can name this trait.
pub trait PooledConnection: DerefMut + Send + Sized + 'static {
    /// Closes a connection that is broken, or inside a transaction. r2d2 and bb8 do so themselves when it returns.
    fn close(self) {}
}

pub(super) struct Slot<C> {
    content: Mutex<Content<C>>,
    /// Each closure that was sent to the connection holds a clone, until it has run.
    pub(super) closures: Arc<()>,
    #[cfg(feature = "tokio")]
    turns: Arc<tokio::sync::Semaphore>,
    #[cfg(feature = "tokio")]
    loans: std::sync::atomic::AtomicUsize,
}

enum Content<C> {
    Free(C),
    Lent,
    /// The body has ended.
    Closed,
}

impl<C: PooledConnection> Slot<C> {
    pub(super) fn new(conn: C) -> Self {
        Self {
            content: Mutex::new(Content::Free(conn)),
            closures: Arc::new(()),
            #[cfg(feature = "tokio")]
            turns: Arc::new(tokio::sync::Semaphore::new(1)),
            #[cfg(feature = "tokio")]
            loans: 0.into(),
        }
    }

    pub(super) fn take(&self) -> Result<C, Error> {
        let mut content = self.content();
        match std::mem::replace(&mut *content, Content::Lent) {
            Content::Free(conn) => Ok(conn),
            Content::Lent => Err(in_use("an earlier lease still has it")),
            Content::Closed => {
                *content = Content::Closed;
                Err(Error::of(Cause::new(ErrorKind::ConnectionKept, "`get` came after its call had ended")))
            }
        }
    }

    /// Waits for its turn. Fails only if a whole `wait` passes without the connection changing hands.
    #[cfg(feature = "tokio")]
    pub(super) async fn take_in_turn(&self, wait: std::time::Duration) -> Result<(C, Turn), Error> {
        use std::sync::atomic::Ordering::Relaxed;
        let mut turn = std::pin::pin!(self.turns.clone().acquire_owned());
        loop {
            let loans = self.loans.load(Relaxed);
            match tokio::time::timeout(wait, &mut turn).await {
                Ok(turn) => {
                    self.loans.fetch_add(1, Relaxed);
                    return Ok((self.take()?, Turn { _permit: turn.ok() }));
                }
                Err(_) if loans == self.loans.load(Relaxed) => {
                    return Err(in_use(&format!(
                        "an earlier lease has kept it for {wait:?}, which is `Joined::wait`"
                    )));
                }
                Err(_) => {}
            }
        }
    }

    /// A connection that comes back too late holds the transaction of a call that has failed, so it is closed.
    pub(super) fn put_back(&self, conn: C) {
        let mut content = self.content();
        if matches!(*content, Content::Closed) {
            drop(content);
            return conn.close();
        }
        *content = Content::Free(conn);
    }

    /// Ends the loans. Returns the connection, unless something may still use it.
    pub(super) fn close(&self) -> Option<C> {
        #[cfg(feature = "tokio")]
        self.turns.close();
        let Content::Free(conn) = std::mem::replace(&mut *self.content(), Content::Closed) else {
            return None;
        };
        if Arc::strong_count(&self.closures) > 1 {
            conn.close();
            return None;
        }
        Some(conn)
    }

    fn content(&self) -> MutexGuard<'_, Content<C>> {
        self.content.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Dropping this lets the next borrower go.
#[derive(Default)]
pub(super) struct Turn {
    #[cfg(feature = "tokio")]
    _permit: Option<tokio::sync::OwnedSemaphorePermit>,
}

pub(super) fn in_use(detail: &str) -> Error {
    Error::of(Cause::new(ErrorKind::ConnectionInUse, detail))
}
