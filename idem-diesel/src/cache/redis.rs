//! A cache in Redis, which is also a gate for duplicates.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

#[cfg(feature = "tokio")]
use futures_util::future::{BoxFuture, FutureExt, Shared};
use redis::{Client, Cmd, Connection, FromRedisValue, RedisError, RedisResult, Value, cmd};

use super::interface::{Answer, Cache, Request};
use crate::driver::interface::block_on;
use crate::driver::mode::Mode;
use crate::warnings::{OncePerOperation, warn};

/// How long calls go straight to the database after Redis has failed.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A handshake takes several round trips, so it goes on in the background for longer than any call waits.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IDLE_CONNECTIONS: usize = 32;

/// A [`Cache`] in Redis 7 or later, which all nodes share. Duplicates of a running call wait on it, and not on the pool.
///
/// It connects when it is first used, and again after a failure. Clones share their connections. It needs one primary
/// server: a Cluster node, a Sentinel or a replica is named on standard error, and calls go to the database.
///
/// ```
/// use idem_diesel::{RedisCache, Store};
///
/// let store = Store::new().cache(RedisCache::new(redis::Client::open("redis://127.0.0.1:6379")?));
/// # Ok::<(), redis::RedisError>(())
/// ```
#[derive(Clone)]
pub struct RedisCache {
    client: Client,
    prefix: String,
    timeout: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    #[cfg(feature = "tokio")]
    shared: Option<Connecting>,
    failed_at: Option<Instant>,
}

#[cfg(feature = "tokio")]
type Connecting = Shared<BoxFuture<'static, RedisResult<redis::aio::MultiplexedConnection>>>;

impl RedisCache {
    /// A cache on this client's server.
    pub fn new(client: Client) -> Self {
        Self { client, prefix: String::new(), timeout: Duration::from_millis(100), state: Arc::default() }
    }

    /// Puts this before every key.
    #[must_use]
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// How long a call waits for Redis, before it goes on to the database. The default is 100 ms.
    ///
    /// After a failure, calls leave Redis alone for a second.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.max(Duration::from_millis(1));
        self
    }

    async fn answer(&self, mode: Mode, request: Request<'_>) -> Answer {
        // A removal is always tried, as it keeps a forgotten record from being replayed.
        let is_removal = matches!(request, Request::Remove { .. } | Request::RemoveAll { .. });
        if !is_removal && self.is_paused() {
            return Err("Redis has failed within the last second".into());
        }
        let mut answer = self.carry_out(mode, request).await;
        // An idle timeout may have closed the connections, so a removal gets a second try on a new one.
        if is_removal && answer.is_err() {
            answer = self.carry_out(mode, request).await;
        }
        if answer.as_ref().is_err_and(|error| !is_bad_entry(error)) {
            self.state().failed_at = Some(Instant::now());
        }
        Ok(answer?)
    }

    async fn carry_out(&self, mode: Mode, request: Request<'_>) -> RedisResult<Option<Vec<u8>>> {
        let on = |name: &str, key: &str| cmd(name).arg([&self.prefix, key].concat()).take();
        let millis = |ttl: Duration| u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX);
        match request {
            Request::Get { key, marker: None } => return self.query(mode, on("GET", key)).await,
            Request::Get { key, marker: Some((marker, ttl)) } => {
                return self
                    .query(mode, on("SET", key).arg(marker).arg(&["NX", "GET", "PX"]).arg(millis(ttl)).take())
                    .await;
            }
            // An async call does not wait for this. Later commands follow it on the same connection.
            Request::Set { key, value, ttl } => {
                let set = on("SET", key)
                    .arg(value)
                    .arg("PX")
                    .arg(millis(ttl))
                    .set_no_response(mode != Mode::Sync)
                    .take();
                self.query::<Value>(mode, set).await?;
            }
            Request::Remove { key } => drop(self.query::<Value>(mode, on("UNLINK", key)).await?),
            Request::RemoveAll { prefix } => self.remove_all(mode, &[&self.prefix, prefix].concat()).await?,
        }
        Ok(None)
    }

    async fn remove_all(&self, mode: Mode, prefix: &str) -> RedisResult<()> {
        let pattern: String = prefix.chars().flat_map(|character| ['\\', character]).chain(['*']).collect();
        let mut cursor = 0_u64;
        loop {
            let scan = cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000).take();
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = self.query(mode, scan).await?;
            if !keys.is_empty() {
                self.query::<Value>(mode, cmd("UNLINK").arg(keys).take()).await?;
            }
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    #[cfg_attr(not(feature = "tokio"), allow(clippy::unused_async))]
    async fn query<T: FromRedisValue>(&self, mode: Mode, command: Cmd) -> RedisResult<T> {
        match mode {
            Mode::Sync => self.query_blocking(&command),
            #[cfg(feature = "tokio")]
            Mode::Async => {
                let conn = tokio::time::timeout(self.timeout, self.connecting()).await.map_err(timed_out)?;
                let answer = async {
                    tokio::time::timeout(self.timeout, command.query_async(&mut conn?))
                        .await
                        .map_err(timed_out)?
                };
                answer.await.inspect_err(|error| self.note_failure(error))
            }
        }
    }

    fn query_blocking<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        let idle = self.state().idle.pop();
        let mut conn = idle.map_or_else(|| self.connect(), Ok)?;
        let answer = command.query(&mut conn).inspect_err(|error| self.note_failure(error))?;
        self.keep_idle(conn);
        Ok(answer)
    }

    /// A connection that comes too late for this call is kept for a later one.
    fn connect(&self) -> RedisResult<Connection> {
        // With no buffer, either this call receives the connection or `send` hands it back, so it is never lost.
        let (sender, receiver) = mpsc::sync_channel(0);
        let cache = self.clone();
        thread::Builder::new().name("idem-redis".into()).spawn(move || {
            let opened = cache.open().inspect_err(report);
            if let Err(mpsc::SendError(Ok(conn))) = sender.send(opened) {
                cache.keep_idle(conn);
            }
        })?;
        receiver.recv_timeout(self.timeout).map_err(timed_out)?
    }

    fn open(&self) -> RedisResult<Connection> {
        let conn = self.client.get_connection_with_timeout(CONNECT_TIMEOUT.max(self.timeout))?;
        conn.set_read_timeout(Some(self.timeout))?;
        conn.set_write_timeout(Some(self.timeout))?;
        Ok(conn)
    }

    fn keep_idle(&self, conn: Connection) {
        let mut state = self.state();
        if state.idle.len() < MAX_IDLE_CONNECTIONS {
            state.idle.push(conn);
        }
    }

    /// The connection that async calls share. A task finishes its handshake if they stop waiting.
    #[cfg(feature = "tokio")]
    fn connecting(&self) -> Connecting {
        let start = || {
            let client = self.client.clone();
            let config = redis::AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT.max(self.timeout)))
                .set_response_timeout(None);
            let connect = async move { client.get_multiplexed_async_connection_with_config(&config).await };
            let connecting = connect.boxed().shared();
            tokio::spawn(connecting.clone());
            connecting
        };
        self.state().shared.get_or_insert_with(start).clone()
    }

    /// Closes all connections, as what broke one has usually broken the others.
    fn note_failure(&self, error: &RedisError) {
        if !is_bad_entry(error) {
            report(error);
            let mut state = self.state();
            *state = State { failed_at: state.failed_at, ..State::default() };
        }
    }

    fn is_paused(&self) -> bool {
        self.state().failed_at.is_some_and(|failed_at| failed_at.elapsed() < PAUSE_AFTER_FAILURE)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A value of another type is one bad entry, and says nothing of the server.
fn is_bad_entry(error: &RedisError) -> bool {
    error.code() == Some("WRONGTYPE")
}

fn timed_out(_: impl std::error::Error) -> RedisError {
    io::Error::from(io::ErrorKind::TimedOut).into()
}

/// Warns once for each cause. Calls succeed without the cache, so nothing else would show the failure.
fn report(error: &RedisError) {
    static WARNED: OncePerOperation = OncePerOperation::new();
    let detail = error.detail().unwrap_or_default();
    let cause = match error.code() {
        Some("MOVED" | "ASK" | "CLUSTERDOWN" | "CROSSSLOT") => {
            "it is a node of Redis Cluster, which `RedisCache` does not support".into()
        }
        Some("READONLY") => "it is a replica; give `RedisCache` an address that follows the primary".into(),
        Some("ERR") if detail.starts_with("unknown command") => {
            "it has no `SET`, as a Sentinel has none; give `RedisCache` an address that follows the primary"
                .into()
        }
        Some("ERR") if detail.starts_with("syntax error") => "`RedisCache` needs Redis 7 or later".into(),
        // The server's own words may quote a command.
        Some(code) => format!("it has answered {code}"),
        None if error.is_timeout() => "it has not answered within `RedisCache::timeout`".into(),
        None => error.to_string(),
    };
    if WARNED.is_first(&cause) {
        warn(&format!("calls go to the database while Redis cannot be used: {cause}"));
    }
}

impl Cache for RedisCache {
    fn send(&self, request: Request<'_>) -> Answer {
        block_on(self.answer(Mode::Sync, request))
    }

    #[cfg(feature = "tokio")]
    fn send_async<'a>(&'a self, request: Request<'a>) -> crate::driver::interface::BoxFuture<'a, Answer> {
        Box::pin(self.answer(Mode::Async, request))
    }

    fn is_gate(&self) -> bool {
        true
    }
}

// The client would show its password.
impl fmt::Debug for RedisCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisCache").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
