//! One call's identity, checked and ready for the database.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::address::Address;
use crate::cause::{Cause, ErrorKind};
use crate::identity::{Identity, Request};
use crate::limits::Limits;
use crate::options::Options;

const MAX_NAME_BYTES: usize = 255;
const MIN_TTL: Duration = Duration::from_millis(1);
/// Well within the year 9999, where MySQL's `DATETIME` ends.
const MAX_TTL: Duration = Duration::from_secs(1000 * 31_557_600);

/// The record that a call means to insert.
#[derive(Debug, Clone)]
pub struct NewRecord {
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

impl NewRecord {
    /// Checks a call. `None` is a call that runs without a key.
    pub fn new(
        operation: &str,
        options: &Options,
        identity: Identity,
        limits: &Limits,
    ) -> Result<Option<Self>, Cause> {
        let ttl = options.ttl.map(micros).transpose()?;
        let address = match address(operation, &identity) {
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
        let limit = limits.max_stored_bytes;
        if request.as_ref().is_some_and(|text| text.len() > limit) {
            return Err(Cause::new(ErrorKind::RequestTooLarge, format!("the limit is {limit} bytes")));
        }
        Ok(Some(Self { address, fingerprint, request, ttl, runs_until }))
    }

    /// Whether the body may start. A stale key may still replay, so this is asked after the claim.
    pub fn may_run(&self) -> Result<(), Cause> {
        match self.runs_until {
            Some(deadline) if SystemTime::now() >= deadline => Err(ErrorKind::StaleKey.into()),
            _ => Ok(()),
        }
    }
}

/// Where a call of this operation with this identity is recorded.
pub fn address(operation: &str, identity: &Identity) -> Result<Address, ErrorKind> {
    check_name(operation)?;
    Ok(Address {
        scope: identity.scope.clone()?,
        operation: operation.to_owned(),
        key: identity.key.clone()?.ok_or(ErrorKind::MissingKey)?,
    })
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
