//! Messages that go out exactly when their transaction commits: at least once, and in order for each key.
//!
//! ```
//! # use diesel::{prelude::*, r2d2};
//! use idem_diesel::{Delivery, Error, Message, Relay, Undelivered, outbox};
//!
//! # fn publish(topic: &str, id: &str, payload: &[u8]) -> std::io::Result<()> { Ok(()) }
//! # let pool = r2d2::Pool::builder().max_size(1).build(r2d2::ConnectionManager::<SqliteConnection>::new(":memory:"))?;
//! outbox::install(&mut pool.get()?)?;
//! pool.get()?.transaction(|conn| {
//!     // The order's own writes go here.
//!     outbox::send(conn, Message::new("order.paid", &500).key(&7))
//! })?;
//!
//! let relay = Relay::new(|message: &Delivery| {
//!     publish(message.topic(), message.id(), message.bytes()).map_err(Undelivered::unavailable)
//! });
//! assert_eq!(relay.run_once(&pool)?.delivered, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The functions here work on the default store, or on the one that [`Store::on`](crate::Store::on) names.

mod bulk;
mod claim;
mod claim_held;
mod claim_sent;
mod crashes;
mod delivery;
mod destination;
mod discard;
mod dispatch;
mod exchange;
mod floor;
mod health;
mod held;
mod judge;
mod lane;
mod leases;
pub(crate) mod lists;
mod load;
mod locked;
mod message;
mod operators;
mod overview;
mod pending;
mod queues;
mod relay;
mod relaying;
mod room;
mod send;
mod senders;
mod settle;
pub(crate) mod tables;
#[cfg(test)]
mod tests;
mod undelivered;

pub use self::delivery::Delivery;
pub use self::judge::Relayed;
pub use self::message::Message;
pub use self::operators::{
    FailingDestination, Parked, Status, check, discard, discard_destination, install, list, list_failing,
    list_parked, lookup, retry, retry_destination, status,
};
#[cfg(feature = "tokio")]
pub use self::operators::{
    check_async, discard_async, discard_destination_async, install_async, list_async, list_failing_async,
    list_parked_async, lookup_async, retry_async, retry_destination_async, status_async,
};
pub use self::pending::Pending;
pub use self::relay::Relay;
pub use self::send::send;
#[cfg(feature = "tokio")]
pub use self::send::send_async;
pub use self::tables::sql;
pub use self::undelivered::Undelivered;
