//! SQLite: look first, as a replay needs no write lock, and then take the one lock that there is.

use diesel::result::Error as DieselError;
use idem_core::claim::Obstacle;
use idem_core::fault::ErrorKind;
use idem_core::intent::Address;
use idem_core::options::Isolation;
use idem_core::record::Found;

use super::{Bid, Claim, Dialect, Sql, addressing, claiming, read, read_obstacle};
use crate::Error;
use crate::transaction::Transaction;
use crate::wire::Pending;

/// Microseconds since 1970. `unixepoch` has fractions only from SQLite 3.42.
macro_rules! now {
    () => {
        "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"
    };
}

macro_rules! select {
    ($more:literal) => {
        concat!(
            "SELECT ",
            $more,
            "version, kind, fingerprint, response, expires_at <= ",
            now!(),
            " AS expired FROM idem_keys"
        )
    };
    () => {
        select!("scope, operation, idem_key, request, created_at AS created, expires_at AS expires, ")
    };
}

const READ: &str = concat!(select!(""), " WHERE ", addressed!());

const CLAIM: &str = concat!(
    insert!(),
    " VALUES ($scope, $operation, $key, $fingerprint, $version, 'running', $request, ",
    now!(),
    ", ",
    now!(),
    " + $ttl)
    ON CONFLICT (scope, operation, idem_key) DO NOTHING"
);

const EVICT: &str = concat!("DELETE FROM idem_keys WHERE ", addressed!(), " AND expires_at <= ", now!());

static SQL: Sql = Sql {
    ddl: crate::sql::SQLITE,
    ddl_commits: false,
    has_one_writer: true,
    is_installed: "SELECT name AS fact FROM sqlite_master WHERE type = 'table' AND name = 'idem_keys'",
    facts:
        "SELECT 'column ' || name || ' ' || upper(type) AS fact FROM pragma_table_info('idem_keys')
        UNION ALL SELECT 'primary key (' || group_concat(part, ', ') || ')' FROM (
            SELECT c.name || ' COLLATE ' || upper(c.coll) AS part
            FROM pragma_index_list('idem_keys') i, pragma_index_xinfo(i.name) c
            WHERE i.origin = 'pk' AND c.key ORDER BY c.seqno)
        UNION ALL SELECT 'a journal_mode other than OFF' FROM pragma_journal_mode WHERE journal_mode <> 'off'",
    required_facts: &[
        "column scope TEXT",
        "column operation TEXT",
        "column idem_key TEXT",
        "column fingerprint BLOB",
        "column version INTEGER",
        "column kind TEXT",
        "column response BLOB",
        "column request TEXT",
        "column created_at INTEGER",
        "column expires_at INTEGER",
        "primary key (scope COLLATE BINARY, operation COLLATE BINARY, idem_key COLLATE BINARY)",
        "a journal_mode other than OFF",
    ],
    after_lost_savepoint: "",
    mark_begun: "",
    store: concat!(
        "UPDATE idem_keys SET kind = $kind, response = $response, expires_at = ",
        now!(),
        " + $ttl
        WHERE ",
        addressed!(),
        " AND kind = 'running'"
    ),
    lookup: concat!(select!(), " WHERE ", addressed!()),
    list: concat!(select!(), page!()),
    erase: concat!(
        "DELETE FROM idem_keys WHERE rowid IN (
            SELECT rowid FROM idem_keys WHERE scope = $scope AND ",
        deletable!(),
        " LIMIT $limit)"
    ),
    purge: concat!(
        "DELETE FROM idem_keys WHERE rowid IN (
            SELECT rowid FROM idem_keys WHERE expires_at <= ",
        now!(),
        " AND kind <> 'running' LIMIT $limit)"
    ),
    latest_rows: "",
    unless_conflict: "",
};

pub(crate) struct Sqlite;

impl Dialect for Sqlite {
    fn sql(&self) -> &'static Sql {
        &SQL
    }

    // A deferred transaction that reads and then writes fails at once, whatever the busy timeout is.
    fn begin(&self, _: Option<Isolation>) -> String {
        "BEGIN IMMEDIATE".into()
    }

    fn peek<'a>(
        &'a self,
        tx: &'a mut Transaction<'_>,
        address: &'a Address,
    ) -> Pending<'a, Result<Option<Found>, Error>> {
        Box::pin(read(tx, READ, address))
    }

    fn claim<'a>(&'a self, tx: &'a mut Transaction<'_>, bid: Bid<'a>) -> Pending<'a, Result<Claim, Error>> {
        Box::pin(async move {
            let address = &bid.intent.address;
            if bid.evicts && tx.execute(addressing(EVICT, address)).await? == 0 {
                return Ok(Claim::Lost(Obstacle::Moved));
            }
            if tx.execute(claiming(CLAIM, bid.intent)).await? == 1 {
                return Ok(Claim::Won(None));
            }
            read_obstacle(tx, READ, address).await
        })
    }

    fn is_missing_table(&self, error: &Error) -> bool {
        error.database_error().and_then(message) == Some("no such table: idem_keys")
    }

    // Without a write-ahead log, a commit waits for readers to finish.
    fn may_repeat_commit(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Busy
    }
}

pub(crate) fn classify(error: &DieselError) -> Option<ErrorKind> {
    match message(error)?.split(':').next()? {
        "database is locked" | "database table is locked" | "database schema is locked" => {
            Some(ErrorKind::Busy)
        }
        "attempt to write a readonly database" => Some(ErrorKind::ReadOnly),
        _ => None,
    }
}

/// Diesel passes on no code of SQLite's, only its message, which is fixed and never translated.
fn message(error: &DieselError) -> Option<&str> {
    match error {
        DieselError::DatabaseError(_, information) if information.sqlstate().is_none() => {
            Some(information.message())
        }
        _ => None,
    }
}
