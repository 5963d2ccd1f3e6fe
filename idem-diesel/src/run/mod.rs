//! Running an operation.
//!
//! `single` and `many` are the public loops, which only wait. `attempt` and `batch` hold the steps, and are not
//! generic, so a user's crate compiles none of them.

mod attempt;
mod batch;
mod codec;
mod many;
mod observe;
mod single;
mod ticket;

pub(crate) use self::codec::{Codec, Format};
