//! Deleting held messages for an operator, whose transaction may have an old snapshot.
//!
//! Such a snapshot hides a message that a relay has since put behind the discarded one. Nothing would make that message due.

use idem_core::ErrorKind;

use super::held::{self, HeldRow};
use super::lists::SQL;
use crate::backend::Backend;
use crate::driver::fragment::Among;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

/// Needs the relays' lock.
pub(super) async fn held(
    tx: &mut Transaction<'_>,
    table: &Table,
    rows: &[HeldRow],
    now: i64,
) -> Result<(), Error> {
    let is_in_callers = tx.is_nested() && !rows.is_empty();
    if is_in_callers && tx.backend() == Backend::Postgres {
        let query = Statement::new(const { SQL.get("has_old_snapshot") });
        if tx.load_first::<()>(query).await?.is_some() {
            return Err(Error::of(ErrorKind::DiscardInSnapshot));
        }
    }
    held::delete(tx, table, rows, now).await?;
    // There an `UPDATE` sees past the snapshot.
    if is_in_callers && tx.backend().is_mysql_like() {
        let lanes = Among::List(rows.iter().map(|row| row.head.lane).collect());
        tx.execute(Statement::on(table, const { SQL.get("schedule_lanes") }).among("among", &lanes)).await?;
    }
    Ok(())
}
