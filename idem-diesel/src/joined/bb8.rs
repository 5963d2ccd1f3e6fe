//! bb8's pool of diesel-async's connections.

use std::fmt;
use std::ops::{Deref, DerefMut};

use bb8::{ManageConnection, RunError};
use diesel::ConnectionError;
use diesel_async::pooled_connection::PoolError;

use super::async_pools::JoinablePool;
use super::lease::Lease;
use super::lent::AsyncPooledConnection;
use super::pool::Joined;
use super::separate::Separate;
use super::slot::PooledConnection;
use crate::driver::async_connection::{AsyncHandle, AsyncIdemConnection};

/// bb8's `PooledConnection` without its lifetime, which would keep the compiler from proving a call's future `Send`.
pub struct Bb8Connection<M: ManageConnection>(bb8::PooledConnection<'static, M>);

impl<M: ManageConnection> From<bb8::PooledConnection<'static, M>> for Bb8Connection<M> {
    fn from(conn: bb8::PooledConnection<'static, M>) -> Self {
        Self(conn)
    }
}

impl<M: ManageConnection> Deref for Bb8Connection<M> {
    type Target = M::Connection;

    fn deref(&self) -> &M::Connection {
        &self.0
    }
}

impl<M: ManageConnection> DerefMut for Bb8Connection<M> {
    fn deref_mut(&mut self) -> &mut M::Connection {
        &mut self.0
    }
}

impl<M: ManageConnection> fmt::Debug for Bb8Connection<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bb8Connection").finish_non_exhaustive()
    }
}

impl<M: ManageConnection> PooledConnection for Bb8Connection<M> {}

#[diagnostic::do_not_recommend]
impl<M: ManageConnection<Connection: AsyncIdemConnection>> AsyncIdemConnection for Bb8Connection<M> {
    fn idem_handle(&mut self) -> AsyncHandle<'_> {
        self.0.idem_handle()
    }
}

impl<M: ManageConnection<Connection: AsyncIdemConnection>> AsyncPooledConnection for Bb8Connection<M> {
    fn async_handle(&mut self) -> AsyncHandle<'_> {
        self.idem_handle()
    }
}

impl<M: ManageConnection<Connection: AsyncIdemConnection, Error = PoolError>> JoinablePool for bb8::Pool<M> {
    type Pooled = Bb8Connection<M>;

    const CAN_CLOSE: bool = false;
}

impl<M: ManageConnection<Error = PoolError>> Joined<bb8::Pool<M>> {
    /// The running call's connection, or else one of the pool's.
    ///
    /// # Errors
    ///
    /// As the pool's own `get`. If the call's connection stays in use, the error is a `BadConnection` with the cause.
    pub async fn get(&self) -> Result<Lease<Bb8Connection<M>>, RunError<PoolError>> {
        match self.0.join_in_turn().await {
            Ok(Some(lease)) => Ok(lease),
            Ok(None) => self.0.plain.pool.get_owned().await.map(|conn| Lease::separate(conn.into())),
            Err(refusal) => Err(as_bb8_error(&refusal)),
        }
    }
}

impl<M: ManageConnection<Error = PoolError>> Separate<bb8::Pool<M>> {
    /// One of the pool's connections.
    pub async fn get(&self) -> Result<bb8::PooledConnection<'_, M>, RunError<PoolError>> {
        let _waiting = self
            .start_waiting(self.pool.config().max_size as usize)
            .map_err(|refusal| as_bb8_error(&refusal))?;
        self.pool.get().await
    }
}

fn as_bb8_error(refusal: &crate::error::Error) -> RunError<PoolError> {
    RunError::User(ConnectionError::BadConnection(refusal.to_string()).into())
}
