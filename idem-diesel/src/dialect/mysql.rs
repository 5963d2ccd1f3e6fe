//! MySQL and MariaDB: a duplicate must never block on the insert, as blocked waiters deadlock when the first
//! call rolls back.
//!
//! MariaDB can insert without waiting. MySQL cannot, so there a named lock gates the insert. One text is right on
//! both: only MariaDB runs `/*M! .. */`, and only MySQL runs `/*!80000 .. */`.

use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;
use idem_core::claim::Obstacle;
use idem_core::fault::ErrorKind;
use idem_core::intent::Address;
use idem_core::options::{Isolation, isolation_sql};
use idem_core::record::Found;

use super::{Bid, Claim, Dialect, Sql, addressing, claiming, read, read_obstacle};
use crate::Error;
use crate::transaction::Transaction;
use crate::wire::{Pending, Statement, Wire};

macro_rules! no_wait {
    () => {
        "/*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */ "
    };
}

macro_rules! expiry {
    () => {
        "UTC_TIMESTAMP(6) + INTERVAL $ttl MICROSECOND"
    };
}

macro_rules! select {
    ($more:literal) => {
        concat!("SELECT ", $more, "version, kind, fingerprint, response, expires_at <= UTC_TIMESTAMP(6) AS expired FROM idem_keys")
    };
    () => {
        select!(
            "scope, operation, idem_key, request, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', created_at) AS created,
            TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at) AS expires, "
        )
    };
}

/// Named locks are server-wide, and a name has at most 64 characters.
macro_rules! lock_name {
    () => {
        "SHA2(CONCAT('idem:', DATABASE(), ':', $lock), 256)"
    };
}

/// Gives `NULL` on MariaDB, which needs no gate.
const GATE: &str = concat!(
    "SELECT /*!80000 GET_LOCK( */ /*M! NULL + LENGTH( */ ",
    lock_name!(),
    " /*!80000 , 0 */ ) AS locked"
);

const UNGATE: &str = concat!("DO RELEASE_LOCK(", lock_name!(), ")");

/// On MySQL this also notices a record that is not committed yet, though its call has left the gate.
const PEEK: &str = concat!(
    select!(""),
    " WHERE ",
    addressed!(),
    " /*M! AND @@tx_isolation <> 'READ-UNCOMMITTED' */ /*!80000 FOR SHARE NOWAIT */"
);

// `INSERT IGNORE` would truncate, and `ON DUPLICATE KEY UPDATE` counts a new row and a duplicate alike.
const CLAIM: &str = concat!(
    no_wait!(),
    insert!(),
    " VALUES ($scope, $operation, $key, $fingerprint, $version, 'running', $request, UTC_TIMESTAMP(6), ",
    expiry!(),
    ")"
);

/// Only a locking read sees a row that was committed after the transaction's snapshot. The insert that collided
/// holds this lock already.
const READ_LATEST: &str = concat!(select!(""), " WHERE ", addressed!(), " LOCK IN SHARE MODE");

const READ_STATE: &str = concat!(
    "SELECT version, kind, expires_at <= UTC_TIMESTAMP(6) AS expired FROM idem_keys WHERE ",
    addressed!()
);

const EVICT: &str =
    concat!(no_wait!(), "DELETE FROM idem_keys WHERE ", addressed!(), " AND expires_at <= UTC_TIMESTAMP(6)");

/// Diesel passes on no error number, and lock timeouts share their SQLSTATE with hundreds of errors.
const SAVE_ERRNO: &str =
    "GET DIAGNOSTICS @idem_errno = NUMBER; GET DIAGNOSTICS CONDITION @idem_errno @idem_errno = MYSQL_ERRNO";
const READ_ERRNO: &str =
    "SELECT CAST(IF(@idem_errno = 0 AND @@read_only, 1290, @idem_errno) AS SIGNED) AS number";

/// MySQL forgets the number before the sync client can ask for it, so there a timeout is known by its length.
const LEAST_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

static SQL: Sql = Sql {
    ddl: crate::sql::MYSQL,
    ddl_commits: true,
    has_one_writer: false,
    is_installed: "SELECT table_name AS fact FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = 'idem_keys'",
    facts: "SELECT CONCAT('column ', column_name, ' ',
            IF(data_type = 'smallint', data_type, CAST(column_type AS CHAR))) AS fact
        FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'idem_keys'
        UNION ALL SELECT CONCAT('primary key (',
            GROUP_CONCAT(column_name, IF(sub_part IS NULL, '', ' prefix') ORDER BY seq_in_index SEPARATOR ', '), ')')
        FROM information_schema.statistics
        WHERE table_schema = DATABASE() AND table_name = 'idem_keys' AND index_name = 'PRIMARY'
        UNION ALL SELECT CONCAT('the transactional engine ', engine) FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = 'idem_keys'",
    required_facts: &[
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
    ],
    // A deadlock ends the caller's transaction. Should the caller write on, that must not autocommit.
    after_lost_savepoint: "ROLLBACK; START TRANSACTION READ ONLY",
    mark_begun: "",
    store: concat!(
        "UPDATE idem_keys SET kind = $kind, response = $response,
            expires_at = IF(UTC_TIMESTAMP(6) > created_at + INTERVAL $ttl DIV 100 MICROSECOND, ", expiry!(), ", expires_at)
        WHERE ", addressed!(), " AND kind = 'running'"
    ),
    lookup: concat!(select!(), " WHERE ", addressed!()),
    list: concat!(
        select!(),
        " WHERE scope = $scope AND (operation > $operation OR (operation = $operation AND idem_key > $key))
        ORDER BY operation, idem_key LIMIT $limit"
    ),
    erase: concat!("DELETE FROM idem_keys WHERE scope = $scope AND ", deletable!(), " ORDER BY operation, idem_key LIMIT $limit"),
    // The hints keep the delete from scanning, and so from waiting for, rows that are not its own.
    purge: "DELETE idem_keys FROM (
            SELECT scope, operation, idem_key FROM idem_keys FORCE INDEX (idem_keys_expiry)
            WHERE expires_at <= UTC_TIMESTAMP(6) AND kind <> 'running' ORDER BY expires_at LIMIT $limit FOR UPDATE SKIP LOCKED
        ) AS expired STRAIGHT_JOIN idem_keys FORCE INDEX (PRIMARY)
        ON (idem_keys.scope, idem_keys.operation, idem_keys.idem_key) = (expired.scope, expired.operation, expired.idem_key)
        WHERE idem_keys.expires_at <= UTC_TIMESTAMP(6)",
    latest_rows: " LOCK IN SHARE MODE",
    unless_conflict: "",
};

pub(crate) struct Mysql {
    may_be_mysql: bool,
}

/// For Diesel's MySQL connections, which people point at either server.
pub(crate) static EITHER: Mysql = Mysql { may_be_mysql: true };
pub(crate) static MARIADB: Mysql = Mysql { may_be_mysql: false };

impl Dialect for Mysql {
    fn sql(&self) -> &'static Sql {
        &SQL
    }

    fn begin(&self, isolation: Option<Isolation>) -> String {
        isolation.map_or_else(|| "BEGIN".into(), |level| begin_at(isolation_sql(level)))
    }

    fn peek<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        address: &'a Address,
    ) -> Pending<'a, Result<Option<Found>, Error>> {
        Box::pin(async move {
            if !self.may_be_mysql {
                return Ok(None);
            }
            // If the cause is other than a lock, the read in `identify_holder` fails too.
            read(tx, PEEK, address)
                .await
                .map_err(|error| if is_vague(&error) { error.because(ErrorKind::Busy) } else { error })
        })
    }

    fn claim<'a>(&'a self, tx: &'a mut Transaction<'_>, bid: Bid<'a>) -> Pending<'a, Result<Claim, Error>> {
        Box::pin(async move {
            let lock = bid.intent.address.lock();
            let gated = if self.may_be_mysql {
                tx.load_one(Statement::new(GATE).int("lock", lock)).await?.locked
            } else {
                None
            };
            match gated {
                Some(false) => return Ok(Claim::Lost(Obstacle::Held)),
                Some(true) => tx.session_locks().push(lock),
                None => {}
            }
            let started = Instant::now();
            let timed_out =
                |error: &Error| gated.is_some() && is_vague(error) && started.elapsed() >= LEAST_LOCK_TIMEOUT;
            let claim = match insert(tx, bid).await {
                Err(ref error) if error.kind() == ErrorKind::Busy || timed_out(error) => {
                    Claim::Lost(Obstacle::Busy)
                }
                claim => claim?,
            };
            // In a batch, a gate kept until the commit would tell other replays "in flight".
            if gated.is_some() && matches!(claim, Claim::Lost(_)) {
                self.unlock(tx, lock).await?;
                tx.session_locks().pop();
            }
            Ok(claim)
        })
    }

    // A purge or a gap lock times a claim out just as a running call does. A dirty read tells them apart.
    fn identify_holder<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        address: &'a Address,
    ) -> Pending<'a, Result<Obstacle, Error>> {
        Box::pin(async move {
            if tx.is_nested() {
                return Ok(Obstacle::Held);
            }
            tx.begin_with(&begin_at("READ UNCOMMITTED")).await?;
            let found = read(tx, READ_STATE, address).await?;
            tx.rollback().await?;
            Ok(if found.is_some_and(|found| found.is_live()) { Obstacle::Held } else { Obstacle::Busy })
        })
    }

    fn unlock<'a>(&'a self, tx: &'a mut Transaction<'_>, lock: i64) -> Pending<'a, Result<(), Error>> {
        Box::pin(async move { tx.execute(Statement::new(UNGATE).int("lock", lock)).await.map(drop) })
    }

    fn diagnose<'a>(&'a self, wire: &'a mut dyn Wire, error: Error) -> Pending<'a, Error> {
        Box::pin(async move {
            if !is_vague(&error) {
                return error;
            }
            let rows = async {
                wire.batch(SAVE_ERRNO).await?;
                wire.load(Statement::new(READ_ERRNO)).await
            };
            match rows.await.map(|rows| rows.into_iter().find_map(|row| row.number)) {
                Ok(Some(1205 | 3572)) => error.because(ErrorKind::Busy),
                Ok(Some(1020)) => error.because(ErrorKind::Serialization),
                Ok(Some(1290 | 1836)) => error.because(ErrorKind::ReadOnly),
                Ok(_) => error,
                Err(_) => error.because(ErrorKind::ConnectionLost),
            }
        })
    }

    fn is_missing_table(&self, error: &Error) -> bool {
        error.sqlstate().as_deref() == Some("42S02")
    }
}

/// Whether neither Diesel nor the SQLSTATE names the cause.
fn is_vague(error: &Error) -> bool {
    error.kind() == ErrorKind::Database
        && error.database_kind() == Some(DatabaseErrorKind::Unknown)
        && error.sqlstate().is_none_or(|state| state == "HY000")
}

fn begin_at(level: &str) -> String {
    format!("SET TRANSACTION ISOLATION LEVEL {level}; BEGIN")
}

async fn insert(tx: &mut Transaction<'_>, bid: Bid<'_>) -> Result<Claim, Error> {
    let address = &bid.intent.address;
    // A delete that finds nothing holds a gap lock, which must not last through a body.
    if bid.evicts && tx.execute(addressing(EVICT, address)).await? == 0 {
        return Ok(Claim::Lost(Obstacle::Moved));
    }
    match tx.execute(claiming(CLAIM, bid.intent)).await {
        Err(error) if error.database_kind() == Some(DatabaseErrorKind::UniqueViolation) => {
            read_obstacle(tx, READ_LATEST, address).await
        }
        inserted => inserted.map(|_| Claim::Won(None)),
    }
}
