//! A record, as an operator sees it.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use idem_core::outcome::{self, Storable};
use idem_core::record::{self, RecordKind};

use crate::error::Error;
use crate::keys::rows::RecordRow;

/// One row of the table of keys.
#[derive(Clone)]
pub struct Record(pub(super) RecordRow);

impl Record {
    /// The scope, as canonical text.
    pub fn scope(&self) -> &str {
        &self.0.scope
    }

    /// The operation's name.
    pub fn operation(&self) -> &str {
        &self.0.operation
    }

    /// The key, as canonical text.
    pub fn key(&self) -> &str {
        &self.0.key
    }

    /// What the record holds. This fails if a later release wrote it.
    pub fn kind(&self) -> Result<RecordKind, Error> {
        record::kind(self.0.version, &self.0.kind).map_err(Error::of)
    }

    /// The SHA-256 of the canonical request, unless the operation compares none.
    pub fn fingerprint(&self) -> Option<&[u8]> {
        self.0.fingerprint.as_deref()
    }

    /// The canonical request, if the operation has `store_request`.
    pub fn request(&self) -> Option<&str> {
        self.0.request.as_deref()
    }

    /// The stored bytes: JSON, or an HTTP response.
    pub fn response(&self) -> Option<&[u8]> {
        self.0.response.as_deref()
    }

    /// Decodes the stored value, or the stored error. [`kind`](Self::kind) says which it is.
    pub fn value<T: Storable>(&self) -> Result<T, Error> {
        self.kind()?;
        outcome::replay(self.response().unwrap_or_default()).map_err(Error::of)
    }

    /// When the key was claimed, by the database's clock.
    pub fn created_at(&self) -> SystemTime {
        time(self.0.created_at)
    }

    /// When the key may run again; `None` is never.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.0.expires_at.map(time)
    }

    /// Whether the record had expired when it was read, by the database's clock.
    pub fn is_expired(&self) -> bool {
        self.0.is_expired
    }

    /// Where the next page of [`list`](crate::records::list) starts.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.operation(), self.key())
    }
}

fn time(micros: i64) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_micros(micros.try_into().unwrap_or(0))).unwrap_or(UNIX_EPOCH)
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("operation", &self.operation())
            .field("kind", &self.0.kind)
            .finish_non_exhaustive()
    }
}

/// A position among a scope's records.
#[derive(Clone, PartialEq, Eq)]
pub struct Cursor {
    pub(super) operation: String,
    pub(super) key: String,
}

impl Cursor {
    /// The position of the record with this [`operation`](Record::operation) and [`key`](Record::key), for a page
    /// that is asked for in a later request.
    pub fn new(operation: impl Into<String>, key: impl Into<String>) -> Self {
        Self { operation: operation.into(), key: key.into() }
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").field("operation", &self.operation).finish_non_exhaustive()
    }
}
