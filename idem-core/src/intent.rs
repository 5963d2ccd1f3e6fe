//! One call's identity, checked and ready for the database.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::canonical;
use crate::fault::{ErrorKind, Fault};
use crate::identity::{Identity, Request};
use crate::options::Options;
use crate::settings;

const MAX_NAME_BYTES: usize = 255;
const MIN_TTL: Duration = Duration::from_millis(1);
/// Well within the year 9999, where MySQL's `DATETIME` ends.
const MAX_TTL: Duration = Duration::from_secs(1000 * 31_557_600);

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
    /// Where a call with this identity is recorded.
    pub fn of(operation: &str, identity: &Identity) -> Result<Self, ErrorKind> {
        check_name(operation)?;
        Ok(Self {
            scope: identity.scope.clone()?,
            operation: operation.to_owned(),
            key: identity.key.clone()?.ok_or(ErrorKind::MissingKey)?,
        })
    }

    /// The canonical text of the three parts, without brackets.
    pub(crate) fn parts(&self) -> String {
        [self.scope.as_str(), &canonical::string(&self.operation), &self.key].join(",")
    }

    /// The number that calls with this address lock, to hear of each other without blocking.
    pub fn lock(&self) -> i64 {
        let digest = Sha256::digest(format!("[{}]", self.parts()));
        i64::from_be_bytes(std::array::from_fn(|index| digest[index]))
    }
}

/// The record that a call means to insert.
#[derive(Debug, Clone)]
pub struct Intent {
    /// The primary key.
    pub address: Address,
    /// `None` is never compared.
    pub fingerprint: Option<[u8; 32]>,
    /// The canonical request, under `store_request`.
    pub request: Option<String>,
    /// The lifetime in microseconds; `None` is for ever.
    pub ttl: Option<i64>,
    /// When a server-issued key stops starting new work.
    runs_until: Option<SystemTime>,
}

impl Intent {
    /// Checks a call. `None` is a call that runs without a key.
    pub fn new(operation: &str, options: &Options, identity: Identity) -> Result<Option<Self>, Fault> {
        let ttl = options.ttl.map(micros).transpose()?;
        let address = match Address::of(operation, &identity) {
            Err(ErrorKind::MissingKey) if options.allow_missing_key => return Ok(None),
            address => address?,
        };

        #[cfg(feature = "signed-keys")]
        let runs_until = identity.issuer.map(|issuer| issuer.verify(&address, options.ttl)).transpose()?;
        #[cfg(not(feature = "signed-keys"))]
        let runs_until = None;

        let request = match identity.request? {
            Request::Arguments(arguments) => Some(arguments.finish()),
            Request::Whole(text) => text,
        };
        let fingerprint = request.as_ref().map(|text| Sha256::digest(text).into());
        let request = request.filter(|_| options.store_request);
        let limit = settings::current().max_stored_bytes;
        if request.as_ref().is_some_and(|text| text.len() > limit) {
            return Err(Fault::new(ErrorKind::RequestTooLarge, format!("the limit is {limit} bytes")));
        }
        Ok(Some(Self { address, fingerprint, request, ttl, runs_until }))
    }

    /// Whether the body may start. A stale key may still replay, so this is asked after the claim.
    pub fn may_run(&self) -> Result<(), Fault> {
        match self.runs_until {
            Some(deadline) if SystemTime::now() >= deadline => Err(ErrorKind::StaleKey.into()),
            _ => Ok(()),
        }
    }
}

fn check_name(name: &str) -> Result<(), ErrorKind> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(ErrorKind::InvalidName);
    }
    Ok(())
}

fn micros(ttl: Duration) -> Result<i64, ErrorKind> {
    let micros = i64::try_from(ttl.as_micros()).ok();
    micros.filter(|_| (MIN_TTL..=MAX_TTL).contains(&ttl)).ok_or(ErrorKind::InvalidTtl)
}
