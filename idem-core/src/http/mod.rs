//! The HTTP rules, for any framework.

mod bytes;
mod key;
mod multipart;
mod problem;
mod reply;
pub(crate) mod request;

use std::time::Duration;

pub use self::key::{KEY_HEADER, key_problems, parse_key, read_key, require_key};
pub(crate) use self::problem::with_retry_after;
pub use self::problem::{INCOMPLETE_REQUEST, Problem, problem};
pub use self::reply::{
    BodyCollector, REPLAYED_HEADER, Reply, decode, decode_unmarked, encode, into_parts, is_framing,
};
use crate::options::OnError;

/// How long a duplicate waits on the web. Stock clients report a 409 as a failure.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(5);

/// Whether a handler's response counts as its error.
pub fn is_failure(returned_err: bool, status: u16) -> bool {
    returned_err || status >= 400
}

/// What becomes of a failed call. A server error may be temporary, so it is never stored.
pub fn on_error(status: u16, choose: impl FnOnce() -> OnError) -> OnError {
    if status >= 500 { OnError::Release } else { choose() }
}

#[cfg(test)]
mod tests;
