//! Between what a body returns and what a record holds.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::options::OnError;
use idem_core::outcome::Reader;
use idem_core::record::{self, RecordKind, Stored};

use crate::error::Error;
use crate::protocol::call::Ending;

type Choose<'a, R> = Box<dyn Fn(&R) -> OnError + Send + Sync + 'a>;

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
    /// Takes the limit on the size.
    pub(crate) encode: fn(&R, usize) -> Result<Vec<u8>, Cause>,
    pub(crate) decode: fn(&[u8], Reader) -> Result<R, Error>,
    /// Whether the first caller gets the decoded result too, and so sees what a replay will.
    pub(crate) is_read_back: bool,
}

impl<R> Format<R> {
    /// Stores nothing, and so replays nothing.
    pub(crate) const DONE: Self = Self {
        kind: RecordKind::Done,
        encode: |_, _| Ok(Vec::new()),
        decode: |_, _| Err(Error::of(ErrorKind::Duplicate)),
        is_read_back: false,
    };
}

impl<R> Codec<'_, R> {
    /// Returns the caller's result. `ending` starts as `RELEASE`, and changes only if the result is stored.
    pub(crate) fn encode(&self, result: R, max_bytes: usize, ending: &mut Ending) -> Result<R, Error> {
        let (format, on_error) = match &self.errors {
            _ if !(self.is_failure)(&result) => (&self.values, OnError::Commit),
            Some((format, choose)) => (format, (**choose)(&result)),
            None => return Ok(result),
        };
        if !matches!(on_error, OnError::Commit | OnError::Store) {
            return Ok(result);
        }
        let response = (format.encode)(&result, max_bytes).map_err(Error::of)?;
        let result = if format.is_read_back {
            drop(result);
            (format.decode)(&response, Reader::FirstRun)
        } else {
            Ok(result)
        };
        if result.is_ok() {
            ending.store(format.kind, response, on_error == OnError::Commit);
        }
        result
    }

    pub(crate) fn decode(&self, stored: &Stored) -> Result<R, Error> {
        let format = match &self.errors {
            _ if self.values.kind == stored.kind => &self.values,
            Some((format, _)) if format.kind == stored.kind => format,
            _ => return Err(Error::of(wrong_kind(stored.kind, self.values.kind))),
        };
        (format.decode)(&stored.response, Reader::Replay)
    }
}

/// The record is of a kind that the operation does not store, as after a change of its options.
fn wrong_kind(found: RecordKind, expected: RecordKind) -> Cause {
    if found == RecordKind::Done || (expected == RecordKind::Done && found != RecordKind::Error) {
        return ErrorKind::Duplicate.into();
    }
    Cause::new(ErrorKind::RecordUndecodable, format!("its kind is `{}`", record::kind_name(found)))
}
