//! Purging in the background.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::deletes::delete_all;
use crate::driver::interface::{BoxFuture, block_on};
#[cfg(feature = "tokio")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
use crate::error::Error;
use crate::keys::params::Selection;
use crate::store::Store;
#[cfg(feature = "tokio")]
use crate::transaction::dyn_pool::AsyncDynPool;
use crate::transaction::dyn_pool::{DynPool, SyncDynPool};
use crate::worker::handle::{self, handles};
use crate::worker::run::{Turn, Work, print_failure};
use crate::worker::signal::Signal;

/// Purges expired records in the background: once at its start, and then at an interval.
///
/// Every process may run one.
///
/// ```
/// # use diesel::{prelude::*, r2d2};
/// use std::time::Duration;
///
/// # let pool = r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::<SqliteConnection>::new(":memory:"))?;
/// # idem_diesel::install(&mut pool.get()?)?;
/// let reaper = idem_diesel::Reaper::new()
///     .interval(Duration::from_secs(300))
///     .on_sweep(|swept| println!("purged: {swept:?}"))
///     .spawn(pool.clone())?;
/// reaper.stop();
///
/// assert_eq!(idem_diesel::Reaper::new().run_once(&pool)?, 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Reaper {
    stores: Box<dyn Fn() -> Vec<Store> + Send>,
    interval: Duration,
    batch_size: u32,
    on_sweep: Box<dyn FnMut(Result<u64, Error>) + Send>,
}

impl Reaper {
    /// A reaper that sweeps every minute, 1,000 records to a transaction.
    pub fn new() -> Self {
        Self {
            stores: Box::new(|| vec![Store::new()]),
            interval: Duration::from_secs(60),
            batch_size: 1000,
            on_sweep: Box::new(|swept| {
                swept.err().iter().for_each(|error| print_failure("reaper could not purge", error));
            }),
        }
    }

    /// Purges this store, in place of the default one.
    pub fn store(self, store: impl Into<Store>) -> Self {
        let store = store.into();
        self.stores(move || vec![store.clone()])
    }

    /// Purges many stores, as with a schema for each tenant. `list` runs before each sweep, so its answer may change. A
    /// store that fails holds up no other.
    ///
    /// ```
    /// use idem_diesel::{Reaper, Store};
    ///
    /// let tenants = ["north", "south"];
    /// let reaper = Reaper::new().stores(move || tenants.map(|name| Store::new().table(format!("{name}.idem_keys"))));
    /// ```
    pub fn stores<I: IntoIterator<Item = Store>>(mut self, list: impl Fn() -> I + Send + 'static) -> Self {
        self.stores = Box::new(move || list().into_iter().collect());
        self
    }

    /// Sets the pause between two sweeps.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Sets how many records one transaction deletes.
    pub fn batch_size(mut self, batch_size: u32) -> Self {
        self.batch_size = batch_size;
        self
    }

    /// Sets a callback that runs after each sweep of a store, with the number of deleted records or the error. The reaper carries
    /// on either way. Without a callback, it prints each error to standard error.
    pub fn on_sweep(mut self, report: impl FnMut(Result<u64, Error>) + Send + 'static) -> Self {
        self.on_sweep = Box::new(report);
        self
    }

    /// Sweeps once, and returns the number of deleted records. If stores fail, it returns the first one's error.
    pub fn run_once(&self, pool: &(impl Pool + Sync)) -> Result<u64, Error> {
        block_on(sweep_all(&SyncDynPool(pool), (self.stores)(), self.batch_size))
    }

    /// Like [`run_once`](Self::run_once), on an async pool.
    #[cfg(feature = "tokio")]
    pub fn run_once_async<'a, P: AsyncPool>(
        &self,
        pool: &'a P,
    ) -> impl Future<Output = Result<u64, Error>> + use<'a, P> {
        // An `async fn` would hold `&self`, which is not `Send`.
        let (stores, batch_size) = ((self.stores)(), self.batch_size);
        async move { sweep_all(&AsyncDynPool(pool), stores, batch_size).await }
    }

    /// Starts a thread of its own.
    pub fn spawn(self, pool: impl Pool + Send + 'static) -> std::io::Result<ReaperHandle> {
        handle::Thread::spawn("idem-reaper", self, pool).map(ReaperHandle)
    }

    /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
    #[cfg(feature = "tokio")]
    pub fn spawn_async(self, pool: impl AsyncPool + Send + 'static) -> AsyncReaperHandle {
        AsyncReaperHandle(handle::Task::spawn(self, pool))
    }

    fn report(&mut self, swept: Result<u64, Error>) {
        #[cfg(feature = "tracing")]
        match &swept {
            Ok(records) => tracing::debug!(target: "idem", records, "purged"),
            Err(error) => tracing::warn!(target: "idem", error = ?error.kind(), "purge failed"),
        }
        #[cfg(feature = "metrics")]
        match &swept {
            Ok(records) => metrics::counter!("idem_purged_total").increment(*records),
            Err(_) => metrics::counter!("idem_purge_failures_total").increment(1),
        }
        (self.on_sweep)(swept);
    }
}

impl Work for Reaper {
    fn turn<'a>(&'a mut self, pool: &'a dyn DynPool, signal: &'a Arc<Signal>) -> BoxFuture<'a, Turn> {
        Box::pin(async move {
            for store in &(self.stores)() {
                let swept = sweep(pool, store, self.batch_size, signal).await;
                self.report(swept);
                if signal.is_stopped() {
                    break;
                }
            }
            Turn { pause: self.interval, is_idle: true }
        })
    }
}

async fn sweep(pool: &dyn DynPool, store: &Store, batch_size: u32, signal: &Signal) -> Result<u64, Error> {
    let should_stop = &|| signal.is_stopped();
    pool.with(|mut tx, _| {
        Box::pin(async move { delete_all(&mut tx, store, Selection::Expired, batch_size, should_stop).await })
    })
    .await
}

async fn sweep_all(pool: &dyn DynPool, stores: Vec<Store>, batch_size: u32) -> Result<u64, Error> {
    let mut counts = Vec::with_capacity(stores.len());
    for store in &stores {
        counts.push(sweep(pool, store, batch_size, &Signal::default()).await);
    }
    counts.into_iter().sum()
}

impl Default for Reaper {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Reaper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reaper")
            .field("interval", &self.interval)
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}

handles!("reaper", ReaperHandle, AsyncReaperHandle, "the batch that it is deleting");
