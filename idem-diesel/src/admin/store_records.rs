//! A store's methods that read and delete records.

use idem_core::address::Address;
use idem_core::{Identity, canonical, new_record};
use serde::Serialize;

use super::deletes::{delete_all, delete_one};
use super::reads::read;
use super::record::{Cursor, Record};
#[cfg(feature = "async")]
use crate::driver::async_connection::AsyncIdemConnection;
use crate::driver::connection::IdemConnection;
use crate::driver::interface::block_on;
use crate::error::Error;
use crate::keys::params::Selection;
use crate::keys::records;
use crate::store::Store;
use crate::transaction::guard::TransactionGuard;
use crate::transaction::state::Transaction;

const ERASE_BATCH: u32 = 1000;

/// The module [`records`](crate::records) has an example.
impl Store {
    /// Returns the record of a finished call, even if it has expired. Only the identity's key and scope count.
    pub fn lookup(
        &self,
        conn: &mut impl IdemConnection,
        operation: &str,
        identity: &Identity,
    ) -> Result<Option<Record>, Error> {
        block_on(lookup(TransactionGuard::new(conn).tx(), self, &address(operation, identity)?))
    }

    /// Like [`lookup`](Self::lookup), on an async connection.
    #[cfg(feature = "async")]
    pub async fn lookup_async(
        &self,
        conn: &mut impl AsyncIdemConnection,
        operation: &str,
        identity: &Identity,
    ) -> Result<Option<Record>, Error> {
        lookup(TransactionGuard::new_async(conn).tx(), self, &address(operation, identity)?).await
    }

    /// Returns up to `limit` of a scope's records that follow `after`, ordered by operation and key.
    pub fn list<S: Serialize + ?Sized>(
        &self,
        conn: &mut impl IdemConnection,
        scope: &S,
        after: Option<Cursor>,
        limit: u32,
    ) -> Result<Vec<Record>, Error> {
        block_on(list(TransactionGuard::new(conn).tx(), self, scope_text(scope)?, after, limit))
    }

    /// Like [`list`](Self::list), on an async connection.
    #[cfg(feature = "async")]
    pub async fn list_async<S: Serialize + ?Sized>(
        &self,
        conn: &mut impl AsyncIdemConnection,
        scope: &S,
        after: Option<Cursor>,
        limit: u32,
    ) -> Result<Vec<Record>, Error> {
        list(TransactionGuard::new_async(conn).tx(), self, scope_text(scope)?, after, limit).await
    }

    /// Deletes one record, so that its key runs again. Returns whether there was one.
    pub fn forget(
        &self,
        conn: &mut impl IdemConnection,
        operation: &str,
        identity: &Identity,
    ) -> Result<bool, Error> {
        block_on(delete_one(TransactionGuard::new(conn).tx(), self, &address(operation, identity)?))
    }

    /// Like [`forget`](Self::forget), on an async connection.
    #[cfg(feature = "async")]
    pub async fn forget_async(
        &self,
        conn: &mut impl AsyncIdemConnection,
        operation: &str,
        identity: &Identity,
    ) -> Result<bool, Error> {
        delete_one(TransactionGuard::new_async(conn).tx(), self, &address(operation, identity)?).await
    }

    /// Deletes all of a scope's records, in batches, so that its keys run again. Returns their number.
    pub fn erase_scope<S: Serialize + ?Sized>(
        &self,
        conn: &mut impl IdemConnection,
        scope: &S,
    ) -> Result<u64, Error> {
        block_on(delete_all(
            TransactionGuard::new(conn).tx(),
            self,
            Selection::Scope(&scope_text(scope)?),
            ERASE_BATCH,
            &|| false,
        ))
    }

    /// Like [`erase_scope`](Self::erase_scope), on an async connection.
    #[cfg(feature = "async")]
    pub async fn erase_scope_async<S: Serialize + ?Sized>(
        &self,
        conn: &mut impl AsyncIdemConnection,
        scope: &S,
    ) -> Result<u64, Error> {
        delete_all(
            TransactionGuard::new_async(conn).tx(),
            self,
            Selection::Scope(&scope_text(scope)?),
            ERASE_BATCH,
            &|| false,
        )
        .await
    }

    /// Deletes the expired records, `batch_size` to a transaction. Returns their number.
    ///
    /// Several purges may run at once, beside live traffic. [`Reaper`](crate::Reaper) does it in the background.
    pub fn purge(&self, conn: &mut impl IdemConnection, batch_size: u32) -> Result<u64, Error> {
        block_on(delete_all(TransactionGuard::new(conn).tx(), self, Selection::Expired, batch_size, &|| {
            false
        }))
    }

    /// Like [`purge`](Self::purge), on an async connection.
    #[cfg(feature = "async")]
    pub async fn purge_async(
        &self,
        conn: &mut impl AsyncIdemConnection,
        batch_size: u32,
    ) -> Result<u64, Error> {
        delete_all(TransactionGuard::new_async(conn).tx(), self, Selection::Expired, batch_size, &|| false)
            .await
    }
}

fn address(operation: &str, identity: &Identity) -> Result<Address, Error> {
    new_record::address(operation, identity).map_err(|kind| Error::of(kind).during(operation))
}

fn scope_text<S: Serialize + ?Sized>(scope: &S) -> Result<String, Error> {
    canonical::scope(scope).map_err(Error::of)
}

async fn lookup(mut tx: Transaction<'_>, store: &Store, address: &Address) -> Result<Option<Record>, Error> {
    let row =
        read(&mut tx, store, address, |tx, table, address| Box::pin(records::lookup(tx, table, address)))
            .await?;
    Ok(row.map(Record))
}

async fn list(
    mut tx: Transaction<'_>,
    store: &Store,
    scope: String,
    after: Option<Cursor>,
    limit: u32,
) -> Result<Vec<Record>, Error> {
    // No operation's name is empty, so this comes before every record.
    let Cursor { operation, key } = after.unwrap_or_else(|| Cursor::new("", ""));
    let page = (Address { scope, operation, key }, limit);
    let rows = read(&mut tx, store, &page, |tx, table, (after, limit)| {
        Box::pin(records::list(tx, table, after, *limit))
    })
    .await?;
    Ok(rows.into_iter().map(Record).collect())
}
