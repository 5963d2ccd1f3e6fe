//! Committing and rolling back, and what is known when either fails.

use std::time::Duration;

use idem_core::claim::Backoff;
use idem_core::fault::{ErrorKind, Fault};

use super::{Phase, Transaction, lost};
use crate::Error;
use crate::wire::{Statement, block_on};

impl Transaction<'_> {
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

    pub(crate) fn joins_commit(&mut self) -> bool {
        !self.is_nested() && self.wire.joined_commit().is_some()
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
        if error.kind() == ErrorKind::Busy { self.check_outer().err().unwrap_or(error) } else { error }
    }

    /// A server can be set to roll everything back on a lock timeout. The caller must then start over, as after a
    /// deadlock, and not take it for a conflict that it may pass over.
    pub(crate) fn check_outer(&self) -> Result<(), Error> {
        if self.state.is_outer_lost {
            return Err(Error::of(Fault::new(
                ErrorKind::Serialization,
                "the caller's whole transaction is rolled back",
            )));
        }
        Ok(())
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

    pub(super) fn abandon(&mut self) {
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
