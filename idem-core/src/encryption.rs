//! Whether a store encrypts, and what each ciphertext is bound to. `docs/format.md` specifies the bytes.

use crate::address::Address;
use crate::cause::{Cause, ErrorKind};
#[cfg(feature = "encryption")]
use crate::keyring::Keyring;
use crate::record::{self, ENCRYPTED_VERSION, RecordKind, VERSION};

/// The first byte of a ciphertext, which names its cipher.
const XCHACHA20_POLY1305: u8 = 1;
/// The length of a secret's id. The id follows the cipher's byte in a ciphertext, and starts a fingerprint.
pub const SECRET_ID_BYTES: usize = 8;

/// Where a value is stored. Its ciphertext cannot be decrypted for any other place.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs)]
pub enum Place<'a> {
    Response { address: &'a Address, kind: RecordKind, fingerprint: Option<&'a [u8]> },
    Request { address: &'a Address },
    Arguments { address: &'a Address, run: &'a str },
    LastError { run: &'a str },
    Step { address: &'a Address, run: &'a str, position: i64, name: &'a str, kind: &'a str },
    Message { id: &'a str, topic: &'a str, key: Option<&'a str> },
    Signal { key: &'a str },
}

impl Place<'_> {
    /// The cipher's associated data. As a JSON array, it is unambiguous.
    #[cfg_attr(not(feature = "encryption"), allow(dead_code))]
    fn text(self) -> String {
        use serde_json::json;
        let parts = match self {
            Self::Response { address: Address { scope, operation, key }, kind, fingerprint } => {
                json!([
                    "response",
                    scope,
                    operation,
                    key,
                    record::kind_name(kind),
                    fingerprint.map(hex::encode)
                ])
            }
            Self::Request { address: Address { scope, operation, key } } => {
                json!(["request", scope, operation, key])
            }
            Self::Arguments { address: Address { scope, operation, key }, run } => {
                json!(["arguments", scope, operation, key, run])
            }
            Self::LastError { run } => json!(["last_error", run]),
            Self::Step { address: Address { scope, operation, key }, run, position, name, kind } => {
                json!(["step", scope, operation, key, run, position, name, kind])
            }
            Self::Message { id, topic, key } => json!(["message", id, topic, key]),
            Self::Signal { key } => json!(["signal", key]),
        };
        parts.to_string()
    }
}

/// A store's keyring, if it has one. Without one, every value passes unchanged.
#[derive(Debug, Clone)]
pub struct Encryption {
    #[cfg(feature = "encryption")]
    keyring: Option<Keyring>,
}

#[cfg_attr(not(feature = "encryption"), allow(unused_variables, clippy::unused_self))]
impl Encryption {
    /// No keyring.
    pub const NONE: Self = Self {
        #[cfg(feature = "encryption")]
        keyring: None,
    };

    /// With this keyring.
    #[cfg(feature = "encryption")]
    pub fn new(keyring: Keyring) -> Self {
        Self { keyring: Some(keyring) }
    }

    /// The id of the secret that new values are encrypted with.
    pub fn current_secret_id(&self) -> Option<[u8; SECRET_ID_BYTES]> {
        #[cfg(feature = "encryption")]
        return self.keyring.as_ref()?.current().map(|secret| secret.id);
        #[cfg(not(feature = "encryption"))]
        None
    }

    /// The format version of new values.
    pub fn version(&self) -> i64 {
        if self.current_secret_id().is_some() { ENCRYPTED_VERSION } else { VERSION }
    }

    /// What to store of a value.
    pub fn encrypt(&self, place: Place<'_>, value: Vec<u8>) -> Result<Vec<u8>, Cause> {
        #[cfg(feature = "encryption")]
        if let Some(secret) = self.keyring.as_ref().and_then(Keyring::current) {
            return Ok(
                [&[XCHACHA20_POLY1305][..], &secret.id, &secret.encrypt(&place.text(), &value)?].concat()
            );
        }
        Ok(value)
    }

    /// The value that was stored with this format version.
    pub fn decrypt(&self, version: i64, place: Place<'_>, stored: Vec<u8>) -> Result<Vec<u8>, Cause> {
        check_format(version, &stored)?;
        if version == VERSION {
            return self.check_clear_allowed().map(|()| stored);
        }
        let (id, ciphertext) =
            stored[1..].split_at_checked(SECRET_ID_BYTES).ok_or(ErrorKind::RecordAltered)?;
        #[cfg(feature = "encryption")]
        if let Some(secret) = self.keyring.as_ref().and_then(|keyring| keyring.find(id)) {
            return Ok(secret.decrypt(&place.text(), ciphertext)?);
        }
        Err(ErrorKind::SecretMissing.into())
    }

    /// Fails if the keyring is `encrypted_only`.
    pub fn check_clear_allowed(&self) -> Result<(), Cause> {
        #[cfg(feature = "encryption")]
        if self.keyring.as_ref().is_some_and(|keyring| keyring.refuses_clear) {
            return Err(Cause::new(
                ErrorKind::RecordAltered,
                "it is in clear, and the keyring is `encrypted_only`",
            ));
        }
        Ok(())
    }

    /// Whether there is a keyring.
    pub fn has_keyring(&self) -> bool {
        #[cfg(feature = "encryption")]
        return self.keyring.is_some();
        #[cfg(not(feature = "encryption"))]
        false
    }

    /// Like `encrypt`, for a column of text. A ciphertext is in hex.
    pub fn encrypt_text(&self, place: Place<'_>, text: String) -> Result<String, Cause> {
        if self.version() == VERSION {
            Ok(text)
        } else {
            self.encrypt(place, text.into_bytes()).map(hex::encode)
        }
    }

    /// The reverse of `encrypt_text`.
    pub fn decrypt_text(&self, version: i64, place: Place<'_>, stored: String) -> Result<String, Cause> {
        if version == VERSION {
            return self.check_clear_allowed().map(|()| stored);
        }
        let bytes =
            self.decrypt(version, place, hex::decode(stored).map_err(|_| ErrorKind::RecordAltered)?)?;
        String::from_utf8(bytes).map_err(|_| ErrorKind::RecordAltered.into())
    }

    /// The fingerprint to store for a request with this SHA-256.
    pub fn fingerprint(&self, address: &Address, hash: [u8; 32]) -> [u8; 32] {
        #[cfg(feature = "encryption")]
        if let Some(secret) = self.keyring.as_ref().and_then(Keyring::current) {
            return secret.fingerprint(address, hash);
        }
        hash
    }

    /// Redoes a stored fingerprint with the current secret. `None` if that needs `request`, and it is missing.
    pub fn renew_fingerprint(
        &self,
        version: i64,
        stored: &[u8],
        address: &Address,
        request: Option<&str>,
    ) -> Option<[u8; 32]> {
        use sha2::{Digest, Sha256};
        if version == VERSION {
            return stored.try_into().ok().map(|hash| self.fingerprint(address, hash));
        }
        if stored.starts_with(&self.current_secret_id()?) {
            return stored.try_into().ok();
        }
        Some(self.fingerprint(address, Sha256::digest(request?).into()))
    }

    /// Whether a stored fingerprint matches the request with this SHA-256.
    pub fn is_fingerprint_of(
        &self,
        version: i64,
        stored: &[u8],
        address: &Address,
        hash: [u8; 32],
    ) -> Result<bool, Cause> {
        if version == VERSION {
            return Ok(stored == hash);
        }
        let (id, tag) = stored.split_at_checked(SECRET_ID_BYTES).ok_or(ErrorKind::RecordAltered)?;
        #[cfg(feature = "encryption")]
        if let Some(secret) = self.keyring.as_ref().and_then(|keyring| keyring.find(id)) {
            return Ok(secret.is_tag_of(tag, address, hash));
        }
        Err(ErrorKind::SecretMissing.into())
    }
}

/// Fails if a later release stored the value, with a version or a cipher that this one does not know.
pub fn check_format(version: i64, stored: &[u8]) -> Result<(), Cause> {
    match (version, stored.first()) {
        (VERSION, _) | (ENCRYPTED_VERSION, Some(&XCHACHA20_POLY1305)) => Ok(()),
        (ENCRYPTED_VERSION, _) => {
            Err(Cause::new(ErrorKind::UnknownFormat, "version 2, with an unknown cipher"))
        }
        _ => Err(Cause::new(ErrorKind::UnknownFormat, format!("version {version}"))),
    }
}
