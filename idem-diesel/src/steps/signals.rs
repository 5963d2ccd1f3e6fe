//! Sending a signal, and looking after those that came late.

use std::fmt;
use std::time::{Duration, SystemTime};

use idem_core::cause::{Cause, ErrorKind};
use idem_core::encryption::Place;
use idem_core::{canonical, new_record, random, value};
use serde::Serialize;

use super::tables::{POSTGRES, WAITS};
use super::waits::{self, SignalRow, signal_key};
use crate::admin::counts::load_alone;
use crate::call_store;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::{row, time};
use crate::keys::{claims, cluster};
use crate::store::Store;
use crate::store_functions::store_functions;
use crate::transaction::commit::unknown_unless_refused;
use crate::transaction::state::Transaction;
use crate::worker::wake;

store_functions! {
    /// Ends every [`wait_for`](super::Steps::wait_for) with this key, also one that begins later. It counts if and only if the
    /// connection's transaction commits. Returns `false` for a repeat, as the first signal for a key stands.
    ///
    /// The key follows the rules for a call's key, and the payload may be as large as a stored response. Inside a call it uses
    /// that call's store, unless [`Store::on`] names another.
    ///
    /// ```
    /// # use diesel::{prelude::*, r2d2};
    /// use std::time::Duration;
    ///
    /// use idem_diesel::{Error, ErrorKind, Steps, idempotent, steps};
    ///
    /// # type Pool = r2d2::Pool<r2d2::ConnectionManager<SqliteConnection>>;
    /// #[idempotent(key = order, pool = pool, steps = steps)]
    /// fn settle(pool: &Pool, order: i64, steps: &mut Steps<'_, SqliteConnection, Error>) -> Result<Option<i64>, Error> {
    ///     steps.wait_for("settled", &("debit", order), Duration::from_secs(5 * 86_400))
    /// }
    ///
    /// # let pool = Pool::builder().max_size(1).build(r2d2::ConnectionManager::new(":memory:"))?;
    /// # steps::install(&mut pool.get()?)?;
    /// assert_eq!(settle(&pool, 7).unwrap_err().kind(), ErrorKind::RunWaiting);
    /// assert!(steps::signal(&mut pool.get()?, &("debit", 7), &500)?);
    /// assert_eq!(settle(&pool, 7)?, Some(500));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    fn signal, signal_async[K: Serialize + ?Sized, P: Serialize + ?Sized](key: &K, payload: &P) -> bool {
        send_plain, in_call
    }

    /// Like [`signal`], with a `ttl` or an owner. [`SignalOptions`] has an example.
    fn signal_with, signal_with_async[K: Serialize + ?Sized, P: Serialize + ?Sized](key: &K, payload: &P, options: SignalOptions) -> bool {
        send, in_call
    }

    /// Returns up to `limit` signals that came after a wait for them had timed out, or its run had been given up. They are in the
    /// order of their keys, and follow `after`.
    ///
    /// Each may be money that nobody has booked. Once it is dealt with, [`forget_signal`] takes it off the list.
    fn list_late_signals, list_late_signals_async(after: Option<&LateSignal>, limit: u32) -> Vec<LateSignal> { list_late }

    /// Deletes a signal, so that its key can have another. Returns whether there was one.
    fn forget_signal, forget_signal_async[K: Serialize + ?Sized](key: &K) -> bool { forget }
}

/// How a signal is kept. By default that is for ever, and for no scope.
///
/// ```
/// # use diesel::prelude::*;
/// use std::time::Duration;
///
/// use idem_diesel::records;
/// use idem_diesel::steps::{self, SignalOptions};
///
/// # let conn = &mut SqliteConnection::establish(":memory:")?;
/// # steps::install(conn)?;
/// let options = SignalOptions::new().scope(&7).ttl(Duration::from_secs(90 * 86_400));
/// steps::signal_with(conn, "debit 1", "paid", options)?;
/// records::erase_scope(conn, &7)?;
/// assert!(!steps::forget_signal(conn, "debit 1")?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct SignalOptions {
    scope: Option<Result<String, ErrorKind>>,
    ttl: Option<Duration>,
}

impl SignalOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Has [`erase_scope`](crate::records::erase_scope) delete the signal with this scope. A run of any scope still gets it.
    pub fn scope<S: Serialize + ?Sized>(self, scope: &S) -> Self {
        Self { scope: Some(canonical::scope(scope)), ..self }
    }

    /// Lets the signal expire. A wait that begins after that does not get it.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }
}

impl fmt::Debug for SignalOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SignalOptions").field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

async fn send_plain<K: Serialize + ?Sized, P: Serialize + ?Sized>(
    tx: Transaction<'_>,
    store: Option<&Store>,
    key: &K,
    payload: &P,
) -> Result<bool, Error> {
    send(tx, store, key, payload, SignalOptions::new()).await
}

async fn send<K: Serialize + ?Sized, P: Serialize + ?Sized>(
    mut tx: Transaction<'_>,
    store: Option<&Store>,
    key: &K,
    payload: &P,
    options: SignalOptions,
) -> Result<bool, Error> {
    tx.read_outer_depth().await?;
    let store = &*call_store::find(store, tx.connection_address());
    let key = &*signal_key(key)?;
    let json = value::encode(&payload, store.limits().max_stored_bytes).map_err(|cause| {
        let kind = if cause.kind == ErrorKind::ResponseTooLarge {
            ErrorKind::RequestTooLarge
        } else {
            ErrorKind::Unserializable
        };
        Error::of(Cause::new(kind, "it is a signal's payload"))
    })?;
    if value::is_too_deep(&json) {
        return Err(Error::of(Cause::new(ErrorKind::TooDeep, "it is a signal's payload")));
    }
    let table = store.valid_table()?;
    let scope = &options.scope.transpose().map_err(Error::of)?;
    let ttl = options.ttl.map(new_record::micros).transpose().map_err(Error::of)?;
    let payload = &store.encryption.encrypt(Place::Signal { key }, json).map_err(Error::of)?;
    claims::check_size(&mut tx, payload, ErrorKind::RequestTooLarge).await?;
    let row = &|sql| {
        let statement =
            Statement::on(table, sql).text("signal", key).text("scope", scope.as_deref()).int("ttl", ttl);
        statement.int("version", store.encryption.version()).bytes("payload", Some(payload))
    };
    let is_first = if tx.is_one_postgres(table).await? && write_with_wake(&mut tx, row).await? {
        true
    } else if tx.is_nested() {
        write(&mut tx, table, key, row).await?
    } else {
        tx.run_in_own(store.limits().busy_timeout, |tx, _| Box::pin(write(tx, table, key, row))).await?
    };
    wake::note_write(waits::WORKER, table);
    Ok(is_first)
}

/// PostgreSQL writes a new signal and its wake in one statement. Returns `false` if the key has a signal.
async fn write_with_wake<'a>(
    tx: &mut Transaction<'_>,
    row: &(dyn Fn(&'static str) -> Statement<'a> + Sync),
) -> Result<bool, Error> {
    let insert = row(const { WAITS.get("insert_signal") })
        .within(const { POSTGRES.get("signal") })
        .part("insert_wake", const { WAITS.get("insert_wake") })
        .int("id", random::positive().map_err(Error::of)?);
    match tx.execute(insert).await {
        Err(error) if tx.is_nested() => Err(error),
        // Above READ COMMITTED, a repeat can conflict with the first signal.
        Err(error) if error.contention().is_some() => Ok(false),
        Err(error) => Err(unknown_unless_refused(error)),
        Ok(inserted) => Ok(inserted == 1),
    }
}

async fn write<'a>(
    tx: &mut Transaction<'_>,
    table: &Table,
    key: &str,
    row: &(dyn Fn(&'static str) -> Statement<'a> + Sync),
) -> Result<bool, Error> {
    cluster::before_shared_write(tx, table).await?;
    // If a caller carries on after an error here, a wake without its signal does no harm.
    waits::insert_wake(tx, table, key, "").await?;
    if tx.execute(row(const { WAITS.get("insert_signal") })).await? == 1 {
        return Ok(true);
    }
    // On MySQL and MariaDB, two repeats that both tried the update would deadlock.
    let is_expired = tx.load_first::<()>(row(const { WAITS.get("is_expired") })).await?.is_some();
    if is_expired && tx.execute(row(const { WAITS.get("replace_expired") })).await? == 1 {
        return Ok(true);
    }
    // The reaper may have deleted an expired one meanwhile.
    Ok(tx.execute(row(const { WAITS.get("insert_signal") })).await? == 1)
}

async fn forget<K: Serialize + ?Sized>(
    mut tx: Transaction<'_>,
    store: &Store,
    key: &K,
) -> Result<bool, Error> {
    let table = store.valid_table()?;
    let key = &*signal_key(key)?;
    let deleted = tx.run_in_own(store.limits().busy_timeout, |tx, _| {
        Box::pin(async move {
            let bind = |sql| Statement::on(table, sql).text("signal", key);
            tx.execute(bind(const { WAITS.get("delete_late_waits") })).await?;
            Ok(tx.execute(bind(const { WAITS.get("delete_signal") })).await? == 1)
        })
    });
    deleted.await
}

row! {
    #[derive(Clone)]
    struct LateRow {
        key: String,
        run: String,
        scope: String,
        operation: String,
        run_key: String,
        signal: SignalRow,
    }
}

/// A signal that came after a run had stopped waiting for it. Keys and scopes are canonical text.
#[derive(Clone)]
pub struct LateSignal {
    row: LateRow,
    payload: Option<String>,
}

impl LateSignal {
    /// The signal's key.
    pub fn key(&self) -> &str {
        &self.row.key
    }

    /// The payload as JSON, unless the store cannot decrypt it.
    pub fn payload(&self) -> Option<&str> {
        self.payload.as_deref()
    }

    /// When it came, by the database's clock.
    pub fn created_at(&self) -> SystemTime {
        time(self.row.signal.created_at)
    }

    /// The scope, the operation and the key of the run that had waited.
    pub fn run(&self) -> (&str, &str, &str) {
        (&self.row.scope, &self.row.operation, &self.row.run_key)
    }
}

impl fmt::Debug for LateSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LateSignal").field("operation", &self.row.operation).finish_non_exhaustive()
    }
}

async fn list_late(
    mut tx: Transaction<'_>,
    store: &Store,
    after: Option<&LateSignal>,
    limit: u32,
) -> Result<Vec<LateSignal>, Error> {
    let query = Statement::on(store.valid_table()?, const { WAITS.get("signalled_after") })
        .within(const { WAITS.get("late") })
        .text("signal", after.map_or("", |after| &after.row.key))
        .text("run", after.map_or("", |after| &after.row.run))
        .int("limit", i64::from(limit));
    let rows: Vec<LateRow> = load_alone(&mut tx, store, query).await?;
    let late = |mut row: LateRow| {
        let stored = std::mem::take(&mut row.signal.payload);
        let payload = store.encryption.decrypt(row.signal.version, Place::Signal { key: &row.key }, stored);
        LateSignal { payload: payload.ok().and_then(|json| String::from_utf8(json).ok()), row }
    };
    Ok(rows.into_iter().map(late).collect())
}
