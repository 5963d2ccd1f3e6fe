//! One JetStream stream, whose only subject is its name.

use std::time::Duration;

use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::{self, Context, stream};

/// How long the broker waits for an acknowledgement before it delivers a message again.
const ACK_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Broker {
    context: Context,
    name: String,
}

impl Broker {
    pub async fn connect(url: &str, name: &str) -> anyhow::Result<Self> {
        let mut context = jetstream::new(async_nats::connect(url).await?);
        context.set_timeout(Duration::from_secs(30));
        let config = stream::Config { name: name.into(), subjects: vec![name.into()], ..Default::default() };
        context.get_or_create_stream(config).await?;
        Ok(Self { context, name: name.into() })
    }

    /// Returns once the broker has stored every message.
    pub async fn publish(&self, messages: Vec<String>) -> anyhow::Result<()> {
        let mut receipts = Vec::new();
        for message in messages {
            receipts.push(self.context.publish(self.name.clone(), message.into()).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    /// The broker remembers what `consumer` has acknowledged, across restarts.
    pub async fn subscribe(&self, consumer: &str) -> anyhow::Result<PullConsumer> {
        let config =
            pull::Config { durable_name: Some(consumer.into()), ack_wait: ACK_WAIT, ..Default::default() };
        let stream = self.context.get_stream(&self.name).await?;
        Ok(stream.get_or_create_consumer(consumer, config).await?)
    }

    pub async fn delete_stream(&self) -> anyhow::Result<()> {
        self.context.delete_stream(&self.name).await?;
        Ok(())
    }
}
