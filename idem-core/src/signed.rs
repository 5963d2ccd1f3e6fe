//! Keys that the server issues and signs.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;

use crate::fault::{ErrorKind, Fault};
use crate::intent::Address;
use crate::{call, canonical};

const MIN_SECRET_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
/// How far ahead the issuing machine's clock may run, at the most.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// Issues keys for forms, and for clients that cannot make their own.
///
/// A key is signed, bound to a scope, and starts work only within a window of time. Under an operation with a
/// `ttl`, the window ends at nine tenths of that at the latest, so a captured request cannot run again once
/// its record has expired. A key past its window still replays while its record lives.
#[derive(Clone)]
pub struct KeyIssuer {
    current: Arc<Hmac<Sha256>>,
    previous: Arc<[Hmac<Sha256>]>,
    window: Duration,
}

impl KeyIssuer {
    /// An issuer with a random secret of at least 32 bytes, whose keys are valid for `window`.
    pub fn new(secret: &[u8], window: Duration) -> Result<Self, IssueError> {
        Ok(Self { current: Arc::new(mac(secret)?), previous: Arc::new([]), window })
    }

    /// Also accepts keys signed with another secret, so that secrets can rotate.
    pub fn also_accept(mut self, secret: &[u8]) -> Result<Self, IssueError> {
        self.previous = self.previous.iter().cloned().chain([mac(secret)?]).collect();
        Ok(self)
    }

    /// A new key for this scope. It is safe in a header, a URL and an HTML attribute.
    pub fn issue<S: Serialize + ?Sized>(&self, scope: &S) -> Result<String, IssueError> {
        let scope = canonical::scope(scope).map_err(|kind| IssueError(Some(kind.into())))?;
        let nonce = call::nonce().map_err(|fault| IssueError(Some(fault)))?;
        Ok(self.sign(&scope, &nonce, SystemTime::now()))
    }

    /// `v1.<milliseconds>.<nonce>.<owner>.<signature>`. The owner is a tag of its own, to tell foreign from forged.
    fn sign(&self, scope: &str, nonce: &str, now: SystemTime) -> String {
        let issued = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let tag =
            |parts: &[&str]| hex::encode(&over(&self.current, parts).finalize().into_bytes()[..TAG_BYTES]);
        let signed = format!("v1.{issued}.{nonce}.{}", tag(&["owner", nonce, scope]));
        format!("{signed}.{}", tag(&["key", &signed]))
    }

    /// Checks the key at `address`, and says until when it may start work.
    pub(crate) fn verify(&self, address: &Address, ttl: Option<Duration>) -> Result<SystemTime, ErrorKind> {
        let token = address.key.strip_prefix('"').and_then(|key| key.strip_suffix('"'));
        let (signed, signature) =
            token.and_then(|token| token.rsplit_once('.')).ok_or(ErrorKind::ForgedKey)?;
        let mut secrets = std::iter::once(&*self.current).chain(&*self.previous);
        let secret =
            secrets.find(|secret| holds(secret, &["key", signed], signature)).ok_or(ErrorKind::ForgedKey)?;

        let ["v1", issued, nonce, owner] = signed.split('.').collect::<Vec<_>>()[..] else {
            return Err(ErrorKind::ForgedKey);
        };
        if !holds(secret, &["owner", nonce, &address.scope], owner) {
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

fn mac(secret: &[u8]) -> Result<Hmac<Sha256>, IssueError> {
    Hmac::new_from_slice(secret).ok().filter(|_| secret.len() >= MIN_SECRET_BYTES).ok_or(IssueError(None))
}

fn over(secret: &Hmac<Sha256>, parts: &[&str]) -> Hmac<Sha256> {
    secret.clone().chain_update(parts.join("\n"))
}

/// Compares in constant time. A tag has one spelling, since a second one would be a second key.
fn holds(secret: &Hmac<Sha256>, parts: &[&str], tag: &str) -> bool {
    let mut bytes = [0; TAG_BYTES];
    !tag.contains(char::is_uppercase)
        && hex::decode_to_slice(tag, &mut bytes).is_ok()
        && over(secret, parts).verify_truncated_left(&bytes).is_ok()
}

impl fmt::Debug for KeyIssuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyIssuer").field("window", &self.window).finish_non_exhaustive()
    }
}

/// A secret was too short, or a key could not be issued.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IssueError(Option<Fault>);

impl IssueError {
    /// Why a key could not be issued, or `None` if a secret was too short.
    pub fn kind(&self) -> Option<ErrorKind> {
        self.0.as_ref().map(|fault| fault.kind)
    }
}

impl fmt::Display for IssueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(fault) => fault.fmt(f),
            None => write!(f, "the secret is too short; use at least {MIN_SECRET_BYTES} random bytes"),
        }
    }
}

impl std::error::Error for IssueError {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const NONCE: &str = "000102030405060708090a0b0c0d0e0f";

    fn issuer(secret: u8) -> KeyIssuer {
        KeyIssuer::new(&[secret; 32], HOUR).unwrap()
    }

    fn at(scope: &str, token: &str) -> Address {
        Address { scope: scope.into(), operation: "pay".into(), key: canonical::string(token) }
    }

    /// Keys outlive a deployment. The tags were computed with Python's `hmac`.
    #[test]
    fn the_format_is_pinned() {
        let token = issuer(1).sign("7", NONCE, UNIX_EPOCH + Duration::from_millis(1500));
        let (owner, signature) = ("44175ceabaebf597d3c92c494cf3076e", "1a3467443803bfbcf7de1197f8351b1d");
        assert_eq!(token, format!("v1.1500.{NONCE}.{owner}.{signature}"));
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert_eq!(KeyIssuer::new(&[1; 31], HOUR).unwrap_err().kind(), None);
        assert_eq!(issuer(1).also_accept(&[2; 31]).unwrap_err().kind(), None);
    }

    #[test]
    fn an_empty_scope_gets_no_key() {
        assert_eq!(issuer(1).issue("").unwrap_err().kind(), Some(ErrorKind::EmptyScope));
    }

    #[test]
    fn no_two_keys_are_the_same() {
        assert_ne!(issuer(1).issue(&7), issuer(1).issue(&7));
    }

    #[test]
    fn a_rotated_issuer_signs_with_its_new_secret_alone() {
        let rotated = issuer(2).also_accept(&[1; 32]).unwrap();
        assert!(rotated.verify(&at("7", &issuer(1).issue(&7).unwrap()), None).is_ok());

        let new = at("7", &rotated.issue(&7).unwrap());
        assert!(issuer(2).verify(&new, None).is_ok());
        assert_eq!(issuer(1).verify(&new, None), Err(ErrorKind::ForgedKey));
    }

    #[test]
    fn a_signature_has_one_spelling() {
        let token = issuer(1).sign("7", NONCE, UNIX_EPOCH);
        let (signed, signature) = token.rsplit_once('.').unwrap();
        for respelt in [&signature.to_uppercase(), &signature[..30], &format!("{signature}00"), ""] {
            let address = at("7", &format!("{signed}.{respelt}"));
            assert_eq!(issuer(1).verify(&address, None), Err(ErrorKind::ForgedKey));
        }
    }

    #[test]
    fn the_issuing_clock_may_run_a_minute_ahead() {
        let verify =
            |ahead| issuer(1).verify(&at("7", &issuer(1).sign("7", NONCE, SystemTime::now() + ahead)), None);
        assert!(verify(CLOCK_SKEW).is_ok());
        assert_eq!(verify(HOUR), Err(ErrorKind::StaleKey));
    }

    #[test]
    fn a_key_starts_work_for_nine_tenths_of_a_short_ttl() {
        use crate::{identity::Identity, intent::Intent, options::Options};

        let options = Options { ttl: Some(HOUR), ..Options::default() };
        let may_run = |minutes: u32| {
            let token = issuer(1).sign("7", NONCE, SystemTime::now() - HOUR / 60 * minutes);
            let identity = Identity::new(&token).scope(&7).signed_by(&issuer(1));
            Intent::new("pay", &options, identity).unwrap().unwrap().may_run().map_err(|fault| fault.kind)
        };
        assert_eq!([may_run(50), may_run(55)], [Ok(()), Err(ErrorKind::StaleKey)]);
    }

    #[test]
    fn the_longest_window_does_not_overflow() {
        let issuer = KeyIssuer::new(&[1; 32], Duration::MAX).unwrap();
        assert!(issuer.verify(&at("7", &issuer.issue(&7).unwrap()), None).unwrap() > SystemTime::now());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn any_edit_is_a_forgery(index: prop::sample::Index, removed in 0..2_usize, inserted in "[ -~]?") {
            let token = issuer(1).sign("7", NONCE, UNIX_EPOCH + HOUR);
            let (mut edited, start) = (token.clone(), index.index(token.len()));
            edited.replace_range(start..start + removed, &inserted);
            prop_assume!(edited != token);
            prop_assert_eq!(issuer(1).verify(&at("7", &edited), None), Err(ErrorKind::ForgedKey));
        }

        #[test]
        fn a_key_serves_its_own_scope_alone(own in ".{1,9}", other in ".{1,9}") {
            prop_assume!(own != other);
            let token = issuer(1).issue(&own).unwrap();
            let verify = |scope| issuer(1).verify(&at(&canonical::string(scope), &token), None);
            prop_assert!(verify(&own).is_ok());
            prop_assert_eq!(verify(&other), Err(ErrorKind::KeyOfAnotherScope));
        }

        #[test]
        fn the_window_closes_before_the_record_expires(ttl in 1..600_u64, ahead in 0..60_000_u64) {
            let ttl = Duration::from_secs(ttl);
            let token = issuer(1).sign("7", NONCE, SystemTime::now() + Duration::from_millis(ahead));
            match issuer(1).verify(&at("7", &token), Some(ttl)) {
                Ok(closes) => prop_assert!(closes < SystemTime::now() + ttl / 100 * 99),
                Err(kind) => prop_assert_eq!(kind, ErrorKind::StaleKey),
            }
        }
    }
}
