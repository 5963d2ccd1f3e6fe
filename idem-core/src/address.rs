//! Where a call is recorded.

use sha2::{Digest, Sha256};

use crate::canonical;

/// A record's primary key.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// Canonical text.
    pub scope: String,
    /// The operation's name, as it is.
    pub operation: String,
    /// Canonical text.
    pub key: String,
}

impl Address {
    /// The canonical text of the three parts, without brackets.
    pub fn parts(&self) -> String {
        [self.scope.as_str(), &canonical::string(&self.operation), &self.key].join(",")
    }

    /// The seed of downstream keys. `replaces` makes it differ when a key runs again after its record has gone.
    pub fn downstream_seed(&self, replaces: Option<i64>) -> String {
        match replaces {
            None => self.parts(),
            Some(replaces) => format!("{},{replaces}", self.parts()),
        }
    }

    /// The number that calls with this address lock, so that a duplicate can fail without blocking.
    pub fn lock(&self) -> i64 {
        short_hash(&format!("[{}]", self.parts()))
    }
}

/// The first 64 bits of the text's SHA-256.
pub fn short_hash(text: &str) -> i64 {
    let digest = Sha256::digest(text);
    i64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}
