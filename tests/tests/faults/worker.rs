//! A worker process. It reads one request a line, and writes one answer a line.

use std::path::PathBuf;
use std::process::{self, Command, ExitCode};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, io};

use anyhow::Result;
use diesel::connection::{CacheSize, InstrumentationEvent};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use idem_diesel::__private::PoolId;
use idem_diesel::{Error, Keyring, MemoryCache, Outcome, RedisCache, Store, idempotent};
use idem_tests::lone_pool::LonePool;
use serde::{Deserialize, Serialize};

use crate::database::Kind;
use crate::history::{Answer, Failure, Transfer};
use crate::layout::Layout;

pub const VARIABLE: &str = "IDEM_WORKER";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[allow(clippy::struct_excessive_bools)]
pub struct Config {
    pub kind: Kind,
    pub url: String,
    pub layout: Layout,
    pub is_async: bool,
    /// What each new connection runs first.
    pub setup: Option<String>,
    pub caches_statements: bool,
    /// The wrong protocol, for the checker to catch.
    pub commits_the_claim: bool,
    pub cache: Option<Cache>,
    pub is_encrypted: bool,
    /// The folder in which the payment provider keeps its charges. With one, a transfer is a run of steps.
    pub provider: Option<PathBuf>,
    /// The folder in which a broker keeps its deliveries. With one, the worker is a relay.
    pub broker: Option<PathBuf>,
    /// The worker of another release.
    pub program: Option<PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Cache {
    Memory,
    /// Its URL.
    Redis(String),
}

/// The cache of the scenario that is running.
pub static CACHE: Mutex<Option<Cache>> = Mutex::new(None);

impl Config {
    pub fn new(kind: Kind, url: &str) -> Self {
        Self {
            kind,
            url: url.into(),
            layout: Layout::current(),
            is_async: false,
            setup: None,
            caches_statements: true,
            commits_the_claim: false,
            cache: CACHE.lock().unwrap().clone(),
            is_encrypted: false,
            provider: None,
            broker: None,
            program: None,
        }
    }

    fn store(&self) -> Result<Store> {
        let mut store = self.layout.store();
        if self.is_encrypted {
            store = store.encrypt(Keyring::new(&[7; 32])?);
        }
        Ok(match &self.cache {
            None => store,
            Some(Cache::Memory) => store.cache(MemoryCache::new(1 << 20)),
            Some(Cache::Redis(url)) => store.cache(RedisCache::new(redis::Client::open(&**url)?)),
        })
    }

    /// So many workers, every second one async.
    pub fn crew(&self, size: usize) -> Vec<Self> {
        (0..size).map(|index| Self { is_async: index % 2 == 1, ..self.clone() }).collect()
    }

    pub fn of_this_process() -> Result<Option<Self>> {
        Ok(env::var(VARIABLE).ok().map(|config| serde_json::from_str(&config)).transpose()?)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Request {
    pub key: i64,
    pub call: i64,
    pub mishap: Option<Mishap>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mishap {
    /// Abort at this step of the call. Each statement has two: before it is sent, and once it is answered.
    Abort(u32),
    /// Stop at the end of the body, until SIGCONT.
    Freeze,
}

static STEPS_LEFT: AtomicU32 = AtomicU32::new(u32::MAX);

#[allow(clippy::needless_pass_by_value, reason = "Diesel fixes the signature")]
fn count_step(event: InstrumentationEvent<'_>) {
    use InstrumentationEvent::{FinishQuery, StartQuery};
    if matches!(event, StartQuery { .. } | FinishQuery { .. }) && STEPS_LEFT.fetch_sub(1, SeqCst) == 0 {
        process::abort();
    }
}

fn statements(config: &Config, request: Request, transfer: Transfer) -> Vec<String> {
    // In one order, so that transfers do not deadlock.
    let mut changes = [(transfer.payer, -transfer.cents), (transfer.payee, transfer.cents)];
    changes.sort_unstable();
    let updates =
        changes.map(|(id, cents)| format!("UPDATE accounts SET balance = balance + {cents} WHERE id = {id}"));
    let insert = format!("INSERT INTO transfers VALUES ({}, {})", request.call, request.key);
    let commit = config.commits_the_claim.then(|| "COMMIT; BEGIN".into());
    commit.into_iter().chain([insert]).chain(updates).collect()
}

fn finish(request: Request) -> Outcome<i64> {
    if request.mishap == Some(Mishap::Freeze) {
        Command::new("kill").args(["-STOP", &process::id().to_string()]).status().expect("`kill` runs");
    }
    request.call.into()
}

type Session = Box<dyn FnMut(Request) -> Result<Outcome<i64>, Error>>;

macro_rules! session {
    ($config:ident, $url:expr, $conn:ty, $library:path, $simple:path, $wait:expr $(, $async:tt $await:tt)?) => {{
        use {$library as _, $simple as _};

        $($async)? fn work(conn: &mut $conn, config: &Config, request: Request, transfer: Transfer) -> Result<Outcome<i64>, Error> {
            for sql in statements(config, request, transfer) {
                conn.batch_execute(&sql)$(.$await)??;
            }
            Ok(finish(request))
        }

        #[idempotent(key = request.key, name = "transfer", request = transfer, store = store)]
        $($async)? fn call(conn: &mut $conn, config: &Config, store: &Store, request: Request, transfer: Transfer) -> Result<Outcome<i64>, Error> {
            work(conn, config, request, transfer)$(.$await)?
        }

        #[idempotent(key = request.key, scope = transfer.payer, name = "transfer", request = transfer, store = store)]
        $($async)? fn of_tenant(conn: &mut $conn, config: &Config, store: &Store, request: Request, transfer: Transfer) -> Result<Outcome<i64>, Error> {
            work(conn, config, request, transfer)$(.$await)?
        }

        #[idempotent(key = request.key, name = "transfer", request = transfer, store = store, pool = pool)]
        $($async)? fn cached(pool: &LonePool<$conn>, config: &Config, store: &Store, request: Request, transfer: Transfer, conn: &mut $conn) -> Result<Outcome<i64>, Error> {
            work(conn, config, request, transfer)$(.$await)?
        }

        let (config, mut conn) = ($config.clone(), $wait(<$conn>::establish($url))?);
        if let Some(setup) = &config.setup {
            $wait(conn.batch_execute(setup))?;
        }
        if !config.caches_statements {
            conn.set_prepared_statement_cache_size(CacheSize::Disabled);
        }
        conn.set_instrumentation(count_step);
        let store = config.store()?;
        let pool = LonePool::new(conn, PoolId::unique());
        Box::new(move |request| match (&config.cache, Transfer::of(request.key)) {
            (None, transfer) if config.layout.has_tenants() => $wait(of_tenant(&mut pool.conn(), &config, &store, request, transfer)),
            (None, transfer) => $wait(call(&mut pool.conn(), &config, &store, request, transfer)),
            (Some(_), transfer) => $wait(cached(&pool, &config, &store, request, transfer)),
        })
    }};
    ($config:ident, $url:expr, $sync:ty, $nonblocking:ty) => {
        if $config.is_async {
            session!($config, $url, $nonblocking, diesel_async::AsyncConnection, diesel_async::SimpleAsyncConnection, pollster::block_on, async await)
        } else {
            session!($config, $url, $sync, diesel::Connection, diesel::connection::SimpleConnection, std::convert::identity)
        }
    };
}

fn connect(config: &Config) -> Result<Session> {
    let (url, mariadb_url) = (&config.url, &config.url.replacen("mysql:", "mariadb:", 1));
    Ok(match config.kind {
        Kind::Sqlite => {
            session!(config, url, diesel::SqliteConnection, SyncConnectionWrapper<diesel::SqliteConnection>)
        }
        Kind::Postgres => session!(config, url, diesel::PgConnection, diesel_async::AsyncPgConnection),
        Kind::Mariadb => {
            session!(config, mariadb_url, diesel::MariadbConnection, diesel_async::AsyncMariadbConnection)
        }
        Kind::Mysql => session!(config, url, diesel::MysqlConnection, diesel_async::AsyncMysqlConnection),
    })
}

/// Says that it is ready with an empty line, and ends with its input.
pub fn serve(config: &Config) -> Result<ExitCode> {
    let mut session = connect(config);
    println!();
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        session = session.or_else(|_| connect(config));
        let answer = match &mut session {
            Ok(session) => answer(session, request),
            Err(error) => Answer::Failed(Failure {
                kind: "Unreachable".into(),
                is_final: false,
                text: error.to_string(),
            }),
        };
        // After any other error the connection stays in use, to show that it is sound.
        if answer.is("ConnectionLost") {
            session = connect(config);
        }
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(ExitCode::SUCCESS)
}

fn answer(session: &mut Session, request: Request) -> Answer {
    if let Some(Mishap::Abort(step)) = request.mishap {
        STEPS_LEFT.store(step, SeqCst);
    }
    let result = session(request);
    STEPS_LEFT.store(u32::MAX, SeqCst);
    match result {
        Ok(Outcome::Executed(call)) => Answer::Executed(call),
        Ok(Outcome::Replayed(call)) => Answer::Replayed(call),
        Err(error) => Answer::Failed(Failure {
            kind: format!("{:?}", error.kind()),
            is_final: error.operation().is_some() && !error.is_retryable(),
            text: format!("{error:?}"),
        }),
    }
}
