//! A message as a relay's closure gets it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use idem_core::encryption::Place;
use idem_core::record::VERSION;
use idem_core::{ErrorKind, value};
use serde::de::DeserializeOwned;

use super::destination;
use crate::error::Error;
use crate::keys::rows::{row, time};
use crate::store::Store;

row! {
    /// What a relay reads of a chosen message. `headers` and `payload` are `None` if it is larger than expected.
    pub(super) struct Content {
        created_at: i64,
        id: String,
        key: Option<String>,
        version: i64,
        bytes: i64,
        headers: Option<Vec<u8>>,
        payload: Option<Vec<u8>>,
    }
}

/// What a relay knows of a message before it reads the `Content`.
pub(super) struct Envelope {
    pub(super) position: i64,
    pub(super) topic: String,
    pub(super) destination: i64,
    pub(super) attempts: i64,
    /// Whether a send of it has failed, even one that `attempts` does not count.
    pub(super) has_failed: bool,
}

/// A message that has committed. It is cheap to clone.
#[derive(Clone)]
pub struct Delivery(Arc<Inner>);

struct Inner {
    envelope: Envelope,
    content: Content,
    destination: Option<String>,
    headers: BTreeMap<String, String>,
    /// Decrypted, or empty if decrypting failed.
    payload: Vec<u8>,
    unreadable: Option<Error>,
}

impl Delivery {
    pub(super) fn new(envelope: Envelope, mut content: Content, store: &Store) -> Self {
        let place = Place::Message { id: &content.id, topic: &envelope.topic, key: content.key.as_deref() };
        let stored = content.payload.take().unwrap_or_default();
        let is_clear = content.version == VERSION && !store.encrypts_outbox;
        let payload =
            if is_clear { Ok(stored) } else { store.encryption.decrypt(content.version, place, stored) };
        let headers = match &*content.headers.take().unwrap_or_default() {
            b"{}" => Ok(BTreeMap::new()),
            json => value::decode(json, ErrorKind::RecordUndecodable),
        };
        let unreadable = payload.as_ref().err().or(headers.as_ref().err()).cloned().map(Error::of);
        let mut headers: BTreeMap<String, String> = headers.unwrap_or_default();
        let destination = headers.remove(destination::HEADER);
        Self(Arc::new(Inner {
            envelope,
            content,
            destination,
            headers,
            payload: payload.unwrap_or_default(),
            unreadable,
        }))
    }

    pub(super) fn envelope(&self) -> &Envelope {
        &self.0.envelope
    }

    /// The bytes that it takes in the table.
    pub(super) fn size(&self) -> i64 {
        self.0.content.bytes
    }

    /// Why its payload or its headers cannot be read. Such a message is not sent.
    pub(super) fn unreadable(&self) -> Option<&Error> {
        self.0.unreadable.as_ref()
    }

    /// A UUID, which is the same each time that the message is delivered. A consumer takes it as its idempotency key.
    pub fn id(&self) -> &str {
        &self.0.content.id
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.0.envelope.topic
    }

    /// The destination that the message names, or else its topic.
    pub fn destination(&self) -> &str {
        self.0.destination.as_deref().unwrap_or(self.topic())
    }

    /// The key as text: a string as it is, and anything else in its [canonical form](crate::canonical_form).
    pub fn key(&self) -> Option<&str> {
        self.0.content.key.as_deref()
    }

    /// Decodes the payload from JSON.
    pub fn payload<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.unreadable().cloned().map_or(Ok(()), Err)?;
        value::decode(self.bytes(), ErrorKind::RecordUndecodable).map_err(Error::of)
    }

    /// The payload's bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.0.payload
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
        time(self.0.content.created_at)
    }

    /// How many of its failed sends count towards the relay's limit.
    pub fn attempts(&self) -> u64 {
        self.0.envelope.attempts.unsigned_abs()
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
