//! A single call's use of its store's cache: it asks before each round, and tells the cache afterwards.
//!
//! If the cache is a gate, duplicates wait on a marker while one call asks the database:
//! 1. The call that finds no entry sets the marker, and asks.
//! 2. It then replaces the marker with the record, removes it, or flags it if the database answered "in flight".
//! 3. When a marker goes or expires, one duplicate sets the next and asks.
//!
//! A crash may leave a marker behind. So a duplicate fails with `InFlight` only on a flagged marker that was set after its
//! own `wait` had ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::cache_entry::Marker;
use idem_core::retry::Backoff;
use idem_core::{ErrorKind, random};

use super::call::{CallState, Spec, Stage};
use crate::cache::attached::{Found, MARKER_TTL, PoolCache};
use crate::context::CallContext;
use crate::driver::mode::Mode;
use crate::driver::pool_id::PoolId;
use crate::error::Error;
use crate::keys::schema;
use crate::store::Store;
use crate::transaction::state::Transaction;
use crate::warnings::{OncePerOperation, warn};

/// How long a call waits for one marker to go, and how long it stays at the gate once its `wait` has passed.
const MAX_DELAY: Duration = MARKER_TTL.checked_add(Duration::from_millis(250)).unwrap();

pub(super) struct CacheVisit {
    pub(super) cache: Arc<PoolCache>,
    started: Instant,
    /// When the database was last asked. A record's age in the cache counts from then.
    pub(super) asked_at: Instant,
    /// The cache key and the token of the marker that this call has set, until the database has answered.
    own_marker: Option<(String, i64)>,
    is_unusable: bool,
}

impl CacheVisit {
    /// `None` unless this is a single call with a key. A run of steps uses the cache in its own way.
    pub(super) fn start(spec: &Spec, calls: &[CallState], pool: Option<PoolId>) -> Option<Self> {
        if spec.options.has_steps || !matches!(calls, [CallState { record: Some(_), .. }]) {
            return None;
        }
        let now = Instant::now();
        Some(Self {
            cache: cache_for(spec, pool)?,
            started: now,
            asked_at: now,
            own_marker: None,
            is_unusable: false,
        })
    }

    /// Answers the call, or returns once it is its turn to ask the database.
    pub(super) async fn ask(&mut self, mode: Mode, spec: &Spec, call: &mut CallState) {
        let Some(record) = call.record.as_ref().filter(|_| !self.is_unusable) else { return };
        let Some(key) = self.cache.key(&record.address) else { return };
        let token = self.cache.cache.is_gate().then(random::positive).and_then(Result::ok);
        let mut backoff = Backoff::new(Duration::MAX);
        let mut last = None;
        let mut when_overdue = None;
        let answer = loop {
            let own = token.map(|token| Marker { token, is_in_flight: false });
            let marker = match self.cache.get(mode, &key, record, own).await {
                Found::Replay(stored) => break Some(Ok(stored)),
                Found::Marker(marker) => marker,
                Found::Nothing => {
                    self.own_marker = token.map(|token| (key, token));
                    break None;
                }
                Found::Unusable => {
                    self.is_unusable = true;
                    break None;
                }
            };
            let overdue = self.started.elapsed().checked_sub(spec.options.wait);
            // Only a marker that was set after `wait` ended proves that the other call ran for all of `wait`.
            if overdue.is_some()
                && marker.token != *when_overdue.get_or_insert(marker.token)
                && marker.is_in_flight
            {
                break Some(Err(Error::of(ErrorKind::InFlight)));
            }
            last.take_if(|(token, _)| *token != marker.token);
            let (_, since) = last.get_or_insert_with(|| (marker.token, Instant::now()));
            if since.elapsed().max(overdue.unwrap_or_default()) >= MAX_DELAY {
                self.is_unusable = true;
                break None;
            }
            mode.pause(backoff.next_pause()).await;
        };
        match answer {
            Some(answer) => call.answer_with(answer),
            // The time at the gate counts towards `wait`.
            None if last.is_some() => call.retry(spec).started_at(self.started),
            None => {}
        }
    }

    /// Caches the record that the round has committed or found. Otherwise flags or removes the call's marker.
    pub(super) async fn tell(&mut self, mode: Mode, spec: &Spec, call: &mut CallState) {
        let own_marker = self.own_marker.take();
        let max_age = spec.store.cache_max_age.saturating_sub(self.asked_at.elapsed());
        if let (Some(record), Some(committed)) = (&call.record, call.committed.take())
            && self.cache.set(mode, record, &committed, self.started, max_age).await
        {
            return;
        }
        let Some((key, token)) = own_marker else { return };
        let is_in_flight = match call.stage {
            Stage::Waiting(_) => call.retry(spec).has_rival(),
            _ => call.error().is_some_and(|error| error.kind() == ErrorKind::InFlight),
        };
        if is_in_flight {
            self.cache.set_marker(mode, &key, Marker { token, is_in_flight }).await;
        } else {
            self.cache.remove_marker(mode, &key).await;
        }
    }
}

/// The store's cache, if idem knows without a connection which table the call would reach.
pub(crate) fn cache_for(spec: &Spec, pool: Option<PoolId>) -> Option<Arc<PoolCache>> {
    static WARNED: OncePerOperation = OncePerOperation::new();
    // Inside another call's body, a `Joined` pool would lend a connection that is in a transaction.
    let cache = spec.store.cache.as_ref().filter(|_| CallContext::current().is_empty())?;
    if pool.is_none() && WARNED.is_first(&spec.name.text) {
        warn(&format!(
            "{}: the store's cache is not used, as idem cannot tell which table a call would reach. Give it `pool`, \
             with deadpool's pool or a `Joined` one.",
            spec.name.text
        ));
    }
    Some(cache.of_pool(pool?))
}

/// Has the cache learn which table its pool reaches, if that is due. No transaction may be open.
pub(crate) async fn check_table_id(
    tx: &mut Transaction<'_>,
    store: &Store,
    cache: &PoolCache,
) -> Result<(), Error> {
    if cache.needs_table_id() {
        cache.set_table_id(schema::table_id(tx, store.valid_table()?).await?);
    }
    Ok(())
}
