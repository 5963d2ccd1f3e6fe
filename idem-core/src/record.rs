//! A stored record, and what it means for a call that finds it.

use crate::cause::{Cause, ErrorKind};

/// The format version that this release writes.
pub const VERSION: i64 = 1;

/// What a record holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecordKind {
    /// Nothing yet. Only the call's own transaction should ever see this.
    Running,
    /// Nothing: the operation rejects duplicates.
    Done,
    /// The `Ok` value, as JSON.
    Value,
    /// The `Err` value, as JSON.
    Error,
    /// An HTTP response.
    Http,
}

/// The kind as the table spells it.
pub const fn kind_name(kind: RecordKind) -> &'static str {
    match kind {
        RecordKind::Running => "running",
        RecordKind::Done => "done",
        RecordKind::Value => "value",
        RecordKind::Error => "error",
        RecordKind::Http => "http",
    }
}

/// The kind of a record, if this release knows its format.
pub fn kind(version: i64, name: &str) -> Result<RecordKind, Cause> {
    use RecordKind::{Done, Error, Http, Running, Value};
    let known = [Running, Done, Value, Error, Http].into_iter().find(|&kind| kind_name(kind) == name);
    known
        .filter(|_| version == VERSION)
        .ok_or_else(|| Cause::new(ErrorKind::UnknownFormat, format!("version {version}, kind {name:?}")))
}

/// What a finished call leaves for its duplicates.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    /// How to read `response`.
    pub kind: RecordKind,
    /// Empty for [`RecordKind::Done`].
    pub response: Vec<u8>,
}

/// The row that a claim found under its key.
#[derive(Debug, Clone, Default)]
pub struct FoundRecord {
    /// The format version.
    pub version: i64,
    /// The kind's name.
    pub kind: String,
    /// `None` is never compared.
    pub fingerprint: Option<Vec<u8>>,
    /// The stored response.
    pub response: Vec<u8>,
    /// By the database's clock.
    pub expired: bool,
}

impl FoundRecord {
    /// Whether the row belongs to a running call, or has not expired.
    pub fn is_live(&self) -> bool {
        !self.expired || self.kind == kind_name(RecordKind::Running)
    }

    /// What to replay, or `None` if the record has expired.
    pub(crate) fn into_replay(
        self,
        fingerprint: Option<[u8; 32]>,
        nested: bool,
    ) -> Result<Option<Stored>, Cause> {
        let differs = self.fingerprint.zip(fingerprint).is_some_and(|(theirs, ours)| theirs != ours);
        match kind(self.version, &self.kind)? {
            RecordKind::Running if nested => Err(ErrorKind::Reentered.into()),
            RecordKind::Running => Err(ErrorKind::UnfinishedRecord.into()),
            _ if self.expired => Ok(None),
            _ if differs => Err(ErrorKind::Mismatch.into()),
            kind => Ok(Some(Stored { kind, response: self.response })),
        }
    }
}
