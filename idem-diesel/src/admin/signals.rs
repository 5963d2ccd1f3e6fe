//! Deleting signals and waits. This needs no feature, so that any program can erase a scope whole.

use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::params::Selection;
use crate::keys::schema;
use crate::keys::sql_file::SqlFile;
use crate::store::Store;
use crate::transaction::state::Transaction;

const SQL: SqlFile = SqlFile::parse(include_str!("signals.sql"));
const PAGE: u16 = 500;

/// Deletes the selected signals, and the waits that are no longer needed, a page to a transaction.
pub(super) async fn delete_all(
    tx: &mut Transaction<'_>,
    store: &Store,
    selection: Selection<'_>,
    should_stop: &(dyn Fn() -> bool + Sync),
) -> Result<(), Error> {
    let table = store.valid_table()?;
    let busy_timeout = store.limits().busy_timeout;
    let signals = &table.sibling("idem_signals");
    if !tx.run_alone(busy_timeout, |tx, _| Box::pin(schema::is_installed(tx, signals))).await? {
        return Ok(());
    }
    let (scope, statements): (_, &[_]) = match selection {
        Selection::Scope(scope) => (
            Some(scope),
            const {
                &[
                    (SQL.get("signals_of_scope"), SQL.get("erase_signals")),
                    (SQL.get("waits_of_scope"), SQL.get("erase_waits")),
                ]
            },
        ),
        Selection::Expired => (
            None,
            const {
                &[
                    (SQL.get("woken_without_run"), SQL.get("purge_woken")),
                    (SQL.get("expired"), SQL.get("purge")),
                ]
            },
        ),
    };
    for &(select, delete) in statements {
        let mut found = usize::from(PAGE);
        while found == usize::from(PAGE) && !should_stop() {
            let page = tx.run_in_own(busy_timeout, |tx, _| {
                Box::pin(async move {
                    let bind = |sql| Statement::on(table, sql).text("scope", scope.unwrap_or_default());
                    let keys: Vec<String> = tx.load(bind(select).int("limit", i64::from(PAGE))).await?;
                    if !keys.is_empty() {
                        tx.execute(bind(delete).among_texts(
                            "keys",
                            tx.backend(),
                            keys.iter().map(String::as_str),
                        ))
                        .await?;
                    }
                    Ok(keys.len())
                })
            });
            found = page.await?;
        }
    }
    Ok(())
}
