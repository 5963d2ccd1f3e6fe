//! Trying again after a lock timeout or a deadlock, for work that has no key: the table's upkeep, and `insert_once`.

use std::time::Duration;

use idem_core::retry::Retry;

use super::state::Transaction;
use crate::error::Error;

pub(crate) struct BusyRetry(Retry);

impl BusyRetry {
    pub(crate) fn start(busy_timeout: Duration) -> Self {
        Self(Retry::new(Duration::ZERO, busy_timeout))
    }

    /// Rolls back, and pauses if trying again may clear the error. Returns the error otherwise.
    pub(crate) async fn back_off(&mut self, tx: &mut Transaction<'_>, error: Error) -> Result<(), Error> {
        let error = tx.fail(error).await;
        let pause =
            error.contention().and_then(|obstacle| self.0.after_contention(&obstacle, tx.is_nested()).ok());
        tx.pause(pause.ok_or(error)?).await;
        Ok(())
    }
}
