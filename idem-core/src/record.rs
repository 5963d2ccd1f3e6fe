//! A stored record, and what it means for a call that finds it.

use std::time::Duration;

use crate::cause::{Cause, ErrorKind};

/// The format version of what is stored in clear.
pub const VERSION: i64 = 1;
/// The format version of what is stored encrypted.
pub const ENCRYPTED_VERSION: i64 = 2;

/// The `kind` of the marker that a deleted record leaves if its operation gives out downstream keys. The marker keeps only
/// `created_at`, which gives the key's next use different downstream keys.
pub const MARKER_KIND: &str = "deleted";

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
    /// The id of a run of steps that has not finished.
    Steps,
    /// Nothing: an operator gave the run of steps up.
    GivenUp,
}

/// The kind as the table spells it.
pub const fn kind_name(kind: RecordKind) -> &'static str {
    match kind {
        RecordKind::Running => "running",
        RecordKind::Done => "done",
        RecordKind::Value => "value",
        RecordKind::Error => "error",
        RecordKind::Http => "http",
        RecordKind::Steps => "steps",
        RecordKind::GivenUp => "given_up",
    }
}

/// The kind of a record, if this release knows its format.
pub fn kind(version: i64, name: &str) -> Result<RecordKind, Cause> {
    use RecordKind::{Done, Error, GivenUp, Http, Running, Steps, Value};
    let known =
        [Running, Done, Value, Error, Http, Steps, GivenUp].into_iter().find(|&kind| kind_name(kind) == name);
    known
        .filter(|_| version == VERSION || version == ENCRYPTED_VERSION)
        .ok_or_else(|| Cause::new(ErrorKind::UnknownFormat, format!("version {version}, kind {name:?}")))
}

/// Whether a record of this kind holds a call's result, which encryption covers.
pub const fn holds_result(kind: RecordKind) -> bool {
    !matches!(kind, RecordKind::Running | RecordKind::Steps | RecordKind::GivenUp)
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
    /// How long the record still lives, by the database's clock. `None` is for ever.
    pub time_left: Option<Duration>,
    /// In microseconds since 1970. It tells one use of a key from the next.
    pub created_at: i64,
}

impl FoundRecord {
    /// Whether the key may run again.
    pub fn is_expired(&self) -> bool {
        self.time_left == Some(Duration::ZERO) || self.kind == MARKER_KIND
    }

    /// Whether the row belongs to a running call, or has not expired.
    pub fn is_live(&self) -> bool {
        !self.is_expired() || self.kind == kind_name(RecordKind::Running)
    }
}
