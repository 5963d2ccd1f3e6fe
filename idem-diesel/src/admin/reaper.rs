//! Purging in the background.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::deletes::delete_all;
use crate::driver::interface::BoxFuture;
#[cfg(feature = "async")]
use crate::driver::pool::AsyncPool;
use crate::driver::pool::Pool;
use crate::error::Error;
use crate::keys::params::Selection;
use crate::store::Store;
use crate::transaction::dyn_pool::DynPool;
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
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Reaper {
    stores: Box<dyn FnMut() -> Vec<Store> + Send>,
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
    pub fn stores<I: IntoIterator<Item = Store>>(
        mut self,
        mut list: impl FnMut() -> I + Send + 'static,
    ) -> Self {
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

    /// Starts a thread of its own.
    pub fn spawn(self, pool: impl Pool + Send + 'static) -> std::io::Result<ReaperHandle> {
        handle::Thread::spawn("idem-reaper", self, pool).map(ReaperHandle)
    }

    /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
    #[cfg(feature = "async")]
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
            let (batch_size, should_stop) = (self.batch_size, &|| signal.is_stopped());
            for store in &(self.stores)() {
                let sweep = pool.with(|mut tx, _| {
                    Box::pin(async move {
                        delete_all(&mut tx, store, Selection::Expired, batch_size, should_stop).await
                    })
                });
                self.report(sweep.await);
                if should_stop() {
                    break;
                }
            }
            Turn { pause: self.interval, is_idle: true }
        })
    }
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
