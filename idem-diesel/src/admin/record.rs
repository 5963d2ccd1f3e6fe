//! A record, as an operator sees it.

use std::fmt;
use std::time::SystemTime;

use idem_core::address::Address;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::outcome::{self, Storable};
use idem_core::record::{self, ENCRYPTED_VERSION, RecordKind};

use super::rewrite::{decrypt, split_request};
use crate::error::Error;
use crate::keys::rows::{RecordRow, time};
use crate::store::Store;

/// One row of the table of keys.
#[derive(Clone)]
pub struct Record {
    /// The response and the request are decrypted, or absent if decrypting failed.
    row: RecordRow,
    /// Why decrypting failed.
    unreadable: Option<Cause>,
}

impl Record {
    pub(super) fn new(mut row: RecordRow, store: &Store) -> Self {
        let must_decrypt =
            row.version == ENCRYPTED_VERSION || store.encryption.check_clear_allowed().is_err();
        let unreadable = must_decrypt.then(|| decrypt(&mut row, &store.encryption)).and_then(Result::err);
        Self { row, unreadable }
    }

    /// The scope, as canonical text.
    pub fn scope(&self) -> &str {
        &self.row.scope
    }

    /// The operation's name.
    pub fn operation(&self) -> &str {
        &self.row.operation
    }

    /// The key, as canonical text.
    pub fn key(&self) -> &str {
        &self.row.key
    }

    /// What the record holds. This fails if a later release wrote it.
    pub fn kind(&self) -> Result<RecordKind, Error> {
        match &self.unreadable {
            Some(cause) if cause.kind == ErrorKind::UnknownFormat => Err(Error::of(cause.clone())),
            _ => record::kind(self.row.version, &self.row.kind).map_err(Error::of),
        }
    }

    /// The SHA-256 of the canonical request or its HMAC, unless the operation compares none.
    pub fn fingerprint(&self) -> Option<&[u8]> {
        self.row.fingerprint.as_deref()
    }

    /// The canonical request, if the operation has `store_request` and the store can decrypt it.
    pub fn request(&self) -> Option<&str> {
        split_request(self.row.request.as_deref()?).0
    }

    pub(crate) fn lines_of_steps(&self) -> &str {
        split_request(self.row.request.as_deref().unwrap_or_default()).1
    }

    pub(super) fn address(&self) -> Address {
        self.row.address()
    }

    /// Why the store cannot decrypt the record, if it cannot.
    pub fn unreadable(&self) -> Option<Error> {
        self.unreadable.clone().map(Error::of)
    }

    /// The stored bytes: JSON, an HTTP response, or the id of an open run. It is `None` if the store cannot decrypt them.
    pub fn response(&self) -> Option<&[u8]> {
        self.row.response.as_deref()
    }

    /// Decodes the stored value, or the stored error. [`kind`](Self::kind) says which it is.
    pub fn value<T: Storable>(&self) -> Result<T, Error> {
        if self.kind()? == RecordKind::Http {
            return Err(Error::of(Cause::new(
                ErrorKind::RecordUndecodable,
                "it is an HTTP response, which `http` reads",
            )));
        }
        outcome::replay(self.readable_response()?).map_err(Error::of)
    }

    /// Decodes the status, the headers and the body of a web handler's record.
    #[cfg(feature = "http")]
    pub fn http(&self) -> Result<idem_core::Reply, Error> {
        self.kind()?;
        idem_core::http::decode_unmarked(self.readable_response()?).map_err(Error::of)
    }

    fn readable_response(&self) -> Result<&[u8], Error> {
        self.unreadable().map_or(Ok(self.response().unwrap_or_default()), Err)
    }

    /// When the key was claimed, by the database's clock.
    pub fn created_at(&self) -> SystemTime {
        time(self.row.created_at)
    }

    /// When the key may run again; `None` is never.
    pub fn expires_at(&self) -> Option<SystemTime> {
        self.row.expires_at.map(time)
    }

    /// Whether the record had expired when it was read, by the database's clock.
    pub fn is_expired(&self) -> bool {
        self.row.is_expired
    }

    /// Where the next page of [`list`](crate::records::list) starts.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.operation(), self.key())
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("operation", &self.operation())
            .field("kind", &self.row.kind)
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
