//! The table's definition, and what the database says of it.

use super::records::common_sql;
use super::{mysql, postgres, sqlite};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::transaction::state::Transaction;

/// The table's DDL, for your own migrations. The crate's `migrations` folder has each as one for Diesel.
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

/// The DDL, with this table's name in place of the default one.
pub(crate) fn ddl(backend: Backend, table: &Table) -> String {
    let (ddl, quote) = match backend {
        Backend::Sqlite => (sql::SQLITE, "\""),
        Backend::Postgres => (sql::POSTGRES, "\""),
        Backend::Mysql | Backend::Mariadb => (sql::MYSQL, "`"),
    };
    let (whole, name) = (table.quoted(quote).concat(), format!("{quote}{}{quote}", table.name()));
    let index = format!("{quote}{}_expiry{quote}", table.name());
    // SQLite wants the schema before the index's name, and the others before the table's.
    let (index, indexed) = match (backend, table.schema()) {
        (Backend::Sqlite, schema) if !schema.is_empty() => (format!("\"{schema}\".{index}"), &name),
        _ => (index, &whole),
    };
    ddl.replace(" idem_keys_expiry ", &format!(" {index} "))
        .replace("EXISTS idem_keys (", &format!("EXISTS {whole} ("))
        .replace("ON idem_keys (", &format!("ON {indexed} ("))
}

/// Whether the table is in its schema, or else in the connection's own.
pub(crate) async fn is_installed(tx: &mut Transaction<'_>, table: &Table) -> Result<bool, Error> {
    Ok(tx.load_first::<()>(Statement::on(table, common_sql(tx.backend()).is_installed)).await?.is_some())
}

/// The full name of a table with records that calls use now, and that a new one in the connection's schema would hide.
pub(crate) async fn hidden_table(tx: &mut Transaction<'_>, table: &Table) -> Result<Option<String>, Error> {
    let sql = match tx.backend() {
        Backend::Sqlite => sqlite::OTHER_TABLE,
        Backend::Postgres => postgres::OTHER_TABLE,
        Backend::Mysql | Backend::Mariadb => return Ok(None),
    };
    let Some(name) = tx.load_first(Statement::on(table, sql)).await? else { return Ok(None) };
    Ok(tx.load_first::<()>(Statement::on(table, "SELECT 1 FROM $table LIMIT 1")).await?.and(Some(name)))
}

/// What the promise rests on and is not true of the table or the session. `None` means that there is no table.
pub(crate) async fn missing_facts(
    tx: &mut Transaction<'_>,
    table: &Table,
) -> Result<Option<Vec<&'static str>>, Error> {
    let required = match tx.backend() {
        Backend::Sqlite => sqlite::REQUIRED_FACTS,
        Backend::Postgres => postgres::REQUIRED_FACTS,
        Backend::Mysql | Backend::Mariadb => mysql::REQUIRED_FACTS,
    };
    let facts: Vec<String> = tx.load(Statement::on(table, common_sql(tx.backend()).facts)).await?;
    let missing = required.iter().copied().filter(|required| !facts.iter().any(|fact| fact == required));
    Ok(facts.iter().any(|fact| fact.starts_with("column ")).then(|| missing.collect()))
}
