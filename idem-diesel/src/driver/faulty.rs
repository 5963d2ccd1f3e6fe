//! A connection on which idem's own statements fail on request, for idem's test suite. It is not public API.

use std::fmt;
use std::time::Duration;

use diesel::QueryResult;

use super::any_driver::AnyDriver;
#[cfg(feature = "tokio")]
use super::async_connection::{self, AsyncHandle, AsyncIdemConnection};
use super::connection::{self, Handle, IdemConnection};
use super::interface::{BoxFuture, Driver, ExecutedAndCommitted, Nesting, Quirks, after_begin, block_on};
use super::row::Row;
use super::statement::Statement;
use crate::backend::Backend;

/// When a statement fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// It is not sent.
    BeforeEffect,
    /// It takes effect, and an error is reported all the same.
    AfterEffect,
}

/// Each failure is a real one, of `failing_sql`, so that the database reacts as it would to any error.
pub struct Faulty<C> {
    /// The connection, for the body's statements.
    pub conn: C,
    driver: fn(&mut C) -> AnyDriver<'_>,
    failing_sql: &'static str,
    next_fault: Box<dyn FnMut() -> Option<Fault> + Send>,
}

impl<C> Faulty<C> {
    /// `next_fault` is asked once for each of idem's statements.
    pub fn new(
        conn: C,
        failing_sql: &'static str,
        next_fault: Box<dyn FnMut() -> Option<Fault> + Send>,
    ) -> Self
    where
        C: IdemConnection,
    {
        Self { conn, driver: connection::driver, failing_sql, next_fault }
    }

    /// Like `new`, on an async connection.
    #[cfg(feature = "tokio")]
    pub fn new_async(
        conn: C,
        failing_sql: &'static str,
        next_fault: Box<dyn FnMut() -> Option<Fault> + Send>,
    ) -> Self
    where
        C: AsyncIdemConnection,
    {
        Self { conn, driver: async_connection::async_driver, failing_sql, next_fault }
    }

    fn inner(&mut self) -> AnyDriver<'_> {
        (self.driver)(&mut self.conn)
    }

    /// A driver that must catch up does not last until the next statement here, so it does that at once.
    fn now<T>(&mut self, work: impl FnOnce(&mut dyn Driver) -> T) -> T {
        let mut driver = self.inner();
        driver.catch_up().map(block_on);
        let result = work(&mut *driver);
        driver.catch_up().map(block_on);
        result
    }

    async fn fail<T>(&mut self) -> QueryResult<T> {
        let sql = self.failing_sql;
        self.inner().batch(sql).await.and(Err(diesel::result::Error::NotFound))
    }
}

/// Runs `$statement` on the connection inside, unless `$fault` says otherwise.
macro_rules! with_fault {
    ($self:ident, $fault:expr, $statement:expr) => {
        match $fault {
            None => $statement.await,
            Some(Fault::BeforeEffect) => $self.fail().await,
            Some(Fault::AfterEffect) => {
                drop($statement.await);
                $self.fail().await
            }
        }
    };
}

impl<C: Send> Driver for Faulty<C> {
    fn backend(&mut self) -> Backend {
        self.now(|driver| driver.backend())
    }

    fn quirks(&mut self) -> Quirks {
        self.inner().quirks()
    }

    fn nesting(&mut self) -> QueryResult<Nesting> {
        self.now(|driver| driver.nesting())
    }

    fn set_depth(&mut self, depth: u32) {
        self.now(|driver| driver.set_depth(depth));
    }

    fn mark_broken(&mut self) {
        self.now(|driver| driver.mark_broken());
    }

    fn batch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>> {
        Box::pin(async move { with_fault!(self, (self.next_fault)(), self.inner().batch(sql)) })
    }

    fn run_constant(&mut self, sql: &'static str) -> BoxFuture<'_, QueryResult<()>> {
        Box::pin(async move { with_fault!(self, (self.next_fault)(), self.inner().run_constant(sql)) })
    }

    fn execute<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>> {
        Box::pin(async move { with_fault!(self, (self.next_fault)(), self.inner().execute(statement)) })
    }

    fn load<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
        Box::pin(async move { with_fault!(self, (self.next_fault)(), self.inner().load(statement)) })
    }

    // The statement is sent whatever becomes of the BEGIN, as it is by a driver that joins the two.
    fn begin_and_load<'a>(
        &'a mut self,
        begin: &'a str,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
        Box::pin(async move {
            let begun = self.batch(begin).await;
            begun.and(self.load(statement).await)
        })
    }

    fn execute_and_commit<'a>(
        &'a mut self,
        begin: Option<&'a str>,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, ExecutedAndCommitted> {
        Box::pin(async move {
            let begun = if let Some(begin) = begin { Some(self.batch(begin).await) } else { None };
            let is_sent_ahead = self.backend() == Backend::Postgres;
            let executed = after_begin(begun, self.execute(statement).await);
            let committed =
                if is_sent_ahead || executed == Ok(1) { Some(self.batch("COMMIT").await) } else { None };
            executed.map(|_| committed)
        })
    }

    fn pause(&mut self, duration: Duration) -> BoxFuture<'_, ()> {
        Box::pin(async move { self.inner().pause(duration).await })
    }

    fn abandon(&mut self, rollback: Option<&str>) -> bool {
        self.inner().abandon(rollback)
    }
}

impl<C: Send> IdemConnection for Faulty<C> {
    fn idem_handle(&mut self) -> Handle<'_> {
        Handle(self)
    }
}

#[cfg(feature = "tokio")]
impl<C: Send> AsyncIdemConnection for Faulty<C> {
    fn idem_handle(&mut self) -> AsyncHandle<'_> {
        AsyncHandle::direct(self)
    }
}

impl<C> fmt::Debug for Faulty<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Faulty").finish_non_exhaustive()
    }
}
