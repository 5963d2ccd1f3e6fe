//! What idem needs of a connection. This is the only layer where sync and async differ.
//!
//! Everything above it is written once, as `async` code that is not generic. A sync connection's futures are
//! ready at once, so the sync API drives that same code with `block_on`.

mod blocking;
mod hidden;
#[cfg(feature = "async")]
mod nonblocking;
mod row;
mod statement;

use std::pin::Pin;
use std::time::Duration;

use diesel::QueryResult;

pub(crate) use self::row::Row;
pub(crate) use self::statement::Statement;
use crate::dialect::Dialect;

pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Runs shared code on a sync connection.
pub(crate) fn block_on<'a, T>(work: impl Future<Output = T> + Send + 'a) -> T {
    pollster::block_on(work)
}

/// How deep in transactions Diesel believes a connection to be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Nesting {
    pub(crate) depth: u32,
    /// The only open transaction is Diesel's test transaction.
    pub(crate) is_test: bool,
}

pub(crate) trait Wire: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// Fails if the connection is known to be broken.
    fn nesting(&mut self) -> QueryResult<Nesting>;

    /// Tells Diesel of idem's transaction, so that the body's own `transaction` is a savepoint.
    fn set_depth(&mut self, depth: u32);

    /// Makes Diesel refuse further transactions, and pools discard the connection.
    fn mark_broken(&mut self);

    /// Runs SQL that holds no data.
    fn batch<'a>(&'a mut self, sql: &'a str) -> Pending<'a, QueryResult<()>>;

    fn execute<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<usize>>;

    fn load<'a>(&'a mut self, statement: Statement<'a>) -> Pending<'a, QueryResult<Vec<Row>>>;

    fn pause(&mut self, duration: Duration) -> Pending<'_, ()>;

    /// Set where a BEGIN can share a round trip with the statement after it.
    fn joined_begin(&mut self) -> Option<&mut dyn JoinedBegin> {
        None
    }

    /// Set where a COMMIT can share a round trip with the statement before it.
    fn joined_commit(&mut self) -> Option<&mut dyn JoinedCommit> {
        None
    }

    /// Frees the key from a destructor, where nothing can be awaited. `rollback` is the SQL that is still owed.
    ///
    /// Answers `false` to have the caller block on an ordinary rollback.
    fn abandon(&mut self, _rollback: Option<&str>) -> bool {
        false
    }
}

pub(crate) trait JoinedBegin: Send {
    /// Sends the statement without waiting for the answer to `begin`.
    fn begin_and_load<'a>(
        &'a mut self,
        begin: &'a str,
        statement: Statement<'a>,
    ) -> Pending<'a, QueryResult<Vec<Row>>>;
}

pub(crate) trait JoinedCommit: Send {
    /// Commits if the statement hits one row. Gives the statement's result, and the commit's.
    ///
    /// Where the COMMIT is sent ahead of that answer, the statement must raise an error to stop it.
    fn execute_and_commit<'a>(
        &'a mut self,
        statement: Statement<'a>,
    ) -> Pending<'a, (QueryResult<usize>, QueryResult<()>)>;
}
