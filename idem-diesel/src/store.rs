//! Where and how records are kept.

use std::time::Duration;

use idem_core::cause::{Cause, ErrorKind};
use idem_core::limits::{Limits, cap_size};

use crate::driver::table::Table;
use crate::error::Error;

/// Says where and how records are kept. It is cheap to clone, and holds no connection.
///
/// Whatever is given no store uses `Store::new()`: the table `idem_keys`, and the limits of
/// [`Settings`](crate::Settings).
///
/// ```
/// # use diesel::prelude::*;
/// use idem_diesel::{Error, Identity, Store, idempotent};
///
/// #[idempotent(key = id, name = "ship", store = store)]
/// fn ship(conn: &mut SqliteConnection, store: &Store, id: i64) -> Result<(), Error> {
///     Ok(())
/// }
///
/// # let conn = &mut SqliteConnection::establish(":memory:")?;
/// let store = Store::new().table("requests").max_stored_bytes(64 << 10);
/// store.install(conn)?;
/// ship(conn, &store, 7)?;
/// assert!(store.lookup(conn, "ship", &Identity::new(&7))?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Store {
    /// The error says what is wrong with the name.
    table: Result<Table, &'static str>,
    max_stored_bytes: Option<usize>,
    busy_timeout: Option<Duration>,
    body_timeout: Option<Duration>,
}

impl Store {
    /// The default store.
    pub const fn new() -> Self {
        Self { table: Ok(Table::DEFAULT), max_stored_bytes: None, busy_timeout: None, body_timeout: None }
    }

    /// Names the table, as `table` or `schema.table`. With a schema, the connection's `search_path` does not matter.
    ///
    /// A table's name has at most 48 characters and a schema's 63, from ASCII letters, digits, `_` and `-`. idem
    /// always quotes them, so PostgreSQL keeps their case. With any other name, each use of the store fails with
    /// [`InvalidTable`](ErrorKind::InvalidTable).
    pub fn table(mut self, name: impl AsRef<str>) -> Self {
        self.table = Table::parse(name.as_ref());
        self
    }

    /// Overrides [`Settings::max_stored_bytes`](crate::Settings::max_stored_bytes).
    pub const fn max_stored_bytes(mut self, bytes: usize) -> Self {
        self.max_stored_bytes = Some(cap_size(bytes));
        self
    }

    /// Overrides [`Settings::busy_timeout`](crate::Settings::busy_timeout).
    pub const fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.busy_timeout = Some(timeout);
        self
    }

    /// Overrides [`Settings::body_timeout`](crate::Settings::body_timeout).
    #[cfg(feature = "http")]
    pub const fn body_timeout(mut self, timeout: Duration) -> Self {
        self.body_timeout = Some(timeout);
        self
    }

    pub(crate) fn valid_table(&self) -> Result<&Table, Error> {
        self.table.as_ref().map_err(|&reason| Error::of(Cause::new(ErrorKind::InvalidTable, reason)))
    }

    pub(crate) fn limits(&self) -> Limits {
        let process = idem_core::settings::limits();
        Limits {
            max_stored_bytes: self.max_stored_bytes.unwrap_or(process.max_stored_bytes),
            busy_timeout: self.busy_timeout.unwrap_or(process.busy_timeout),
            body_timeout: self.body_timeout.unwrap_or(process.body_timeout),
        }
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

/// Lets whatever takes a store take a reference to one.
impl From<&Self> for Store {
    fn from(store: &Self) -> Self {
        store.clone()
    }
}
