//! What a body may return, and the functions of its codec.

use idem_core::cause::{Cause, ErrorKind};
use idem_core::outcome::{self, Reader, Storable};
use idem_core::record::RecordKind;

use super::codec::Format;
use crate::error::Error;

/// A `Result`, under any alias.
#[diagnostic::on_unimplemented(
    message = "an idempotent function must return a `Result`, and `{Self}` is not one",
    label = "a conflict needs an `Err` to be returned in",
    note = "return `Result<{Self}, idem_diesel::Error>`, or use your own error type"
)]
pub trait Fallible: sealed::Sealed + Sized {
    /// The `Ok` type.
    type Value;
    /// The `Err` type.
    type Error;

    #[doc(hidden)]
    fn from_result(result: Result<Self::Value, Self::Error>) -> Self;
    #[doc(hidden)]
    fn into_result(self) -> Result<Self::Value, Self::Error>;
    #[doc(hidden)]
    fn __as_result(&self) -> &Result<Self::Value, Self::Error>;
    #[doc(hidden)]
    fn error(&self) -> Option<&Self::Error> {
        self.__as_result().as_ref().err()
    }
}

impl<T, E> Fallible for Result<T, E> {
    type Value = T;
    type Error = E;

    fn from_result(result: Self) -> Self {
        result
    }

    fn into_result(self) -> Self {
        self
    }

    fn __as_result(&self) -> &Self {
        self
    }
}

/// Any type that is `From<idem_diesel::Error>`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot hold idem's errors",
    label = "needs `From<idem_diesel::Error>`",
    note = "add `From<idem_diesel::Error>` to an error type of your own, or return `idem_diesel::Error`",
    note = "a web handler needs none of this with the attribute from `idem_diesel::axum` or `idem_diesel::actix`"
)]
pub trait FromIdemError: sealed::FromError {}

#[diagnostic::do_not_recommend]
impl<E: From<Error>> FromIdemError for E {}

pub(crate) fn convert<E: FromIdemError>(error: Error) -> E {
    sealed::FromError::convert(error)
}

pub(super) fn is_failure<R: Fallible>(result: &R) -> bool {
    result.__as_result().is_err()
}

pub(super) fn from_error<R: Fallible<Error: FromIdemError>>(error: Error) -> R {
    R::from_result(Err(convert(error)))
}

pub(super) const fn value_format<R: Fallible<Value: Storable>>() -> Format<R> {
    Format { kind: RecordKind::Value, encode: encode_value, decode: decode_value, is_read_back: true }
}

fn encode_value<R: Fallible<Value: Storable>>(result: &R, limit: usize) -> Result<Vec<u8>, Cause> {
    match result.__as_result() {
        Ok(value) => outcome::encode(value, limit),
        Err(_) => Err(ErrorKind::ResponseUnreadable.into()),
    }
}

fn decode_value<R: Fallible<Value: Storable>>(json: &[u8], reader: Reader) -> Result<R, Error> {
    match outcome::decode(json, reader) {
        Ok(value) => Ok(R::from_result(Ok(value))),
        Err(cause) => Err(Error::of(cause)),
    }
}

pub(super) const fn error_format<R: Fallible<Error: Storable>>() -> Format<R> {
    Format {
        kind: RecordKind::Error,
        encode: |result, limit| outcome::encode(result.error().ok_or(ErrorKind::ResponseUnreadable)?, limit),
        decode: |json, reader| {
            outcome::decode(json, reader).map(|error| R::from_result(Err(error))).map_err(Error::of)
        },
        is_read_back: true,
    }
}

mod sealed {
    use crate::error::Error;

    pub trait Sealed {}

    impl<T, E> Sealed for Result<T, E> {}

    pub trait FromError {
        fn convert(error: Error) -> Self;
    }

    impl<E: From<Error>> FromError for E {
        fn convert(error: Error) -> Self {
            error.into()
        }
    }
}
