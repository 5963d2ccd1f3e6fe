//! Reads outside any call.

use crate::driver::interface::BoxFuture;
use crate::driver::table::Table;
use crate::error::Error;
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::state::Transaction;

/// Runs `query` with `input`, again while the database is busy.
pub(super) async fn read<I: Sync, T>(
    tx: &mut Transaction<'_>,
    store: &Store,
    input: &I,
    query: for<'a> fn(&'a mut Transaction<'_>, &'a Table, &'a I) -> BoxFuture<'a, Result<T, Error>>,
) -> Result<T, Error> {
    let (table, mut retry) = (store.valid_table()?, BusyRetry::start(store.limits().busy_timeout));
    tx.read_outer_depth().await?;
    loop {
        match query(tx, table, input).await {
            Ok(found) => return tx.check_answers_match().await.map(|()| found),
            Err(error) => retry.back_off(tx, error).await?,
        }
    }
}
