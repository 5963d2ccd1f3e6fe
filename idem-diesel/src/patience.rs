//! Trying again, for work that has no key of idem's: the table's upkeep, and `insert_once`.

use std::time::Duration;

use idem_core::claim::Claimant;

use crate::Error;
use crate::transaction::Transaction;

/// Lasts for the busy timeout.
pub(crate) struct Patience(Claimant);

impl Patience {
    pub(crate) fn start() -> Self {
        Self(Claimant::new(Duration::ZERO))
    }

    /// Rolls back, and pauses if trying again may clear the error. Gives the error otherwise.
    pub(crate) async fn back_off(&mut self, tx: &mut Transaction<'_>, error: Error) -> Result<(), Error> {
        let error = tx.fail(error).await;
        let pause = error.contention().and_then(|obstacle| self.0.contended(&obstacle, tx.is_nested()).ok());
        tx.pause(pause.ok_or(error)?).await;
        Ok(())
    }
}
