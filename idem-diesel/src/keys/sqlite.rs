//! SQLite: read first, as a replay needs no write lock, and only then take the database's write lock.

use std::time::Duration;

use idem_core::address::Address;
use idem_core::record::FoundRecord;
use idem_core::retry::Obstacle;

use super::params::{ClaimParams, Selection, StoreParams, bind_address};
use super::purge::{self, PageSql};
use super::rows::{Claim, DeletedPage, Position};
use super::sql_file::{CommonSql, SqlFile};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

const FILE: SqlFile = SqlFile::parse(include_str!("sqlite.sql"));
pub(super) const COMMON: CommonSql = CommonSql::of(&FILE);
pub(super) const OTHER_TABLE: &str = FILE.get("other_table");

pub(super) const REQUIRED_FACTS: &[&str] = &[
    "column scope TEXT",
    "column operation TEXT",
    "column idem_key TEXT",
    "column fingerprint BLOB",
    "column version INTEGER",
    "column kind TEXT",
    "column response BLOB",
    "column request TEXT",
    "column created_at INTEGER",
    "column expires_at INTEGER",
    "primary key (scope COLLATE BINARY, operation COLLATE BINARY, idem_key COLLATE BINARY)",
    "a journal_mode other than OFF and MEMORY",
    "a journal_mode other than WAL, as it is in an attached database",
];

pub(super) async fn read(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<FoundRecord>, Error> {
    tx.load_first(bind_address(table, const { FILE.get("read") }, address)).await
}

pub(super) async fn claim(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[ClaimParams<'_>],
) -> Result<Vec<Claim>, Error> {
    let mut claims = Vec::with_capacity(calls.len());
    for call in calls {
        let address = &call.record.address;
        let delete_expired = || call.bind(table, const { FILE.get("delete_expired") });
        claims.push(if call.takes_over() && tx.execute(delete_expired()).await? == 0 {
            Claim::Lost(Obstacle::Changed)
        } else if tx.execute(call.bind(table, const { FILE.get("claim") })).await? == 1 {
            Claim::Won
        } else {
            Claim::collided(read(tx, table, address).await?)
        });
    }
    Ok(claims)
}

/// Returns whether every record was there, and so whether it has committed.
pub(super) async fn store_and_commit(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[StoreParams<'_>],
    busy_timeout: Duration,
) -> Result<bool, Error> {
    const STORE: &str = FILE.get("store");
    let Some((last, others)) = calls.split_last() else {
        return tx.commit(busy_timeout).await.map(|()| true);
    };
    for call in others {
        if tx.execute(call.bind(table, STORE)).await? != 1 {
            return Ok(false);
        }
    }
    let quick = last.bind(table, const { FILE.get("store_keeping_expiry") });
    if tx.execute_and_commit(quick, |_| false, busy_timeout).await? {
        return Ok(true);
    }
    tx.execute_and_commit(last.bind(table, STORE), |_| false, busy_timeout).await
}

pub(super) async fn delete_page<'a>(
    tx: &mut Transaction<'_>,
    table: &Table,
    selection: Selection<'_>,
    bind: impl Fn(&'static str) -> Statement<'a>,
    limit: u32,
) -> Result<DeletedPage, Error> {
    let deleted = match selection {
        Selection::Scope(_) => tx.execute(bind(const { FILE.get("erase_page") })).await?,
        Selection::Expired => purge::page(tx, table, const { PageSql::of(&FILE) }, bind).await?,
    } as u64;
    // A deleted row leaves the indexes at once, so every page can start at the beginning.
    Ok(DeletedPage { deleted, next: (deleted >= u64::from(limit)).then(Position::default) })
}
