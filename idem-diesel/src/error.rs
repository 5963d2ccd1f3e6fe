//! The one error type.

use std::fmt;
use std::sync::Arc;

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use idem_core::cause::{self, Cause, Conflict, ErrorKind};
use idem_core::retry::Obstacle;

use crate::error_codes;

/// Why a pool gave no connection. The call reports it as the retryable `PoolUnavailable`.
pub type PoolError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call gave no result.
///
/// Its text names the operation, the cause and the remedy. idem puts no key and no payload in it, but a
/// database's own message may quote a row.
///
/// ```
/// # use diesel::prelude::*;
/// use idem_diesel::{Error, ErrorKind, idempotent};
///
/// #[idempotent(key = token)]
/// fn vote(conn: &mut SqliteConnection, token: &str) -> Result<(), Error> {
///     Ok(())
/// }
///
/// # let conn = &mut SqliteConnection::establish(":memory:").unwrap();
/// let error = vote(conn, "").unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::EmptyKey);
/// assert!(!error.is_retryable());
/// ```
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    cause: Cause,
    operation: Option<String>,
    /// Shared, as one failed commit is the error of every event in a batch.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0.cause.kind
    }

    /// How the call collided with another that has the same key, if it did.
    pub fn conflict(&self) -> Option<Conflict> {
        cause::conflict(self.kind())
    }

    /// Whether the same call may succeed later. A retry with the same key is always safe.
    pub fn is_retryable(&self) -> bool {
        cause::is_retryable(self.kind())
    }

    /// The operation's name, if idem raised the error during a call.
    pub fn operation(&self) -> Option<&str> {
        self.0.operation.as_deref()
    }

    /// The Diesel error behind this one, such as a unique violation in the body.
    pub fn database_error(&self) -> Option<&DieselError> {
        self.0.source.as_ref()?.downcast_ref()
    }

    pub(crate) fn of(cause: impl Into<Cause>) -> Self {
        Self(Box::new(Inner { cause: cause.into(), operation: None, source: None }))
    }

    pub(crate) fn pool(source: PoolError) -> Self {
        // Keep the kind of a `Joined` pool's own error.
        if let Some(refusal) = source.downcast_ref::<Self>()
            && matches!(refusal.kind(), ErrorKind::ConnectionInUse | ErrorKind::ConnectionKept)
        {
            return refusal.clone();
        }
        let mut error = Self::of(ErrorKind::PoolUnavailable);
        error.0.source = Some(source.into());
        error
    }

    /// Replaces the kind, once more is known of the cause.
    pub(crate) fn because(mut self, kind: ErrorKind) -> Self {
        self.0.cause.kind = kind;
        self
    }

    /// Like `because`, unless the database has named a cause already.
    pub(crate) fn or_because(self, kind: ErrorKind) -> Self {
        if self.kind() == ErrorKind::Database { self.because(kind) } else { self }
    }

    /// Keeps this error's source, and takes the cause of a later, more serious error.
    pub(crate) fn replaced_by(mut self, worse: &Self) -> Self {
        self.0.cause = worse.0.cause.clone();
        self
    }

    pub(crate) fn during(mut self, operation: &str) -> Self {
        self.0.operation.get_or_insert_with(|| operation.to_owned());
        self
    }

    /// This error as an `Obstacle`, if a new transaction may clear it.
    pub(crate) fn contention(&self) -> Option<Obstacle> {
        match self.kind() {
            ErrorKind::Busy => Some(Obstacle::LockTimeout),
            ErrorKind::Serialization => Some(Obstacle::Serialization),
            _ => None,
        }
    }

    pub(crate) fn sqlstate(&self) -> Option<String> {
        self.database_error().and_then(error_codes::sqlstate)
    }

    pub(crate) fn database_kind(&self) -> Option<DatabaseErrorKind> {
        match self.database_error()? {
            DieselError::DatabaseError(kind, _) => Some(*kind),
            _ => None,
        }
    }
}

impl From<DieselError> for Error {
    fn from(source: DieselError) -> Self {
        let mut error = Self::of(error_codes::kind_of(&source));
        error.0.source = Some(Arc::new(source));
        error
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.operation() {
            write!(f, "{operation}: ")?;
        }
        match &self.0.source {
            Some(source) if self.kind() == ErrorKind::Database => write!(f, "a statement failed: {source}"),
            _ => self.0.cause.fmt(f),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut error = f.debug_struct("Error");
        error
            .field("kind", &self.kind())
            .field("message", &self.to_string())
            .field("source", &self.0.source)
            .finish()
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
