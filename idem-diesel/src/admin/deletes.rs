//! Deletes outside any call, in short transactions that disturb calls as little as they can.

use std::time::Instant;

use idem_core::address::Address;

use crate::error::Error;
use crate::keys::params::Selection;
use crate::keys::records;
use crate::keys::rows::Position;
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::state::Transaction;

/// Returns whether there was a record.
pub(super) async fn delete_one(
    mut tx: Transaction<'_>,
    store: &Store,
    address: &Address,
) -> Result<bool, Error> {
    let (table, mut retry) = (store.valid_table()?, BusyRetry::start(store.limits().busy_timeout));
    tx.read_outer_depth().await?;
    loop {
        let deleted = async {
            begin(&mut tx).await?;
            // A body must not delete the record of the call that it runs in.
            let spares_running = tx.is_nested();
            let deleted = records::delete(&mut tx, table, &[address], spares_running).await?;
            tx.commit(store.limits().busy_timeout).await.map(|()| deleted > 0)
        };
        match deleted.await {
            Ok(deleted) => return Ok(deleted),
            Err(error) => retry.back_off(&mut tx, error).await?,
        }
    }
}

/// Deletes the selected records, `page_size` to a transaction, until `should_stop`. Returns their number.
pub(super) async fn delete_all(
    mut tx: Transaction<'_>,
    store: &Store,
    selection: Selection<'_>,
    page_size: u32,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> Result<u64, Error> {
    let (table, busy_timeout) = (store.valid_table()?, store.limits().busy_timeout);
    let (mut after, mut total, mut retry) = (Position::default(), 0, BusyRetry::start(busy_timeout));
    tx.read_outer_depth().await?;
    loop {
        let started = Instant::now();
        let page = async {
            begin(&mut tx).await?;
            let page = records::delete_page(&mut tx, table, selection, &after, page_size.max(1)).await?;
            tx.commit(busy_timeout).await.map(|()| page)
        };
        let page = match page.await {
            Ok(page) => page,
            Err(error) => {
                retry.back_off(&mut tx, error).await?;
                continue;
            }
        };
        total += page.deleted;
        let Some(next) = page.next.filter(|_| !should_stop()) else { return Ok(total) };
        // SQLite keeps no queue for its one write lock, so other writers need a gap to get it.
        if tx.backend().has_one_writer() {
            tx.pause(started.elapsed()).await;
        }
        (after, retry) = (next, BusyRetry::start(busy_timeout));
    }
}

async fn begin(tx: &mut Transaction<'_>) -> Result<(), Error> {
    let isolation = records::isolation_for_deletes(tx).await?;
    tx.begin(Some(isolation)).await
}
