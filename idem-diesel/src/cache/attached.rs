//! A cache as one store uses it: which table each pool's entries belong to, and what may go in.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use idem_core::address::Address;
use idem_core::cache_entry::{self, Entry, Marker};
use idem_core::new_record::NewRecord;
use idem_core::record::{self, FoundRecord, Stored};

use super::interface::{Answer, Cache, Request};
use crate::driver::mode::Mode;
use crate::driver::pool_id::PoolId;

/// How long a marker keeps duplicates from the database. This bounds how long a crash can delay a retry.
pub(crate) const MARKER_TTL: Duration = Duration::from_secs(1);

/// A hit takes no connection, so the store has to remember which table each pool reaches. It asks the database at a
/// pool's first call, and then at an interval. If the answer changes, that pool does without the cache for a while.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_CHANGE: Duration = Duration::from_secs(300);

pub(crate) struct AttachedCache {
    pub(crate) cache: Arc<dyn Cache>,
    /// By `PoolId::address`.
    pools: Mutex<BTreeMap<usize, Arc<PoolCache>>>,
}

/// The cache, for the calls on one pool.
pub(crate) struct PoolCache {
    pub(crate) cache: Arc<dyn Cache>,
    table: Mutex<KnownTable>,
    _pool: PoolId,
}

#[derive(Default)]
struct KnownTable {
    id: Option<i64>,
    checked_at: Option<Instant>,
    changed_at: Option<Instant>,
}

/// What a cache has for a call.
pub(crate) enum Found {
    Replay(Stored),
    /// Another call's marker.
    Marker(Marker),
    /// Nothing. The marker that was sent, if any, is now there.
    Nothing,
    /// Nothing that helps. The database has to answer.
    Unusable,
}

impl AttachedCache {
    pub(crate) fn new(cache: Arc<dyn Cache>) -> Self {
        Self { cache, pools: Mutex::default() }
    }

    pub(crate) fn of_pool(&self, pool: PoolId) -> Arc<PoolCache> {
        let mut pools = self.pools.lock().unwrap_or_else(PoisonError::into_inner);
        if !pools.contains_key(&pool.address) {
            // Nothing tells the store when a pool is dropped.
            pools.retain(|_, cache| {
                Arc::strong_count(cache) > 1 || cache.is_checked_within(PAUSE_AFTER_CHANGE)
            });
        }
        let entry = pools.entry(pool.address);
        entry
            .or_insert_with(|| {
                Arc::new(PoolCache { cache: self.cache.clone(), table: Mutex::default(), _pool: pool })
            })
            .clone()
    }

    pub(crate) async fn remove(&self, mode: Mode, table_id: i64, address: &Address) {
        drop(send(&*self.cache, mode, Request::Remove { key: &cache_entry::key(table_id, address) }).await);
    }

    pub(crate) async fn remove_scope(&self, mode: Mode, table_id: i64, scope: &str) {
        let prefix = &cache_entry::scope_prefix(table_id, scope);
        drop(send(&*self.cache, mode, Request::RemoveAll { prefix }).await);
    }
}

impl PoolCache {
    /// Whether a call that has a connection should ask for the table's id.
    pub(crate) fn needs_table_id(&self) -> bool {
        !self.is_checked_within(CHECK_INTERVAL)
    }

    fn is_checked_within(&self, interval: Duration) -> bool {
        self.table().checked_at.is_some_and(|at| at.elapsed() < interval)
    }

    /// Takes the result of `schema::table_id`.
    pub(crate) fn set_table_id(&self, id: Option<i64>) {
        let mut table = self.table();
        if std::mem::replace(&mut table.id, id).is_some_and(|earlier| Some(earlier) != id) {
            table.changed_at = Some(Instant::now());
            #[cfg(feature = "tracing")]
            tracing::warn!(target: "idem", "a pool has reached another table or server, so its cache is paused");
        }
        table.checked_at = Some(Instant::now());
    }

    /// The key of a record, or `None` while the cache must not be used.
    pub(crate) fn key(&self, address: &Address) -> Option<String> {
        let id = {
            let table = self.table();
            table.id.filter(|_| table.changed_at.is_none_or(|at| at.elapsed() >= PAUSE_AFTER_CHANGE))?
        };
        Some(cache_entry::key(id, address))
    }

    pub(crate) async fn get(
        &self,
        mode: Mode,
        key: &str,
        record: &NewRecord,
        marker: Option<Marker>,
    ) -> Found {
        let marker = marker.map(cache_entry::encode_marker);
        let request = Request::Get { key, marker: marker.as_deref().map(|marker| (marker, MARKER_TTL)) };
        let (found, outcome) = match self.send(mode, request).await {
            Err(_) => (Found::Unusable, "error"),
            Ok(None) => (Found::Nothing, "miss"),
            Ok(Some(bytes)) => match cache_entry::decode(key, &record.address, &bytes) {
                Some(Entry::Marker(marker)) => (Found::Marker(marker), "marker"),
                Some(Entry::Record(found)) if may_hold(record, &found) => match record.replay(found, false) {
                    Ok(Some(stored)) => (Found::Replay(stored), "hit"),
                    _ => (Found::Unusable, "miss"),
                },
                _ => (Found::Unusable, "miss"),
            },
        };
        count(outcome);
        found
    }

    /// Caches a committed record, whose `time_left` was measured no earlier than `read_at`. Returns whether it did.
    pub(crate) async fn set(
        &self,
        mode: Mode,
        record: &NewRecord,
        found: &FoundRecord,
        read_at: Instant,
        max_age: Duration,
    ) -> bool {
        let ttl = found.time_left.map_or(max_age, |left| left.saturating_sub(read_at.elapsed()).min(max_age));
        let is_kept = ttl >= Duration::from_millis(1) && may_hold(record, found);
        let Some(key) = self.key(&record.address).filter(|_| is_kept) else { return false };
        let value = cache_entry::encode_record(&key, &record.address, found, SystemTime::now() + ttl);
        drop(self.send(mode, Request::Set { key: &key, value: &value, ttl }).await);
        true
    }

    pub(crate) async fn set_marker(&self, mode: Mode, key: &str, marker: Marker) {
        let value = cache_entry::encode_marker(marker);
        drop(self.send(mode, Request::Set { key, value: &value, ttl: MARKER_TTL }).await);
    }

    pub(crate) async fn remove_marker(&self, mode: Mode, key: &str) {
        drop(self.send(mode, Request::Remove { key }).await);
    }

    async fn send(&self, mode: Mode, request: Request<'_>) -> Answer {
        send(&*self.cache, mode, request).await
    }

    fn table(&self) -> MutexGuard<'_, KnownTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg_attr(not(feature = "tokio"), allow(clippy::unused_async))]
async fn send(cache: &dyn Cache, mode: Mode, request: Request<'_>) -> Answer {
    match mode {
        Mode::Sync => cache.send(request),
        #[cfg(feature = "tokio")]
        Mode::Async => cache.send_async(request).await,
    }
}

/// Only finished records qualify. A store that encrypts neither caches nor trusts an unencrypted record.
fn may_hold(record: &NewRecord, found: &FoundRecord) -> bool {
    found.version >= record.version
        && record::kind(found.version, &found.kind).is_ok_and(record::holds_result)
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
fn count(outcome: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_cache_reads_total", "outcome" => outcome).increment(1);
}
