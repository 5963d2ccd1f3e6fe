//! A cache in front of the table, for replays that take no connection.
//!
//! The database always decides who runs. A cache only holds copies of records that have committed, and whatever goes
//! wrong with it sends the call on to the database. [`Store::cache`](crate::Store::cache) has an example.

pub(crate) mod attached;
mod interface;
#[cfg(feature = "cache")]
mod memory;
#[cfg(feature = "redis")]
mod redis;

pub use self::interface::{Answer, Cache, Request};
#[cfg(feature = "cache")]
pub use self::memory::MemoryCache;
#[cfg(feature = "redis")]
pub use self::redis::RedisCache;
