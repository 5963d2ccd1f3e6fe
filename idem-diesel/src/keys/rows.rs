//! What the statements return.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use idem_core::address::Address;
use idem_core::record::{self, FoundRecord, RecordKind};
use idem_core::retry::Obstacle;

use crate::driver::row::{FromRow, Row};
use crate::driver::statement::Statement;

/// The result of inserting a call's record.
#[derive(Clone)]
pub(crate) enum Claim {
    Won,
    Lost(Obstacle),
}

impl Claim {
    /// For an insert that collided. The record may have gone since.
    pub(super) fn collided(found: Option<FoundRecord>) -> Self {
        Self::Lost(found.map_or(Obstacle::Changed, Obstacle::Record))
    }

    /// Whether no body may run in this transaction. After a lock timeout the server may have rolled it back, and a
    /// statement that found nothing may hold a gap lock, which stalls other keys.
    pub(crate) fn spoils_transaction(&self) -> bool {
        matches!(self, Self::Lost(Obstacle::LockTimeout | Obstacle::Serialization | Obstacle::Changed))
    }
}

/// `version, kind, fingerprint, response, microseconds left, created_at`
impl FromRow for FoundRecord {
    fn from_row(row: &mut Row) -> Option<Self> {
        Some(Self {
            version: row.take()?,
            kind: row.take()?,
            fingerprint: row.take()?,
            response: row.take::<Option<_>>()?.unwrap_or_default(),
            time_left: row.take::<Option<i64>>()?.map(duration),
            created_at: row.take()?,
        })
    }
}

/// Declares a row whose columns are the fields, in their order.
macro_rules! row {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[$doc])* $visibility $field: $type,)*
        }

        impl $crate::driver::row::FromRow for $name {
            fn from_row(row: &mut $crate::driver::row::Row) -> Option<Self> {
                Some(Self { $($field: row.take()?,)* })
            }
        }
    };
}
pub(crate) use row;

row! {
    /// A whole record. Times are microseconds since 1970.
    #[derive(Clone)]
    pub(crate) struct RecordRow {
        scope: String,
        operation: String,
        key: String,
        version: i64,
        kind: String,
        fingerprint: Option<Vec<u8>>,
        response: Option<Vec<u8>>,
        request: Option<String>,
        created_at: i64,
        expires_at: Option<i64>,
        is_expired: bool,
    }
}

impl RecordRow {
    pub(crate) fn address(&self) -> Address {
        Address { scope: self.scope.clone(), operation: self.operation.clone(), key: self.key.clone() }
    }

    /// The record as a claim finds it, except that `time_left` only tells whether it has expired.
    #[cfg(feature = "steps")]
    pub(crate) fn into_found(self) -> FoundRecord {
        let Self { version, kind, fingerprint, response, created_at, is_expired, .. } = self;
        let time_left = is_expired.then_some(Duration::ZERO);
        FoundRecord {
            version,
            kind,
            fingerprint,
            response: response.unwrap_or_default(),
            time_left,
            created_at,
        }
    }

    /// The id of the run of steps that the record stands for, while that is open.
    pub(crate) fn run_id(&self) -> Option<String> {
        let id = self.response.as_deref().filter(|_| self.kind == record::kind_name(RecordKind::Steps))?;
        Some(String::from_utf8_lossy(id).into_owned())
    }
}

row! {
    /// The last record of a page that was deleted. The default comes before every record.
    ///
    /// Deleted rows stay in the indexes while a backup can see them. A delete that started each page at the
    /// beginning would read them again and again.
    #[derive(Default)]
    pub(crate) struct Position {
        expires_at: Option<i64>,
        scope: String,
        operation: String,
        key: String,
    }
}

impl Position {
    pub(super) fn bind<'a>(&'a self, statement: Statement<'a>) -> Statement<'a> {
        statement
            .int("after_expiry", self.expires_at)
            .text("after_scope", &*self.scope)
            .text("after_operation", &*self.operation)
            .text("after_key", &*self.key)
    }
}

row! {
    /// Records that were chosen for deletion.
    pub(super) struct PageRow {
        count: i64,
        last: Position,
    }
}

/// A page of records that were deleted.
pub(crate) struct DeletedPage {
    pub(crate) deleted: u64,
    /// Where the next page starts, unless this one was the last.
    pub(crate) next: Option<Position>,
}

impl DeletedPage {
    pub(super) fn new(deleted: u64, page: Option<PageRow>, limit: u32) -> Self {
        Self { deleted, next: page.filter(|page| page.count == i64::from(limit)).map(|page| page.last) }
    }
}

/// A negative number of microseconds counts as none.
pub(crate) fn duration(micros: i64) -> Duration {
    Duration::from_micros(micros.try_into().unwrap_or(0))
}

/// The time at this many microseconds since 1970.
pub(crate) fn time(micros: i64) -> SystemTime {
    UNIX_EPOCH.checked_add(duration(micros)).unwrap_or(UNIX_EPOCH)
}
