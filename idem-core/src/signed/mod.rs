//! Keys that the server issues and signs.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;

use crate::address::Address;
use crate::cause::{Cause, ErrorKind};
use crate::{canonical, random};

const MIN_SECRET_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
/// How far ahead the issuing machine's clock may run, at the most.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Issues keys for forms, and for clients that cannot make their own.
///
/// A key is signed, bound to a scope, and starts work only within a window of time. Under an operation with a
/// `ttl`, the window ends at nine tenths of that at the latest, so a captured request cannot run again once
/// its record has expired. A key past its window still replays while its record lives.
///
/// ```
/// # use idem_core as idem_diesel;
/// use std::time::Duration;
///
/// use idem_diesel::{Identity, KeyIssuer};
///
/// # let (secret, user_id) = ([7; 32], 42);
/// let issuer = KeyIssuer::new(&secret, Duration::from_secs(3600))?;
/// let key = issuer.issue(&user_id)?;
///
/// // When the form comes back. The attribute does this under `signed_by = issuer`.
/// let identity = Identity::new(&key).scope(&user_id).signed_by(&issuer);
/// # Ok::<(), idem_diesel::IssueError>(())
/// ```
#[derive(Clone)]
pub struct KeyIssuer {
    current: Arc<Hmac<Sha256>>,
    previous: Arc<[Hmac<Sha256>]>,
    window: Duration,
}

impl KeyIssuer {
    /// An issuer with a random secret of at least 32 bytes, whose keys are valid for `window`.
    pub fn new(secret: &[u8], window: Duration) -> Result<Self, IssueError> {
        Ok(Self { current: Arc::new(new_mac(secret)?), previous: Arc::new([]), window })
    }

    /// Also accepts keys signed with another secret, so that secrets can rotate.
    pub fn also_accept(mut self, secret: &[u8]) -> Result<Self, IssueError> {
        self.previous = self.previous.iter().cloned().chain([new_mac(secret)?]).collect();
        Ok(self)
    }

    /// A new key for this scope. It is safe in a header, a URL and an HTML attribute.
    pub fn issue<S: Serialize + ?Sized>(&self, scope: &S) -> Result<String, IssueError> {
        let scope = canonical::scope(scope).map_err(IssueError)?;
        let nonce = random::nonce().map_err(IssueError)?;
        Ok(self.sign(&scope, &nonce, SystemTime::now()))
    }

    /// `v1.<milliseconds>.<nonce>.<owner>.<signature>`. `owner` signs the scope, to tell a misused key from a forged one.
    fn sign(&self, scope: &str, nonce: &str, now: SystemTime) -> String {
        let issued = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let tag =
            |parts: &[&str]| hex::encode(&mac_of(&self.current, parts).finalize().into_bytes()[..TAG_BYTES]);
        let signed = format!("v1.{issued}.{nonce}.{}", tag(&["owner", nonce, scope]));
        format!("{signed}.{}", tag(&["key", &signed]))
    }

    /// Checks the key at `address`, and says until when it may start work.
    pub(crate) fn verify(&self, address: &Address, ttl: Option<Duration>) -> Result<SystemTime, ErrorKind> {
        let token = address.key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
        let (signed, signature) =
            token.and_then(|token| token.rsplit_once('.')).ok_or(ErrorKind::ForgedKey)?;
        let mut secrets = std::iter::once(&*self.current).chain(&*self.previous);
        let secret = secrets
            .find(|secret| is_valid_tag(secret, &["key", signed], signature))
            .ok_or(ErrorKind::ForgedKey)?;

        let ["v1", issued, nonce, owner] = signed.split('.').collect::<Vec<_>>()[..] else {
            return Err(ErrorKind::ForgedKey);
        };
        if !is_valid_tag(secret, &["owner", nonce, &address.scope], owner) {
            return Err(ErrorKind::KeyOfAnotherScope);
        }

        let window = ttl.map_or(self.window, |ttl| self.window.min(ttl / 10 * 9));
        // A key from the future lengthens its window, which must still close before its record expires.
        let skew = ttl.map_or(CLOCK_SKEW, |ttl| CLOCK_SKEW.min(ttl / 20));
        let issued =
            issued.parse().ok().and_then(|millis| UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
        let issued =
            issued.filter(|&issued| issued <= SystemTime::now() + skew).ok_or(ErrorKind::StaleKey)?;
        Ok(issued + window.min(Duration::from_secs(u32::MAX.into())))
    }
}

fn new_mac(secret: &[u8]) -> Result<Hmac<Sha256>, IssueError> {
    let mac = Hmac::new_from_slice(secret).ok().filter(|_| secret.len() >= MIN_SECRET_BYTES);
    mac.ok_or(IssueError(ErrorKind::SecretTooShort))
}

fn mac_of(secret: &Hmac<Sha256>, parts: &[&str]) -> Hmac<Sha256> {
    secret.clone().chain_update(parts.join("\n"))
}

/// Compares in constant time. Upper case is refused, as a second spelling of a tag would be a second valid key.
fn is_valid_tag(secret: &Hmac<Sha256>, parts: &[&str], tag: &str) -> bool {
    let mut bytes = [0; TAG_BYTES];
    !tag.contains(char::is_uppercase)
        && hex::decode_to_slice(tag, &mut bytes).is_ok()
        && mac_of(secret, parts).verify_truncated_left(&bytes).is_ok()
}

impl fmt::Debug for KeyIssuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyIssuer").field("window", &self.window).finish_non_exhaustive()
    }
}

/// A secret was too short, or a key could not be issued.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IssueError(ErrorKind);

impl IssueError {
    /// The cause.
    pub fn kind(&self) -> ErrorKind {
        self.0
    }
}

impl fmt::Display for IssueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Cause::from(self.0).fmt(f)
    }
}

impl std::error::Error for IssueError {}

#[cfg(test)]
mod tests;
