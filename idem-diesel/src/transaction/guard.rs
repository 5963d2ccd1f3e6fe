//! The guard that rolls back on a panic or a dropped future, which Diesel's own `transaction` does not.

use super::state::{State, Transaction};
use crate::driver::any_driver::AnyDriver;
#[cfg(feature = "tokio")]
use crate::driver::async_connection::{self, AsyncIdemConnection};
use crate::driver::connection::{self, IdemConnection};
#[cfg(feature = "tokio")]
use crate::driver::mode::Mode;

/// A borrowed connection. Dropping this rolls back whatever idem has open on it.
pub(crate) struct TransactionGuard<'c, C> {
    pub(crate) conn: &'c mut C,
    driver: fn(&mut C) -> AnyDriver<'_>,
    state: State,
}

impl<'c, C> TransactionGuard<'c, C> {
    pub(crate) fn new(conn: &'c mut C) -> Self
    where
        C: IdemConnection,
    {
        Self { conn, driver: connection::driver, state: State::default() }
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn new_async(conn: &'c mut C) -> Self
    where
        C: AsyncIdemConnection,
    {
        Self {
            conn,
            driver: async_connection::async_driver,
            state: State { mode: Mode::Async, ..State::default() },
        }
    }

    pub(crate) fn tx(&mut self) -> Transaction<'_> {
        Transaction::new((self.driver)(self.conn), &mut self.state)
    }
}

impl<C> Drop for TransactionGuard<'_, C> {
    fn drop(&mut self) {
        self.tx().abandon();
    }
}
