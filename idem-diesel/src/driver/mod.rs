//! Connections, pools and statements. This is the only layer where sync and async differ.
//!
//! Everything above it is written once, as `async` code over `dyn Driver`. A sync connection's futures are ready at
//! once, so the sync API runs that same code with `block_on`.

pub(crate) mod any_driver;
#[cfg(feature = "tokio")]
pub(crate) mod async_connection;
pub(crate) mod blocking;
pub(crate) mod connection;
#[cfg(feature = "deadpool")]
pub(crate) mod deadpool;
mod dialect;
#[cfg(feature = "__faults")]
pub(crate) mod faulty;
pub(crate) mod fragment;
mod hidden;
#[cfg(feature = "tokio")]
mod interact;
pub(crate) mod interface;
pub(crate) mod mode;
#[cfg(feature = "async")]
mod nonblocking;
pub(crate) mod pool;
pub(crate) mod pool_id;
#[cfg(feature = "__postgres")]
mod postgres;
pub(crate) mod row;
#[cfg(feature = "tokio")]
pub(crate) mod source;
pub(crate) mod statement;
pub(crate) mod table;
mod template;
