//! Telling a first run from a replay.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cause::{Cause, ErrorKind};
use crate::value;

/// A value, and whether this call produced it or replayed it.
///
/// Declare `Result<Outcome<T>, E>` and end the body in `Ok(value.into())`. It is stored exactly as `T`. There will
/// be no third case, so a `match` needs no wildcard.
///
/// ```
/// # use idem_core as idem_diesel;
/// use idem_diesel::Outcome;
///
/// let outcome: Outcome<i64> = 500.into();
/// assert!(!outcome.is_replay());
/// assert_eq!(outcome.into_inner(), 500);
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Outcome<T> {
    /// The body ran in this call.
    Executed(T),
    /// An earlier call stored the value.
    Replayed(T),
}

impl<T> Outcome<T> {
    /// Whether an earlier call stored the value.
    pub const fn is_replay(&self) -> bool {
        matches!(self, Self::Replayed(_))
    }

    /// Converts the value, as with `outcome.map(Json)`. On axum and actix-web, the outcome of a response is a response
    /// that marks a replay.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Executed(value) => Outcome::Executed(convert(value)),
            Self::Replayed(value) => Outcome::Replayed(convert(value)),
        }
    }

    /// The value.
    pub fn into_inner(self) -> T {
        match self {
            Self::Executed(value) | Self::Replayed(value) => value,
        }
    }
}

impl<T> From<T> for Outcome<T> {
    fn from(value: T) -> Self {
        Self::Executed(value)
    }
}

/// What can be stored and replayed: any `Serialize + DeserializeOwned` type, or an [`Outcome`] of one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored and replayed",
    label = "needs both `Serialize` and `Deserialize`",
    note = "derive `serde::Serialize` and `serde::Deserialize`, and let the type own its data",
    note = "a value needs neither with `on_duplicate = reject`, nor an error without `on_error`",
    note = "`on_error` cannot store `anyhow::Error` or a boxed error; return an enum of your own, and hold those in a variant such as `#[serde(skip)] Other(anyhow::Error)`",
    note = "a web handler needs none of this with the attribute from `idem_diesel::axum` or `idem_diesel::actix`"
)]
pub trait Storable: sealed::Sealed {}

#[diagnostic::do_not_recommend]
impl<T: sealed::Sealed> Storable for T {}

mod sealed {
    use super::{DeserializeOwned, Outcome, Reader, Serialize};

    pub trait Sealed: Sized {
        type Inner: Serialize + DeserializeOwned;
        fn __unpack(&self) -> &Self::Inner;
        fn pack(value: Self::Inner, reader: Reader) -> Self;
    }

    impl<T: Serialize + DeserializeOwned> Sealed for T {
        type Inner = T;

        fn __unpack(&self) -> &T {
            self
        }

        fn pack(value: T, _: Reader) -> T {
            value
        }
    }

    // This does not overlap with the impl above only because `Outcome` has no `Deserialize`.
    impl<T: Serialize + DeserializeOwned> Sealed for Outcome<T> {
        type Inner = T;

        fn __unpack(&self) -> &T {
            let (Self::Executed(value) | Self::Replayed(value)) = self;
            value
        }

        fn pack(value: T, reader: Reader) -> Self {
            match reader {
                Reader::FirstRun => Self::Executed(value),
                Reader::Replay => Self::Replayed(value),
            }
        }
    }
}

/// Who a value is decoded for.
#[derive(Debug, Clone, Copy)]
pub enum Reader {
    /// The call that has just encoded it.
    FirstRun,
    /// A later call.
    Replay,
}

/// Fails if the JSON has more than `limit` bytes.
pub fn encode<T: Storable>(value: &T, limit: usize) -> Result<Vec<u8>, Cause> {
    value::encode(value.__unpack(), limit)
}

/// Decodes what [`encode`] gave.
pub fn decode<T: Storable>(json: &[u8], reader: Reader) -> Result<T, Cause> {
    let kind = match reader {
        Reader::FirstRun => ErrorKind::ResponseUnreadable,
        Reader::Replay => ErrorKind::RecordUndecodable,
    };
    // `match`, as `?` would add code that users compile for each type.
    match value::decode(json, kind) {
        Ok(value) => Ok(T::pack(value, reader)),
        Err(cause) => Err(cause),
    }
}

/// Encodes a first run's value, and reads it back, so that the first caller sees what a replay will.
pub fn store<T: Storable>(fresh: T, limit: usize) -> Result<(T, Vec<u8>), Cause> {
    let json = encode(&fresh, limit)?;
    drop(fresh);
    Ok((decode(&json, Reader::FirstRun)?, json))
}

/// Decodes a stored value.
pub fn replay<T: Storable>(json: &[u8]) -> Result<T, Cause> {
    decode(json, Reader::Replay)
}
