//! Where and how records are kept.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use idem_core::AlreadyApplied;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::encryption::Encryption;
use idem_core::limits::{Limits, cap_size};

use crate::cache::Cache;
use crate::cache::attached::AttachedCache;
use crate::driver::table::Table;
use crate::error::Error;
use crate::report::CallReport;

/// Says where and how records are kept. It is cheap to clone, and holds no connection.
///
/// Whatever is given no store uses the default one. That is `Store::new()`, unless [`set_default`](Self::set_default)
/// has replaced it.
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
/// idem_diesel::install(&mut store.on(conn))?;
/// ship(conn, &store, 7)?;
/// assert!(idem_diesel::records::lookup(&mut store.on(conn), "ship", &Identity::new(&7))?.is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Store {
    /// The error says what is wrong with the name.
    table: Result<Table, &'static str>,
    colocated_with: Option<Result<Table, &'static str>>,
    max_stored_bytes: Option<usize>,
    busy_timeout: Option<Duration>,
    body_timeout: Option<Duration>,
    pub(crate) encryption: Encryption,
    pub(crate) encrypts_outbox: bool,
    pub(crate) cache: Option<Arc<AttachedCache>>,
    pub(crate) cache_max_age: Duration,
    pub(crate) on_call: Option<Arc<OnCall>>,
}

static DEFAULT: OnceLock<Store> = OnceLock::new();

type OnCall = dyn Fn(&CallReport<'_>) + Send + Sync;

impl Store {
    /// The table `idem_keys`, in clear and with no cache. It has the default store's limits, until it sets its own.
    pub const fn new() -> Self {
        Self {
            table: Ok(Table::DEFAULT),
            colocated_with: None,
            max_stored_bytes: None,
            busy_timeout: None,
            body_timeout: None,
            encryption: Encryption::NONE,
            encrypts_outbox: false,
            cache: None,
            cache_max_age: Duration::from_secs(2),
            on_call: None,
        }
    }

    /// Makes this the store of whatever is given none. Call it at start-up: it fails once the default store has been set or used.
    ///
    /// ```standalone_crate
    /// use std::time::Duration;
    ///
    /// use idem_diesel::Store;
    ///
    /// Store::new().max_stored_bytes(16 << 20).busy_timeout(Duration::from_secs(30)).set_default()?;
    /// assert!(Store::new().set_default().is_err());
    /// # Ok::<(), idem_diesel::AlreadyApplied>(())
    /// ```
    pub fn set_default(self) -> Result<(), AlreadyApplied> {
        DEFAULT.set(self).map_err(|_| idem_core::limits::ALREADY_APPLIED)
    }

    pub(crate) fn of_process() -> &'static Self {
        DEFAULT.get_or_init(Self::new)
    }

    /// Names the table, as `table` or `schema.table`. With a schema, the connection's `search_path` does not matter.
    ///
    /// A table's name has at most 48 characters and a schema's 63, from ASCII letters, digits, `_` and `-`. idem
    /// always quotes them, so PostgreSQL keeps their case. With any other name, each use of the store fails with
    /// [`InvalidTable`](ErrorKind::InvalidTable).
    pub fn table(mut self, name: impl AsRef<str>) -> Self {
        self.set_table(Table::parse(name.as_ref()));
        self.cache = self.cache.map(|attached| Arc::new(AttachedCache::new(attached.cache.clone())));
        self
    }

    /// Keeps each record and each run on the Citus worker that has its tenant's rows of this table. A call's tenant is its
    /// scope, or the first part of a tuple there. [The manual](crate::manual::sharding) has the rest.
    ///
    /// [`install_all`](crate::install_all) distributes idem's tables, with the rows that they have.
    ///
    /// ```
    /// let store = idem_diesel::Store::new().colocate_with("orders");
    /// ```
    pub fn colocate_with(mut self, table: impl AsRef<str>) -> Self {
        self.colocated_with = Some(Table::parse(table.as_ref()));
        self.set_table(self.table.clone());
        self
    }

    fn set_table(&mut self, table: Result<Table, &'static str>) {
        self.table =
            table.and_then(|table| Ok(table.with_colocation(self.colocated_with.clone().transpose()?)));
    }

    /// The most bytes that a stored response, or a stored request, may have. The default is 4 MiB.
    ///
    /// More than 512 MiB counts as that much, which every database's protocol can still carry.
    pub const fn max_stored_bytes(mut self, bytes: usize) -> Self {
        self.max_stored_bytes = Some(cap_size(bytes));
        self
    }

    /// How long idem keeps trying while other writers lock it out, as on SQLite. The default is 5 s.
    pub const fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.busy_timeout = Some(timeout);
        self
    }

    /// How long a handler's streamed response body may take to end. The default is 10 s.
    #[cfg(feature = "http")]
    pub const fn body_timeout(mut self, timeout: Duration) -> Self {
        self.body_timeout = Some(timeout);
        self
    }

    /// Encrypts what records and runs of steps hold, and makes fingerprints an HMAC. Keys and scopes stay in clear.
    ///
    /// ```
    /// # use diesel::prelude::*;
    /// use idem_diesel::{Error, Keyring, Store, idempotent};
    ///
    /// #[idempotent(key = id, store = store)]
    /// fn issue_token(conn: &mut SqliteConnection, store: &Store, id: i64) -> Result<String, Error> {
    ///     Ok("shown only to its owner".into())
    /// }
    ///
    /// # let (conn, secret) = (&mut SqliteConnection::establish(":memory:")?, [7; 32]);
    /// let store = Store::new().encrypt(Keyring::new(&secret)?);
    /// idem_diesel::install(&mut store.on(conn))?;
    /// assert_eq!(issue_token(conn, &store, 7)?, issue_token(conn, &store, 7)?);
    /// assert!(issue_token(conn, &Store::new(), 7).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "encryption")]
    pub fn encrypt(mut self, keyring: idem_core::Keyring) -> Self {
        self.encryption = Encryption::new(keyring);
        self
    }

    /// Has [`encrypt`](Self::encrypt) cover the payloads of the outbox too. Only a relay with the keyring can then read them.
    #[cfg(all(feature = "encryption", feature = "outbox"))]
    pub const fn encrypt_outbox(mut self) -> Self {
        self.encrypts_outbox = true;
        self
    }

    /// Answers replays from this cache, without a connection. Batches and calls inside a transaction do not use it.
    ///
    /// A hit must know which table the call would reach. So it needs `pool`, with deadpool's pool or a `Joined` one,
    /// which idem can tell from any other. Every other call asks the database.
    ///
    /// ```
    /// # #[cfg(feature = "cache")] {
    /// # use diesel::{prelude::*, r2d2};
    /// use idem_diesel::{Error, Joined, MemoryCache, Outcome, Store, idempotent};
    ///
    /// type Pool = Joined<r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>>;
    ///
    /// #[idempotent(key = id, pool = pool, store = store)]
    /// fn ship(pool: &Pool, store: &Store, id: i64, _conn: &mut SqliteConnection) -> Result<Outcome<()>, Error> {
    ///     Ok(().into())
    /// }
    ///
    /// # let pool = Joined::new(r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))?);
    /// let store = Store::new().cache(MemoryCache::new(64 << 20));
    /// idem_diesel::install(&mut pool.get()?)?;
    /// ship(&pool, &store, 7)?;
    /// assert!(ship(&pool, &store, 7)?.is_replay());
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cache(mut self, cache: impl Cache) -> Self {
        self.cache = Some(Arc::new(AttachedCache::new(Arc::new(cache))));
        self
    }

    /// How long the cache may answer for a record. The default is 2 s, and the most is a day.
    ///
    /// A record that is deleted where the cache cannot hear of it may still be replayed for this long.
    pub fn cache_max_age(mut self, max_age: Duration) -> Self {
        self.cache_max_age = max_age.min(Duration::from_secs(86_400));
        self
    }

    /// Sets a callback that runs at the end of every call, as for an audit log. It must not block for long. If it panics,
    /// the call still returns its result.
    ///
    /// ```
    /// let store = idem_diesel::Store::new().on_call(|call| {
    ///     println!("{} {:?}: {} in {:?}", call.operation(), call.key(), call.outcome().name(), call.duration());
    /// });
    /// ```
    pub fn on_call(mut self, report: impl Fn(&CallReport<'_>) + Send + Sync + 'static) -> Self {
        self.on_call = Some(Arc::new(report));
        self
    }

    pub(crate) fn valid_table(&self) -> Result<&Table, Error> {
        self.table.as_ref().map_err(|&reason| Error::of(Cause::new(ErrorKind::InvalidTable, reason)))
    }

    /// Whether it writes a message or a signal just as `Store::new()` would.
    pub(crate) fn is_plain(&self) -> bool {
        self.table == Ok(Table::DEFAULT)
            && !self.encrypts_outbox
            && !self.encryption.has_keyring()
            && self.max_stored_bytes.is_none()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.limits_over(
            DEFAULT.get().map_or(Limits::DEFAULT, |default| default.limits_over(Limits::DEFAULT)),
        )
    }

    fn limits_over(&self, base: Limits) -> Limits {
        Limits {
            max_stored_bytes: self.max_stored_bytes.unwrap_or(base.max_stored_bytes),
            busy_timeout: self.busy_timeout.unwrap_or(base.busy_timeout),
            body_timeout: self.body_timeout.unwrap_or(base.body_timeout),
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store")
            .field("table", &self.table)
            .field("limits", &self.limits())
            .field("format_version", &self.encryption.version())
            .field("has_cache", &self.cache.is_some())
            .finish_non_exhaustive()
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
