//! The loop. It gives each store a turn when that is due.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::signal::{Alarm, Signal, lock};
use crate::driver::interface::BoxFuture;
use crate::driver::table::Table;
use crate::error::Error;
use crate::store::Store;
use crate::transaction::dyn_pool::DynPool;

/// Up to this many stores are each polled once an interval. With more stores, idle ones are polled less often.
const FEW_STORES: usize = 8;
const MAX_IDLE_INTERVALS: u32 = 60;

/// A worker's work on one store.
pub(crate) trait Work: Send + 'static {
    const WORKER: &str;
    /// Whether `on_sweep` also hears of a turn that did nothing.
    const REPORTS_EVERY_TURN: bool = false;

    type Counts: Default + PartialEq + Send;

    /// Does what is due, and adds that to `counts`. Without `may_start`, it only continues work that is under way.
    fn turn<'a>(
        &'a mut self,
        pool: &'a dyn DynPool,
        may_start: bool,
        counts: &'a mut Self::Counts,
    ) -> BoxFuture<'a, Turn>;
}

pub(crate) struct Turn {
    /// How long until more work is due, if known.
    pub(crate) next: Option<Duration>,
    /// Whether nothing is due, and nothing is under way.
    pub(crate) is_idle: bool,
    pub(crate) result: Result<(), Error>,
}

/// What work on a store starts from.
pub(crate) struct Assignment {
    pub(crate) store: Store,
    pub(crate) alarm: Arc<Alarm>,
    /// `false` under `run_once`.
    pub(crate) is_spawned: bool,
}

pub(crate) type ListStores = Arc<Mutex<dyn FnMut() -> Vec<Store> + Send>>;
pub(crate) type OnSweep<T> = Arc<Mutex<dyn FnMut(Result<T, Error>) + Send>>;

pub(crate) struct Loop<W: Work> {
    assign: Box<dyn Fn(Assignment) -> W + Send>,
    list_stores: ListStores,
    listed_at: Option<Instant>,
    interval: Duration,
    /// By their tables. Stores whose table has no valid name share `None`.
    stores: BTreeMap<Option<Table>, OnStore<W>>,
    pub(super) signal: Arc<Signal>,
}

struct OnStore<W> {
    work: W,
    alarm: Arc<Alarm>,
    /// `None` is never, unless its alarm rings.
    due_at: Option<Instant>,
    busy_at: Instant,
    is_idle: bool,
    /// Whether it may start nothing new, as it is no longer listed, or `run_once` has failed on it.
    is_closed: bool,
}

impl<W: Work> Loop<W> {
    pub(crate) fn new(
        list_stores: ListStores,
        interval: Duration,
        assign: impl Fn(Assignment) -> W + Send + 'static,
    ) -> Self {
        let assign = Box::new(assign);
        Self {
            assign,
            list_stores,
            listed_at: None,
            interval,
            stores: BTreeMap::new(),
            signal: Arc::default(),
        }
    }

    /// Takes turns until every store is idle. Returns the first error, if any store had one.
    pub(crate) async fn run_once(mut self, pool: &dyn DynPool) -> Result<W::Counts, Error> {
        let mut counts = W::Counts::default();
        let mut result = Ok(());
        self.list_stores(false);
        while !self.stores.is_empty() {
            for store in self.stores.values_mut().filter(|store| store.is_due()) {
                let turn = store.work.turn(pool, !store.is_closed, &mut counts).await;
                store.note(&turn, self.interval);
                store.is_closed |= turn.result.is_err();
                result = result.and(observe::<W>(turn.result));
            }
            self.stores.retain(|_, store| !store.is_idle);
            if !self.stores.is_empty() {
                self.signal.pause(pool.mode(), self.pause()).await;
            }
        }
        result.map(|()| counts)
    }

    /// Takes turns until the signal is stopped and nothing is under way, or its deadline has come.
    pub(super) async fn run_until_stopped(mut self, pool: &dyn DynPool, on_sweep: &OnSweep<W::Counts>) {
        let mut is_first = true;
        loop {
            let is_last = self.signal.time_left().is_zero();
            if self.listed_at.is_none_or(|at| at.elapsed() >= self.interval) {
                self.list_stores(true);
            }
            let is_crowd = self.stores.len() > FEW_STORES;
            for store in self.stores.values_mut() {
                let is_stopped = self.signal.is_stopped();
                if !(std::mem::take(&mut is_first)
                    || if is_stopped { !store.is_idle } else { store.is_due() })
                {
                    continue;
                }
                let mut counts = W::Counts::default();
                let turn = store.work.turn(pool, !is_stopped && !store.is_closed, &mut counts).await;
                let has_done_any = counts != W::Counts::default();
                if has_done_any || !turn.is_idle {
                    store.busy_at = Instant::now();
                }
                let longest = self.interval.saturating_mul(if is_crowd { MAX_IDLE_INTERVALS } else { 1 });
                store.note(&turn, (store.busy_at.elapsed() / 4).clamp(self.interval, longest));
                if has_done_any || (W::REPORTS_EVERY_TURN && turn.result.is_ok()) {
                    report(on_sweep, Ok(counts));
                }
                if let Err(error) = observe::<W>(turn.result) {
                    report(on_sweep, Err(error));
                }
            }
            self.stores.retain(|_, store| !(store.is_closed && store.is_idle));
            if is_last || (self.signal.is_stopped() && self.stores.values().all(|store| store.is_idle)) {
                return;
            }
            let pause = self.pause().min(self.interval).min(self.signal.time_left());
            self.signal.pause(pool.mode(), pause).await;
        }
    }

    fn list_stores(&mut self, is_spawned: bool) {
        self.listed_at = Some(Instant::now());
        // If the closure panics, the work goes on with the stores that it has.
        let Ok(listed) = catch_unwind(AssertUnwindSafe(|| lock(&self.list_stores)())) else { return };
        self.stores.values_mut().for_each(|store| store.is_closed = true);
        for store in listed {
            let on_store = self.stores.entry(store.valid_table().ok().cloned()).or_insert_with(|| {
                let alarm = Alarm::new(self.signal.clone());
                let work = (self.assign)(Assignment { store, alarm: alarm.clone(), is_spawned });
                let now = Instant::now();
                OnStore { work, alarm, due_at: Some(now), busy_at: now, is_idle: true, is_closed: false }
            });
            on_store.is_closed = false;
        }
    }

    fn pause(&self) -> Duration {
        let next = self.stores.values().filter_map(|store| store.due_at).min();
        next.map_or(Duration::MAX, |next| next.saturating_duration_since(Instant::now()))
    }
}

impl<W> OnStore<W> {
    fn is_due(&self) -> bool {
        self.alarm.take_ring() || self.due_at.is_some_and(|at| at <= Instant::now())
    }

    fn note(&mut self, turn: &Turn, longest_pause: Duration) {
        self.is_idle = turn.is_idle;
        self.due_at = Instant::now().checked_add(turn.next.unwrap_or(Duration::MAX).min(longest_pause));
    }
}

/// A callback that panics must not end the work.
fn report<T>(on_sweep: &OnSweep<T>, swept: Result<T, Error>) {
    drop(catch_unwind(AssertUnwindSafe(|| lock(on_sweep)(swept))));
}

#[cfg_attr(not(feature = "tracing"), allow(unused_variables, clippy::extra_unused_type_parameters))]
fn observe<W: Work>(result: Result<(), Error>) -> Result<(), Error> {
    if let Err(error) = &result {
        #[cfg(feature = "tracing")]
        tracing::warn!(target: "idem", worker = W::WORKER, error = ?error.kind(), "background work failed");
        #[cfg(feature = "metrics")]
        metrics::counter!("idem_worker_failures_total", "worker" => W::WORKER).increment(1);
    }
    result
}
