//! The outbox's tables, and the statements on them.
//!
//! A *lane* is the messages of one key, or one message without a key. `idem_outbox` has the messages as they were sent.
//! Those of a lane that cannot go on move to `idem_held`, so that relays need not read past them again and again. A
//! lane's held messages come before all its others. `idem_leases` says which lanes each relay is sending.

use crate::keys::schema::Definition;
use crate::keys::sql_file::SqlFile;

pub(super) const SHARED: SqlFile = SqlFile::parse(include_str!("shared.sql"));

/// MariaDB turns a list of 1,000 into a subquery, which may scan the table.
pub(super) const MAX_LIST: usize = 500;

pub(crate) const OUTBOX: Definition = Definition {
    name: "idem_outbox",
    files: [sql::SQLITE, sql::POSTGRES, sql::MYSQL],
    count_with_other_secrets: Some(SHARED.get("count_sent_with_other_secrets")),
};
pub(crate) const HELD: Definition = Definition {
    name: "idem_held",
    count_with_other_secrets: Some(SHARED.get("count_held_with_other_secrets")),
    ..OUTBOX
};
pub(crate) const LEASES: Definition =
    Definition { name: "idem_leases", count_with_other_secrets: None, ..OUTBOX };

/// The DDL of the tables, for your own migrations.
pub mod sql {
    /// For PostgreSQL.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/postgres.sql"), "```")]
    pub const POSTGRES: &str = include_str!("../../sql/outbox/postgres.sql");

    /// For MySQL and MariaDB.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/mysql.sql"), "```")]
    pub const MYSQL: &str = include_str!("../../sql/outbox/mysql.sql");

    /// For SQLite.
    #[doc = concat!("```sql\n", include_str!("../../sql/outbox/sqlite.sql"), "```")]
    pub const SQLITE: &str = include_str!("../../sql/outbox/sqlite.sql");
}
