//! Every role once, with a client that repeats itself and a relay that publishes twice.

use std::time::SystemTime;

use crate::broker::Broker;
use crate::relay::Relay;
use crate::shop::Shop;
use crate::stock::Stock;

const REQUESTS: &str = r#"{"place": {"id": 1, "item": "bolt", "quantity": 3}}
{"place": {"id": 1, "item": "bolt", "quantity": 3}}
{"place": {"id": 2, "item": "nut", "quantity": 5}}
{"fail": 2}
{"fail": 2}"#;

pub async fn run(url: &str) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let stream = format!("orders-demo-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
    let broker = Broker::connect(url, &stream).await?;

    Shop::open(folder.path())?.run(REQUESTS.as_bytes())?;

    let mut relay = Relay::open(folder.path(), broker.clone())?;
    let first = relay.publish().await?;
    println!("relay: published {} events, and stopped before deleting them", first.len());
    let second = relay.publish().await?;
    relay.delete(&second).await?;

    let mut stock = Stock::open(folder.path(), &broker).await?;
    let mut consumed = 0;
    while consumed < first.len() + second.len() {
        consumed += stock.consume().await?;
    }
    for (item, available) in stock.levels().await? {
        println!("{item}: {available}");
    }
    broker.delete_stream().await
}
