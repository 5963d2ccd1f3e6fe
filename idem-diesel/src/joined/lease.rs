//! What `Joined::get` gives.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::slot::{PooledConnection, Slot, Turn};
#[cfg(feature = "tokio")]
use crate::driver::async_connection::{AsyncHandle, AsyncIdemConnection};
use crate::driver::connection::{Handle, IdemConnection};

/// A connection from a [`Joined`](crate::Joined) pool: the running call's own, or else one of the pool's.
///
/// Use it as you would `C`, which is what the plain pool gives.
pub struct Lease<C: PooledConnection> {
    /// `None` only where no user can see it: in `drop`, and while a nested call lends it on.
    pub(super) conn: Option<C>,
    /// The slot to go back to, in place of the pool.
    pub(super) slot: Option<(Arc<Slot<C>>, Turn)>,
}

impl<C: PooledConnection> Lease<C> {
    pub(super) fn separate(conn: C) -> Self {
        Self { conn: Some(conn), slot: None }
    }

    /// Closes a broken connection, unless it is borrowed from a call, which then closes it.
    pub(super) fn discard(&mut self) {
        if let Some(conn) = self.conn.take_if(|_| self.slot.is_none()) {
            conn.close();
        }
    }

    fn pooled(&mut self) -> &mut C {
        self.conn.as_mut().expect("a lease has its connection")
    }
}

impl<C: PooledConnection> Deref for Lease<C> {
    type Target = C::Target;

    fn deref(&self) -> &C::Target {
        self.conn.as_ref().expect("a lease has its connection")
    }
}

impl<C: PooledConnection> DerefMut for Lease<C> {
    fn deref_mut(&mut self) -> &mut C::Target {
        self.pooled()
    }
}

impl<C: PooledConnection> Drop for Lease<C> {
    fn drop(&mut self) {
        if let (Some(conn), Some((slot, _))) = (self.conn.take(), &self.slot) {
            slot.put_back(conn);
        }
    }
}

impl<C: PooledConnection> fmt::Debug for Lease<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("is_joined", &self.slot.is_some()).finish_non_exhaustive()
    }
}

#[diagnostic::do_not_recommend]
impl<C: PooledConnection + IdemConnection> IdemConnection for Lease<C> {
    fn idem_handle(&mut self) -> Handle<'_> {
        self.pooled().idem_handle()
    }
}

#[cfg(feature = "tokio")]
#[diagnostic::do_not_recommend]
impl<C: PooledConnection + AsyncIdemConnection> AsyncIdemConnection for Lease<C> {
    fn idem_handle(&mut self) -> AsyncHandle<'_> {
        self.pooled().idem_handle()
    }
}
