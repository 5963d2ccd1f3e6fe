//! What is known of a transaction between two statements.

use std::borrow::Cow;

use crate::backend::Backend;
use crate::driver::any_driver::AnyDriver;
use crate::driver::interface::{Nesting, Quirks};
use crate::driver::mode::Mode;
use crate::driver::statement::Statement;

/// The part of a [`Transaction`] that lasts while the body has the connection.
#[derive(Default)]
pub(crate) struct State {
    /// The caller's transactions, around ours.
    pub(super) outer: Nesting,
    pub(super) phase: Phase,
    /// A statement has been sent and not answered.
    pub(super) is_awaiting_answer: bool,
    /// How many runs of the body have kept their writes behind a savepoint.
    pub(super) kept_runs: usize,
    /// A BEGIN that travels with the next query.
    pub(super) unsent_begin: Option<Cow<'static, str>>,
    /// The database has rolled the caller's transaction back, with all that we had committed into it.
    pub(super) is_outer_lost: bool,
    /// The queries that release locks which outlive a transaction.
    pub(super) unlocks: Vec<Statement<'static>>,
    /// The server, once it is known. It may turn out to be another than the connection's type says.
    pub(super) backend: Option<Backend>,
    pub(super) connection_address: usize,
    pub(super) mode: Mode,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Closed,
    /// We have only read, but the session may have opened a transaction by itself. That is committed, as BEGIN would
    /// commit it, since it may hold the caller's earlier writes.
    Implicit,
    Open,
    /// Our savepoint's end has been sent, so naming it again would fail the caller's transaction.
    Releasing,
    /// The session is of no further use, and nothing more is sent.
    Killed,
}

/// A transaction, or a savepoint inside the caller's.
pub(crate) struct Transaction<'a> {
    pub(super) driver: AnyDriver<'a>,
    pub(super) state: &'a mut State,
    pub(super) backend: Backend,
    pub(super) quirks: Quirks,
    /// Whether the answers that we get are known to be those of our own statements.
    pub(super) answers_match: bool,
}

impl<'a> Transaction<'a> {
    /// Takes the connection back from whoever had it.
    pub(crate) fn new(mut driver: AnyDriver<'a>, state: &'a mut State) -> Self {
        let backend = state.backend.unwrap_or_else(|| driver.backend());
        let quirks = driver.quirks();
        Self { driver, state, backend, quirks, answers_match: !quirks.can_mix_up_answers }
    }

    /// The same transaction, for a function that takes one by value.
    pub(crate) fn reborrow(&mut self) -> Transaction<'_> {
        Transaction {
            answers_match: self.answers_match,
            ..Transaction::new(AnyDriver::Direct(&mut *self.driver), self.state)
        }
    }

    /// The mode of the `TransactionGuard` that this came from.
    pub(crate) fn mode(&self) -> Mode {
        self.state.mode
    }

    /// `Driver::address`, as of `read_outer_depth`.
    pub(crate) fn connection_address(&self) -> usize {
        self.state.connection_address
    }

    pub(crate) fn backend(&self) -> Backend {
        self.backend
    }

    /// Notes which server a statement has shown to be there.
    pub(crate) fn set_backend(&mut self, backend: Backend) {
        (self.backend, self.state.backend) = (backend, Some(backend));
    }

    /// Whether ours is a savepoint.
    pub(crate) fn is_nested(&self) -> bool {
        self.state.outer.depth > 0
    }

    /// How many transactions and savepoints the caller has open.
    pub(crate) fn outer_depth(&self) -> u32 {
        self.state.outer.depth
    }

    /// Whether the commit is up to the caller. Diesel's test transaction does not count.
    pub(crate) fn is_inside_callers(&self) -> bool {
        self.is_nested() && !self.state.outer.is_test
    }

    pub(crate) fn is_outer_lost(&self) -> bool {
        self.state.is_outer_lost
    }

    pub(crate) fn is_kept_by_body(&self) -> bool {
        self.quirks.is_kept_by_body
    }

    /// Whether the connection cannot be used again once what is open has been abandoned.
    pub(crate) fn is_beyond_repair(&self) -> bool {
        self.state.phase == Phase::Killed || (self.quirks.runs_dropped_statements && !self.is_idle())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.phase == Phase::Closed && !self.state.is_awaiting_answer && self.state.unlocks.is_empty()
    }

    /// Has Diesel and idem agree on the depth. Only a connection on another thread needs this.
    pub(super) async fn catch_up(&mut self) {
        if let Some(caught_up) = self.driver.catch_up() {
            self.state.is_awaiting_answer = true;
            caught_up.await;
            self.state.is_awaiting_answer = false;
        }
    }

    pub(super) fn savepoint(&self) -> String {
        format!("idem_{}", self.state.outer.depth)
    }

    /// Notes that nothing of ours is open, and tells Diesel.
    pub(super) fn set_closed(&mut self) {
        if matches!(self.state.phase, Phase::Open | Phase::Releasing) {
            self.driver.set_depth(self.state.outer.depth);
        }
        if self.state.phase != Phase::Killed {
            self.state.phase = Phase::Closed;
        }
    }
}
