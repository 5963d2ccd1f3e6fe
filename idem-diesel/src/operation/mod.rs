//! The closure API: the builder, the methods that run it, and results to bytes and back.
//!
//! A user's crate compiles `single`, `batch`, `codec` and `fallible` for each function. So they are short, and prefer
//! `match` to closures, which compile more slowly. `single_call` and the sync waiting loop are compiled once for each
//! connection type. The async loop and the protocol are not generic.

mod batch;
mod body;
pub(crate) mod builder;
pub(crate) mod client;
pub(crate) mod codec;
pub(crate) mod fallible;
pub(crate) mod observe;
pub(crate) mod pacer;
mod single;
mod single_call;
#[cfg(feature = "tokio")]
mod supervisor;
pub(crate) mod wait;
#[cfg(feature = "tokio")]
pub(crate) mod wait_async;
#[cfg(feature = "tokio")]
mod waiters;
#[cfg(feature = "http")]
mod yielding;
