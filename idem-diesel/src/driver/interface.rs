//! What idem needs of a connection.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use diesel::QueryResult;

use super::row::Row;
use super::statement::Statement;
use crate::backend::Backend;
use crate::error_codes;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A sync connection's futures are ready at once, so they are spared the waker that pollster allocates.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => pollster::block_on(future),
    }
}

/// How deep in transactions Diesel believes a connection to be.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Nesting {
    pub(crate) depth: u32,
    /// The only open transaction is Diesel's test transaction.
    pub(crate) is_test: bool,
}

/// How a driver differs from one that sends a statement, reads its answer, and sends the next.
#[derive(Debug, Clone, Copy, Default)]
#[allow(clippy::struct_excessive_bools)]
pub(crate) struct Quirks {
    /// Sending BEGIN with the next statement saves a round trip.
    pub(crate) joins_begin: bool,
    /// `execute_and_commit` saves a round trip.
    pub(crate) joins_commit: bool,
    /// `load_all` makes one round trip, and takes writes too.
    pub(crate) pipelines: bool,
    /// After a statement's future is dropped, the driver takes its answer for that of the next statement.
    pub(crate) can_mix_up_answers: bool,
    /// A statement whose future is dropped may still run, even after a later one. No rollback can then be trusted.
    pub(crate) runs_dropped_statements: bool,
    /// A lease from a `Joined` pool has outlived the body, so there is no connection.
    pub(crate) is_kept_by_body: bool,
}

pub(crate) trait Driver: Send {
    fn backend(&mut self) -> Backend;

    fn quirks(&mut self) -> Quirks {
        Quirks::default()
    }

    /// Where in memory the connection is, which tells it from any other for as long as it is borrowed.
    fn address(&mut self) -> usize {
        std::ptr::from_mut(self).addr()
    }

    /// How many bytes this value takes on its way to the server.
    fn sent_size(&mut self, value: &[u8]) -> usize {
        value.len()
    }

    /// Lets a driver whose connection is on another thread catch up: it carries out `set_depth` and `mark_broken`, and
    /// learns the answers to `backend` and `nesting`.
    fn catch_up(&mut self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// Fails if the connection is known to be broken.
    fn nesting(&mut self) -> QueryResult<Nesting>;

    /// Tells Diesel of idem's transaction, so that the body's own `transaction` is a savepoint.
    fn set_depth(&mut self, depth: u32);

    /// Makes Diesel refuse further transactions, and pools discard the connection.
    fn mark_broken(&mut self);

    /// Runs SQL that holds no data, without preparing it.
    fn batch<'a>(&'a mut self, sql: &'a str) -> BoxFuture<'a, QueryResult<()>>;

    /// Runs SQL that holds no data and is sent often, in the driver's fastest way.
    fn run_constant(&mut self, sql: &'static str) -> BoxFuture<'_, QueryResult<()>> {
        self.batch(sql)
    }

    fn execute<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<usize>>;

    fn load<'a>(&'a mut self, statement: Statement<'a>) -> BoxFuture<'a, QueryResult<Vec<Row>>>;

    /// Sends both. The statement may run even though `begin` has failed.
    fn begin_and_load<'a>(
        &'a mut self,
        begin: &'a str,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, QueryResult<Vec<Row>>> {
        Box::pin(async move {
            self.batch(begin).await?;
            self.load(statement).await
        })
    }

    /// Gives each statement's rows, or the first error. The statements may run even though `begin` has failed.
    fn load_all<'a>(
        &'a mut self,
        begin: Option<&'a str>,
        statements: Vec<Statement<'a>>,
    ) -> BoxFuture<'a, QueryResult<Vec<Vec<Row>>>> {
        Box::pin(async move {
            if let Some(begin) = begin {
                self.batch(begin).await?;
            }
            let mut answers = Vec::new();
            for statement in statements {
                answers.push(self.load(statement).await?);
            }
            Ok(answers)
        })
    }

    /// The statement runs only if the BEGIN succeeds.
    fn begin_and_execute<'a>(
        &'a mut self,
        begin: &'a str,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, QueryResult<usize>> {
        Box::pin(async move {
            self.batch(begin).await?;
            self.execute(statement).await
        })
    }

    /// Commits if the statement hits one row.
    ///
    /// Where the COMMIT is sent ahead of that answer, the statement must raise an error to stop it. Only async
    /// PostgreSQL is given a BEGIN to send first. If that fails, the statement commits by itself or fails too.
    fn execute_and_commit<'a>(
        &'a mut self,
        _begin: Option<&'a str>,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, ExecutedAndCommitted> {
        Box::pin(async move {
            let commit = self.backend().commit();
            Ok(if self.execute(statement).await? == 1 { Some(self.run_constant(commit).await) } else { None })
        })
    }

    fn pause(&mut self, duration: Duration) -> BoxFuture<'_, ()>;

    /// Frees the key from a destructor, where nothing can be awaited. `rollback` is the SQL that is still owed.
    ///
    /// Returns `false` to have the caller block on an ordinary rollback.
    fn abandon(&mut self, _rollback: Option<&str>) -> bool {
        false
    }
}

/// The result of a statement that was sent behind a BEGIN. If that has left the transaction failed, its error is the cause.
pub(super) fn after_begin<T>(begun: Option<QueryResult<()>>, result: QueryResult<T>) -> QueryResult<T> {
    match (begun, result) {
        (Some(Err(cause)), Err(error)) if error_codes::is_in_failed_transaction(&error) => Err(cause),
        (_, result) => result,
    }
}

/// The statement's error; or `None` if it hit no row; or the commit's result.
pub(crate) type ExecutedAndCommitted = QueryResult<Option<QueryResult<()>>>;
