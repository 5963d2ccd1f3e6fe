//! idem's transaction on a borrowed connection: how it begins, how it ends, and that it always does.

use std::ops::DerefMut;
use std::time::Duration;

use diesel::QueryResult;
use idem_core::claim::Backoff;
use idem_core::fault::{ErrorKind, Fault};
use idem_core::options::Isolation;

use crate::Error;
use crate::dialect::Dialect;
use crate::dialect::postgres::MARK_BEGUN;
use crate::wire::{Nesting, Row, Statement, Wire, block_on};

/// A connection on loan. Dropping it, in a panic or with a future, rolls back whatever is open.
pub(crate) struct Loan<L: DerefMut<Target = C>, C> {
    pub(crate) conn: L,
    wire: fn(&mut C) -> &mut dyn Wire,
    state: State,
}

impl<L: DerefMut<Target = C>, C> Loan<L, C> {
    pub(crate) fn new(conn: L, wire: fn(&mut C) -> &mut dyn Wire) -> Self {
        Self { conn, wire, state: State::default() }
    }

    pub(crate) fn tx(&mut self) -> Transaction<'_> {
        Transaction { wire: (self.wire)(&mut self.conn), state: &mut self.state }
    }
}

impl<L: DerefMut<Target = C>, C> Drop for Loan<L, C> {
    fn drop(&mut self) {
        self.tx().abandon();
    }
}

#[derive(Default)]
struct State {
    /// The caller's transactions, around ours.
    outer: Nesting,
    phase: Phase,
    /// A statement has been sent and not answered.
    in_flight: bool,
    /// A BEGIN that travels with the next statement.
    unsent_begin: Option<String>,
    /// The database has rolled the caller's transaction back, with all that we had committed into it.
    is_outer_lost: bool,
    /// Locks that outlive a transaction, and must be released after it.
    session_locks: Vec<i64>,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Phase {
    #[default]
    Closed,
    Open,
    /// Our savepoint's end has been sent, so naming it again would fail the caller's transaction.
    Releasing,
}

/// A transaction, or a savepoint inside the caller's.
pub(crate) struct Transaction<'a> {
    wire: &'a mut dyn Wire,
    state: &'a mut State,
}

impl Transaction<'_> {
    pub(crate) fn dialect(&self) -> &'static dyn Dialect {
        self.wire.dialect()
    }

    /// Learns what the caller has open. Everything else comes after this.
    pub(crate) fn survey(&mut self) -> Result<(), Error> {
        self.state.outer = self.wire.nesting()?;
        Ok(())
    }

    /// Whether ours is a savepoint.
    pub(crate) fn is_nested(&self) -> bool {
        self.state.outer.depth > 0
    }

    /// Whether the commit is the caller's. Diesel's test transaction counts as none.
    pub(crate) fn is_callers(&self) -> bool {
        self.is_nested() && !self.state.outer.is_test
    }

    pub(crate) fn is_outer_lost(&self) -> bool {
        self.state.is_outer_lost
    }

    /// Begins. A savepoint keeps the isolation level that it finds.
    pub(crate) async fn begin(&mut self, isolation: Option<Isolation>) -> Result<(), Error> {
        let sql = if self.is_nested() {
            format!("SAVEPOINT {}", self.savepoint())
        } else {
            self.dialect().begin(isolation)
        };
        self.begin_with(&sql).await
    }

    pub(crate) async fn begin_with(&mut self, sql: &str) -> Result<(), Error> {
        self.open();
        self.batch(sql).await
    }

    /// Begins, if possible in one round trip with the next statement. That one must then check for `MARK_BEGUN`.
    pub(crate) async fn begin_ahead(&mut self, isolation: Option<Isolation>) -> Result<(), Error> {
        if self.is_nested() || self.wire.joined_begin().is_none() {
            return self.begin(isolation).await;
        }
        self.open();
        self.state.unsent_begin = Some(format!("{}; {MARK_BEGUN}", self.dialect().begin(isolation)));
        Ok(())
    }

    pub(crate) fn is_begin_unsent(&self) -> bool {
        self.state.unsent_begin.is_some()
    }

    pub(crate) fn joins_commit(&mut self) -> bool {
        !self.is_nested() && self.wire.joined_commit().is_some()
    }

    fn open(&mut self) {
        self.state.phase = Phase::Open;
        self.wire.set_depth(self.state.outer.depth + 1);
    }

    fn savepoint(&self) -> String {
        format!("idem_{}", self.state.outer.depth)
    }

    pub(crate) async fn batch(&mut self, sql: &str) -> Result<(), Error> {
        let result = self.raw_batch(sql).await;
        self.checked(result).await
    }

    pub(crate) async fn execute(&mut self, statement: Statement<'_>) -> Result<usize, Error> {
        if let Some(begin) = self.state.unsent_begin.take() {
            self.batch(&begin).await?;
        }
        self.state.in_flight = true;
        let result = self.wire.execute(statement).await;
        self.checked(result).await
    }

    pub(crate) async fn load(&mut self, statement: Statement<'_>) -> Result<Vec<Row>, Error> {
        self.state.in_flight = true;
        let result = match (self.state.unsent_begin.take(), self.wire.joined_begin()) {
            (Some(begin), Some(wire)) => wire.begin_and_load(&begin, statement).await,
            _ => self.wire.load(statement).await,
        };
        self.checked(result).await
    }

    pub(crate) async fn load_one(&mut self, statement: Statement<'_>) -> Result<Row, Error> {
        Ok(self.load(statement).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn pause(&mut self, duration: Duration) {
        self.wire.pause(duration).await;
    }

    /// Finds out as much of an error's cause as the database will tell.
    pub(crate) async fn diagnose(&mut self, error: diesel::result::Error) -> Error {
        self.state.in_flight = true;
        let error = self.dialect().diagnose(self.wire, error.into()).await;
        self.state.in_flight = false;
        error
    }

    async fn raw_batch(&mut self, sql: &str) -> QueryResult<()> {
        self.state.in_flight = true;
        let result = self.wire.batch(sql).await;
        self.state.in_flight = false;
        result
    }

    async fn checked<T>(&mut self, result: QueryResult<T>) -> Result<T, Error> {
        self.state.in_flight = false;
        let error = match result {
            Ok(value) => return Ok(value),
            Err(error) => self.diagnose(error).await,
        };
        Err(if self.dialect().is_missing_table(&error) {
            error.because(ErrorKind::NotInstalled)
        } else {
            error
        })
    }

    pub(crate) fn session_locks(&mut self) -> &mut Vec<i64> {
        &mut self.state.session_locks
    }

    /// Marks where the body's writes start.
    pub(crate) async fn mark(&mut self) -> Result<(), Error> {
        self.batch(&format!("SAVEPOINT {}_body", self.savepoint())).await
    }

    /// Keeps the writes since the mark, and moves it here. This fails if the transaction has failed or ended.
    pub(crate) async fn advance_mark(&mut self) -> Result<(), Error> {
        let sql = format!("RELEASE SAVEPOINT {0}_body; SAVEPOINT {0}_body", self.savepoint());
        self.batch(&sql).await.map_err(|error| lost(error, ErrorKind::TransactionLost))
    }

    /// Undoes the writes since the mark. The mark is gone only if a deadlock took the whole transaction.
    pub(crate) async fn undo(&mut self) -> Result<(), Error> {
        let sql = format!("ROLLBACK TO SAVEPOINT {}_body", self.savepoint());
        self.wire.set_depth(self.state.outer.depth + 1);
        self.batch(&sql).await.map_err(|error| lost(error, ErrorKind::Serialization))
    }

    /// Fails if the body dropped a `transaction` of its own halfway, whose writes must not commit.
    pub(crate) fn check_balance(&mut self) -> Result<(), Error> {
        if self.wire.nesting()?.depth > self.state.outer.depth + 1 {
            return Err(Error::of(Fault::new(
                ErrorKind::TransactionLost,
                "the body left a transaction of its own open",
            )));
        }
        Ok(())
    }

    /// Commits. After an error the transaction is still to be rolled back.
    pub(crate) async fn commit(&mut self) -> Result<(), Error> {
        if self.is_nested() {
            self.state.phase = Phase::Releasing;
            let released = self.batch(&format!("RELEASE SAVEPOINT {}", self.savepoint())).await;
            self.state.phase = Phase::Open;
            released.map_err(|error| lost(error, ErrorKind::TransactionLost))?;
        } else {
            let mut backoff = Backoff::new(Duration::ZERO);
            while let Err(error) = self.batch("COMMIT").await {
                if !self.dialect().may_repeat_commit(&error) {
                    return Err(unconfirmed(error));
                }
                self.pause(backoff.pause().map_err(|_| error)?).await;
            }
        }
        self.close().await;
        Ok(())
    }

    /// Runs a statement, and commits if it hits one row, in one round trip if possible. Says whether it did.
    pub(crate) async fn execute_and_commit(&mut self, statement: Statement<'_>) -> Result<bool, Error> {
        let is_nested = self.is_nested();
        let Some(wire) = self.wire.joined_commit().filter(|_| !is_nested) else {
            let is_hit = self.execute(statement).await? == 1;
            return if is_hit { self.commit().await.map(|()| true) } else { Ok(false) };
        };
        let (executed, committed) = wire.execute_and_commit(statement).await;
        // A statement that lost its answer may have been followed by the commit all the same.
        if self.checked(executed).await.map_err(unconfirmed)? != 1 {
            return Ok(false);
        }
        match self.checked(committed).await {
            Ok(()) => self.close().await,
            Err(error) if self.dialect().may_repeat_commit(&error) => self.commit().await?,
            Err(error) => return Err(unconfirmed(error)),
        }
        Ok(true)
    }

    /// Rolls back whatever is open. If that fails, the connection is left visibly broken.
    pub(crate) async fn rollback(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        if let Some(sql) = self.owed_rollback() {
            if self.is_nested() {
                self.state.phase = Phase::Releasing;
            }
            if self.raw_batch(&sql).await.is_err() {
                result = self.recover().await;
            }
        }
        self.close().await;
        result
    }

    /// Rolls back after an error, and gives that error.
    pub(crate) async fn fail(&mut self, error: Error) -> Error {
        drop(self.rollback().await);
        error
    }

    fn owed_rollback(&mut self) -> Option<String> {
        let is_open = self.state.phase == Phase::Open && self.state.unsent_begin.take().is_none();
        is_open.then(|| match self.state.outer.depth {
            0 => "ROLLBACK".into(),
            _ => format!("ROLLBACK TO SAVEPOINT {0}; RELEASE SAVEPOINT {0}", self.savepoint()),
        })
    }

    /// A rollback fails if the connection is gone, or if the database has already rolled back by itself.
    async fn recover(&mut self) -> Result<(), Error> {
        self.state.is_outer_lost = self.is_nested();
        let sql =
            if self.is_nested() { self.dialect().sql().after_lost_savepoint } else { "BEGIN; ROLLBACK" };
        match self.raw_batch(sql).await.map_err(Error::from) {
            // Whoever refuses a statement as its transaction has failed is still there.
            Err(error) if error.kind() != ErrorKind::TransactionLost => {
                self.wire.mark_broken();
                Err(error.because(ErrorKind::ConnectionLost))
            }
            _ => Ok(()),
        }
    }

    async fn close(&mut self) {
        self.settle_depth();
        while let Some(&lock) = self.state.session_locks.last() {
            if self.dialect().unlock(self, lock).await.is_err() {
                self.wire.mark_broken();
            }
            self.state.session_locks.pop();
        }
    }

    fn settle_depth(&mut self) {
        if std::mem::take(&mut self.state.phase) != Phase::Closed {
            self.wire.set_depth(self.state.outer.depth);
        }
    }

    fn abandon(&mut self) {
        if self.state.phase == Phase::Closed && !self.state.in_flight && self.state.session_locks.is_empty() {
            return;
        }
        let rollback = self.owed_rollback();
        if self.wire.abandon(rollback.as_deref()) {
            self.settle_depth();
        } else {
            drop(block_on(self.rollback()));
        }
    }
}

/// Names the cause of a savepoint's failure, unless it is known already.
fn lost(error: Error, kind: ErrorKind) -> Error {
    if error.kind() == ErrorKind::Database { error.because(kind) } else { error }
}

/// Only a refusal in so many words shows that a commit did not happen.
fn unconfirmed(error: Error) -> Error {
    // These classes are the server's own trouble, which may strike once the commit is in its log.
    let is_vague =
        |state: &str| ["HY000", "40003", "53", "57", "58", "XX"].iter().any(|class| state.starts_with(class));
    let is_named =
        error.database_kind().is_some_and(|kind| kind != diesel::result::DatabaseErrorKind::Unknown)
            || error.sqlstate().is_some_and(|state| !is_vague(&state));
    match error.kind() {
        ErrorKind::ConnectionLost => error.because(ErrorKind::OutcomeUnknown),
        ErrorKind::Database if !is_named => error.because(ErrorKind::OutcomeUnknown),
        _ => error,
    }
}
