//! What became of a call, and the result that its caller gets for that.

use idem_core::fault::ErrorKind;
use idem_core::record::Stored;

use super::observe::Observer;
use crate::{Error, Operation};

pub(super) enum Fate {
    /// The body ran, and its ending has happened.
    Ran {
        failed: bool,
    },
    Replayed(Stored),
    Refused(Error),
}

impl<R> Operation<'_, R> {
    /// `sealed` is what the body gave, if it ran.
    pub(super) fn answer(&self, mut observer: Observer, fate: Fate, sealed: Option<Result<R, Error>>) -> R {
        let result = match fate {
            Fate::Ran { failed } => {
                observer.ran(failed);
                sealed.unwrap_or_else(|| Err(Error::of(ErrorKind::TransactionLost)))
            }
            Fate::Replayed(stored) => {
                observer.replayed();
                self.codec.open(&stored)
            }
            Fate::Refused(error) => Err(error),
        };
        match result {
            Ok(result) => result,
            Err(error) => (self.codec.fail)(observer.refused(error)),
        }
    }
}
