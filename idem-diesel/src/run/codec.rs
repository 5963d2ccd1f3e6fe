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
    /// A result that cannot be stored is released, and its caller hears why.
    pub(crate) fn seal(&self, result: R) -> (Result<R, Error>, Ending) {
        let failed = (self.is_failure)(&result);
        let (format, keeps_writes) = match self.errors.as_ref().filter(|_| failed) {
            None if failed => return (Ok(result), Ending::RELEASE),
            None => (&self.values, true),
            Some((format, choose)) => match choose(&result) {
                OnError::Commit => (format, true),
                OnError::Store => (format, false),
                _ => return (Ok(result), Ending::RELEASE),
            },
        };
        match (format.store)(result) {
            Ok((result, response)) => (
                Ok(result),
                Ending { failed, keeps_writes, stored: Some(Stored { kind: format.kind, response }) },
            ),
            Err(fault) => (Err(Error::of(fault)), Ending::RELEASE),
        }
    }

    pub(crate) fn open(&self, stored: &Stored) -> Result<R, Error> {
        let errors = self.errors.as_ref().map(|(format, _)| format);
        let replayed = match [Some(&self.values), errors]
            .into_iter()
            .flatten()
            .find(|format| format.kind == stored.kind)
        {
            Some(format) => (format.replay)(&stored.response),
            None => Err(unreplayable(stored.kind, self.values.kind)),
        };
        replayed.map_err(Error::of)
    }
}

/// The record is of a kind that the operation does not store, as after a change of its options.
fn unreplayable(found: RecordKind, expected: RecordKind) -> Fault {
    if found == RecordKind::Done || (expected == RecordKind::Done && found != RecordKind::Error) {
        return ErrorKind::Duplicate.into();
    }
    Fault::new(ErrorKind::RecordUndecodable, format!("its kind is `{}`", record::kind_name(found)))
}
