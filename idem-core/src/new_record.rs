//! One call's identity, checked and ready for the database.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::address::Address;
use crate::cause::{Cause, ErrorKind};
use crate::encryption::{self, Encryption, Place};
use crate::identity::{Identity, Request};
use crate::limits::Limits;
use crate::options::Options;
use crate::record::{self, FoundRecord, RecordKind, Stored};

const MAX_NAME_BYTES: usize = 255;
const MIN_TTL: Duration = Duration::from_millis(1);
/// Well within the year 9999, where MySQL's `DATETIME` ends.
const MAX_TTL: Duration = Duration::from_secs(1000 * 31_557_600);

/// The record that a call means to insert.
#[derive(Debug, Clone)]
pub struct NewRecord {
    /// The primary key.
    pub address: Address,
    /// The format version.
    pub version: i64,
    /// The fingerprint as it is stored. `None` is never compared.
    pub fingerprint: Option<[u8; 32]>,
    /// The canonical request as it is stored, under `store_request`.
    pub request: Option<String>,
    /// The lifetime in microseconds; `None` is for ever.
    pub ttl: Option<i64>,
    /// The `created_at` of the expired record or the marker that this record replaces.
    pub replaces: Option<i64>,
    /// When a server-issued key stops starting new work.
    runs_until: Option<SystemTime>,
    /// The SHA-256 of the canonical request.
    request_hash: Option<[u8; 32]>,
    former_request_hash: Option<[u8; 32]>,
    /// Whether the call may take up a run of steps that it finds.
    pub(crate) has_steps: bool,
    encryption: Encryption,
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
        let address = match address_of(operation, identity.scope, identity.key) {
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
        Ok(Some(Self {
            address,
            version: record::VERSION,
            fingerprint,
            request,
            ttl,
            replaces: None,
            runs_until,
            request_hash: fingerprint,
            former_request_hash: identity.former_request.map(|text| Sha256::digest(text).into()),
            has_steps: options.has_steps,
            encryption: Encryption::NONE,
        }))
    }

    /// The same record, for a store with this encryption.
    pub fn with_encryption(mut self, encryption: &Encryption) -> Result<Self, Cause> {
        self.version = encryption.version();
        self.fingerprint = self.request_hash.map(|hash| encryption.fingerprint(&self.address, hash));
        let place = Place::Request { address: &self.address };
        self.request = self.request.map(|text| encryption.encrypt_text(place, text)).transpose()?;
        self.encryption = encryption.clone();
        Ok(self)
    }

    /// Encrypts the response in place, if the store encrypts.
    pub fn encrypt(&self, stored: &mut Stored) -> Result<(), Cause> {
        if record::holds_result(stored.kind) {
            let fingerprint = self.fingerprint.as_ref().map(<[u8; 32]>::as_slice);
            let place = Place::Response { address: &self.address, kind: stored.kind, fingerprint };
            stored.response = self.encryption.encrypt(place, std::mem::take(&mut stored.response))?;
        }
        Ok(())
    }

    /// The record as a later claim would find it, once `stored` is committed.
    pub fn once_stored(&self, stored: Stored) -> FoundRecord {
        FoundRecord {
            version: self.version,
            kind: record::kind_name(stored.kind).into(),
            fingerprint: self.fingerprint.map(Vec::from),
            response: stored.response,
            time_left: self.ttl.map(|ttl| Duration::from_micros(ttl.unsigned_abs())),
            ..FoundRecord::default()
        }
    }

    /// The seed of this call's downstream keys.
    pub fn downstream_seed(&self) -> String {
        self.address.downstream_seed(self.replaces)
    }

    /// The response that `found` replays to this call, or `None` if the key may run again.
    pub fn replay(&self, found: FoundRecord, nested: bool) -> Result<Option<Stored>, Cause> {
        if found.kind == record::MARKER_KIND {
            return Ok(None);
        }
        let kind = record::kind(found.version, &found.kind)?;
        let is_expired = found.is_expired();
        let version = found.version;
        let fingerprint = found.fingerprint.as_deref();
        let mut response = found.response;
        if record::holds_result(kind) {
            encryption::check_format(version, &response)?;
        }
        match kind {
            RecordKind::Running if nested => return Err(ErrorKind::Reentered.into()),
            RecordKind::Running => return Err(ErrorKind::UnfinishedRecord.into()),
            _ if is_expired => return Ok(None),
            RecordKind::GivenUp if version == record::VERSION => self.encryption.check_clear_allowed()?,
            RecordKind::Steps | RecordKind::GivenUp => {}
            _ => {
                let place = Place::Response { address: &self.address, kind, fingerprint };
                response = self.encryption.decrypt(version, place, response)?;
            }
        }
        if let Some((theirs, ours)) = fingerprint.zip(self.request_hash) {
            let matches = |hash| self.encryption.is_fingerprint_of(version, theirs, &self.address, hash);
            if !(matches(ours)? || self.former_request_hash.map_or(Ok(false), matches)?) {
                return Err(ErrorKind::Mismatch.into());
            }
        }
        if kind == RecordKind::GivenUp {
            return Err(ErrorKind::RunGivenUp.into());
        }
        Ok(Some(Stored { kind, response }))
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
    address_of(operation, identity.scope.clone(), identity.key.clone())
}

fn address_of(
    operation: &str,
    scope: Result<String, ErrorKind>,
    key: Result<Option<String>, ErrorKind>,
) -> Result<Address, ErrorKind> {
    check_name(operation)?;
    Ok(Address { scope: scope?, operation: operation.to_owned(), key: key?.ok_or(ErrorKind::MissingKey)? })
}

/// Checks an operation's name, or a topic.
pub fn check_name(name: &str) -> Result<(), ErrorKind> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(ErrorKind::InvalidName);
    }
    Ok(())
}

/// A lifetime in microseconds.
pub fn micros(ttl: Duration) -> Result<i64, ErrorKind> {
    let micros = i64::try_from(ttl.as_micros()).ok();
    micros.filter(|_| (MIN_TTL..=MAX_TTL).contains(&ttl)).ok_or(ErrorKind::InvalidTtl)
}

/// A pause or a lease in microseconds, cut to what a database can add to its clock.
pub fn capped_micros(duration: Duration) -> i64 {
    i64::try_from(duration.min(MAX_TTL).as_micros()).unwrap_or(i64::MAX)
}
