//! idem's transaction on a borrowed connection: its state, how it begins, and that it always ends.

mod end;
mod mark;
mod statements;

use std::ops::DerefMut;

use idem_core::fault::ErrorKind;
use idem_core::options::Isolation;

use crate::Error;
use crate::dialect::Dialect;
use crate::wire::{Nesting, Wire};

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

    /// Begins, if possible in one round trip with the next statement. That one must check that it has begun.
    pub(crate) async fn begin_ahead(&mut self, isolation: Option<Isolation>) -> Result<(), Error> {
        if self.is_nested() || self.wire.joined_begin().is_none() {
            return self.begin(isolation).await;
        }
        self.open();
        let dialect = self.dialect();
        self.state.unsent_begin = Some(format!("{}; {}", dialect.begin(isolation), dialect.sql().mark_begun));
        Ok(())
    }

    pub(crate) fn is_begin_unsent(&self) -> bool {
        self.state.unsent_begin.is_some()
    }

    fn open(&mut self) {
        self.state.phase = Phase::Open;
        self.wire.set_depth(self.state.outer.depth + 1);
    }

    fn savepoint(&self) -> String {
        format!("idem_{}", self.state.outer.depth)
    }

    pub(crate) fn session_locks(&mut self) -> &mut Vec<i64> {
        &mut self.state.session_locks
    }
}

/// Names the cause of a savepoint's failure, unless it is known already.
fn lost(error: Error, kind: ErrorKind) -> Error {
    if error.kind() == ErrorKind::Database { error.because(kind) } else { error }
}
