//! Reading and deleting records.
//!
//! ```
//! # use diesel::prelude::*;
//! use idem_diesel::{Error, Identity, idempotent, records};
//!
//! #[idempotent(key = order, scope = user, name = "refund", store_request)]
//! fn refund(conn: &mut SqliteConnection, user: i64, order: &str) -> Result<u32, Error> {
//!     Ok(500)
//! }
//!
//! # let conn = &mut SqliteConnection::establish(":memory:")?;
//! # idem_diesel::install(conn)?;
//! refund(conn, 7, "a")?;
//! refund(conn, 7, "b")?;
//!
//! let record = records::lookup(conn, "refund", &Identity::new("a").scope(&7))?.ok_or("no record")?;
//! assert_eq!(record.request(), Some(r#"[7,"a"]"#));
//! assert_eq!(record.value::<u32>()?, 500);
//!
//! let page = records::list(conn, &7, None, 1)?;
//! let next = records::list(conn, &7, page.last().map(records::Record::cursor), 1)?;
//! assert_eq!(next[0].key(), r#""b""#);
//!
//! assert!(records::forget(conn, "refund", &Identity::new("a").scope(&7))?);
//! assert_eq!(records::erase_scope(conn, &7)?, 1);
//! assert_eq!(records::purge(conn, 1000)?, 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::time::Instant;

pub use idem_core::RecordKind;
use idem_core::canonical;
use idem_core::intent::Address;
use serde::Serialize;

pub use super::record::{Cursor, Record};
use super::{delete, read};
#[cfg(feature = "async")]
use crate::AsyncIdemConnection;
use crate::dialect::{FORGET, addressing};
use crate::transaction::{Loan, Transaction};
use crate::wire::{Statement, block_on};
use crate::{Error, IdemConnection, Identity, connection};

const ERASE_BATCH: u32 = 1000;

/// The record of a finished call, even if it has expired. Only the identity's key and scope count.
pub fn lookup(
    conn: &mut impl IdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<Option<Record>, Error> {
    block_on(find(Loan::new(conn, connection::wire).tx(), &address(operation, identity)?))
}

/// Up to `limit` of a scope's records that follow `after`, ordered by operation and key.
pub fn list<S: Serialize + ?Sized>(
    conn: &mut impl IdemConnection,
    scope: &S,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    block_on(page(Loan::new(conn, connection::wire).tx(), &scope_text(scope)?, after, limit))
}

/// Deletes one record, so that its key runs again. Says whether there was one.
pub fn forget(conn: &mut impl IdemConnection, operation: &str, identity: &Identity) -> Result<bool, Error> {
    block_on(remove(Loan::new(conn, connection::wire).tx(), &address(operation, identity)?))
}

/// Deletes all of a scope's records, in batches, so that its keys run again. Gives their number.
pub fn erase_scope<S: Serialize + ?Sized>(conn: &mut impl IdemConnection, scope: &S) -> Result<u64, Error> {
    block_on(erase(Loan::new(conn, connection::wire).tx(), &scope_text(scope)?))
}

/// Deletes the expired records, `batch_size` to a transaction. Gives their number.
///
/// Several purges may run at once, beside live traffic. [`Reaper`](crate::Reaper) does it in the background.
pub fn purge(conn: &mut impl IdemConnection, batch_size: u32) -> Result<u64, Error> {
    block_on(purge_until(Loan::new(conn, connection::wire).tx(), batch_size, &|| false))
}

/// Like [`lookup`], on an async connection.
#[cfg(feature = "async")]
pub async fn lookup_async(
    conn: &mut impl AsyncIdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<Option<Record>, Error> {
    find(Loan::new(conn, connection::async_wire).tx(), &address(operation, identity)?).await
}

/// Like [`list`], on an async connection.
#[cfg(feature = "async")]
pub async fn list_async<S: Serialize + ?Sized>(
    conn: &mut impl AsyncIdemConnection,
    scope: &S,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    page(Loan::new(conn, connection::async_wire).tx(), &scope_text(scope)?, after, limit).await
}

/// Like [`forget`], on an async connection.
#[cfg(feature = "async")]
pub async fn forget_async(
    conn: &mut impl AsyncIdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<bool, Error> {
    remove(Loan::new(conn, connection::async_wire).tx(), &address(operation, identity)?).await
}

/// Like [`erase_scope`], on an async connection.
#[cfg(feature = "async")]
pub async fn erase_scope_async<S: Serialize + ?Sized>(
    conn: &mut impl AsyncIdemConnection,
    scope: &S,
) -> Result<u64, Error> {
    erase(Loan::new(conn, connection::async_wire).tx(), &scope_text(scope)?).await
}

/// Like [`purge`], on an async connection.
#[cfg(feature = "async")]
pub async fn purge_async(conn: &mut impl AsyncIdemConnection, batch_size: u32) -> Result<u64, Error> {
    purge_until(Loan::new(conn, connection::async_wire).tx(), batch_size, &|| false).await
}

fn address(operation: &str, identity: &Identity) -> Result<Address, Error> {
    Address::of(operation, identity).map_err(|kind| Error::of(kind).during(operation))
}

fn scope_text<S: Serialize + ?Sized>(scope: &S) -> Result<String, Error> {
    canonical::scope(scope).map_err(Error::of)
}

async fn find(mut tx: Transaction<'_>, address: &Address) -> Result<Option<Record>, Error> {
    let statement = addressing(tx.dialect().sql().lookup, address);
    Ok(read(&mut tx, statement).await?.pop().map(Record::from_row))
}

async fn page(
    mut tx: Transaction<'_>,
    scope: &str,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    // No name is empty, so this comes before every record.
    let Cursor { operation, key } = after.unwrap_or_else(|| Cursor::new("", ""));
    let statement = Statement::new(tx.dialect().sql().list)
        .text("scope", scope)
        .text("operation", &*operation)
        .text("key", &*key);
    Ok(read(&mut tx, statement.int("limit", i64::from(limit)))
        .await?
        .into_iter()
        .map(Record::from_row)
        .collect())
}

async fn remove(mut tx: Transaction<'_>, address: &Address) -> Result<bool, Error> {
    Ok(delete(&mut tx, addressing(FORGET, address)).await? > 0)
}

async fn erase(tx: Transaction<'_>, scope: &str) -> Result<u64, Error> {
    let statement = Statement::new(tx.dialect().sql().erase).text("scope", scope);
    in_batches(tx, statement, ERASE_BATCH, &|| false).await
}

pub(super) async fn purge_until(
    tx: Transaction<'_>,
    batch_size: u32,
    stop: &(dyn Fn() -> bool + Sync),
) -> Result<u64, Error> {
    let statement = Statement::new(tx.dialect().sql().purge);
    in_batches(tx, statement, batch_size.max(1), stop).await
}

async fn in_batches(
    mut tx: Transaction<'_>,
    statement: Statement<'_>,
    size: u32,
    stop: &(dyn Fn() -> bool + Sync),
) -> Result<u64, Error> {
    let statement = statement.int("limit", i64::from(size));
    let mut total = 0;
    loop {
        let started = Instant::now();
        let deleted = delete(&mut tx, statement.clone()).await?;
        total += deleted;
        if deleted < size.into() || stop() {
            return Ok(total);
        }
        // SQLite keeps no queue for its one write lock, so other writers need a gap to get it.
        if tx.dialect().sql().has_one_writer {
            tx.pause(started.elapsed()).await;
        }
    }
}
