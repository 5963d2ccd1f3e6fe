//! The columns that hold encrypted values, and how to rewrite a single value. `record.rs` rewrites records.

use idem_core::address::Address;
use idem_core::encryption::Place;

use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::keys::sql_file::SqlFile;
use crate::store::Store;
use crate::transaction::state::Transaction;

pub(super) const SQL: SqlFile = SqlFile::parse(include_str!("columns.sql"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Record,
    Arguments,
    LastError,
    Step,
    Signal,
    Sent,
    Held,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rewritten {
    Whole,
    ExceptFingerprint,
    /// An earlier pass has rewritten all but the fingerprint.
    OnlyFingerprintLeft,
    Unreadable,
    Busy,
}

row! {
    /// The primary key of a row of any table. Each table uses only some of the fields.
    #[derive(Clone)]
    pub(super) struct Key {
        scope: String,
        operation: String,
        id: String,
        position: i64,
    }
}

impl Default for Key {
    /// Comes before every row.
    fn default() -> Self {
        Self { scope: String::new(), operation: String::new(), id: String::new(), position: i64::MIN }
    }
}

impl Key {
    pub(super) fn bind(&self, table: &Table, sql: &'static str) -> Statement<'_> {
        Statement::on(table, sql)
            .text("scope", &*self.scope)
            .text("operation", &*self.operation)
            .text("id", &*self.id)
            .int("position", self.position)
    }
}

row! {
    pub(super) struct Seen {
        key: Key,
        is_stale: bool,
    }
}

row! {
    /// A value, and the columns that its `Place` needs besides the row's key.
    struct Locked {
        version: i64,
        stored: Vec<u8>,
        scope: Option<String>,
        operation: Option<String>,
        key: Option<String>,
        name: String,
        kind: String,
    }
}

impl Column {
    /// A relay moves messages from `Sent` to `Held`, so in this order none slips by.
    pub(super) const ALL: &[Self] =
        &[Self::Record, Self::Arguments, Self::LastError, Self::Step, Self::Signal, Self::Sent, Self::Held];

    #[cfg_attr(not(feature = "outbox"), allow(unused_variables))]
    pub(super) fn is_encrypted_in(self, store: &Store) -> bool {
        #[cfg(feature = "outbox")]
        if store.encrypts_outbox {
            return true;
        }
        !matches!(self, Self::Sent | Self::Held)
    }

    /// The statements that read a page, lock a row, and update it.
    fn statements(self) -> [&'static str; 3] {
        macro_rules! of {
            ($name:literal) => {
                const {
                    [
                        SQL.get(concat!("page_", $name)),
                        SQL.get(concat!("lock_", $name)),
                        SQL.get(concat!("update_", $name)),
                    ]
                }
            };
        }
        match self {
            Self::Record => of!("record"),
            Self::Arguments => of!("arguments"),
            Self::LastError => of!("last_error"),
            Self::Step => of!("step"),
            Self::Signal => of!("signal"),
            Self::Sent => of!("sent"),
            Self::Held => of!("held"),
        }
    }

    pub(super) fn page<'a>(self, backend: Backend, table: &Table, after: &'a Key) -> Statement<'a> {
        // MySQL uses no index range for a row comparison, and the other databases use none for its expanded form.
        let follows = match self {
            Self::Record if backend.is_mysql_like() => const { SQL.get("after_record_on_mysql") },
            Self::Record => const { SQL.get("after_record") },
            Self::Step if backend.is_mysql_like() => const { SQL.get("after_step_on_mysql") },
            Self::Step => const { SQL.get("after_step") },
            _ => "",
        };
        after.bind(table, follows).within(self.statements()[0])
    }

    pub(super) async fn rewrite(
        self,
        tx: &mut Transaction<'_>,
        store: &Store,
        key: &Key,
        is_dry_run: bool,
    ) -> Result<Rewritten, Error> {
        let table = store.valid_table()?;
        let [_, lock, update] = self.statements();
        let Some(row) = tx.load_first::<Locked>(key.bind(table, lock)).await? else {
            return Ok(Rewritten::Busy);
        };
        let address = &Address {
            scope: row.scope.unwrap_or_default(),
            operation: row.operation.unwrap_or_default(),
            key: row.key.clone().unwrap_or_default(),
        };
        let run = &*key.id;
        let place = match self {
            Self::Record | Self::Arguments => Place::Arguments { address, run },
            Self::Signal => Place::Signal { key: &key.id },
            Self::LastError => Place::LastError { run },
            Self::Step => {
                Place::Step { address, run, position: key.position, name: &row.name, kind: &row.kind }
            }
            Self::Sent | Self::Held => {
                Place::Message { id: &key.id, topic: &row.name, key: row.key.as_deref() }
            }
        };
        let Ok(value) = store.encryption.decrypt(row.version, place, row.stored) else {
            return Ok(Rewritten::Unreadable);
        };
        let stored = store.encryption.encrypt(place, value).map_err(Error::of)?;
        if !is_dry_run {
            tx.execute(key.bind(table, update).bytes("stored", Some(&stored))).await?;
        }
        Ok(Rewritten::Whole)
    }
}
