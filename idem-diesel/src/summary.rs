//! What all of a store's tables hold, at a cost that does not grow with them.

use idem_core::ErrorKind;

use crate::admin::counts;
use crate::admin::state::Count;
use crate::error::Error;
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::state::Transaction;

store_functions! {
    /// Counts records, runs, signals and messages by state, and stops each count at about `limit`.
    ///
    /// It leaves out a feature whose tables are not installed. Call it outside any transaction.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// # let conn = &mut SqliteConnection::establish(":memory:")?;
    /// # idem_diesel::install_all(conn)?;
    /// let counts = idem_diesel::summary(conn, 1000)?;
    /// assert!(!counts.iter().any(|count| count.needs_operator()));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`NotInstalled`](ErrorKind::NotInstalled) if the store has no tables at all.
    fn summary, summary_async(limit: u32) -> Vec<Count> { count_all }
}

async fn count_all(mut tx: Transaction<'_>, store: &Store, limit: u32) -> Result<Vec<Count>, Error> {
    // A wrapped connection reveals its backend only after this call.
    tx.read_outer_depth().await?;
    let mut all = Vec::new();
    all.extend(if_installed(counts::records(&mut tx, store, limit).await)?);
    #[cfg(feature = "steps")]
    all.extend(if_installed(crate::steps::lists::counts(&mut tx, store, limit).await)?);
    #[cfg(feature = "steps")]
    all.extend(if_installed(crate::steps::stored_signal::counts(&mut tx, store, limit).await)?);
    #[cfg(feature = "outbox")]
    all.extend(if_installed(crate::outbox::lists::counts(&mut tx, store, limit).await)?);
    if all.is_empty() { Err(Error::of(ErrorKind::NotInstalled)) } else { Ok(all) }
}

fn if_installed(counts: Result<Vec<Count>, Error>) -> Result<Vec<Count>, Error> {
    match counts {
        Err(error) if error.kind() == ErrorKind::NotInstalled => Ok(Vec::new()),
        counts => counts,
    }
}
