//! The savepoint between the claim and the body, which lets the body's writes go while the record stays.

use idem_core::cause::{Cause, ErrorKind};

use super::state::Transaction;
use crate::error::Error;

impl Transaction<'_> {
    pub(crate) async fn set_body_savepoint(&mut self) -> Result<(), Error> {
        self.batch(&format!("SAVEPOINT {}", self.body_savepoint(0))).await
    }

    /// Keeps the writes since the savepoint, and moves it here. This fails if the transaction has failed or ended.
    pub(crate) async fn keep_body_writes(&mut self) -> Result<(), Error> {
        // If this takes effect and reports an error all the same, a rollback to the old name must fail.
        let sql =
            format!("RELEASE SAVEPOINT {}; SAVEPOINT {}", self.body_savepoint(0), self.body_savepoint(1));
        self.batch(&sql).await.map_err(|error| error.or_because(ErrorKind::TransactionLost))?;
        self.state.kept_runs += 1;
        Ok(())
    }

    /// Undoes the writes since the savepoint. That is gone only if a deadlock took the whole transaction.
    pub(crate) async fn undo_body_writes(&mut self) -> Result<(), Error> {
        let sql = format!("ROLLBACK TO SAVEPOINT {}", self.body_savepoint(0));
        self.driver.set_depth(self.state.outer.depth + 1);
        self.batch(&sql).await.map_err(|error| error.or_because(ErrorKind::Serialization))
    }

    /// Fails if the body dropped a `transaction` of its own halfway, whose writes must not commit.
    pub(crate) async fn check_depth(&mut self) -> Result<(), Error> {
        self.catch_up().await;
        if self.driver.nesting()?.depth > self.state.outer.depth + 1 {
            let cause = Cause::new(ErrorKind::TransactionLost, "the body left a transaction of its own open");
            return Err(Error::of(cause));
        }
        Ok(())
    }

    /// The name of the current savepoint, or of a later one.
    fn body_savepoint(&self, ahead: usize) -> String {
        format!("{}_body_{}", self.savepoint(), self.state.kept_runs + ahead)
    }
}
