//! Responses as JSON.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fault::{ErrorKind, Fault};
use crate::settings;

pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, Fault> {
    let mut buffer = Bounded::new();
    let written = serde_json::to_writer(&mut buffer, value);
    finish(buffer, written)
}

/// Apart from `encode`, so that it is compiled once.
fn finish(buffer: Bounded, written: serde_json::Result<()>) -> Result<Vec<u8>, Fault> {
    match written {
        Ok(()) => Ok(buffer.bytes),
        Err(error) if error.is_io() => Err(buffer.too_large()),
        Err(_) => Err(Fault::new(ErrorKind::ResponseUnreadable, "it cannot be written as JSON")),
    }
}

/// Fails with the `kind` that is given.
pub(crate) fn decode<T: DeserializeOwned>(json: &[u8], kind: ErrorKind) -> Result<T, Fault> {
    match serde_json::from_slice(json) {
        Ok(value) => Ok(value),
        Err(error) => Err(locate(kind, &error)),
    }
}

/// serde's message quotes the payload, so only the position is kept.
fn locate(kind: ErrorKind, error: &serde_json::Error) -> Fault {
    Fault::new(kind, format!("at byte {} of its JSON", error.column()))
}

/// A response being collected, which never outgrows the limit.
#[derive(Debug)]
pub(crate) struct Bounded {
    pub(crate) bytes: Vec<u8>,
    limit: usize,
}

impl Bounded {
    pub(crate) fn new() -> Self {
        Self { bytes: Vec::new(), limit: settings::current().max_stored_bytes }
    }

    pub(crate) fn push(&mut self, more: &[u8]) -> Result<(), Fault> {
        if more.len() > self.limit - self.bytes.len() {
            return Err(self.too_large());
        }
        if more.len() > self.bytes.capacity() - self.bytes.len() {
            // The slack lets closing quotes and brackets follow a long string without doubling the buffer.
            self.bytes.reserve(more.len() + 256);
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn too_large(&self) -> Fault {
        Fault::new(ErrorKind::ResponseTooLarge, format!("the limit is {} bytes", self.limit))
    }
}

impl io::Write for Bounded {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        self.push(more).map(|()| more.len()).map_err(|_| io::ErrorKind::FileTooLarge.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
