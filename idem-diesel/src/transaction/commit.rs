//! Committing, and what is known when that fails.

use std::time::Duration;

use idem_core::ErrorKind;
use idem_core::retry::Backoff;

use super::state::{Phase, Transaction};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::error_codes;

impl Transaction<'_> {
    /// Commits. After an error the transaction is still to be rolled back.
    pub(crate) async fn commit(&mut self, busy_timeout: Duration) -> Result<(), Error> {
        self.release_session_locks().await?;
        self.check_answers_match().await?;
        if self.is_nested() {
            self.state.phase = Phase::Releasing;
            if let Err(error) = self.batch(&format!("RELEASE SAVEPOINT {}", self.savepoint())).await {
                self.set_open_again();
                return Err(error.or_because(ErrorKind::TransactionLost));
            }
            self.set_closed();
            self.catch_up().await;
            return Ok(());
        }
        let committed = self.send_commit().await;
        self.retry_busy_commit(committed, busy_timeout).await
    }

    /// Runs a statement, and commits if it hits one row, in one round trip if possible. Returns whether it did.
    ///
    /// `is_miss` picks out the error that the statement raises in place of hitting no row.
    pub(crate) async fn execute_and_commit(
        &mut self,
        statement: Statement<'_>,
        is_miss: fn(&Error) -> bool,
        busy_timeout: Duration,
    ) -> Result<bool, Error> {
        if !self.quirks.joins_commit || self.is_nested() {
            return match self.execute(statement).await {
                Ok(1) => self.commit(busy_timeout).await.map(|()| true),
                Err(error) if !is_miss(&error) => Err(error),
                _ => Ok(false),
            };
        }
        self.before_sending()?;
        let begin = self.state.unsent_begin.take();
        let both = self.driver.execute_and_commit(begin.as_deref(), statement).await;
        match self.take_answer(both).await {
            Ok(Some(committed)) => {
                let committed = self.take_answer(committed).await;
                self.retry_busy_commit(committed, busy_timeout).await.map(|()| true)
            }
            // A statement that lost its answer may have been followed by the commit all the same.
            Err(error) if !is_miss(&error) => Err(unknown_unless_refused(error)),
            _ => Ok(false),
        }
    }

    async fn retry_busy_commit(
        &mut self,
        mut committed: Result<(), Error>,
        busy_timeout: Duration,
    ) -> Result<(), Error> {
        let mut backoff = None;
        while let Err(error) = committed {
            // Without a write-ahead log, SQLite's COMMIT is busy until readers finish, and the transaction stays open.
            if !self.backend.has_one_writer() || error.kind() != ErrorKind::Busy {
                return Err(unknown_unless_refused(error));
            }
            let pause =
                backoff.get_or_insert_with(|| Backoff::new(busy_timeout)).pause().map_err(|_| error)?;
            self.pause(pause).await;
            committed = self.send_commit().await;
        }
        self.set_closed();
        self.catch_up().await;
        Ok(())
    }

    async fn send_commit(&mut self) -> Result<(), Error> {
        self.run_constant(self.backend.commit()).await
    }

    fn set_open_again(&mut self) {
        if self.state.phase == Phase::Releasing {
            self.state.phase = Phase::Open;
        }
    }
}

/// A failed COMMIT has an unknown outcome, unless the server returned a specific error.
pub(crate) fn unknown_unless_refused(error: Error) -> Error {
    if error.database_error().is_some_and(|source| error_codes::is_refused_commit(source, error.kind())) {
        return error;
    }
    error.because(ErrorKind::OutcomeUnknown)
}
