//! Purging a page of expired records, where one statement cannot both update and delete.

use super::notes;
use super::sql_file::SqlFile;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

pub(super) struct PageSql {
    rows: &'static str,
    mark: &'static str,
    delete: &'static str,
}

impl PageSql {
    pub(super) const fn of(file: &SqlFile) -> Self {
        Self { rows: file.get("purge_page"), mark: file.get("mark_page"), delete: file.get("delete_page") }
    }
}

/// Turns the records that need a marker into markers, and deletes the rest. Returns the total.
pub(super) async fn page<'a>(
    tx: &mut Transaction<'_>,
    table: &Table,
    sql: PageSql,
    bind: impl Fn(&'static str) -> Statement<'a>,
) -> Result<usize, Error> {
    let mut marked = 0;
    if notes::gives_downstream_keys(tx, table, None).await? {
        marked = tx.execute(bind(sql.rows).within(sql.mark).bool("leaves_marker", true)).await?;
    }
    Ok(marked + tx.execute(bind(sql.rows).within(sql.delete).bool("leaves_marker", false)).await?)
}
