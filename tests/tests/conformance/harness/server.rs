//! The suite's own SQL, where the servers spell it differently.

use super::{Conn, Control};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Server {
    Sqlite,
    Postgres,
    Mariadb,
    Mysql,
}

pub(super) fn citus_url() -> Option<String> {
    std::env::var("IDEM_CITUS_URL").ok().filter(|url| !url.is_empty())
}

impl Server {
    fn variable(self) -> String {
        format!("IDEM_{self:?}_URL").to_uppercase()
    }

    /// Only MySQL may be left out, as Debian has no package of it. Its cases then show as ignored.
    pub fn is_left_out(self) -> bool {
        self == Self::Mysql && std::env::var(self.variable()).unwrap_or_default().is_empty()
    }

    pub(super) fn url(self) -> String {
        if let Some(url) = citus_url().filter(|_| super::layout().is_on_citus()) {
            return url;
        }
        let variable = self.variable();
        std::env::var(&variable)
            .unwrap_or_else(|_| panic!("{variable} is not set; `scripts/test` starts the servers"))
    }

    pub fn is_mysql_like(self) -> bool {
        self.choose(false, false, true)
    }

    pub fn choose<T>(self, sqlite: T, postgres: T, mysql: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::Mariadb | Self::Mysql => mysql,
        }
    }

    /// The URL of one schema, which on MySQL is a database.
    pub(super) fn url_of(self, schema: &str) -> String {
        let url = self.url();
        let (address, options) = url.split_once('?').unwrap_or((&url, ""));
        if self == Self::Postgres {
            let separator = if options.is_empty() { '?' } else { '&' };
            return format!("{url}{separator}options=-csearch_path%3D{schema}");
        }
        let host = address.rsplit_once('/').unwrap().0;
        format!("{host}/{schema}?{options}").trim_end_matches('?').into()
    }

    pub(super) fn drop_schema(self, schema: &str) -> String {
        format!("DROP SCHEMA {schema} {}", self.choose("", "CASCADE", ""))
    }

    pub fn session_id(self) -> &'static str {
        self.choose("", "SELECT pg_backend_pid()::int8 AS n", "SELECT CAST(CONNECTION_ID() AS SIGNED) AS n")
    }

    pub fn kill(self, session: i64) -> String {
        self.choose(
            String::new(),
            format!("SELECT pg_terminate_backend({session}, 60000)"),
            format!("KILL {session}"),
        )
    }

    pub fn set_time_zone(self, offset: &str) -> String {
        let postgres = format!("SET TIME ZONE INTERVAL '{offset}' HOUR TO MINUTE");
        self.choose(String::new(), postgres, format!("SET time_zone = '{offset}'"))
    }

    /// Sends a first row at once, as it overflows the server's buffer, and a second one a second later.
    pub fn slow_rows(self) -> &'static str {
        self.choose(
            "",
            "SELECT repeat('a', 100000), 0::int8 AS n UNION ALL SELECT pg_sleep(1)::text, 0",
            "SELECT 0 AS n, REPEAT('a', 100000), REPEAT('a', 100000) UNION ALL SELECT 0, '', REPEAT('a', 100000)
            UNION ALL SELECT SLEEP(1), '', ''",
        )
    }

    /// Makes this session's statements give up on a row lock as soon as the server allows.
    pub fn short_lock_timeout(self) -> &'static str {
        self.choose("", "SET lock_timeout = 1", "SET innodb_lock_wait_timeout = 0")
    }

    pub fn speak_german(self) -> &'static str {
        self.choose("", "SET lc_messages = 'de_DE.UTF-8'", "SET lc_messages = 'de_DE'")
    }

    pub fn become_read_only(self) -> &'static str {
        self.choose(
            "PRAGMA query_only = 1",
            "SET default_transaction_read_only = on",
            "SET SESSION TRANSACTION READ ONLY",
        )
    }

    /// Opens a transaction that sees no later commit.
    pub fn begin_with_snapshot(self, conn: &mut Conn) {
        conn.step(Control::Begin);
        conn.sql(self.choose("", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "DO 0"));
        conn.number("SELECT count(*) AS n FROM effects");
    }

    /// Fails with an error that does not say whether anything has happened.
    pub fn vague_failure(self) -> &'static str {
        self.choose(
            "SELECT no_such_column",
            "DO 'BEGIN RAISE internal_error; END'",
            "SIGNAL SQLSTATE 'HY000'",
        )
    }

    /// A table with the column `n`, with the numbers from 1 to `count`, which is at most 10,000.
    pub fn numbers(count: u32) -> String {
        let digits =
            (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
        let all = format!(
            "SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n FROM ({digits}) a, ({digits}) b, ({digits}) c, ({digits}) e"
        );
        format!("(SELECT n FROM ({all}) every_one WHERE n <= {count}) numbers")
    }

    pub fn ddl(self) -> &'static str {
        use idem_diesel::sql;
        self.choose(sql::SQLITE, sql::POSTGRES, sql::MYSQL)
    }
}
