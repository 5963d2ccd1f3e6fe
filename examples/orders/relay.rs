//! Moves events from the outbox to the broker, each at least once.

use std::path::Path;
use std::time::Duration;

use diesel::SqliteConnection;
use diesel::r2d2::{ConnectionManager, Pool};
use idem_diesel::{Delivery, Relay, Undelivered};

use crate::broker::Broker;
use crate::shop::{self, Shop};

pub type ShopPool = Pool<ConnectionManager<SqliteConnection>>;

pub fn open_pool(folder: &Path) -> anyhow::Result<ShopPool> {
    Shop::open(folder)?;
    Ok(Pool::builder()
        .max_size(1)
        .build(ConnectionManager::new(folder.join(shop::FILE).to_string_lossy()))?)
}

/// The shop is another process, so the relay learns of events only by looking.
pub fn to(broker: Broker) -> Relay {
    Relay::new_async(async move |message: Delivery| {
        broker.publish(&message).await.map_err(Undelivered::unavailable)
    })
    .interval(Duration::from_millis(100))
    .batch_size(200)
    .lease(Duration::from_secs(10))
}

/// Relays until the process is stopped. Any number of these may run.
pub async fn run(folder: &Path, broker: Broker) -> anyhow::Result<()> {
    let _relay = to(broker).spawn(open_pool(folder)?)?;
    std::future::pending().await
}
