//! One case's own database, and the usual body.

use std::process::{Command, Output};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;
use std::{env, thread};

use idem_diesel::{Identity, Isolation, Operation};
use tempfile::TempDir;

use super::driver::Driver;
use super::pool::Builder;
use super::{
    Capability, Conn, Layout, Lender, Reply, Server, joined, layout, pay, store, use_store, variant, wait,
};

const ROLE: &str = "IDEM_CHILD_ROLE";
const PARENT_URL: &str = "IDEM_CHILD_URL";

const TABLES: &str = "CREATE TABLE effects (run BIGINT NOT NULL);
    CREATE TABLE pledges (
        user_id INT NOT NULL, project_id INT NOT NULL, cents INT NOT NULL CHECK (cents > 0), receipt INT NOT NULL UNIQUE,
        PRIMARY KEY (user_id, project_id)
    )";

pub struct Db {
    driver: &'static Driver,
    pool: PoolKind,
    case: String,
    pub url: String,
    home: Home,
    runs: AtomicI64,
    /// A second connection, which sees only what was committed.
    observer: Mutex<Box<Conn>>,
}

/// Entries into the usual body, its committed rows, and committed records.
#[derive(Debug, PartialEq, Eq)]
pub struct Tally {
    pub runs: i64,
    pub rows: i64,
    pub records: i64,
}

/// The kind of pool that the case runs with.
#[derive(Clone, Copy)]
pub(super) enum PoolKind {
    None,
    Plain(Builder),
    Joined(joined::Builder),
}

enum Home {
    Folder(#[allow(dead_code)] TempDir),
    Schema(String),
    /// The parent process owns it.
    Borrowed,
}

impl Db {
    pub(super) fn create(driver: &'static Driver, pool: PoolKind, case: String) -> Self {
        let (url, home) = if let Ok(url) = env::var(PARENT_URL) {
            (url, Home::Borrowed)
        } else if driver.server == Server::Sqlite {
            let folder = tempfile::tempdir().unwrap();
            (folder.path().join("idem.db").display().to_string(), Home::Folder(folder))
        } else {
            let schema = format!("idem_{:x}", fastrand::u64(..));
            (driver.connect)(&driver.adapt(&driver.server.url())).sql(&format!("CREATE SCHEMA {schema}"));
            (driver.adapt(&driver.server.url_of(&schema)), Home::Schema(schema))
        };
        let mut observer = connect(driver, &url);
        if let (Layout::CitusBySchema, Some((_, schema))) = (layout(), url.rsplit_once("%3D")) {
            use_store(store().table(format!("{schema}.idem_keys")));
        }
        if !matches!(home, Home::Borrowed) {
            if driver.server == Server::Sqlite {
                observer.sql("PRAGMA journal_mode = WAL");
            }
            let variant = variant::CURRENT.get();
            observer.sql_if_any(variant.before_tables);
            observer.sql(TABLES);
            install(&mut *observer);
            observer.sql_if_any(variant.after_tables);
        }
        Self { driver, pool, case, url, home, runs: AtomicI64::new(0), observer: Mutex::new(observer) }
    }

    /// Another database on the same server.
    pub fn sibling(&self) -> Self {
        Self::create(self.driver, self.pool, self.case.clone())
    }

    pub fn server(&self) -> Server {
        self.driver.server
    }

    pub fn driver(&self) -> &'static str {
        self.driver.name
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.driver.has(capability)
            && (capability != Capability::LongRaces
                || (variant::CURRENT.get().name.is_empty()
                    && idem_tests::Suite::chosen() == idem_tests::Suite::Whole))
    }

    pub fn schema(&self) -> &str {
        let Home::Schema(schema) = &self.home else { panic!("this database is a file") };
        schema
    }

    pub fn connect(&self) -> Box<Conn> {
        self.connect_to(&self.url)
    }

    pub fn connect_to(&self, url: &str) -> Box<Conn> {
        let mut conn = connect(self.driver, url);
        conn.sql_if_any(variant::CURRENT.get().session);
        conn
    }

    /// Connects from any thread, for as long as it is kept.
    pub(super) fn connector(&self, url: &str) -> Box<dyn Fn() -> Box<Conn> + Send + Sync> {
        let (driver, url, session) = (self.driver, url.to_owned(), variant::CURRENT.get().session);
        Box::new(move || {
            let mut conn = connect(driver, &url);
            conn.sql_if_any(session);
            conn
        })
    }

    pub fn pool(&self, size: u32, timeout: Duration) -> Box<dyn Lender> {
        let PoolKind::Plain(build) = self.pool else { panic!("the case must need `Pool`") };
        build(&self.url, size, timeout)
    }

    pub fn joined(&self, size: u32) -> Box<dyn joined::Shared> {
        let PoolKind::Joined(build) = self.pool else { panic!("the case must need `Joined`") };
        build(&self.url, size)
    }

    /// What a child process is to do, or `None` in the parent.
    pub fn role() -> Option<String> {
        env::var(ROLE).ok()
    }

    /// Runs this case again in another process, on this database.
    pub fn child(&self, role: &str) -> Output {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", &self.case]).env(ROLE, role).env(PARENT_URL, &self.url).output().unwrap()
    }

    /// Gives what the child printed to standard error.
    #[track_caller]
    pub fn run_child(&self, role: &str) -> String {
        let output = self.child(role);
        assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// The usual call.
    pub fn pay(&self, conn: &mut Conn, key: &str) -> Reply {
        self.call(conn, &pay(), Identity::new(key))
    }

    pub fn call(&self, conn: &mut Conn, operation: &Operation<Reply>, identity: Identity) -> Reply {
        conn.run(operation, identity, |conn, _| self.write(conn))
    }

    /// The usual body: it counts a run, and writes a row.
    pub fn write(&self, conn: &mut Conn) -> Reply {
        wait(self.write_async(conn))
    }

    pub async fn write_async(&self, conn: &mut Conn) -> Reply {
        let run = self.runs.fetch_add(1, Ordering::Relaxed) + 1;
        conn.send(&format!("INSERT INTO effects VALUES ({run})")).await?;
        Ok(run.into())
    }

    /// How often the usual body was entered.
    pub fn runs(&self) -> i64 {
        self.runs.load(Ordering::Relaxed)
    }

    /// How many of its rows are committed.
    pub fn rows(&self) -> i64 {
        self.count("effects")
    }

    pub fn tally(&self) -> Tally {
        Tally { runs: self.runs(), rows: self.rows(), records: self.records() }
    }

    /// The rows of the table, without idem's own notes.
    pub fn records(&self) -> i64 {
        self.count("idem_keys WHERE scope <> ''")
    }

    #[track_caller]
    pub fn count(&self, rows: &str) -> i64 {
        self.observer.lock().unwrap().number(&self.in_store(&format!("SELECT count(*) AS n FROM {rows}")))
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) {
        self.observer.lock().unwrap().sql(&self.in_store(sql));
        variant::empty_cache();
    }

    fn in_store(&self, sql: &str) -> String {
        let quote = self.server().choose('"', '"', '`');
        let Some(table) = variant::CURRENT.get().table else { return sql.into() };
        let beside = |sql: String, name| sql.replace(name, &format!("{quote}{name}_{table}{quote}"));
        let sql = [
            "idem_runs",
            "idem_steps",
            "idem_outbox",
            "idem_held",
            "idem_leases",
            "idem_queues",
            "idem_relay",
            "idem_signals",
            "idem_waits",
            "idem_wakes",
        ]
        .into_iter()
        .fold(sql.into(), beside);
        sql.replace("idem_keys", &format!("{quote}{table}{quote}"))
    }

    /// Whether the connection is usable after a body's panic. A batch catches that, and so can wait for its rollback.
    pub fn survives_a_panic(&self, conn: &mut Conn) -> bool {
        !conn.is_async() || self.has(Capability::SurvivesCancellation) || variant::CURRENT.get().is_batched
    }

    /// A log of statements cannot record a write under READ COMMITTED.
    pub fn can_write_at(level: Isolation) -> bool {
        level != Isolation::ReadCommitted || !variant::CURRENT.get().session.contains("binlog_format")
    }

    /// For SQL that waits for a lock on SQLite, where other writers are at work.
    pub fn wait_for_locks(&self) {
        self.observer.lock().unwrap().sql_if_any(self.server().choose("PRAGMA busy_timeout = 60000", "", ""));
    }

    pub fn expire_all(&self) {
        self.sql("UPDATE idem_keys SET expires_at = created_at WHERE scope <> ''");
    }

    /// Ends a connection's session from outside.
    pub fn kill(&self, conn: &mut Conn) {
        self.sql(&self.server().kill(conn.number(self.server().session_id())));
        while conn.execute("SELECT 1").is_ok() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn install(conn: &mut Conn) {
    match layout() {
        Layout::OneServer => {}
        Layout::Partitioned => conn.sql(&layout().tenants_table("tenants", "text")),
        Layout::CitusByTenant => {
            conn.sql(&layout().tenants_table("tenants", "text"));
            conn.sql("SELECT create_distributed_table('effects', 'run', shard_count => 2)");
        }
        Layout::CitusBySchema => conn.sql("SELECT citus_schema_distribute(current_schema()::regnamespace)"),
    }
    conn.install().unwrap();
    if layout() == Layout::Partitioned {
        conn.sql(&idem_tests::partitioned("idem_keys", "tenant"));
    }
}

fn connect(driver: &Driver, url: &str) -> Box<Conn> {
    let mut conn = (driver.connect)(url);
    if driver.server == Server::Sqlite {
        // The first statement reads the schema, which another connection may be changing.
        while conn.execute("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON").is_err() {}
    }
    conn
}

impl Drop for Db {
    fn drop(&mut self) {
        // After a failure, a transaction may still hold the tables.
        if let Home::Schema(schema) = &self.home
            && !thread::panicking()
        {
            self.sql(&self.server().drop_schema(schema));
        }
    }
}
