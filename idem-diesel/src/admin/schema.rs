//! Creating the table, and checking that it can keep the promise.

use idem_core::cause::{Cause, ErrorKind};

use super::reads::read;
#[cfg(feature = "async")]
use crate::driver::async_connection::AsyncIdemConnection;
use crate::driver::connection::IdemConnection;
use crate::driver::interface::block_on;
use crate::error::Error;
use crate::keys::schema;
use crate::protocol::name;
use crate::store::Store;
use crate::transaction::busy::BusyRetry;
use crate::transaction::guard::TransactionGuard;
use crate::transaction::state::Transaction;

/// Creates the table `idem_keys`, unless it is there. This is [`Store::install`] on the default store.
///
/// ```
/// # use diesel::prelude::*;
/// let conn = &mut SqliteConnection::establish(":memory:")?;
/// idem_diesel::install(conn)?;
/// idem_diesel::check(conn)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn install(conn: &mut impl IdemConnection) -> Result<(), Error> {
    Store::new().install(conn)
}

/// Like [`install`], on an async connection.
#[cfg(feature = "async")]
pub async fn install_async(conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
    Store::new().install_async(conn).await
}

/// Names whatever would void the promise. This is [`Store::check`] on the default store.
pub fn check(conn: &mut impl IdemConnection) -> Result<(), Error> {
    Store::new().check(conn)
}

/// Like [`check`], on an async connection.
#[cfg(feature = "async")]
pub async fn check_async(conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
    Store::new().check_async(conn).await
}

impl Store {
    /// Creates the table, unless it is there. Without a schema in its name, it goes in the connection's own.
    ///
    /// Many processes may call this at once, and with the table ready it needs no right to create one.
    ///
    /// # Errors
    ///
    /// [`WouldHideRecords`](ErrorKind::WouldHideRecords) if calls now reach a table with records in another schema,
    /// and [`NameClash`](ErrorKind::NameClash) if two functions in the program have the same default name.
    pub fn install(&self, conn: &mut impl IdemConnection) -> Result<(), Error> {
        block_on(create(TransactionGuard::new(conn).tx(), self))
    }

    /// Like [`install`](Self::install), on an async connection.
    #[cfg(feature = "async")]
    pub async fn install_async(&self, conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
        create(TransactionGuard::new_async(conn).tx(), self).await
    }

    /// Names whatever would void the promise. Call it at start-up.
    ///
    /// It finds a missing table, a wrong column, collation or primary key, storage that does not roll back or survive
    /// a crash, server settings that calls cannot work under, and default names that clash. The tables that your
    /// bodies write to must be transactional too.
    pub fn check(&self, conn: &mut impl IdemConnection) -> Result<(), Error> {
        block_on(examine(TransactionGuard::new(conn).tx(), self))
    }

    /// Like [`check`](Self::check), on an async connection.
    #[cfg(feature = "async")]
    pub async fn check_async(&self, conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
        examine(TransactionGuard::new_async(conn).tx(), self).await
    }
}

async fn create(mut tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    let (mut retry, mut failure) = (BusyRetry::start(store.limits().busy_timeout), None);
    // Whoever loses a race to create the table finds it there afterwards.
    while !read(&mut tx, store, &(), |tx, table, ()| Box::pin(schema::is_installed(tx, table))).await? {
        if let Some(error) = failure {
            retry.back_off(&mut tx, error).await?;
        }
        if let Some(name) =
            read(&mut tx, store, &(), |tx, table, ()| Box::pin(schema::hidden_table(tx, table))).await?
        {
            return Err(Error::of(Cause::new(ErrorKind::WouldHideRecords, format!("they are in `{name}`"))));
        }
        let Err(error) = run_ddl(&mut tx, store).await else { break };
        failure = Some(tx.fail(error).await);
    }
    Ok(())
}

async fn run_ddl(tx: &mut Transaction<'_>, store: &Store) -> Result<(), Error> {
    if tx.backend().commits_on_ddl() && tx.is_nested() {
        return Err(Error::of(Cause::new(
            ErrorKind::NotInstalled,
            "creating it would commit the open transaction",
        )));
    }
    tx.begin(None).await?;
    tx.batch(&schema::ddl(tx.backend(), store.valid_table()?)).await?;
    tx.commit(store.limits().busy_timeout).await
}

async fn examine(mut tx: Transaction<'_>, store: &Store) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    match read(&mut tx, store, &(), |tx, table, ()| Box::pin(schema::missing_facts(tx, table))).await? {
        None => Err(Error::of(ErrorKind::NotInstalled)),
        Some(missing) if missing.is_empty() => Ok(()),
        Some(missing) => {
            Err(Error::of(Cause::new(ErrorKind::UnsafeTable, format!("it lacks {}", missing.join("; ")))))
        }
    }
}
