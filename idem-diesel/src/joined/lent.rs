//! A call's connection, which it puts in a slot for each run of its body.

use std::fmt;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use diesel::QueryResult;
use diesel::result::Error::BrokenTransactionManager;

use super::lease::Lease;
use super::slot::{PooledConnection, Slot};
use crate::backend::Backend;
use crate::context::{CallContext, Owner};
#[cfg(feature = "tokio")]
use crate::driver::async_connection::{AsyncHandle, AsyncIdemConnection};
use crate::driver::connection::{Handle, IdemConnection};
use crate::driver::interface::{BoxFuture, Driver, Nesting, Quirks};
use crate::driver::row::Row;
use crate::driver::statement::Statement;

/// What a body gets in place of a connection from [`Lending`](super::Lending). It is of no use there: call `get`.
pub struct Lent<C: PooledConnection> {
    pub(super) lease: Lease<C>,
    /// Where the connection is while the body runs.
    slot: Option<Arc<Slot<C>>>,
    missing: Missing,
}

impl<C: PooledConnection> Lent<C> {
    pub(super) fn new(lease: Lease<C>) -> Self {
        Self { lease, slot: None, missing: Missing }
    }

    /// Moves the connection to a new slot. Returns a context through which the pool's `get` finds the slot.
    pub(super) fn lend(&mut self, pool: Owner) -> Option<CallContext> {
        let slot = self.slot.insert(Arc::new(Slot::new(self.lease.conn.take()?)));
        Some(CallContext::current().with_loan(pool, slot.clone()))
    }

    /// Takes the connection back from the slot. idem asks for it only once the body has ended.
    pub(super) fn take_back(&mut self) -> Result<&mut C, &mut dyn Driver> {
        if let Some(slot) = self.slot.take() {
            self.lease.conn = slot.close();
        }
        self.lease.conn.as_mut().ok_or(&mut self.missing)
    }
}

impl<C: PooledConnection> fmt::Debug for Lent<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lent").finish_non_exhaustive()
    }
}

#[diagnostic::do_not_recommend]
impl<C: PooledConnection + IdemConnection> IdemConnection for Lent<C> {
    fn idem_handle(&mut self) -> Handle<'_> {
        self.take_back().map_or_else(Handle, C::idem_handle)
    }
}

/// How an async call reaches a pooled connection. Nobody outside can name this trait.
#[cfg(feature = "tokio")]
pub trait AsyncPooledConnection: PooledConnection {
    /// The handle for idem's own statements.
    fn async_handle(&mut self) -> AsyncHandle<'_>;
}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<C: AsyncPooledConnection> AsyncIdemConnection for Lent<C> {
    fn idem_handle(&mut self) -> AsyncHandle<'_> {
        self.take_back().map_or_else(AsyncHandle::direct, C::async_handle)
    }
}

/// Stands in for a connection that a lease has kept. Every statement fails.
struct Missing;

fn refuse<'a, T: Send + 'a>() -> BoxFuture<'a, QueryResult<T>> {
    Box::pin(ready(Err(BrokenTransactionManager)))
}

impl Driver for Missing {
    // A placeholder: the transaction learned the real backend before the body ran.
    fn backend(&mut self) -> Backend {
        Backend::Sqlite
    }

    fn quirks(&mut self) -> Quirks {
        Quirks { is_kept_by_body: true, ..Quirks::default() }
    }

    fn nesting(&mut self) -> QueryResult<Nesting> {
        Err(BrokenTransactionManager)
    }

    fn set_depth(&mut self, _: u32) {}

    fn mark_broken(&mut self) {}

    fn batch<'a>(&'a mut self, _: &'a str) -> BoxFuture<'a, QueryResult<()>> {
        refuse()
    }

    fn execute<'a>(&'a mut self, _: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>> {
        refuse()
    }

    fn load<'a>(&'a mut self, _: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
        refuse()
    }

    fn pause(&mut self, _: Duration) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }
}
