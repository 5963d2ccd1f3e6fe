//! The savepoint between the claim and the body, which lets the body's writes go while the record stays.

use idem_core::fault::{ErrorKind, Fault};

use super::{Transaction, lost};
use crate::Error;

impl Transaction<'_> {
    /// Marks where the body's writes start.
    pub(crate) async fn mark(&mut self) -> Result<(), Error> {
        self.batch(&format!("SAVEPOINT {}_body", self.savepoint())).await
    }

    /// Keeps the writes since the mark, and moves it here. This fails if the transaction has failed or ended, with
    /// the kind `if_gone` unless the database names a cause.
    pub(crate) async fn advance_mark(&mut self, if_gone: ErrorKind) -> Result<(), Error> {
        let sql = format!("RELEASE SAVEPOINT {0}_body; SAVEPOINT {0}_body", self.savepoint());
        self.batch(&sql).await.map_err(|error| lost(error, if_gone))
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
}
