//! Moves events from the outbox to the broker, each at least once.

use std::path::Path;
use std::time::Duration;

use diesel::{ExpressionMethods, QueryDsl};
use diesel_async::RunQueryDsl;

use crate::broker::Broker;
use crate::database::AsyncSqlite;
use crate::shop::{Shop, outbox};

const BATCH_SIZE: i64 = 100;
const IDLE_PAUSE: Duration = Duration::from_millis(100);

pub struct Relay {
    conn: AsyncSqlite,
    broker: Broker,
}

impl Relay {
    pub fn open(folder: &Path, broker: Broker) -> anyhow::Result<Self> {
        Ok(Self { conn: AsyncSqlite::new(Shop::open(folder)?.0), broker })
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            match self.publish().await?.as_slice() {
                [] => tokio::time::sleep(IDLE_PAUSE).await,
                // A crash just here publishes them again. With the steps swapped, it would lose them.
                ids => self.delete(ids).await?,
            }
        }
    }

    /// Publishes the oldest events, and gives their ids once the broker has them.
    pub async fn publish(&mut self) -> anyhow::Result<Vec<i64>> {
        let oldest = outbox::table.order(outbox::id).limit(BATCH_SIZE);
        let (ids, events) = oldest.load::<(i64, String)>(&mut self.conn).await?.into_iter().unzip();
        self.broker.publish(events).await?;
        Ok(ids)
    }

    /// Goes by id, not by a high-water mark: where writers run in parallel, a lower id may commit later.
    pub async fn delete(&mut self, ids: &[i64]) -> anyhow::Result<()> {
        diesel::delete(outbox::table.filter(outbox::id.eq_any(ids))).execute(&mut self.conn).await?;
        println!("relay: published {} events", ids.len());
        Ok(())
    }
}
