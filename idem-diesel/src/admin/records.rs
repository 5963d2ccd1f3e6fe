//! Reading and deleting the records of the default store. Any [`Store`] has the same functions as methods.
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

use idem_core::Identity;
pub use idem_core::RecordKind;
use serde::Serialize;

pub use super::record::{Cursor, Record};
#[cfg(feature = "async")]
use crate::driver::async_connection::AsyncIdemConnection;
use crate::driver::connection::IdemConnection;
use crate::error::Error;
use crate::store::Store;

/// Calls [`Store::lookup`] on the default store.
pub fn lookup(
    conn: &mut impl IdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<Option<Record>, Error> {
    Store::new().lookup(conn, operation, identity)
}

/// Like [`lookup`], on an async connection.
#[cfg(feature = "async")]
pub async fn lookup_async(
    conn: &mut impl AsyncIdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<Option<Record>, Error> {
    Store::new().lookup_async(conn, operation, identity).await
}

/// Calls [`Store::list`] on the default store.
pub fn list<S: Serialize + ?Sized>(
    conn: &mut impl IdemConnection,
    scope: &S,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    Store::new().list(conn, scope, after, limit)
}

/// Like [`list`], on an async connection.
#[cfg(feature = "async")]
pub async fn list_async<S: Serialize + ?Sized>(
    conn: &mut impl AsyncIdemConnection,
    scope: &S,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    Store::new().list_async(conn, scope, after, limit).await
}

/// Calls [`Store::forget`] on the default store.
pub fn forget(conn: &mut impl IdemConnection, operation: &str, identity: &Identity) -> Result<bool, Error> {
    Store::new().forget(conn, operation, identity)
}

/// Like [`forget`], on an async connection.
#[cfg(feature = "async")]
pub async fn forget_async(
    conn: &mut impl AsyncIdemConnection,
    operation: &str,
    identity: &Identity,
) -> Result<bool, Error> {
    Store::new().forget_async(conn, operation, identity).await
}

/// Calls [`Store::erase_scope`] on the default store.
pub fn erase_scope<S: Serialize + ?Sized>(conn: &mut impl IdemConnection, scope: &S) -> Result<u64, Error> {
    Store::new().erase_scope(conn, scope)
}

/// Like [`erase_scope`], on an async connection.
#[cfg(feature = "async")]
pub async fn erase_scope_async<S: Serialize + ?Sized>(
    conn: &mut impl AsyncIdemConnection,
    scope: &S,
) -> Result<u64, Error> {
    Store::new().erase_scope_async(conn, scope).await
}

/// Calls [`Store::purge`] on the default store.
pub fn purge(conn: &mut impl IdemConnection, batch_size: u32) -> Result<u64, Error> {
    Store::new().purge(conn, batch_size)
}

/// Like [`purge`], on an async connection.
#[cfg(feature = "async")]
pub async fn purge_async(conn: &mut impl AsyncIdemConnection, batch_size: u32) -> Result<u64, Error> {
    Store::new().purge_async(conn, batch_size).await
}
