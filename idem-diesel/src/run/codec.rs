//! Between what a body returns and what a record holds.

use idem_core::fault::{ErrorKind, Fault};
use idem_core::options::OnError;
use idem_core::record::{self, RecordKind, Stored};

use crate::Error;

type Choose<'a, R> = Box<dyn Fn(&R) -> OnError + Send + Sync + 'a>;

/// Gives the result as a replay will see it, and its bytes.
type Store<R> = fn(R) -> Result<(R, Vec<u8>), Fault>;

/// All that depends on the result type. The bounds are checked once, where this is built.
pub(crate) struct Codec<'a, R> {
    pub(crate) values: Format<R>,
    /// Set by `on_error`.
    pub(crate) errors: Option<(Format<R>, Choose<'a, R>)>,
    pub(crate) is_failure: fn(&R) -> bool,
    pub(crate) fail: fn(Error) -> R,
}

pub(crate) struct Format<R> {
    pub(crate) kind: RecordKind,
    pub(crate) store: Store<R>,
    pub(crate) replay: fn(&[u8]) -> Result<R, Fault>,
}

impl<R> Format<R> {
    /// Stores nothing, and so replays nothing.
    pub(crate) const DONE: Self = Self {
        kind: RecordKind::Done,
        store: |result| Ok((result, Vec::new())),
        replay: |_| Err(ErrorKind::Duplicate.into()),
    };
}

/// How a call ends, once its body has returned.
pub(crate) struct Ending {
    pub(crate) failed: bool,
    pub(crate) keeps_writes: bool,
    /// `None` frees the key.
    pub(crate) stored: Option<Stored>,
}

impl Ending {
    pub(crate) const RELEASE: Self = Self { failed: true, keeps_writes: false, stored: None };
}

impl<R> Codec<'_, R> {
    /// Puts what the caller is to get in `sealed`. A result that cannot be stored is released, and that says why.
    pub(crate) fn seal(&self, result: R, sealed: &mut Option<Result<R, Error>>) -> Ending {
        let failed = (self.is_failure)(&result);
        let Some((format, keeps_writes)) = self.choose(&result, failed) else {
            *sealed = Some(Ok(result));
            return Ending::RELEASE;
        };
        match (format.store)(result) {
            Ok((result, response)) => {
                *sealed = Some(Ok(result));
                Ending { failed, keeps_writes, stored: Some(Stored { kind: format.kind, response }) }
            }
            Err(fault) => {
                *sealed = Some(Err(Error::of(fault)));
                Ending::RELEASE
            }
        }
    }

    /// How the result is stored, if it is, and whether its writes stay.
    fn choose(&self, result: &R, failed: bool) -> Option<(&Format<R>, bool)> {
        match &self.errors {
            _ if !failed => Some((&self.values, true)),
            None => None,
            Some((format, choose)) => match choose(result) {
                OnError::Commit => Some((format, true)),
                OnError::Store => Some((format, false)),
                _ => None,
            },
        }
    }

    pub(crate) fn open(&self, stored: &Stored) -> Result<R, Error> {
        let format = match &self.errors {
            _ if self.values.kind == stored.kind => &self.values,
            Some((format, _)) if format.kind == stored.kind => format,
            _ => return Err(Error::of(unreplayable(stored.kind, self.values.kind))),
        };
        (format.replay)(&stored.response).map_err(Error::of)
    }
}

/// The record is of a kind that the operation does not store, as after a change of its options.
fn unreplayable(found: RecordKind, expected: RecordKind) -> Fault {
    if found == RecordKind::Done || (expected == RecordKind::Done && found != RecordKind::Error) {
        return ErrorKind::Duplicate.into();
    }
    Fault::new(ErrorKind::RecordUndecodable, format!("its kind is `{}`", record::kind_name(found)))
}
