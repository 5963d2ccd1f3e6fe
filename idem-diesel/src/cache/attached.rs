//! A cache as one store uses it: which table its entries belong to, and what may go in.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use idem_core::address::Address;
use idem_core::cache_entry::{self, Entry, Marker};
use idem_core::new_record::NewRecord;
use idem_core::record::{self, FoundRecord, Stored};

use super::interface::{Answer, Cache, Request};
use crate::driver::mode::Mode;

/// How long a marker keeps duplicates from the database, and so the most that a crash can delay a retry.
pub(crate) const MARKER_TTL: Duration = Duration::from_secs(1);

/// A hit takes no connection, so the store has to remember which table it is for. It asks the database at each of its
/// first calls there, and then at an interval. If the answer changes, it does without the cache for a while.
const FIRST_CHECKS: u32 = 16;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const PAUSE_AFTER_CHANGE: Duration = Duration::from_secs(300);

pub(crate) struct AttachedCache {
    pub(crate) cache: Arc<dyn Cache>,
    table: Mutex<KnownTable>,
    /// Stands for a database in memory, which has no id of its own.
    own_id: i64,
}

#[derive(Default)]
struct KnownTable {
    id: Option<i64>,
    checks: u32,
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
        Self { cache, table: Mutex::default(), own_id: idem_core::random::positive().unwrap_or_default() }
    }

    /// Whether a call that has a connection should ask for the table's id.
    pub(crate) fn needs_table_id(&self) -> bool {
        let table = self.table();
        table.checks < FIRST_CHECKS || table.checked_at.is_none_or(|at| at.elapsed() >= CHECK_INTERVAL)
    }

    /// Takes what `schema::table_id` gave, and returns the id that entries have.
    pub(crate) fn set_table_id(&self, id: Option<i64>) -> i64 {
        let (id, mut table) = (id.unwrap_or(self.own_id), self.table());
        if table.id.replace(id).is_some_and(|earlier| earlier != id) {
            table.changed_at = Some(Instant::now());
            #[cfg(feature = "tracing")]
            tracing::warn!(target: "idem", "a store with a cache has reached another table, so its cache is paused");
        }
        (table.checks, table.checked_at) = (table.checks.saturating_add(1), Some(Instant::now()));
        id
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

    /// Keeps a record that has committed. Its `time_left` was true at `read_at` or later. Returns whether it was kept.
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

    pub(crate) async fn remove(&self, mode: Mode, key: &str) {
        drop(self.send(mode, Request::Remove { key }).await);
    }

    pub(crate) async fn remove_all(&self, mode: Mode, prefix: &str) {
        drop(self.send(mode, Request::RemoveAll { prefix }).await);
    }

    #[cfg_attr(not(feature = "tokio"), allow(clippy::unused_async))]
    async fn send(&self, mode: Mode, request: Request<'_>) -> Answer {
        match mode {
            Mode::Sync => self.cache.send(request),
            #[cfg(feature = "tokio")]
            Mode::Async => self.cache.send_async(request).await,
        }
    }

    fn table(&self) -> MutexGuard<'_, KnownTable> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A store that encrypts puts nothing in its cache in clear, and trusts nothing there that is.
fn may_hold(record: &NewRecord, found: &FoundRecord) -> bool {
    found.version >= record.version
        && record::kind(found.version, &found.kind).is_ok_and(record::holds_result)
}

#[cfg_attr(not(feature = "metrics"), allow(unused_variables))]
fn count(outcome: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_cache_reads_total", "outcome" => outcome).increment(1);
}
