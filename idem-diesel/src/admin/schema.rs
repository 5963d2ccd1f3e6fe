//! Creating the table, and checking that it can keep the promise.

use idem_core::fault::{ErrorKind, Fault};

use super::read;
#[cfg(feature = "async")]
use crate::AsyncIdemConnection;
use crate::patience::Patience;
use crate::transaction::{Loan, Transaction};
use crate::wire::{Statement, block_on};
use crate::{Error, IdemConnection, connection, name};

/// The table's DDL, for your own migrations. Each is also a file in the crate's `sql` folder.
pub mod sql {
    /// For PostgreSQL.
    #[doc = concat!("```sql\n", include_str!("../../sql/postgres.sql"), "```")]
    pub const POSTGRES: &str = include_str!("../../sql/postgres.sql");

    /// For MySQL and MariaDB.
    #[doc = concat!("```sql\n", include_str!("../../sql/mysql.sql"), "```")]
    pub const MYSQL: &str = include_str!("../../sql/mysql.sql");

    /// For SQLite.
    #[doc = concat!("```sql\n", include_str!("../../sql/sqlite.sql"), "```")]
    pub const SQLITE: &str = include_str!("../../sql/sqlite.sql");
}

/// Creates the table `idem_keys` in the connection's own schema, unless it is there.
///
/// Many processes may call it at once, and with the table ready it needs no right to create one. It also fails if
/// two functions in the program have the same default name.
///
/// ```
/// # use diesel::prelude::*;
/// let conn = &mut SqliteConnection::establish(":memory:")?;
/// idem_diesel::install(conn)?;
/// idem_diesel::check(conn)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn install(conn: &mut impl IdemConnection) -> Result<(), Error> {
    block_on(create(Loan::new(conn, connection::wire).tx()))
}

/// Like [`install`], on an async connection.
#[cfg(feature = "async")]
pub async fn install_async(conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
    create(Loan::new(conn, connection::async_wire).tx()).await
}

/// Names whatever would void the promise. Call it at start-up.
///
/// It finds a missing table, a wrong column, collation or primary key, storage that does not roll back or survive
/// a crash, and default names that clash. The tables that your bodies write to must be transactional too.
pub fn check(conn: &mut impl IdemConnection) -> Result<(), Error> {
    block_on(examine(Loan::new(conn, connection::wire).tx()))
}

/// Like [`check`], on an async connection.
#[cfg(feature = "async")]
pub async fn check_async(conn: &mut impl AsyncIdemConnection) -> Result<(), Error> {
    examine(Loan::new(conn, connection::async_wire).tx()).await
}

async fn create(mut tx: Transaction<'_>) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    let mut patience = Patience::start();
    let mut failure = None;
    // Whoever loses a race to create the table finds it there afterwards.
    while !is_installed(&mut tx).await? {
        if let Some(error) = failure {
            patience.back_off(&mut tx, error).await?;
        }
        let Err(error) = run_ddl(&mut tx).await else { break };
        failure = Some(tx.fail(error).await);
    }
    Ok(())
}

async fn is_installed(tx: &mut Transaction<'_>) -> Result<bool, Error> {
    Ok(!read(tx, Statement::new(tx.dialect().sql().is_installed)).await?.is_empty())
}

async fn run_ddl(tx: &mut Transaction<'_>) -> Result<(), Error> {
    let sql = tx.dialect().sql();
    if sql.ddl_commits && tx.is_nested() {
        return Err(Error::of(Fault::new(
            ErrorKind::NotInstalled,
            "creating it would commit the open transaction",
        )));
    }
    tx.begin(None).await?;
    tx.batch(sql.ddl).await?;
    tx.commit().await
}

async fn examine(mut tx: Transaction<'_>) -> Result<(), Error> {
    name::check_all().map_err(Error::of)?;
    let sql = tx.dialect().sql();
    let facts: Vec<_> =
        read(&mut tx, Statement::new(sql.facts)).await?.into_iter().filter_map(|row| row.fact).collect();
    if !facts.iter().any(|fact| fact.starts_with("column ")) {
        return Err(Error::of(ErrorKind::NotInstalled));
    }
    let lacking: Vec<_> = sql
        .required_facts
        .iter()
        .copied()
        .filter(|&required| !facts.iter().any(|fact| fact == required))
        .collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Error::of(Fault::new(ErrorKind::UnsafeTable, format!("it lacks {}", lacking.join("; ")))))
}
