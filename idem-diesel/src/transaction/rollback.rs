//! Rolling back. Nothing here can commit a write of a call, and a connection that cannot be cleaned up is left visibly broken.

use idem_core::cause::{Cause, ErrorKind};

use super::state::{Phase, Transaction};
use crate::backend::Backend;
use crate::driver::interface::block_on;
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::error_codes;

/// A ROLLBACK can be cancelled, or be handed an error that the body left unread. It is safe to repeat.
const ATTEMPTS: usize = 3;

impl Transaction<'_> {
    /// Rolls back whatever is open.
    ///
    /// Fails with `Serialization` if the caller's transaction has gone too, and with `ConnectionLost` if the
    /// connection is now broken.
    pub(crate) async fn rollback(&mut self) -> Result<(), Error> {
        let is_clean = self.is_idle() && self.answers_match;
        if !(is_clean || self.undo_writes().await && self.release_locks_and_check_answers().await) {
            self.kill_session().await;
        }
        self.check_alive()?;
        self.catch_up().await;
        if self.state.is_outer_lost {
            let cause = Cause::new(ErrorKind::Serialization, "the caller's whole transaction is rolled back");
            return Err(Error::of(cause));
        }
        Ok(())
    }

    /// Rolls back after the body's future was dropped.
    pub(crate) async fn rollback_dropped_body(&mut self) {
        if self.quirks.runs_dropped_statements {
            return self.kill_session().await;
        }
        drop(self.rollback().await);
    }

    /// Rolls back after an error. Returns that error, or the rollback's if that says more.
    pub(crate) async fn fail(&mut self, error: Error) -> Error {
        match self.rollback().await {
            Err(worse) if worse.kind() != error.kind() && error.kind() != ErrorKind::OutcomeUnknown => {
                error.replaced_by(&worse)
            }
            _ => error,
        }
    }

    /// Has `unlock` run when the transaction ends. Call this before asking for the lock, as that may be granted even
    /// if its answer is an error.
    pub(crate) fn add_session_lock(&mut self, unlock: Statement<'static>) {
        self.state.unlocks.push(unlock);
    }

    /// Takes back the last `add_session_lock`, as the lock was refused.
    pub(crate) fn forget_last_session_lock(&mut self) {
        self.state.unlocks.pop();
    }

    pub(crate) async fn release_last_session_lock(&mut self) -> Result<(), Error> {
        if let Some(unlock) = self.state.unlocks.last().cloned() {
            self.load_one::<()>(unlock).await?;
            self.state.unlocks.pop();
        }
        Ok(())
    }

    pub(super) async fn release_session_locks(&mut self) -> Result<(), Error> {
        while !self.state.unlocks.is_empty() {
            self.release_last_session_lock().await?;
        }
        Ok(())
    }

    /// Returns whether nothing that we wrote can commit any more.
    async fn undo_writes(&mut self) -> bool {
        // A prepared rollback is quicker on MariaDB. The plain one below is the fallback, as the server may refuse to
        // prepare any more, and a stale answer could be taken for the prepared statement's id.
        if self.backend == Backend::Mariadb
            && (self.answers_match || !self.quirks.can_mix_up_answers)
            && self.state.phase == Phase::Open
            && !self.is_nested()
            && self.run_constant(self.backend.rollback()).await.is_ok()
        {
            self.set_closed();
        }
        let mut is_undone = true;
        if let Some(sql) = self.owed_rollback() {
            if self.is_nested() {
                self.state.phase = Phase::Releasing;
            }
            is_undone = self.repeat(&sql).await || (self.is_nested() && self.give_up_outer().await);
        }
        self.set_closed();
        is_undone
    }

    fn owed_rollback(&mut self) -> Option<String> {
        match self.state.phase {
            Phase::Implicit => Some(self.backend.commit().into()),
            Phase::Open if self.state.unsent_begin.take().is_some() => None,
            Phase::Open if self.is_nested() => {
                Some(format!("ROLLBACK TO SAVEPOINT {0}; RELEASE SAVEPOINT {0}", self.savepoint()))
            }
            Phase::Open => Some(self.backend.rollback().into()),
            Phase::Closed | Phase::Releasing | Phase::Killed => None,
        }
    }

    /// Returns whether the SQL succeeded.
    async fn repeat(&mut self, sql: &str) -> bool {
        for _ in 0..ATTEMPTS {
            match self.send_batch(sql).await {
                Err(error) if self.is_nested() || !error_codes::is_already_rolled_back(&error) => {}
                _ => return true,
            }
        }
        false
    }

    /// Our savepoint is gone, as a rule with the caller's transaction. Returns whether that can no longer commit.
    async fn give_up_outer(&mut self) -> bool {
        self.state.is_outer_lost = true;
        match self.backend.block_writes() {
            Some(sql) => self.repeat(sql).await,
            None => {
                self.batch("SELECT 1").await.is_err_and(|error| error.kind() == ErrorKind::TransactionLost)
            }
        }
    }

    async fn release_locks_and_check_answers(&mut self) -> bool {
        for _ in 0..ATTEMPTS {
            if self.release_session_locks().await.is_ok() && self.check_answers_match().await.is_ok() {
                return true;
            }
        }
        false
    }

    /// Ends the session, which frees its locks and keeps any later statement from committing its writes.
    pub(super) async fn kill_session(&mut self) {
        if self.state.phase == Phase::Killed {
            return;
        }
        self.driver.mark_broken();
        // A driver that mixes up answers must not wait for one.
        if self.quirks.can_mix_up_answers {
            self.driver.abandon(None);
        } else {
            self.state.is_awaiting_answer = true;
            drop(self.driver.batch(self.backend.kill_session()).await);
        }
        self.state.phase = Phase::Killed;
        self.state.unlocks.clear();
    }

    /// Rolls back from a destructor.
    pub(crate) fn abandon(&mut self) {
        if self.state.phase == Phase::Killed || self.is_idle() {
            return;
        }
        let rollback = self.owed_rollback();
        if self.driver.abandon(rollback.as_deref()) {
            self.set_closed();
        } else {
            drop(block_on(self.rollback()));
        }
    }
}
