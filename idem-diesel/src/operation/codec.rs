//! Between what a body returns and what a record holds.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::options::OnError;
use idem_core::record::{self, RecordKind, Stored};

use crate::error::Error;
use crate::protocol::call::Ending;

type Choose<'a, R> = Box<dyn Fn(&R) -> OnError + Send + Sync + 'a>;

/// Takes a result and the limit on its size. Returns the result as a replay will see it, and its bytes.
type Encode<R> = fn(R, usize) -> Result<(R, Vec<u8>), Cause>;

/// All that depends on the result type. The bounds are checked once, where this is built.
pub(crate) struct Codec<'a, R> {
    pub(crate) values: Format<R>,
    /// Set by `on_error`.
    pub(crate) errors: Option<(Format<R>, Choose<'a, R>)>,
    pub(crate) is_failure: fn(&R) -> bool,
    pub(crate) from_error: fn(Error) -> R,
}

pub(crate) struct Format<R> {
    pub(crate) kind: RecordKind,
    pub(crate) encode: Encode<R>,
    pub(crate) decode: fn(&[u8]) -> Result<R, Cause>,
}

impl<R> Format<R> {
    /// Stores nothing, and so replays nothing.
    pub(crate) const DONE: Self = Self {
        kind: RecordKind::Done,
        encode: |result, _| Ok((result, Vec::new())),
        decode: |_| Err(ErrorKind::Duplicate.into()),
    };
}

impl<R> Codec<'_, R> {
    /// Returns what the caller is to get, and what the transaction is to do. A result that cannot be stored is released.
    pub(crate) fn encode(&self, result: R, max_bytes: usize) -> (Result<R, Error>, Ending) {
        let Some((format, keeps_writes)) = self.choose_format(&result) else {
            return (Ok(result), Ending::RELEASE);
        };
        match (format.encode)(result, max_bytes) {
            Ok((result, response)) => (
                Ok(result),
                Ending {
                    keeps_writes,
                    stored: Some(Stored { kind: format.kind, response }),
                    last_write: None,
                },
            ),
            Err(cause) => (Err(Error::of(cause)), Ending::RELEASE),
        }
    }

    /// How the result is stored, if it is, and whether its writes stay.
    fn choose_format(&self, result: &R) -> Option<(&Format<R>, bool)> {
        if !(self.is_failure)(result) {
            return Some((&self.values, true));
        }
        let (format, choose) = self.errors.as_ref()?;
        match choose(result) {
            OnError::Commit => Some((format, true)),
            OnError::Store => Some((format, false)),
            _ => None,
        }
    }

    pub(crate) fn decode(&self, stored: &Stored) -> Result<R, Error> {
        let format = match &self.errors {
            _ if self.values.kind == stored.kind => &self.values,
            Some((format, _)) if format.kind == stored.kind => format,
            _ => return Err(Error::of(wrong_kind(stored.kind, self.values.kind))),
        };
        (format.decode)(&stored.response).map_err(Error::of)
    }
}

/// The record is of a kind that the operation does not store, as after a change of its options.
fn wrong_kind(found: RecordKind, expected: RecordKind) -> Cause {
    if found == RecordKind::Done || (expected == RecordKind::Done && found != RecordKind::Error) {
        return ErrorKind::Duplicate.into();
    }
    Cause::new(ErrorKind::RecordUndecodable, format!("its kind is `{}`", record::kind_name(found)))
}
