//! Reading and deleting records.

use idem_core::Isolation;
use idem_core::address::Address;

use super::params::{Selection, bind_address};
use super::rows::{DeletedPage, Position, RecordRow};
use super::sql_file::CommonSql;
use super::{mysql, postgres, sqlite};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

pub(super) fn common_sql(backend: Backend) -> CommonSql {
    match backend {
        Backend::Sqlite => sqlite::COMMON,
        Backend::Postgres => postgres::COMMON,
        Backend::Mysql | Backend::Mariadb => mysql::COMMON,
    }
}

pub(crate) async fn lookup(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<RecordRow>, Error> {
    tx.load_first(bind_address(table, common_sql(tx.backend()).lookup, address)).await
}

/// Up to `limit` records of the scope of `after`, which follow its operation and key.
pub(crate) async fn list(
    tx: &mut Transaction<'_>,
    table: &Table,
    after: &Address,
    limit: u32,
) -> Result<Vec<RecordRow>, Error> {
    tx.load(bind_address(table, common_sql(tx.backend()).list, after).int("limit", i64::from(limit))).await
}

/// Moves every record's times into the past.
#[cfg(feature = "testing")]
pub(crate) async fn age(tx: &mut Transaction<'_>, table: &Table, micros: i64) -> Result<usize, Error> {
    tx.execute(Statement::on(table, common_sql(tx.backend()).age).int("age", micros)).await
}

/// The level at which `delete` and `delete_page` disturb calls least.
pub(crate) async fn isolation_for_deletes(tx: &mut Transaction<'_>) -> Result<Isolation, Error> {
    if tx.backend().is_mysql_like() {
        mysql::isolation_for_deletes(tx).await
    } else {
        Ok(Isolation::ReadCommitted)
    }
}

/// Deletes the records at these addresses, and returns their number.
pub(crate) async fn delete(
    tx: &mut Transaction<'_>,
    table: &Table,
    addresses: &[&Address],
    spares_running: bool,
) -> Result<usize, Error> {
    if tx.backend() == Backend::Postgres && !addresses.is_empty() {
        postgres::avoid_scans(tx).await?;
    }
    let mut deleted = 0;
    for address in addresses {
        let statement = bind_address(table, common_sql(tx.backend()).forget, address);
        deleted += tx.execute(statement.int("spares_running", i64::from(spares_running))).await?;
    }
    Ok(deleted)
}

/// Deletes up to `limit` of the selected records that follow `after`. It waits for no expired record that is locked.
pub(crate) async fn delete_page(
    tx: &mut Transaction<'_>,
    table: &Table,
    selection: Selection<'_>,
    after: &Position,
    limit: u32,
) -> Result<DeletedPage, Error> {
    let scope = if let Selection::Scope(scope) = selection { Some(scope) } else { None };
    // A body must not delete the record of the call that it runs in.
    let spares_running = i64::from(tx.is_nested());
    let bind = |sql| {
        let statement = after.bind(Statement::on(table, sql)).text("scope", scope);
        statement.int("limit", i64::from(limit)).int("spares_running", spares_running)
    };
    match tx.backend() {
        Backend::Sqlite => sqlite::delete_page(tx, selection, bind, limit).await,
        Backend::Postgres => postgres::delete_page(tx, selection, bind, limit).await,
        Backend::Mysql | Backend::Mariadb => mysql::delete_page(tx, selection, bind, limit).await,
    }
}
