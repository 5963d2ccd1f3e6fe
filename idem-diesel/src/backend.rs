//! Which database a connection talks to, what that database can do, and how its transactions are spelled.

use std::borrow::Cow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
    /// People point Diesel's MySQL connections at MariaDB too, so this backend's SQL must be right on both.
    Mysql,
    Mariadb,
}

// After a deadlock MySQL ends a transaction that BEGIN started, and a body that writes on would autocommit. So idem
// turns `autocommit` off instead, and the session's own value waits in a variable meanwhile. Turning it on first ends
// a transaction that the session had opened by itself, as BEGIN would.
pub(crate) const MYSQL_BEGIN: &str =
    "SET @idem_autocommit = @@autocommit, autocommit = 0, autocommit = 1, autocommit = 0";

/// Ends the transaction, and gives the session its `autocommit` back. The server skips that if the first part fails.
/// Without the `+ 0`, MariaDB would read the setting as the text `ON`, which casts to 0.
macro_rules! mysql_end {
    ($before:literal, $end:literal, $after:literal) => {
        concat!(
            $before,
            $end,
            " AND NO CHAIN NO RELEASE; ",
            "SET autocommit = CAST(COALESCE(@idem_autocommit, @@autocommit + 0) AS SIGNED), @idem_autocommit = NULL",
            $after
        )
    };
}

/// Whether this is one of MariaDB's compound statements.
pub(crate) fn is_compound(sql: &str) -> bool {
    sql.ends_with("; END")
}

pub(crate) fn is_one_statement(sql: &str) -> bool {
    is_compound(sql) || !sql.contains(';')
}

impl Backend {
    pub(crate) fn is_mysql_like(self) -> bool {
        matches!(self, Self::Mysql | Self::Mariadb)
    }

    /// Whether all writers queue for one lock.
    pub(crate) fn has_one_writer(self) -> bool {
        self == Self::Sqlite
    }

    /// Whether `CREATE TABLE` commits the transaction around it.
    pub(crate) fn commits_on_ddl(self) -> bool {
        self.is_mysql_like()
    }

    /// Whether a failed statement makes all later ones fail. Elsewhere a transaction can end unnoticed.
    pub(crate) fn aborts_on_failure(self) -> bool {
        self == Self::Postgres
    }

    /// The query for the echo, on backends that use one. `Transaction::check_answers_match` explains the echo.
    pub(crate) fn echo_query(self) -> Option<&'static str> {
        self.is_mysql_like().then_some("SELECT CAST($echo AS SIGNED)")
    }

    /// How many savepoints one transaction should write in. Past 64, PostgreSQL slows every other session down.
    pub(crate) fn max_savepoints(self) -> usize {
        if self == Self::Postgres { 60 } else { usize::MAX }
    }

    /// Begins at this isolation level, or at the session's.
    pub(crate) fn begin(self, level: Option<&str>) -> Cow<'static, str> {
        match (self, level) {
            // A deferred transaction that reads and then writes fails at once, whatever the busy timeout is.
            (Self::Sqlite, _) => "BEGIN IMMEDIATE".into(),
            (Self::Postgres, None) => "BEGIN".into(),
            (Self::Postgres, Some(level)) => format!("BEGIN ISOLATION LEVEL {level}").into(),
            (Self::Mysql | Self::Mariadb, None) => MYSQL_BEGIN.into(),
            (Self::Mysql | Self::Mariadb, Some(level)) => {
                format!("{MYSQL_BEGIN}; SET TRANSACTION ISOLATION LEVEL {level}; START TRANSACTION").into()
            }
        }
    }

    /// Begins a transaction for idem's own work. PostgreSQL's settings force index scans despite stale statistics, and end a
    /// frozen process's session, which frees its locks. MySQL gets REPEATABLE READ, as a statement-based binary log cannot
    /// record READ COMMITTED.
    pub(crate) fn begin_own(self) -> Cow<'static, str> {
        match self {
            Self::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL enable_seqscan = off; SET LOCAL jit = off; \
                               SET LOCAL enable_bitmapscan = off; \
                               SET LOCAL idle_in_transaction_session_timeout = '30s'"
                    .into()
            }
            _ => self.begin(Some("REPEATABLE READ")),
        }
    }

    /// Begins, and sets `idem.begun`, so that a statement sent along with BEGIN can check that BEGIN took effect.
    pub(crate) fn begin_and_set_begun(self, level: Option<&str>) -> String {
        format!("{}; SET LOCAL idem.begun = 'on'", self.begin(level))
    }

    /// Sends several statements as one compound statement on MariaDB. If `KILL QUERY` arrives between two separate
    /// statements, MariaDB announces a further result and never sends it.
    pub(crate) fn as_one_statement(self, sql: &str) -> Cow<'_, str> {
        let bare = sql.trim_end().trim_end_matches(';');
        if self == Self::Mariadb && !is_one_statement(bare) {
            return format!("BEGIN NOT ATOMIC {bare}; END").into();
        }
        sql.into()
    }

    pub(crate) fn commit(self) -> &'static str {
        match self {
            Self::Sqlite | Self::Postgres => "COMMIT",
            Self::Mariadb => mysql_end!("BEGIN NOT ATOMIC ", "COMMIT", "; END"),
            Self::Mysql => mysql_end!("", "COMMIT", ""),
        }
    }

    pub(crate) fn rollback(self) -> &'static str {
        match self {
            Self::Sqlite | Self::Postgres => "ROLLBACK",
            Self::Mariadb => mysql_end!("BEGIN NOT ATOMIC ", "ROLLBACK", "; END"),
            Self::Mysql => mysql_end!("", "ROLLBACK", ""),
        }
    }

    /// Keeps a caller whose transaction is gone from committing more. Only MySQL and MariaDB need this.
    pub(crate) fn block_writes(self) -> Option<&'static str> {
        self.is_mysql_like().then_some("ROLLBACK AND NO CHAIN NO RELEASE; START TRANSACTION READ ONLY")
    }

    /// Ends the session that runs it. SQLite has no sessions, so its connection is made read-only instead.
    pub(crate) fn kill_session(self) -> &'static str {
        match self {
            // Outside a transaction, an error would make Diesel forget that the connection is broken.
            Self::Sqlite => "PRAGMA query_only = 1; SAVEPOINT idem_broken; ROLLBACK; BEGIN",
            Self::Postgres => "SELECT pg_terminate_backend(pg_backend_pid())",
            Self::Mysql | Self::Mariadb => "KILL CONNECTION_ID()",
        }
    }

    /// Makes a `SELECT` see rows that were committed after the transaction's snapshot.
    pub(crate) fn latest_rows_clause(self) -> &'static str {
        if self.is_mysql_like() { " LOCK IN SHARE MODE" } else { "" }
    }

    /// Makes an `INSERT` raise a serialization failure if it collides with a row that is newer than the snapshot.
    pub(crate) fn unless_conflict_clause(self) -> &'static str {
        if self == Self::Postgres { " ON CONFLICT DO NOTHING" } else { "" }
    }
}
