//! A stream of the test's own, and what the broker itself says of it.

use std::time::SystemTime;

use anyhow::Context as _;
use async_nats::jetstream::{self, Context, consumer};
use tokio::runtime::Runtime;

use crate::process::PATIENCE;

pub fn url() -> anyhow::Result<String> {
    std::env::var("IDEM_NATS_URL").context("set IDEM_NATS_URL, or run scripts/test")
}

/// The example creates the stream. It is deleted when this is dropped.
pub struct Stream {
    pub name: String,
    pub url: String,
    context: Context,
    runtime: Runtime,
}

impl Stream {
    pub fn new(label: &str, url: String) -> anyhow::Result<Self> {
        let name = format!("idem-{label}-{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
        let runtime = Runtime::new()?;
        let mut context = runtime.block_on(async { async_nats::connect(&url).await.map(jetstream::new) })?;
        context.set_timeout(PATIENCE / 10);
        Ok(Self { name, url, context, runtime })
    }

    pub fn publish(&self, id: &str, message: &str) -> anyhow::Result<()> {
        self.runtime.block_on(async {
            let mut headers = async_nats::HeaderMap::new();
            headers.insert("Message-Id", id);
            self.context
                .publish_with_headers(self.name.clone(), headers, message.to_owned().into())
                .await?
                .await?;
            Ok(())
        })
    }

    pub fn messages(&self) -> anyhow::Result<u64> {
        Ok(self.runtime.block_on(self.context.get_stream(&self.name))?.cached_info().state.messages)
    }

    /// The stock service's progress. It is an error until that has subscribed.
    pub fn consumer(&self) -> anyhow::Result<consumer::Info> {
        self.runtime
            .block_on(async { Ok(self.context.get_stream(&self.name).await?.consumer_info("stock").await?) })
    }

    /// Whether every message has been delivered, and acknowledged or given up.
    pub fn is_settled(&self) -> anyhow::Result<bool> {
        let consumer = self.consumer()?;
        Ok(consumer.delivered.stream_sequence == self.messages()? && consumer.num_ack_pending == 0)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.context.delete_stream(&self.name));
    }
}
