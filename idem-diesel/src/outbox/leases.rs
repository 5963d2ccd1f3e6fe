//! The lock under which relays take turns, and the lanes that each is sending.
//!
//! A lease only avoids duplicates. Order does not depend on it: a relay starts a lane at its first message, and sends each
//! message only after the previous one.
//!
//! A lease's row is keyed by its end time. So a relay reads only recent leases, however many deleted rows an old snapshot
//! keeps.

use std::time::Duration;

use diesel::result::DatabaseErrorKind;
use foldhash::HashSet;
use idem_core::ErrorKind;

use super::tables::{POSTGRES, RELAYS, count};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::cluster;
use crate::keys::rows::row;
use crate::transaction::layout::Layout;
use crate::transaction::state::Transaction;

/// Lanes that are being sent, and how many messages they have.
#[derive(Default, Clone)]
pub(super) struct InFlight {
    pub(super) lanes: HashSet<i64>,
    pub(super) messages: usize,
}

row! {
    struct LeaseRow {
        number: i64,
        expires_at: Option<i64>,
        messages: i64,
        /// Eight bytes for the relay's id, and for each lane.
        lanes: Vec<u8>,
    }
}

/// Waits until no other relay or operator is changing the tables. This must be the transaction's first read.
///
/// Returns whether large results are safe to read, as the server frees the lock even if this process freezes mid-result.
pub(super) async fn lock(tx: &mut Transaction<'_>, table: &Table, lease: Duration) -> Result<bool, Error> {
    if tx.layout(table).await? == Layout::OneNode {
        cluster::require_coordinator(tx).await?;
    }
    let sql = if tx.backend() == Backend::Postgres {
        const { POSTGRES.get("lock") }
    } else {
        const { RELAYS.get("lock") }
    };
    let timeout = lease.as_millis().clamp(5000, 30_000).to_string();
    let query = Statement::on(table, sql).bool("is_nested", tx.is_nested()).text("timeout", &*timeout);
    if let Some(is_safe) = tx.load_first(query).await? {
        return Ok(is_safe);
    }
    match insert(tx, table, 0, 0, &[]).await {
        Err(error) if error.database_kind() == Some(DatabaseErrorKind::UniqueViolation) => {
            Err(error.because(ErrorKind::Serialization))
        }
        inserted => inserted.map(|()| false),
    }
}

#[derive(Default)]
pub(super) struct Leases {
    pub(super) of_others: InFlight,
    /// For each lapsed lease, what its relay was sending.
    pub(super) lapsed: Vec<Lapsed>,
    /// The number of this relay's lease.
    pub(super) own: Option<i64>,
    numbers: HashSet<i64>,
}

pub(super) struct Lapsed {
    pub(super) messages: i64,
    pub(super) last_lane: Option<i64>,
}

impl Leases {
    /// Reads the leases that end after `since`. It deletes this relay's, and those that have lapsed.
    pub(super) async fn take(
        tx: &mut Transaction<'_>,
        table: &Table,
        relay: i64,
        since: i64,
        now: i64,
    ) -> Result<Self, Error> {
        let mut leases = Self::default();
        let query = Statement::on(table, const { RELAYS.get("leases") }).int("since", since.min(now));
        for lease in tx.load::<LeaseRow>(query).await? {
            let mut lanes = lease.lanes.as_chunks().0.iter().copied().map(i64::from_be_bytes).peekable();
            let is_own = lanes.peek() == Some(&relay);
            if !is_own && lease.expires_at > Some(now) {
                leases.numbers.insert(lease.number);
                leases.of_others.lanes.extend(lanes);
                leases.of_others.messages += usize::try_from(lease.messages).unwrap_or(0);
                continue;
            }
            if is_own {
                leases.own = leases.own.max(Some(lease.number));
            } else {
                leases.lapsed.push(Lapsed { messages: lease.messages, last_lane: lanes.next_back() });
            }
            tx.execute(Statement::on(table, const { RELAYS.get("delete_lease") }).int("relay", lease.number))
                .await?;
        }
        Ok(leases)
    }

    /// Returns the lease's number.
    pub(super) async fn add(
        &self,
        tx: &mut Transaction<'_>,
        table: &Table,
        relay: i64,
        own: &InFlight,
        mut expires_at: i64,
    ) -> Result<Option<i64>, Error> {
        if own.lanes.is_empty() {
            return Ok(None);
        }
        while self.numbers.contains(&expires_at) {
            expires_at += 1;
        }
        let lanes: Vec<_> =
            [&relay].into_iter().chain(&own.lanes).flat_map(|lane| lane.to_be_bytes()).collect();
        insert(tx, table, expires_at, count(own.messages), &lanes).await.map(|()| Some(expires_at))
    }
}

async fn insert(
    tx: &mut Transaction<'_>,
    table: &Table,
    number: i64,
    messages: i64,
    lanes: &[u8],
) -> Result<(), Error> {
    let statement = Statement::on(table, const { RELAYS.get("insert_lease") })
        .int("relay", number)
        .int("expires_at", (number > 0).then_some(number))
        .int("messages", messages)
        .bytes("lanes", Some(lanes));
    tx.execute(statement).await.map(drop)
}
