//! What a cache holds for a record, and under which key. If the encoding changes, raise the `1` in the key prefix.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use crate::address::{Address, short_hash};
use crate::record::FoundRecord;

const RECORD: u8 = b'r';
const MARKER: u8 = b'm';

/// The value under a cache key.
#[derive(Debug)]
pub enum Entry {
    /// A committed record, as the table has it.
    Record(FoundRecord),
    /// A call is asking the database.
    Marker(Marker),
}

/// Says that one call is asking the database, so that its duplicates need not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Marker {
    /// A random number.
    pub token: i64,
    /// Whether the database has answered that another call is running.
    pub is_in_flight: bool,
}

/// What the keys of all records in one scope of one table start with.
pub fn scope_prefix(table_id: i64, scope: &str) -> String {
    format!("idem:1:{table_id:016x}:{:016x}:", short_hash(scope))
}

/// A record's cache key. Hashes can collide, so an entry's checksum covers the whole address.
pub fn key(table_id: i64, address: &Address) -> String {
    format!("{}{:016x}", scope_prefix(table_id, &address.scope), address.lock())
}

/// The bytes of a marker.
pub fn encode_marker(marker: Marker) -> Vec<u8> {
    [&[MARKER, marker.is_in_flight.into()][..], &marker.token.to_be_bytes()].concat()
}

/// The bytes of a record that may be used until `deadline`.
pub fn encode_record(key: &str, address: &Address, record: &FoundRecord, deadline: SystemTime) -> Vec<u8> {
    let fingerprint = record.fingerprint.as_deref().map(hex::encode).unwrap_or_default();
    let head = format!("{} {} {} {fingerprint}\n", micros(deadline), record.version, record.kind);
    let mut bytes = [&[RECORD], head.as_bytes(), &record.response, &[0; 32]].concat();
    let end = bytes.len() - 32;
    let sum = checksum(key, address, &bytes[..end]);
    bytes[end..].copy_from_slice(&sum);
    bytes
}

/// `None` if the bytes are damaged, belong to another key, or have passed their deadline.
pub fn decode(key: &str, address: &Address, bytes: &[u8]) -> Option<Entry> {
    if let [MARKER, is_in_flight, token @ ..] = bytes {
        let token = i64::from_be_bytes(token.try_into().ok()?);
        return Some(Entry::Marker(Marker { token, is_in_flight: *is_in_flight == 1 }));
    }
    let (content, _) =
        bytes.split_last_chunk().filter(|(content, sum)| checksum(key, address, content) == **sum)?;
    let mut halves = content.strip_prefix(&[RECORD])?.splitn(2, |&byte| byte == b'\n');
    let mut head = str::from_utf8(halves.next()?).ok()?.split(' ');
    let response = halves.next()?;
    let time_left = head.next()?.parse::<u64>().ok()?.checked_sub(micros(SystemTime::now()))?;
    Some(Entry::Record(FoundRecord {
        version: head.next()?.parse().ok()?,
        kind: head.next()?.into(),
        fingerprint: Some(hex::decode(head.next()?).ok()?).filter(|bytes| !bytes.is_empty()),
        response: response.into(),
        time_left: Some(Duration::from_micros(time_left)),
        ..FoundRecord::default()
    }))
}

fn checksum(key: &str, address: &Address, content: &[u8]) -> [u8; 32] {
    let parts = [key, &address.scope, &address.operation, &address.key];
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
    hash.chain_update(content).finalize().into()
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros().try_into().unwrap_or(u64::MAX)
}
