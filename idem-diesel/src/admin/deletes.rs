//! Deletes outside any call, in short transactions that disturb calls as little as they can.

use std::time::Instant;

use idem_core::address::Address;
use idem_core::{Identity, canonical};
use serde::Serialize;

use super::reads::address;
use super::record::Record;
use crate::cache::attached::AttachedCache;
use crate::error::Error;
use crate::keys::params::Selection;
use crate::keys::rows::Position;
use crate::keys::{claims, cluster, records, schema};
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::state::Transaction;

const ERASE_BATCH: u32 = 1000;

pub(super) async fn forget(
    tx: Transaction<'_>,
    store: &Store,
    operation: &str,
    identity: &Identity,
) -> Result<bool, Error> {
    forget_address(tx, store, address(operation, identity)?).await
}

pub(super) async fn forget_record(
    tx: Transaction<'_>,
    store: &Store,
    record: &Record,
) -> Result<bool, Error> {
    forget_address(tx, store, record.address()).await
}

async fn forget_address(mut tx: Transaction<'_>, store: &Store, address: Address) -> Result<bool, Error> {
    let cache = cache_and_table_id(&mut tx, store).await?;
    let deleted = delete_one(&mut tx, store, &address).await;
    // Even a delete that reports an error may have committed.
    if let Some((cache, table_id)) = cache {
        cache.remove(tx.mode(), table_id, &address).await;
    }
    deleted
}

pub(super) async fn erase_scope<S: Serialize + ?Sized>(
    mut tx: Transaction<'_>,
    store: &Store,
    scope: &S,
) -> Result<u64, Error> {
    let scope = &canonical::scope(scope).map_err(Error::of)?;
    let table = store.valid_table()?;
    let cache = cache_and_table_id(&mut tx, store).await?;
    tx.read_outer_depth().await?;
    // A scope that names no tenant has no records, but may have signals.
    if claims::check_scope(tx.layout(table).await?, scope).is_err() {
        return super::signals::delete_all(&mut tx, store, Selection::Scope(scope), &|| false)
            .await
            .map(|()| 0);
    }
    let deleted = async {
        let busy_timeout = store.limits().busy_timeout;
        let markers =
            tx.run_alone(busy_timeout, |tx, _| Box::pin(records::count_markers(tx, table, scope))).await?;
        // Each run's record leaves a marker, which `delete_all` then deletes and counts in its place.
        for address in
            tx.run_alone(busy_timeout, |tx, _| Box::pin(records::open_runs(tx, table, scope))).await?
        {
            delete_one(&mut tx, store, &address).await?;
        }
        let rows = delete_all(&mut tx, store, Selection::Scope(scope), ERASE_BATCH, &|| false).await?;
        if table.colocated_with().is_some() {
            tx.run_in_own(busy_timeout, |tx, _| Box::pin(cluster::disown_notes(tx, table, scope))).await?;
        }
        Ok(rows.saturating_sub(markers))
    };
    let deleted = deleted.await;
    if let Some((cache, table_id)) = cache {
        cache.remove_scope(tx.mode(), table_id, scope).await;
    }
    deleted
}

pub(super) async fn purge(mut tx: Transaction<'_>, store: &Store, batch_size: u32) -> Result<u64, Error> {
    delete_all(&mut tx, store, Selection::Expired, batch_size, &|| false).await
}

async fn cache_and_table_id<'a>(
    tx: &mut Transaction<'_>,
    store: &'a Store,
) -> Result<Option<(&'a AttachedCache, i64)>, Error> {
    let (Some(cache), table) = (store.cache.as_deref(), store.valid_table()?) else { return Ok(None) };
    let id = tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(schema::table_id(tx, table))).await?;
    Ok(id.map(|id| (cache, id)))
}

/// Returns whether there was a record.
async fn delete_one(tx: &mut Transaction<'_>, store: &Store, address: &Address) -> Result<bool, Error> {
    let table = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    tx.run_alone(busy_timeout, |tx, _| {
        Box::pin(async move {
            begin(tx).await?;
            let is_deleted = records::forget(tx, table, address).await?;
            tx.commit(busy_timeout).await.map(|()| is_deleted)
        })
    })
    .await
}

/// Deletes the selected records, `page_size` to a transaction, until `should_stop`. Returns their number.
pub(super) async fn delete_all(
    tx: &mut Transaction<'_>,
    store: &Store,
    selection: Selection<'_>,
    page_size: u32,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> Result<u64, Error> {
    let table = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    let mut after = Position::default();
    let mut total = 0;
    let mut retry = BusyRetry::start(busy_timeout);
    super::signals::delete_all(tx, store, selection, should_stop).await?;
    loop {
        let started = Instant::now();
        let page = async {
            begin(tx).await?;
            let page = records::delete_page(tx, table, selection, &after, page_size.max(1)).await?;
            tx.commit(busy_timeout).await.map(|()| page)
        };
        let page = match page.await {
            Ok(page) => page,
            Err(error) => {
                retry.back_off(tx, error).await?;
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
