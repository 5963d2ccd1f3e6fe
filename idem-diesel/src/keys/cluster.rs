//! PostgreSQL with Citus: each statement of a call names one tenant and does one thing, so that one worker commits it alone.
//!
//! The advisory locks stay on the coordinator, where a shard's move does not lose them.

use idem_core::address::Address;
use idem_core::cause::{Cause, ErrorKind};

use super::notes;
use super::params::{ClaimParams, StoreParams};
use super::postgres::{self, NotInserted};
use super::rows::{Claim, DeletedPage, Position, row};
use super::sql_file::SqlFile;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::layout::Layout;
use crate::transaction::state::Transaction;

const FILE: SqlFile = SqlFile::parse(include_str!("cluster.sql"));

pub(super) async fn claim(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[ClaimParams<'_>],
) -> Result<Vec<Claim>, Error> {
    let mut claims = Vec::new();
    for &call in postgres::within_lock_table(tx, calls).await? {
        let address = &call.record.address;
        let is_locked = postgres::try_lock(tx, table, address).await?;
        let insert = call
            .bind(table, postgres::ending(call.takes_over()))
            .within(const { postgres::FILE.get("claim_locked") })
            .ints("replaced", call.record.replaces.into_iter());
        claims.push(if is_locked && tx.execute(insert).await? == 1 {
            Claim::Won
        } else {
            NotInserted { is_locked, found: postgres::read(tx, table, address).await? }.into_claim()
        });
    }
    Ok(claims)
}

/// Returns whether every record was there.
pub(super) async fn store(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[StoreParams<'_>],
) -> Result<bool, Error> {
    for &call in calls {
        match tx.execute(postgres::bind_store(table, call)).await {
            Ok(1) => {}
            Err(error) if !postgres::is_division_by_zero(&error) => return Err(error),
            _ => return Ok(false),
        }
    }
    Ok(true)
}

row! {
    struct Expired {
        scope: String,
        operation: String,
        key: String,
        expires_at: Option<i64>,
    }
}

/// A page also takes the records that expire at the same time as its last one.
pub(super) async fn purge_page<'a>(
    tx: &mut Transaction<'_>,
    table: &Table,
    bind: impl Fn(&'static str) -> Statement<'a>,
    limit: u32,
) -> Result<DeletedPage, Error> {
    let page: Vec<Expired> = tx.load(bind(const { FILE.get("purge_page") })).await?;
    let Some(last_expiry) = page.last().map(|last| last.expires_at) else {
        return Ok(DeletedPage { deleted: 0, next: None });
    };
    let addresses: Vec<_> = page
        .into_iter()
        .map(|Expired { scope, operation, key, .. }| Address { scope, operation, key })
        .collect();
    let in_use = Statement::on(table, const { FILE.get("keys_in_use") })
        .texts("keys", addresses.iter().map(|address| Some(&*address.key)))
        .ints("locks", addresses.iter().map(Address::lock));
    let in_use: Vec<String> = tx.load(in_use).await?;
    // An operation's note commits with its record, so the notes that are read after a page cover it.
    let downstream: Vec<String> = tx.load(Statement::on(table, const { FILE.get("downstream") })).await?;
    let mut deleted = 0;
    for (leaves_marker, sql) in
        [(false, const { FILE.get("delete_page") }), (true, const { FILE.get("mark_page") })]
    {
        let statement = bind(const { FILE.get("in_page") })
            .within(sql)
            .int("last_expiry", last_expiry)
            .texts("in_use", in_use.iter().map(|key| Some(&**key)))
            .texts("downstream", downstream.iter().map(|operation| Some(&**operation)));
        deleted += tx.execute(statement.bool("leaves_marker", leaves_marker)).await?;
    }
    let next = Position { expires_at: Some(last_expiry.map_or(0, |at| at + 1)), ..Position::default() };
    Ok(DeletedPage { deleted: deleted as u64, next: (addresses.len() == limit as usize).then_some(next) })
}

/// Once a scope's tenant has no records, moves its notes to the empty tenant, so that no trace of it remains.
pub(crate) async fn disown_notes(tx: &mut Transaction<'_>, table: &Table, scope: &str) -> Result<(), Error> {
    let take = Statement::on(table, const { FILE.get("take_notes") }).text("scope", scope);
    for operation in tx.load::<String>(take).await? {
        notes::note_downstream_keys(tx, table, &operation, "").await?;
    }
    Ok(())
}

/// Must come before a transaction's write to the outbox or to the signals.
#[cfg(any(feature = "steps", feature = "outbox"))]
pub(crate) async fn before_shared_write(tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
    match tx.layout(table).await? {
        Layout::OneServer => Ok(()),
        Layout::OneNode => require_coordinator(tx).await,
        // Otherwise Citus commits on the worker and then on the coordinator, and a crash can come between the two.
        Layout::ByTenant(_) => {
            tx.execute(Statement::on(table, const { FILE.get("commit_in_two_phases") })).await.map(drop)
        }
    }
}

/// Refuses a Citus worker, as each node has its own advisory locks and its own range of outbox positions.
pub(crate) async fn require_coordinator(tx: &mut Transaction<'_>) -> Result<(), Error> {
    if tx.load_one(Statement::new(const { FILE.get("is_coordinator") })).await? {
        return Ok(());
    }
    let detail = "it is a worker of Citus, and idem needs the coordinator";
    Err(Error::of(Cause::new(ErrorKind::UnsupportedDatabase, detail)))
}
