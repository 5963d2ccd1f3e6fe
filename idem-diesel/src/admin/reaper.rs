//! Purging in the background.

use std::fmt;
use std::io::Write;
use std::time::Duration;

use super::deletes::delete_all;
use crate::driver::interface::block_on;
use crate::driver::pool::Pool;
#[cfg(feature = "async")]
use crate::driver::{pool::AsyncPool, source::Pooled};
use crate::error::Error;
use crate::keys::params::Selection;
use crate::store::Store;
use crate::transaction::guard::TransactionGuard;
use crate::worker;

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
    store: Store,
    interval: Duration,
    batch_size: u32,
    on_sweep: Box<dyn FnMut(Result<u64, Error>) + Send>,
}

impl Reaper {
    /// A reaper that sweeps every minute, 1,000 records to a transaction.
    pub fn new() -> Self {
        Self {
            store: Store::new(),
            interval: Duration::from_secs(60),
            batch_size: 1000,
            on_sweep: Box::new(print_failure),
        }
    }

    /// Purges this store, in place of the default one.
    pub fn store(mut self, store: impl Into<Store>) -> Self {
        self.store = store.into();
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

    /// Sets a callback that runs after each sweep, with the number of deleted records or the error. The reaper carries
    /// on either way. Without a callback, it prints each error to standard error.
    pub fn on_sweep(mut self, report: impl FnMut(Result<u64, Error>) + Send + 'static) -> Self {
        self.on_sweep = Box::new(report);
        self
    }

    /// Starts a thread of its own.
    pub fn spawn(mut self, pool: impl Pool + Send + 'static) -> std::io::Result<ReaperHandle> {
        let thread = worker::Thread::spawn("idem-reaper", self.interval, move |should_stop| {
            let swept = pool.lend(|conn| {
                let mut guard = TransactionGuard::new(conn);
                block_on(delete_all(
                    guard.tx(),
                    &self.store,
                    Selection::Expired,
                    self.batch_size,
                    should_stop,
                ))
            });
            self.report(swept.map_err(Error::pool).flatten());
        });
        thread.map(ReaperHandle)
    }

    /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
    #[cfg(feature = "async")]
    pub fn spawn_async(self, pool: impl AsyncPool + Send + 'static) -> AsyncReaperHandle {
        AsyncReaperHandle(worker::Task::spawn(self.interval, (self, pool), |(reaper, pool), should_stop| {
            Box::pin(async move {
                let (store, batch_size) = (&reaper.store, reaper.batch_size);
                let sweep = async {
                    let mut pooled = Pooled::new(pool);
                    let mut guard = TransactionGuard::new_async(pooled.check_out().await?);
                    delete_all(guard.tx(), store, Selection::Expired, batch_size, should_stop).await
                };
                let swept = sweep.await;
                reaper.report(swept);
            })
        }))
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

/// A table that is never purged grows until the disk is full, so a failure must show even where nothing is logged.
fn print_failure(swept: Result<u64, Error>) {
    if let Err(error) = swept {
        // `eprintln!` would panic if the stream is closed.
        drop(writeln!(std::io::stderr(), "idem's reaper could not purge: {error}"));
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
            .field("store", &self.store)
            .field("interval", &self.interval)
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}

/// A reaper's thread. Dropping this stops it too, without waiting.
#[derive(Debug)]
#[must_use = "the reaper stops when this is dropped"]
pub struct ReaperHandle(worker::Thread);

impl ReaperHandle {
    /// Stops the reaper, and waits for the batch that it is deleting.
    pub fn stop(self) {
        self.0.stop();
    }
}

/// A reaper's task. Dropping this stops it too, without waiting.
#[cfg(feature = "async")]
#[derive(Debug)]
#[must_use = "the reaper stops when this is dropped"]
pub struct AsyncReaperHandle(worker::Task);

#[cfg(feature = "async")]
impl AsyncReaperHandle {
    /// Stops the reaper, and waits for the batch that it is deleting.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}
