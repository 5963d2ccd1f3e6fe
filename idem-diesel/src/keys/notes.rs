//! Notes: what the table remembers of operations and deploys. A note is a row with an empty scope, which no call has.
//!
//! If the tables have tenants, a call writes its note under its own tenant, and the note counts for all tenants.

use idem_core::deploys::{self, Deploy, Function};
use idem_core::random;

use super::rows::row;
use super::sql_file::SHARED;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

/// Notes that the operation gives out downstream keys, so that its records leave a marker when they are deleted.
///
/// The note has a random key, as calls with unrelated keys would otherwise wait for each other's transactions.
pub(crate) async fn note_downstream_keys(
    tx: &mut Transaction<'_>,
    table: &Table,
    operation: &str,
    scope: &str,
) -> Result<(), Error> {
    if has_downstream_note(tx, table, Some(operation), Some(scope)).await? {
        return Ok(());
    }
    insert(tx, table, [scope, operation, &random::nonce().map_err(Error::of)?, "downstream"], None).await
}

/// Like `note_downstream_keys`, for a run. Its note also tells when the operation's first run began.
#[cfg(feature = "steps")]
pub(crate) async fn note_run(
    tx: &mut Transaction<'_>,
    table: &Table,
    run: &idem_core::address::Address,
) -> Result<(), Error> {
    let key = run_note_key(tx)?;
    insert(tx, table, [&run.scope, &run.operation, &key, "downstream"], None).await
}

/// Random inside a caller's transaction: a test's never commits, so tests with one key would wait for each other.
#[cfg(feature = "steps")]
pub(crate) fn run_note_key(tx: &Transaction<'_>) -> Result<String, Error> {
    if tx.is_nested() { random::nonce().map_err(Error::of) } else { Ok(String::new()) }
}

/// Whether this operation has given out a downstream key, or with `None` whether any has.
pub(crate) async fn gives_downstream_keys(
    tx: &mut Transaction<'_>,
    table: &Table,
    operation: Option<&str>,
) -> Result<bool, Error> {
    has_downstream_note(tx, table, operation, None).await
}

/// With a scope, this looks only at its tenant's notes.
async fn has_downstream_note(
    tx: &mut Transaction<'_>,
    table: &Table,
    operation: Option<&str>,
    scope: Option<&str>,
) -> Result<bool, Error> {
    let query = Statement::on(table, const { SHARED.get("gives_downstream_keys") }).text("scope", scope);
    Ok(tx.load_first::<()>(query.text("operation", operation)).await?.is_some())
}

/// Takes SQLite's write lock. A transaction that has read first cannot wait for it.
pub(crate) async fn take_write_lock(tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
    tx.execute(Statement::on(table, "DELETE FROM $table WHERE 0")).await.map(drop)
}

/// Adds a deploy under a random key, so that two processes never wait for each other.
pub(crate) async fn note_deploy(
    tx: &mut Transaction<'_>,
    table: &Table,
    deploy: &Deploy,
) -> Result<(), Error> {
    let krate = deploy.first().map(Function::krate).unwrap_or_default();
    let key = random::nonce().map_err(Error::of)?;
    insert(tx, table, ["", krate, &key, "deploy"], Some(&deploys::encode(deploy))).await
}

/// The deploys, the oldest first.
pub(crate) async fn deploys(tx: &mut Transaction<'_>, table: &Table) -> Result<Vec<Deploy>, Error> {
    let rows: Vec<Vec<u8>> = tx.load(Statement::on(table, const { SHARED.get("deploys") })).await?;
    Ok(rows.iter().filter_map(|json| deploys::decode(json)).collect())
}

/// The operations that have records, the most recently used last. No index has this order, so a table that is too large to
/// scan at start-up gives an empty list.
pub(crate) async fn operations_by_last_use(
    tx: &mut Transaction<'_>,
    table: &Table,
) -> Result<Vec<String>, Error> {
    const MAX_ROWS: i64 = 100_000;
    row! {
        struct Used {
            operation: String,
            count: i64,
        }
    }
    let query =
        Statement::on(table, const { SHARED.get("operations_by_last_use") }).int("limit", MAX_ROWS + 1);
    let mut used: Vec<Used> = tx.load(query).await?;
    if used.iter().map(|used| used.count).sum::<i64>() > MAX_ROWS {
        used.clear();
    }
    Ok(used.into_iter().map(|used| used.operation).collect())
}

/// Whether the operation has a live record, or an open run. If it has none, this reads the whole table.
pub(crate) async fn has_live_record(
    tx: &mut Transaction<'_>,
    table: &Table,
    operation: &str,
    only_open_runs: bool,
) -> Result<bool, Error> {
    let query = Statement::on(table, const { SHARED.get("live_record") }).text("operation", operation);
    Ok(tx.load_first::<()>(query.bool("only_open_runs", only_open_runs)).await?.is_some())
}

async fn insert(
    tx: &mut Transaction<'_>,
    table: &Table,
    [scope, operation, key, kind]: [&str; 4],
    content: Option<&[u8]>,
) -> Result<(), Error> {
    let statement = Statement::on(table, const { SHARED.get("insert_note") })
        .text("scope", scope)
        .text("operation", operation)
        .text("key", key)
        .text("kind", kind)
        .bytes("content", content);
    tx.execute(statement).await.map(drop)
}
