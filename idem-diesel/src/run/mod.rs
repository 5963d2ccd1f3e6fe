//! Running an operation.
//!
//! `single` and `many` are the public methods. A user's crate compiles them for each function, so they are short.
//! `turns` waits, and is compiled once for a connection type. `attempt` and `batch` hold the steps, and are not generic.

mod attempt;
mod batch;
mod codec;
mod fate;
#[cfg(feature = "async")]
mod lease;
mod many;
mod observe;
mod single;
mod ticket;
mod turns;

pub(crate) use self::codec::{Codec, Format};
