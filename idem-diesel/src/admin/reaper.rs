//! Purging in the background.

use std::fmt;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::records::purge_until;
#[cfg(feature = "async")]
use crate::AsyncPool;
use crate::transaction::Loan;
use crate::wire::block_on;
use crate::{Error, Pool, connection};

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
    interval: Duration,
    batch_size: u32,
    on_sweep: Box<dyn FnMut(Result<u64, Error>) + Send>,
}

impl Reaper {
    /// A reaper that sweeps every minute, 1,000 records to a transaction.
    pub fn new() -> Self {
        Self { interval: Duration::from_secs(60), batch_size: 1000, on_sweep: Box::new(drop) }
    }

    /// The pause between two sweeps.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// How many records one transaction deletes.
    pub fn batch_size(mut self, batch_size: u32) -> Self {
        self.batch_size = batch_size;
        self
    }

    /// Hears how many records each sweep deleted, or why it failed. The reaper carries on either way.
    pub fn on_sweep(mut self, report: impl FnMut(Result<u64, Error>) + Send + 'static) -> Self {
        self.on_sweep = Box::new(report);
        self
    }

    /// Starts a thread of its own.
    pub fn spawn(mut self, pool: impl Pool + Send + 'static) -> std::io::Result<ReaperHandle> {
        // Nothing is ever sent: dropping the sender is the signal.
        let (running, stopped) = mpsc::channel::<()>();
        // `deadpool-diesel` needs the context that it was made in.
        #[cfg(feature = "deadpool")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let thread = std::thread::Builder::new().name("idem-reaper".into()).spawn(move || {
            #[cfg(feature = "deadpool")]
            let _context = runtime.as_ref().map(tokio::runtime::Handle::enter);
            let stopped = Mutex::new(stopped);
            let signal = || stopped.lock().unwrap_or_else(PoisonError::into_inner);
            let stop = || signal().try_recv() != Err(TryRecvError::Empty);
            loop {
                let swept = pool.lend(|conn| {
                    block_on(purge_until(Loan::new(conn, connection::wire).tx(), self.batch_size, &stop))
                });
                self.report(swept.map_err(Error::pool).and_then(|swept| swept));
                if signal().recv_timeout(self.interval) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(ReaperHandle { running, thread })
    }

    /// Starts a task on the current tokio runtime. Like `tokio::spawn`, it panics outside one.
    #[cfg(feature = "async")]
    pub fn spawn_async(mut self, pool: impl AsyncPool + Send + 'static) -> AsyncReaperHandle {
        let (mut stopped, running) = tokio::sync::oneshot::channel::<()>();
        let task = tokio::spawn(async move {
            loop {
                let swept = async {
                    let mut conn = pool.checkout().await.map_err(Error::pool)?;
                    let mut loan = Loan::new(&mut *conn, connection::async_wire);
                    purge_until(loan.tx(), self.batch_size, &|| stopped.is_closed()).await
                };
                let swept = swept.await;
                self.report(swept);
                if tokio::time::timeout(self.interval, stopped.closed()).await.is_ok() {
                    return;
                }
            }
        });
        AsyncReaperHandle { running, task }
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

/// A reaper's thread. Dropping this stops it too, without waiting.
#[derive(Debug)]
#[must_use = "the reaper stops when this is dropped"]
pub struct ReaperHandle {
    running: mpsc::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl ReaperHandle {
    /// Stops the reaper, and waits for the batch that it is deleting.
    pub fn stop(self) {
        drop(self.running);
        // The panic hook has already reported a panic in `on_sweep`.
        drop(self.thread.join());
    }
}

/// A reaper's task. Dropping this stops it too, without waiting.
#[cfg(feature = "async")]
#[derive(Debug)]
#[must_use = "the reaper stops when this is dropped"]
pub struct AsyncReaperHandle {
    running: tokio::sync::oneshot::Receiver<()>,
    task: tokio::task::JoinHandle<()>,
}

#[cfg(feature = "async")]
impl AsyncReaperHandle {
    /// Stops the reaper, and waits for the batch that it is deleting.
    pub async fn stop(self) {
        drop(self.running);
        drop(self.task.await);
    }
}
