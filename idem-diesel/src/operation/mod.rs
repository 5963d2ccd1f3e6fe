//! The closure API: the builder, the methods that run it, and results to bytes and back.
//!
//! A user's crate compiles `single` and `batch` for each function, so they are short. It compiles the waiting loops once for each
//! connection type. The protocol below is not generic.

mod batch;
pub(crate) mod builder;
pub(crate) mod client;
pub(crate) mod codec;
pub(crate) mod observe;
mod single;
pub(crate) mod wait;
#[cfg(feature = "tokio")]
pub(crate) mod wait_async;
#[cfg(feature = "tokio")]
mod waiters;
#[cfg(feature = "http")]
mod yielding;
