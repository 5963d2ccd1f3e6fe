//! The table's definition, and what the database says of it.

use idem_core::address::short_hash;

use super::records::common_sql;
use super::sql_file::SHARED;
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

/// One of idem's tables.
#[derive(Clone, Copy)]
pub(crate) struct Definition {
    /// Its name in the default store.
    pub(crate) name: &'static str,
    /// The files for SQLite, PostgreSQL and MySQL that create it, among others.
    pub(crate) files: [&'static str; 3],
    /// The query that counts its rows under a secret other than `$secret`. `None` if the table encrypts nothing.
    #[cfg_attr(not(feature = "encryption"), allow(dead_code))]
    pub(crate) count_with_other_secrets: Option<&'static str>,
}

impl Definition {
    pub(crate) const KEYS: Self = Self {
        name: "idem_keys",
        files: [sql::SQLITE, sql::POSTGRES, sql::MYSQL],
        count_with_other_secrets: Some(SHARED.get("count_with_other_secrets")),
    };

    /// The tables that `Store::colocate_with` distributes. Steps get their tenants from runs, and so follow them.
    pub(crate) const WITH_TENANTS: [&str; 5] =
        ["idem_keys", "idem_runs", "idem_steps", "idem_waits", "idem_wakes"];

    pub(crate) fn has_tenants(self) -> bool {
        Self::WITH_TENANTS.contains(&self.name)
    }

    /// This table in the store whose table of keys is `keys`.
    pub(crate) fn beside(self, keys: &Table) -> Table {
        if self.is_keys() { keys.clone() } else { keys.sibling(self.name) }
    }

    pub(crate) fn is_keys(self) -> bool {
        self.name == Self::KEYS.name
    }

    /// The statements that create the table and its indexes, under the default name.
    fn default_ddl(self, backend: Backend) -> String {
        const CREATE: &str = "CREATE TABLE IF NOT EXISTS ";
        let file = match backend {
            Backend::Sqlite => self.files[0],
            Backend::Postgres => self.files[1],
            Backend::Mysql | Backend::Mariadb => self.files[2],
        };
        let section = file
            .split(CREATE)
            .find(|section| section.split(' ').next() == Some(self.name))
            .unwrap_or_default();
        // Cut after the last statement, as the next table's comment may follow it.
        [CREATE, section.rsplit_once(";\n").unwrap_or_default().0].concat()
    }

    /// The DDL, with this table's name in place of the default one.
    pub(crate) fn ddl(self, backend: Backend, table: &Table) -> String {
        let whole = table.quoted(quote(backend));
        let default = self.name;
        let rename_index = |line: &str| match line.split_once(&format!(" {default}_")) {
            Some((before, after)) => {
                let (suffix, after) = after.split_once(' ').unwrap_or_default();
                let (index, indexed) = index_and_table(backend, table, suffix);
                format!(
                    "{before} {index} {}",
                    after.replace(&format!("ON {default} "), &format!("ON {indexed} "))
                )
            }
            None => line.replace(&format!("EXISTS {default} ("), &format!("EXISTS {whole} (")),
        };
        self.default_ddl(backend).lines().map(rename_index).collect::<Vec<_>>().join("\n")
    }

    /// The start of each fact that the query `facts` must report for the columns and the primary key.
    fn required_shape(self, backend: Backend) -> Vec<String> {
        let fact = |line: &str| match line.strip_prefix("    ")?.split_once(' ')? {
            ("PRIMARY", key) => Some(format!("primary {}", key.trim_end_matches(',').to_lowercase())),
            (name, _) => name.starts_with(char::is_lowercase).then(|| format!("column {name} ")),
        };
        self.default_ddl(backend).lines().filter_map(fact).collect()
    }
}

fn quote(backend: Backend) -> &'static str {
    if backend.is_mysql_like() { "`" } else { "\"" }
}

/// The index's and the table's name for `CREATE INDEX`. SQLite puts the schema on the index, the others on the table.
fn index_and_table(backend: Backend, table: &Table, suffix: &str) -> (String, String) {
    let quote = quote(backend);
    let name = table.name();
    let index = format!("{quote}{name}_{suffix}{quote}");
    match (backend, table.schema()) {
        (Backend::Sqlite, schema) if !schema.is_empty() => {
            (format!("\"{schema}\".{index}"), format!("\"{name}\""))
        }
        _ => (index, table.quoted(quote)),
    }
}

/// Creates the index that `records::find` uses, unless it is there. No transaction may be open.
pub(crate) async fn create_key_index(tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
    let (index, indexed) = index_and_table(tx.backend(), table, "key");
    let sql = match tx.backend() {
        Backend::Sqlite => format!("CREATE INDEX IF NOT EXISTS {index} ON {indexed} (idem_key)"),
        // A call's statements ask for an order, so the planner can never prefer a hash index to the primary key.
        Backend::Postgres => {
            format!("CREATE INDEX CONCURRENTLY IF NOT EXISTS {index} ON {indexed} USING hash (idem_key)")
        }
        _ if tx.load_first::<()>(Statement::on(table, mysql::HAS_KEY_INDEX)).await?.is_some() => {
            return Ok(());
        }
        Backend::Mysql | Backend::Mariadb => format!("CREATE INDEX {index} ON {indexed} (idem_key)"),
    };
    tx.batch(&sql).await
}

/// A number that no other table has, on this server or any other. `None` is a database in memory.
pub(crate) async fn table_id(tx: &mut Transaction<'_>, table: &Table) -> Result<Option<i64>, Error> {
    let mut place: String = tx.load_one(Statement::on(table, common_sql(tx.backend()).table_id)).await?;
    if tx.backend() == Backend::Sqlite {
        let Ok(file) = std::fs::metadata(&place) else { return Ok(None) };
        // Two machines may have a file at one path.
        place = format!("{place} {:?}", file.created().ok());
    }
    Ok(Some(short_hash(&format!("{place} {}", table.name()))))
}

/// Whether the table is in its schema, or else in the connection's own.
pub(crate) async fn is_installed(tx: &mut Transaction<'_>, table: &Table) -> Result<bool, Error> {
    Ok(tx.load_first::<()>(Statement::on(table, common_sql(tx.backend()).is_installed)).await?.is_some())
}

/// The full name of a table in another schema whose records calls would stop seeing if this table were created.
pub(crate) async fn hidden_table(
    tx: &mut Transaction<'_>,
    definition: Definition,
    table: &Table,
) -> Result<Option<String>, Error> {
    let sql = match tx.backend() {
        Backend::Sqlite => sqlite::OTHER_TABLE,
        Backend::Postgres => postgres::OTHER_TABLE,
        Backend::Mysql | Backend::Mariadb => return Ok(None),
    };
    let Some(name) = tx.load_first(Statement::on(table, sql)).await? else { return Ok(None) };
    let any_row = if definition.is_keys() {
        const { SHARED.get("any_record") }
    } else {
        "SELECT 1 FROM $table LIMIT 1"
    };
    Ok(tx.load_first::<()>(Statement::on(table, any_row)).await?.and(Some(name)))
}

/// The requirements that the table or the session fails to meet. `None` means that there is no table.
pub(crate) async fn missing_facts(
    tx: &mut Transaction<'_>,
    definition: Definition,
    table: &Table,
    has_tenants: bool,
) -> Result<Option<Vec<String>>, Error> {
    let of_keys = match tx.backend() {
        Backend::Sqlite => sqlite::REQUIRED_FACTS,
        Backend::Postgres => postgres::REQUIRED_FACTS,
        Backend::Mysql | Backend::Mariadb => mysql::REQUIRED_FACTS,
    };
    let facts: Vec<String> = tx.load(Statement::on(table, common_sql(tx.backend()).facts)).await?;
    let is_shape = |fact: &str| fact.starts_with("column ") || fact.starts_with("primary key ");
    let required = of_keys.iter().filter(|fact| definition.is_keys() || !is_shape(fact));
    let with_tenant = |fact: String| {
        if has_tenants && fact.starts_with("primary key ") { fact.replace(')', ", tenant)") } else { fact }
    };
    let mut missing: Vec<_> =
        required.map(ToString::to_string).map(with_tenant).filter(|fact| !facts.contains(fact)).collect();
    if !definition.is_keys() {
        let plain = |fact: &String| fact.replace(" COLLATE BINARY", "").replace('"', "");
        let shape = definition.required_shape(tx.backend()).into_iter().map(with_tenant);
        missing.extend(shape.filter(|start| !facts.iter().any(|fact| plain(fact).starts_with(start))));
    }
    Ok(facts.iter().any(|fact| fact.starts_with("column ")).then_some(missing))
}
