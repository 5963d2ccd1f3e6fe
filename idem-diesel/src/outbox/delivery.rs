//! A message as a relay's closure gets it, and that closure's failure.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use idem_core::encryption::Place;
use idem_core::record::VERSION;
use idem_core::{ErrorKind, value};
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::keys::rows::{row, time};
use crate::store::Store;
use crate::worker::jobs::error_text;

row! {
    pub(super) struct MessageRow {
        position: i64,
        lane: i64,
        attempts: i64,
        created_at: i64,
        id: String,
        topic: String,
        key: Option<String>,
        version: i64,
        headers: Vec<u8>,
        payload: Vec<u8>,
    }
}

/// A message that has committed. It is cheap to clone.
#[derive(Clone)]
pub struct Delivery(Arc<Inner>);

struct Inner {
    /// Its payload is in clear, or else empty.
    row: MessageRow,
    headers: BTreeMap<String, String>,
    unreadable: Option<Error>,
}

impl Delivery {
    pub(super) fn new(mut row: MessageRow, store: &Store) -> Self {
        let place = Place::Message { id: &row.id, topic: &row.topic, key: row.key.as_deref() };
        let stored = std::mem::take(&mut row.payload);
        let is_clear = row.version == VERSION && !store.encrypts_outbox;
        let payload =
            if is_clear { Ok(stored) } else { store.encryption.decrypt(row.version, place, stored) };
        let headers = value::decode(&std::mem::take(&mut row.headers), ErrorKind::RecordUndecodable);
        let unreadable = payload.as_ref().err().or(headers.as_ref().err()).cloned().map(Error::of);
        row.payload = payload.unwrap_or_default();
        Self(Arc::new(Inner { row, headers: headers.unwrap_or_default(), unreadable }))
    }

    pub(super) fn row(&self) -> &MessageRow {
        &self.0.row
    }

    /// Why it must not be sent as it is.
    pub(super) fn unreadable(&self) -> Option<&Error> {
        self.0.unreadable.as_ref()
    }

    /// A UUID, which is the same each time that the message is delivered. A consumer takes it as its idempotency key.
    pub fn id(&self) -> &str {
        &self.0.row.id
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.0.row.topic
    }

    /// The key as text: a string as it is, and anything else in its [canonical form](crate::canonical_form).
    pub fn key(&self) -> Option<&str> {
        self.0.row.key.as_deref()
    }

    /// Decodes the payload from JSON.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.unreadable().cloned().map_or(Ok(()), Err)?;
        value::decode(self.bytes(), ErrorKind::RecordUndecodable).map_err(Error::of)
    }

    /// The payload's bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0.row.payload
    }

    /// Each header's name and value, in the order of the names.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The value of the header with this name, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let any_case =
            || self.headers().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        self.0.headers.get(name).map(String::as_str).or_else(any_case)
    }

    /// When it was sent, by the database's clock.
    pub fn created_at(&self) -> SystemTime {
        time(self.0.row.created_at)
    }

    /// How often it has been refused.
    pub fn attempts(&self) -> u64 {
        self.0.row.attempts.unsigned_abs()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("id", &self.id())
            .field("topic", &self.topic())
            .finish_non_exhaustive()
    }
}

/// Why a relay's closure did not deliver a message.
///
/// ```
/// use idem_diesel::Undelivered;
///
/// fn from_status(status: u16) -> Result<(), Undelivered> {
///     match status {
///         200..300 => Ok(()),
///         429 | 502..=504 => Err(Undelivered::unavailable(status)),
///         _ => Err(Undelivered::refused(status)),
///     }
/// }
/// # assert!(from_status(400).is_err());
/// ```
#[derive(Debug, Clone)]
pub struct Undelivered {
    pub(super) is_refused: bool,
    pub(super) reason: String,
}

impl Undelivered {
    /// The broker is away. The whole relay pauses, and no attempt is counted.
    pub fn unavailable(reason: impl fmt::Display) -> Self {
        Self { is_refused: false, reason: error_text(reason.to_string().replace('\0', " ")) }
    }

    /// This message was not accepted. It is tried again after a pause, and parked after too many attempts. Only messages
    /// with its key wait for it. The reason is kept for operators, in clear.
    pub fn refused(reason: impl fmt::Display) -> Self {
        Self { is_refused: true, ..Self::unavailable(reason) }
    }
}

impl fmt::Display for Undelivered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = if self.is_refused { "the message was refused" } else { "the broker is unavailable" };
        write!(f, "{cause}: {}", self.reason)
    }
}

impl std::error::Error for Undelivered {}
