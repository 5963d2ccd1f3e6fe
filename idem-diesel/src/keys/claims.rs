//! What a call does to its record: claim it, and then store into it or release it.

use std::time::Duration;

use idem_core::address::Address;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::record::FoundRecord;
use idem_core::retry::Obstacle;

use super::params::{ClaimParams, StoreParams};
use super::rows::Claim;
use super::{cluster, mysql, postgres, sqlite};
use crate::backend::Backend;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::layout::Layout;
use crate::transaction::state::Transaction;

/// Whether a call must `read` before it claims. On SQLite a replay then needs no write lock, and on MySQL a duplicate
/// then never blocks.
pub(crate) fn always_reads_first(backend: Backend) -> bool {
    matches!(backend, Backend::Sqlite | Backend::Mysql)
}

/// Looks for a committed record, outside any transaction. A rollback or a BEGIN must follow.
pub(crate) async fn read(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<FoundRecord>, Error> {
    match tx.backend() {
        Backend::Sqlite => sqlite::read(tx, table, address).await,
        Backend::Postgres => postgres::read(tx, table, address).await,
        Backend::Mysql | Backend::Mariadb => mysql::peek(tx, table, address).await,
    }
}

/// Like `read`, for a call that begins if there is no record.
pub(crate) async fn read_before_claim(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<FoundRecord>, Error> {
    if tx.backend() == Backend::Mariadb {
        return mysql::read(tx, table, address).await;
    }
    read(tx, table, address).await
}

/// Inserts a running record for each of one operation's distinct keys. Nothing else decides that a call may run.
///
/// Returns a claim for the first key, and for as many more as were tried.
pub(crate) async fn claim(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[ClaimParams<'_>],
) -> Result<Vec<Claim>, Error> {
    match tx.backend() {
        Backend::Sqlite => sqlite::claim(tx, table, calls).await,
        Backend::Postgres if tx.is_one_postgres(table).await? => postgres::claim(tx, table, calls).await,
        Backend::Postgres => Box::pin(cluster::claim(tx, table, calls)).await,
        Backend::Mysql | Backend::Mariadb => mysql::claim(tx, table, calls).await,
    }
}

/// Says whether a lock that timed out was that of a running call with this key. The transaction has been rolled back.
pub(crate) async fn identify_lock_holder(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Obstacle, Error> {
    if tx.backend().is_mysql_like() {
        return mysql::identify_lock_holder(tx, table, address).await;
    }
    Ok(Obstacle::LockTimeout)
}

/// Fails if the tables are distributed by tenant, and this scope names none.
pub(crate) fn check_scope(layout: Layout, scope: &str) -> Result<(), Error> {
    match layout {
        Layout::ByTenant(of_type) => of_type.tenant_of(scope).map(drop).map_err(Error::of),
        Layout::OneServer | Layout::OneNode => Ok(()),
    }
}

/// Fails with `too_large` if the server would not accept this value.
pub(crate) async fn check_size(
    tx: &mut Transaction<'_>,
    value: &[u8],
    too_large: ErrorKind,
) -> Result<(), Error> {
    if tx.backend().is_mysql_like()
        && let Some(limit) = mysql::exceeded_packet_limit(tx, value).await?
    {
        return Err(Error::of(Cause::new(
            too_large,
            format!("the server's `max_allowed_packet` is {limit} bytes"),
        )));
    }
    Ok(())
}

/// Completes the running records, and commits. Nothing commits unless all of them are still there.
pub(crate) async fn store_and_commit(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[StoreParams<'_>],
    busy_timeout: Duration,
) -> Result<(), Error> {
    let is_committed = match tx.backend() {
        Backend::Sqlite => sqlite::store_and_commit(tx, table, calls, busy_timeout).await,
        Backend::Postgres if tx.is_one_postgres(table).await? => {
            postgres::store_and_commit(tx, table, calls, busy_timeout).await
        }
        Backend::Postgres => {
            require_record(Box::pin(cluster::store(tx, table, calls)).await?)?;
            return tx.commit(busy_timeout).await;
        }
        Backend::Mysql | Backend::Mariadb => mysql::store_and_commit(tx, table, calls, busy_timeout).await,
    };
    require_record(is_committed?)
}

pub(crate) fn require_record(is_there: bool) -> Result<(), Error> {
    if is_there {
        Ok(())
    } else {
        Err(Error::of(Cause::new(ErrorKind::TransactionLost, "the call's record is gone")))
    }
}
