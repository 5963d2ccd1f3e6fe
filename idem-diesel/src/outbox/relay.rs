//! The relay's builder.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::delivery::{Delivery, Undelivered};
use super::lanes::{Publisher, Senders};
use super::relaying::{Relayed, Relaying};
use crate::driver::mode::Mode;
use crate::worker::builder::{OnSweep, Reporter, Settings, builder_methods, print_failures};
use crate::worker::handle::handles;

/// Hands the outbox's messages to a closure, and deletes each once that has accepted it.
///
/// Messages with one key go in order, and others side by side. No transaction is open while one is sent. Every process
/// may have a relay, and one that is spawned hears of its own process's messages at once. The module
/// [`outbox`](crate::outbox) has an example.
#[derive(Clone)]
#[must_use]
pub struct Relay {
    settings: Settings,
    on_sweep: OnSweep<Relayed>,
    publisher: Publisher,
    batch_size: usize,
    lease: Duration,
}

impl Relay {
    /// A relay that sends up to 64 messages at once. `publish` runs on threads that may block, and must return only once
    /// the broker has confirmed the message. A panic counts as a refusal.
    pub fn new<T>(publish: impl Fn(&Delivery) -> Result<T, Undelivered> + Send + Sync + 'static) -> Self {
        let publish = Arc::new(publish);
        Self::with_publisher(Publisher {
            mode: Mode::Sync,
            publish: Arc::new(move |message| {
                let publish = publish.clone();
                Box::pin(async move { publish(&message).map(drop) })
            }),
        })
    }

    /// Like [`new`](Self::new), with an async closure, which is cloned for each message.
    ///
    /// ```
    /// use idem_diesel::{Delivery, Relay, Undelivered};
    ///
    /// let (sender, _receiver) = tokio::sync::mpsc::channel(100);
    /// let relay = Relay::new_async(async move |message: Delivery| {
    ///     sender.send(message).await.map_err(Undelivered::unavailable)
    /// });
    /// ```
    #[cfg(feature = "tokio")]
    pub fn new_async<T, F: Future<Output = Result<T, Undelivered>> + Send + 'static>(
        publish: impl FnOnce(Delivery) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::with_publisher(Publisher {
            mode: Mode::Async,
            publish: Arc::new(move |message| {
                let publish = publish.clone();
                Box::pin(async move { publish(message).await.map(drop) })
            }),
        })
    }

    fn with_publisher(publisher: Publisher) -> Self {
        let (settings, on_sweep) = (Settings::new(64), print_failures("relay failed"));
        Self { settings, on_sweep, publisher, batch_size: 1000, lease: Duration::from_secs(30) }
    }

    /// Sets how many messages the relay claims at a time, and so how many a crash can make it repeat. The default is 1,000,
    /// and the most is 10,000.
    pub fn batch_size(mut self, batch_size: u32) -> Self {
        self.batch_size = batch_size.clamp(1, 10_000) as usize;
        self
    }

    /// Sets how long other relays leave its messages alone after it has crashed, and how long it waits for one send. The
    /// default is 30 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease.max(Duration::from_millis(10));
        self
    }

    builder_methods!("relay", Relayed, RelayHandle, AsyncRelayHandle);

    fn work(&self, reporter: Reporter<Relayed>) -> Relaying {
        let senders = Senders::new(self.publisher.clone(), self.settings.concurrency, self.lease);
        Relaying::new(self.settings.clone(), self.batch_size, self.lease, senders, reporter)
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("store", &self.settings.store).finish_non_exhaustive()
    }
}

handles!("relay", RelayHandle, AsyncRelayHandle, "the sends that are under way");
