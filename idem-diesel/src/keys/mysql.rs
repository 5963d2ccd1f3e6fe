//! MySQL and MariaDB: a duplicate must never block on the insert, as blocked waiters deadlock when the first call
//! rolls back.
//!
//! MariaDB can insert without waiting. MySQL cannot, so there a call first takes a named lock.

use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;
use idem_core::address::Address;
use idem_core::record::FoundRecord;
use idem_core::retry::Obstacle;
use idem_core::{ErrorKind, Isolation};

use super::params::{ClaimParams, Selection, StoreParams, bind_address};
use super::purge::{self, PageSql};
use super::rows::{Claim, DeletedPage, PageRow, row};
use super::sql_file::{CommonSql, SqlFile};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::error_codes;
use crate::transaction::state::Transaction;

const FILE: SqlFile = SqlFile::parse(include_str!("mysql.sql"));
pub(super) const COMMON: CommonSql = CommonSql::of(&FILE);
pub(super) const HAS_KEY_INDEX: &str = FILE.get("has_key_index");

pub(super) const REQUIRED_FACTS: &[&str] = &[
    "column scope varbinary(255)",
    "column operation varbinary(255)",
    "column idem_key varbinary(1024)",
    "column fingerprint varbinary(32)",
    "column version smallint",
    "column kind varchar(16)",
    "column response longblob",
    "column request longtext",
    "column created_at datetime(6)",
    "column expires_at datetime(6)",
    "primary key (scope, operation, idem_key)",
    "the transactional engine InnoDB",
    "a max_allowed_packet of at least 512 KiB",
    "a binlog_format that can log at this isolation level",
];

/// A value of this size fits the least `max_allowed_packet` that `check` accepts.
const ALWAYS_FITS_BYTES: usize = 256 << 10;
/// The most that a statement's other parameters can take.
const OTHER_PARAMETERS_BYTES: usize = 4 << 10;

/// MariaDB writes a compound statement's values out as text. Above this size, that costs more than a round trip.
const COMPOUND_LIMIT_BYTES: usize = 32 << 10;

/// MySQL forgets an error's number before the sync client can ask for it, and its message may not be in
/// English. So there an error counts as a lock timeout if the statement took this long.
const LEAST_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

row! {
    struct Peeked {
        has_autocommit: bool,
        is_mariadb: bool,
        found: Option<FoundRecord>,
    }
}

row! {
    struct Read {
        has_autocommit: bool,
        found: FoundRecord,
    }
}

row! {
    struct Locked {
        is_mariadb: bool,
        is_locked: bool,
    }
}

row! {
    struct Settings {
        max_allowed_packet: i64,
        logs_statements: bool,
    }
}

pub(super) async fn peek(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<FoundRecord>, Error> {
    tx.set_implicit(true);
    let peeked: Peeked = match tx.load_one(bind_address(table, const { FILE.get("peek") }, address)).await {
        // Assume a lock. If the cause is anything else, the read in `identify_lock_holder` fails too.
        Err(error) if is_unexplained(&error) => return Err(error.because(ErrorKind::Busy)),
        peeked => peeked?,
    };
    tx.set_implicit(!peeked.has_autocommit);
    if peeked.is_mariadb {
        tx.set_backend(Backend::Mariadb);
    }
    Ok(peeked.found)
}

pub(super) async fn read(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Option<FoundRecord>, Error> {
    tx.set_implicit(true);
    let read: Option<Read> = tx.load_first(bind_address(table, const { FILE.get("read") }, address)).await?;
    tx.set_implicit(!read.as_ref().is_some_and(|read| read.has_autocommit));
    Ok(read.map(|read| read.found))
}

pub(super) async fn claim(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[ClaimParams<'_>],
) -> Result<Vec<Claim>, Error> {
    let mut claims = Vec::with_capacity(calls.len());
    for &call in calls {
        let claim = claim_one(tx, table, call).await?;
        // Stop early: a timeout may have ended a caller's transaction, so the next insert would autocommit. On MySQL the
        // next insert could also block.
        let is_last = claim.spoils_transaction() && (tx.is_nested() || tx.backend() == Backend::Mysql);
        claims.push(claim);
        if is_last {
            break;
        }
    }
    Ok(claims)
}

async fn claim_one(tx: &mut Transaction<'_>, table: &Table, call: ClaimParams<'_>) -> Result<Claim, Error> {
    if tx.backend() == Backend::Mysql {
        let bind = |sql| Statement::on(table, sql).int("lock", call.record.address.lock());
        tx.add_session_lock(bind(const { FILE.get("unlock") }));
        let locked: Locked = tx.load_one(bind(const { FILE.get("lock") })).await?;
        if !locked.is_locked {
            tx.forget_last_session_lock();
            if !locked.is_mariadb {
                return Ok(Claim::Lost(Obstacle::InFlight));
            }
            tx.set_backend(Backend::Mariadb);
        }
    }
    let has_lock = tx.backend() == Backend::Mysql;
    let started = Instant::now();
    let has_timed_out =
        |error: &Error| has_lock && is_unexplained(error) && started.elapsed() >= LEAST_LOCK_TIMEOUT;
    let claim = match insert(tx, table, call).await {
        Err(ref error) if error.kind() == ErrorKind::Busy || has_timed_out(error) => {
            Claim::Lost(Obstacle::LockTimeout)
        }
        claim => claim?,
    };
    // A batch would hold the lock until its commit, and other replays of this key would get `InFlight`.
    if has_lock && matches!(claim, Claim::Lost(_)) {
        tx.release_last_session_lock().await?;
    }
    Ok(claim)
}

async fn insert(tx: &mut Transaction<'_>, table: &Table, call: ClaimParams<'_>) -> Result<Claim, Error> {
    let address = &call.record.address;
    if call.takes_over() && tx.execute(call.bind(table, const { FILE.get("delete_expired") })).await? == 0 {
        return Ok(Claim::Lost(Obstacle::Changed));
    }
    let statement = call.bind(table, const { FILE.get("claim") });
    let inserted = match (tx.take_unsent_begin(), wants_echo(tx)) {
        (true, true) => tx.load_one(statement.within(const { FILE.get("begin_and_insert_with_echo") })).await,
        (true, false) => tx.execute(statement.within(const { FILE.get("begin_and_insert") })).await.map(drop),
        (false, true) => tx.load_one(statement.within(const { FILE.get("insert_with_echo") })).await,
        (false, false) => tx.execute(statement).await.map(drop),
    };
    match inserted {
        Err(error) if error.database_kind() == Some(DatabaseErrorKind::UniqueViolation) => tx
            .load_first(bind_address(table, const { FILE.get("read_latest") }, address))
            .await
            .map(Claim::collided),
        inserted => inserted.map(|()| Claim::Won),
    }
}

/// Whether a write should bring back the echo that `Transaction::check_answers_match` would otherwise ask for.
fn wants_echo(tx: &Transaction<'_>) -> bool {
    tx.backend() == Backend::Mariadb && !tx.answers_match()
}

/// A purge or a gap lock times a claim out just as a running call does. A dirty read tells them apart.
pub(super) async fn identify_lock_holder(
    tx: &mut Transaction<'_>,
    table: &Table,
    address: &Address,
) -> Result<Obstacle, Error> {
    if tx.is_nested() {
        return Ok(Obstacle::InFlight);
    }
    tx.begin_at(Some("READ UNCOMMITTED")).await?;
    let statement = bind_address(table, const { FILE.get("read_without_response") }, address);
    let found: Option<FoundRecord> = tx.load_first(statement).await?;
    tx.rollback().await?;
    Ok(if found.is_some_and(|found| found.is_live()) { Obstacle::InFlight } else { Obstacle::LockTimeout })
}

/// Returns whether every record was there, and so whether it has committed.
pub(super) async fn store_and_commit(
    tx: &mut Transaction<'_>,
    table: &Table,
    calls: &[StoreParams<'_>],
    busy_timeout: Duration,
) -> Result<bool, Error> {
    for &call in calls {
        if !store(tx, table, call).await? {
            return Ok(false);
        }
    }
    tx.commit(busy_timeout).await.map(|()| true)
}

/// Returns whether the record was there.
async fn store(tx: &mut Transaction<'_>, table: &Table, call: StoreParams<'_>) -> Result<bool, Error> {
    const OUT_OF_RANGE: &str = "22003";
    // Only idem's own transaction has `autocommit` off, which lets a rollback undo the row that this may insert.
    if wants_echo(tx) && !tx.is_nested() {
        return match tx.load_one(call.bind(table, const { FILE.get("store_with_echo") })).await {
            Err(error) if error.sqlstate().as_deref() == Some(OUT_OF_RANGE) => Ok(false),
            is_stored => is_stored,
        };
    }
    let statement = call.bind(table, const { FILE.get("store") });
    if wants_echo(tx) && call.stored.response.len() <= COMPOUND_LIMIT_BYTES {
        return tx.load_one(statement.within(const { FILE.get("update_with_echo") })).await;
    }
    Ok(tx.execute(statement).await? == 1)
}

/// The server's `max_allowed_packet`, if a statement with this value would exceed it and so end the session.
pub(super) async fn exceeded_packet_limit(
    tx: &mut Transaction<'_>,
    value: &[u8],
) -> Result<Option<i64>, Error> {
    if value.len() <= ALWAYS_FITS_BYTES {
        return Ok(None);
    }
    let size = i64::try_from(tx.sent_size(value) + OTHER_PARAMETERS_BYTES).unwrap_or(i64::MAX);
    Ok(Some(settings(tx).await?.max_allowed_packet).filter(|&limit| size > limit))
}

/// READ COMMITTED takes no gap locks, which would stall new keys. But a statement-based binary log cannot record it.
pub(super) async fn isolation_for_deletes(tx: &mut Transaction<'_>) -> Result<Isolation, Error> {
    Ok(if settings(tx).await?.logs_statements { Isolation::RepeatableRead } else { Isolation::ReadCommitted })
}

async fn settings(tx: &mut Transaction<'_>) -> Result<Settings, Error> {
    tx.load_one(Statement::new(const { FILE.get("settings") })).await
}

pub(super) async fn delete_page<'a>(
    tx: &mut Transaction<'_>,
    table: &Table,
    selection: Selection<'_>,
    bind: impl Fn(&'static str) -> Statement<'a>,
    limit: u32,
) -> Result<DeletedPage, Error> {
    let find = match selection {
        Selection::Scope(_) => const { FILE.get("find_erase_page") },
        Selection::Expired => const { FILE.get("find_purge_page") },
    };
    let page = tx.load_first::<PageRow>(bind(find)).await?;
    let mut deleted = 0;
    if let Some(PageRow { last, .. }) = &page {
        let bind = move |sql| {
            bind(sql)
                .int("last_expiry", last.expires_at)
                .text("last_scope", &*last.scope)
                .text("last_operation", &*last.operation)
                .text("last_key", &*last.key)
        };
        deleted = match selection {
            Selection::Scope(_) => tx.execute(bind(const { FILE.get("erase_page") })).await?,
            Selection::Expired => purge::page(tx, table, const { PageSql::of(&FILE) }, bind).await?,
        };
    }
    Ok(DeletedPage::new(deleted as u64, page, limit))
}

fn is_unexplained(error: &Error) -> bool {
    error.kind() == ErrorKind::Database && error.database_error().is_some_and(error_codes::is_unexplained)
}
