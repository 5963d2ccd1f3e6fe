//! PostgreSQL: insert first, behind a try-lock.
//!
//! A second insert of an uncommitted row would block, so the lock lets a duplicate get `InFlight` at once. Only the primary
//! key is needed for correctness.

use std::collections::HashSet;
use std::time::Duration;

use idem_core::address::Address;
use idem_core::new_record::NewRecord;
use idem_core::record::FoundRecord;
use idem_core::retry::Obstacle;

use super::params::{ClaimParams, Selection, StoreParams, bind_address};
use super::rows::{Claim, DeletedPage, PageRow, row};
use super::sql_file::{CommonSql, SqlFile};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

pub(super) const FILE: SqlFile = SqlFile::parse(include_str!("postgres.sql"));
pub(super) const COMMON: CommonSql = CommonSql::of(&FILE);
pub(super) const OTHER_TABLE: &str = FILE.get("other_table");

pub(super) const REQUIRED_FACTS: &[&str] = &[
    "column scope text COLLATE C",
    "column operation text COLLATE C",
    "column idem_key text COLLATE C",
    "column fingerprint bytea",
    "column version smallint",
    "column kind text",
    "column response bytea",
    "column request text",
    "column created_at timestamp with time zone",
    "column expires_at timestamp with time zone",
    "primary key (scope, operation, idem_key)",
    "logged storage",
];

/// Half of one session's share of the lock table. A transaction with more keys first needs one of a few slots,
/// which are advisory locks that all sessions share.
const MAX_KEYS_WITHOUT_SLOT: usize = 32;
/// Keeps a statement's parameters far below the protocol's 1 GB.
const MAX_STORE_BYTES: usize = 16 << 20;

row! {
    #[derive(PartialEq, Eq, Hash)]
    struct Inserted {
        scope: String,
        key: String,
    }
}

row! {
    pub(super) struct NotInserted {
        is_locked: bool,
        found: Option<FoundRecord>,
    }
}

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
    if let &[call] = calls
        && !call.takes_over()
    {
        return Ok(vec![claim_one(tx, table, call).await?]);
    }
    let calls = within_lock_table(tx, calls).await?;

    let mut inserted = HashSet::new();
    for takes_over in [false, true] {
        let calls: Vec<_> = calls.iter().filter(|call| call.takes_over() == takes_over).collect();
        if !calls.is_empty() {
            let statement = bind_all(table, ending(takes_over), calls.iter().map(|call| call.record))
                .within(const { FILE.get("claim_all") })
                .blobs("fingerprints", calls.iter().map(|call| call.fingerprint()))
                .texts("requests", calls.iter().map(|call| call.record.request.as_deref()))
                .ints("replaced", calls.iter().filter_map(|call| call.record.replaces))
                .int("version", calls[0].record.version)
                .int("has_begun", i64::from(tx.has_begun()));
            inserted.extend(tx.load::<Inserted>(statement).await?);
        }
    }
    let is_won = |call: &ClaimParams| {
        let address = &call.record.address;
        inserted.contains(&Inserted { scope: address.scope.clone(), key: address.key.clone() })
    };
    let won: Vec<_> = calls.iter().map(is_won).collect();

    let mut lost = Vec::new().into_iter();
    if won.contains(&false) {
        let records = calls.iter().zip(&won).filter(|(_, won)| !**won).map(|(call, _)| call.record);
        let statement = bind_all(table, const { FILE.get("read_all") }, records);
        lost = tx.load::<NotInserted>(statement).await?.into_iter();
    }
    let claim = |won| if won { Some(Claim::Won) } else { lost.next().map(NotInserted::into_claim) };
    Ok(won.into_iter().map_while(claim).collect())
}

/// As many of the calls as may take a lock in this transaction.
pub(super) async fn within_lock_table<'c, T>(
    tx: &mut Transaction<'_>,
    calls: &'c [T],
) -> Result<&'c [T], Error> {
    // A caller's transaction keeps every lock until it ends, so smaller rounds would not help it.
    let has_room = calls.len() <= MAX_KEYS_WITHOUT_SLOT
        || tx.is_nested()
        || tx.load_one(Statement::new(const { FILE.get("take_large_round_slot") })).await?;
    Ok(if has_room { calls } else { &calls[..MAX_KEYS_WITHOUT_SLOT] })
}

/// What an insert does to the record that is in its way.
pub(super) fn ending(takes_over: bool) -> &'static str {
    if takes_over {
        const { FILE.get("replace_expired_record") }
    } else {
        const { FILE.get("keep_old_record") }
    }
}

pub(super) async fn try_lock(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<bool, Error> {
    tx.load_one(Statement::on(table, const { FILE.get("try_lock") }).int("lock", address.lock())).await
}

async fn claim_one(tx: &mut Transaction<'_>, table: &Table, call: ClaimParams<'_>) -> Result<Claim, Error> {
    let lock = call.record.address.lock();
    let insert = |has_begun| {
        call.bind(table, const { FILE.get("claim") }).int("lock", lock).bool("has_begun", has_begun)
    };
    // The server pays to set up `or_read` even when it skips it, so a likely new key tries the plain insert first.
    if call.is_likely_new && tx.load_first::<()>(insert(tx.has_begun())).await?.is_some() {
        return Ok(Claim::Won);
    }
    let statement = insert(tx.has_begun()).within(const { FILE.get("or_read") });
    let found = match tx.load_first::<Option<FoundRecord>>(statement).await? {
        // A row of NULLs means that the insert succeeded.
        Some(None) => return Ok(Claim::Won),
        row => row.flatten(),
    };
    let is_locked =
        found.as_ref().is_some_and(FoundRecord::is_live) || try_lock(tx, table, &call.record.address).await?;
    Ok(NotInserted { is_locked, found }.into_claim())
}

impl NotInserted {
    /// A live record wins over a failed lock, as the lock's holder may be just another replay.
    pub(super) fn into_claim(self) -> Claim {
        if self.is_locked || self.found.as_ref().is_some_and(FoundRecord::is_live) {
            return Claim::collided(self.found);
        }
        Claim::Lost(Obstacle::InFlight)
    }
}

/// Returns whether every record was there, and so whether it has committed.
pub(super) async fn store_and_commit(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[StoreParams<'_>],
    busy_timeout: Duration,
) -> Result<bool, Error> {
    let largest = calls.iter().map(|call| call.stored.response.len()).max().unwrap_or(0);
    let mut statements = calls.chunks(responses_per_store(largest)).map(|calls| match calls {
        &[call] => bind_store(table, call).within(const { FILE.get("require_stored") }),
        calls => bind_all(table, const { FILE.get("store_all") }, calls.iter().map(|call| call.record))
            .texts("kinds", calls.iter().map(|call| Some(call.kind())))
            .blobs("responses", calls.iter().map(|call| call.response())),
    });
    let Some(last) = statements.next_back() else { return tx.commit(busy_timeout).await.map(|()| true) };
    for statement in statements.collect::<Vec<_>>() {
        if let Err(error) = tx.execute(statement).await {
            return if is_division_by_zero(&error) { Ok(false) } else { Err(error) };
        }
    }
    tx.execute_and_commit(last, is_division_by_zero, busy_timeout).await
}

/// Divides by zero if the record is not running. It gives no row if a trigger skips the write.
pub(crate) fn bind_store<'a>(table: &Table, call: StoreParams<'a>) -> Statement<'a> {
    call.bind(table, const { FILE.get("store") })
}

pub(crate) fn is_division_by_zero(error: &Error) -> bool {
    error.sqlstate().as_deref() == Some("22012")
}

fn responses_per_store(largest: usize) -> usize {
    (MAX_STORE_BYTES / largest.max(1)).max(1)
}

/// Binds the addresses of calls that share their operation, and so their ttl.
fn bind_all<'a>(
    table: &Table,
    sql: &'static str,
    records: impl Iterator<Item = &'a NewRecord>,
) -> Statement<'a> {
    let records: Vec<_> = records.collect();
    let first = records.first();
    Statement::on(table, sql)
        .text("operation", first.map(|record| &*record.address.operation))
        .int("ttl", first.and_then(|record| record.ttl))
        .texts("scopes", records.iter().map(|record| Some(&*record.address.scope)))
        .texts("keys", records.iter().map(|record| Some(&*record.address.key)))
        .ints("locks", records.iter().map(|record| record.address.lock()))
}

/// Makes this transaction's deletes use the indexes. Skipped in a caller's transaction, where the setting would leak.
pub(super) async fn avoid_scans(tx: &mut Transaction<'_>) -> Result<(), Error> {
    if tx.is_nested() { Ok(()) } else { tx.batch(const { FILE.get("avoid_scans") }).await }
}

pub(super) async fn delete_page<'a>(
    tx: &mut Transaction<'_>,
    selection: Selection<'_>,
    bind: impl Fn(&'static str) -> Statement<'a>,
    limit: u32,
) -> Result<DeletedPage, Error> {
    let sql = match selection {
        Selection::Scope(_) => const { FILE.get("erase_page") },
        Selection::Expired => const { FILE.get("purge_page") },
    };
    avoid_scans(tx).await?;
    let page = tx.load_first::<PageRow>(bind(sql)).await?;
    Ok(DeletedPage::new(page.as_ref().map_or(0, |page| page.count.unsigned_abs()), page, limit))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_store_carries_16_mib_and_at_least_one_response() {
        assert_eq!([0, 4 << 20, 512 << 20].map(super::responses_per_store), [16 << 20, 4, 1]);
    }
}
