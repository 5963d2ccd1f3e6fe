//! The secrets that a store encrypts with, and the keys that are derived from each.

use std::fmt;
use std::sync::Arc;

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, Payload};
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::address::Address;
use crate::cause::ErrorKind;
use crate::random;

const MIN_SECRET_BYTES: usize = 32;

/// The secrets for `Store::encrypt`: one that encrypts, and any number that are only read with.
///
/// Values are encrypted with XChaCha20-Poly1305, and fingerprints are an HMAC-SHA-256. HKDF derives the key of each from
/// the secret.
///
/// ```
/// # use idem_core as idem_diesel;
/// use idem_diesel::Keyring;
///
/// # let (new_secret, old_secret) = ([7; 32], [8; 32]);
/// let keyring = Keyring::new(&new_secret)?.also_accept(&old_secret)?;
/// assert!(Keyring::new(b"too short").is_err());
/// # Ok::<(), idem_diesel::SecretTooShort>(())
/// ```
#[derive(Clone)]
pub struct Keyring {
    /// The first is the current one.
    secrets: Arc<[Secret]>,
    encrypts: bool,
    pub(crate) refuses_clear: bool,
}

impl Keyring {
    /// A keyring that encrypts with a random secret of at least 32 bytes.
    pub fn new(secret: &[u8]) -> Result<Self, SecretTooShort> {
        Ok(Self { secrets: Arc::new([Secret::derive(secret)?]), encrypts: true, refuses_clear: false })
    }

    /// Also reads what another secret has encrypted, so that secrets can rotate.
    pub fn also_accept(mut self, secret: &[u8]) -> Result<Self, SecretTooShort> {
        self.secrets = self.secrets.iter().cloned().chain([Secret::derive(secret)?]).collect();
        Ok(self)
    }

    /// Reads what is encrypted, and stores new values in clear. A rolling deploy needs this as its first stage.
    #[must_use]
    pub fn decrypt_only(mut self) -> Self {
        (self.encrypts, self.refuses_clear) = (false, false);
        self
    }

    /// Treats whatever is stored in clear as altered. Until then, whoever can write to the tables can forge a record
    /// from before encryption. Set this once no real one is left.
    #[must_use]
    pub fn encrypted_only(mut self) -> Self {
        (self.encrypts, self.refuses_clear) = (true, true);
        self
    }

    pub(crate) fn current(&self) -> Option<&Secret> {
        self.secrets.first().filter(|_| self.encrypts)
    }

    pub(crate) fn find(&self, id: &[u8]) -> Option<&Secret> {
        self.secrets.iter().find(|secret| secret.id == id)
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyring").field("secrets", &self.secrets.len()).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct Secret {
    pub(crate) id: [u8; 8],
    cipher: XChaCha20Poly1305,
    mac: Hmac<Sha256>,
}

impl Secret {
    fn derive(secret: &[u8]) -> Result<Self, SecretTooShort> {
        fn expand<const N: usize>(hkdf: &Hkdf<Sha256>, purpose: &str) -> Result<[u8; N], SecretTooShort> {
            let mut key = [0; N];
            hkdf.expand(purpose.as_bytes(), &mut key).map_err(|_| SecretTooShort)?;
            Ok(key)
        }
        if secret.len() < MIN_SECRET_BYTES {
            return Err(SecretTooShort);
        }
        let hkdf = Hkdf::new(None, secret);
        Ok(Self {
            id: expand(&hkdf, "idem:2:id")?,
            cipher: XChaCha20Poly1305::new(&expand::<32>(&hkdf, "idem:2:cipher")?.into()),
            mac: Hmac::new(&expand::<64>(&hkdf, "idem:2:fingerprint")?.into()),
        })
    }

    /// A random nonce, the ciphertext, and its tag.
    pub(crate) fn encrypt(&self, place: &str, value: &[u8]) -> Result<Vec<u8>, ErrorKind> {
        let nonce = random::bytes::<24>()?;
        let encrypted = self.cipher.encrypt(&nonce.into(), Payload { msg: value, aad: place.as_bytes() });
        Ok([&nonce[..], &encrypted.map_err(|_| ErrorKind::ResponseTooLarge)?].concat())
    }

    pub(crate) fn decrypt(&self, place: &str, stored: &[u8]) -> Result<Vec<u8>, ErrorKind> {
        let (&nonce, msg) = stored.split_first_chunk::<24>().ok_or(ErrorKind::RecordAltered)?;
        let payload = Payload { msg, aad: place.as_bytes() };
        self.cipher.decrypt(&nonce.into(), payload).map_err(|_| ErrorKind::RecordAltered)
    }

    /// The secret's id, followed by the HMAC cut to fit 32 bytes.
    pub(crate) fn fingerprint(&self, address: &Address, hash: [u8; 32]) -> [u8; 32] {
        let tag = self.mac_of(address, hash).finalize().into_bytes();
        let mut bytes = self.id.into_iter().chain(tag);
        std::array::from_fn(|_| bytes.next().unwrap_or_default())
    }

    pub(crate) fn is_tag_of(&self, tag: &[u8], address: &Address, hash: [u8; 32]) -> bool {
        tag.len() == 24 && self.mac_of(address, hash).verify_truncated_left(tag).is_ok()
    }

    /// Includes the address, so that the table does not reveal which records have equal requests.
    fn mac_of(&self, address: &Address, hash: [u8; 32]) -> Hmac<Sha256> {
        self.mac.clone().chain_update(hash).chain_update(address.parts())
    }
}

/// A [`Keyring`] was given a secret of fewer than 32 bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecretTooShort;

impl fmt::Display for SecretTooShort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the keyring's secret is shorter than 32 bytes; use at least that many random bytes")
    }
}

impl std::error::Error for SecretTooShort {}
