//! Reading and deleting records.

use idem_core::address::Address;
use idem_core::new_record::NewRecord;
use idem_core::{Isolation, canonical};

use super::params::{RunKey, Selection, bind_address};
use super::rows::{DeletedPage, Position, RecordRow, row};
use super::sql_file::{CommonSql, SHARED};
use super::{cluster, mysql, notes, postgres, sqlite};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::layout::Layout;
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
    tx.load_first(lookup_query(tx.backend(), table, address)).await
}

pub(crate) fn lookup_query<'a>(backend: Backend, table: &Table, address: &'a Address) -> Statement<'a> {
    bind_address(table, common_sql(backend).lookup, address)
}

/// When the operation's first run began, from `notes::note_run`. With tenants, it may be any tenant's first run.
#[cfg(feature = "steps")]
pub(crate) async fn first_run_at(
    tx: &mut Transaction<'_>,
    table: &Table,
    operation: &str,
) -> Result<Option<i64>, Error> {
    // Without its colocation, a table is read for all tenants.
    let table = &if table.colocated_with().is_some() { table.with_colocation(None) } else { table.clone() };
    let note = Address { scope: String::new(), operation: operation.into(), key: String::new() };
    Ok(lookup(tx, table, &note).await?.map(|note| note.created_at))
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

/// Up to `limit` records of any scope and operation, the newest first. The key may be canonical text, or a bare string.
pub(crate) async fn find(
    tx: &mut Transaction<'_>,
    table: &Table,
    key: &str,
    limit: u32,
) -> Result<Vec<RecordRow>, Error> {
    let trimmed = canonical::unquoted(key.trim());
    // A key may really have spaces at its ends. A UUID is stored in lower case, however it was sent.
    let [as_string, in_lower_case] = [key, &trimmed.to_lowercase()].map(canonical::string);
    let as_trimmed = canonical::string(trimmed);
    let statement = Statement::on(table, common_sql(tx.backend()).find)
        .text("as_given", Some(key.trim()).filter(|key| !key.contains('\0')))
        .text("as_string", &*as_string)
        .text("as_trimmed", &*as_trimmed)
        .text("in_lower_case", &*in_lower_case);
    tx.load(statement.int("limit", i64::from(limit))).await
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

/// Frees the keys of these running records, as a rollback would.
pub(crate) async fn release(
    tx: &mut Transaction<'_>,
    table: &Table,
    records: &[&NewRecord],
) -> Result<(), Error> {
    if !records.is_empty() {
        avoid_scans(tx).await?;
    }
    for NewRecord { address, replaces, .. } in records {
        // The retry must find the same `created_at`, to get the same downstream keys.
        if replaces.is_some() && notes::gives_downstream_keys(tx, table, Some(&address.operation)).await? {
            tx.execute(leave_marker(tx.backend(), table, address, *replaces, None, false)).await?;
        } else {
            delete(tx, table, address).await?;
        }
    }
    Ok(())
}

/// Deletes a record, with its run of steps if that is open. Returns whether there was one.
pub(crate) async fn forget(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<bool, Error> {
    avoid_scans(tx).await?;
    let run = lookup(tx, table, address).await?.and_then(|record| record.run_id());
    if let Some(id) = &run {
        delete_run(tx, table, RunKey { id, scope: &address.scope }, None).await?;
    }
    // A body must not delete the record of the call that it runs in.
    let spares_running = tx.is_nested();
    // Leave a marker first and look for the note afterwards, as the note may commit together with the record.
    let mark = leave_marker(tx.backend(), table, address, None, run.as_deref(), spares_running);
    let was_there = tx.execute(mark).await? > 0;
    if was_there
        && run.is_none()
        && !notes::gives_downstream_keys(tx, table, Some(&address.operation)).await?
    {
        delete(tx, table, address).await?;
    }
    Ok(was_there)
}

/// Without `created_at`, the marker keeps the record's own.
fn leave_marker<'a>(
    backend: Backend,
    table: &Table,
    address: &'a Address,
    created_at: Option<i64>,
    run: Option<&'a str>,
    spares_running: bool,
) -> Statement<'a> {
    bind_address(table, common_sql(backend).created_at_or_own, address)
        .within(const { SHARED.get("leave_marker") })
        .int("created_at", created_at)
        .bytes("run_bytes", run.map(str::as_bytes))
        .bool("spares_running", spares_running)
}

async fn delete(tx: &mut Transaction<'_>, table: &Table, address: &Address) -> Result<(), Error> {
    tx.execute(bind_address(table, const { SHARED.get("delete") }, address)).await.map(drop)
}

pub(crate) async fn count_markers(
    tx: &mut Transaction<'_>,
    table: &Table,
    scope: &str,
) -> Result<u64, Error> {
    let query = Statement::on(table, const { SHARED.get("count_markers") }).text("scope", scope);
    tx.load_one(query).await.map(i64::unsigned_abs)
}

/// Deletes a run and its steps, unless `owner` has lost it. Returns whether it did.
///
/// This is compiled without the `steps` feature too, so that any program can forget a key completely.
pub(crate) async fn delete_run(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: RunKey<'_>,
    owner: Option<i64>,
) -> Result<bool, Error> {
    let bind = |sql| run.bind(table, sql).int("owner", owner);
    let is_deleted = tx.execute(bind(const { SHARED.get("delete_run") })).await? == 1;
    if is_deleted {
        tx.execute(bind(const { SHARED.get("delete_steps") })).await?;
    }
    Ok(is_deleted)
}

/// The statement that turns the record of an open run into an ordinary one.
#[cfg(feature = "steps")]
pub(crate) fn end_run_sql(backend: Backend) -> &'static str {
    common_sql(backend).end_run
}

/// The addresses of a scope's open runs.
pub(crate) async fn open_runs(
    tx: &mut Transaction<'_>,
    table: &Table,
    scope: &str,
) -> Result<Vec<Address>, Error> {
    row! {
        struct Open {
            operation: String,
            key: String,
        }
    }
    let runs = tx.load(Statement::on(table, const { SHARED.get("open_runs") }).text("scope", scope)).await?;
    Ok(runs
        .into_iter()
        .map(|Open { operation, key }| Address { scope: scope.into(), operation, key })
        .collect())
}

async fn avoid_scans(tx: &mut Transaction<'_>) -> Result<(), Error> {
    if tx.backend() == Backend::Postgres { postgres::avoid_scans(tx).await } else { Ok(()) }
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
        Backend::Sqlite => sqlite::delete_page(tx, table, selection, bind, limit).await,
        Backend::Postgres if scope.is_none() && tx.layout(table).await? != Layout::OneServer => {
            cluster::purge_page(tx, table, bind, limit).await
        }
        Backend::Postgres => postgres::delete_page(tx, selection, bind, limit).await,
        Backend::Mysql | Backend::Mariadb => mysql::delete_page(tx, table, selection, bind, limit).await,
    }
}
