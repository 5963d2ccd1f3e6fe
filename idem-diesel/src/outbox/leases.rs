//! The lock under which relays take turns, and the lanes that each is sending.
//!
//! A lease only spares duplicates. Order does not rest on it: whoever claims a lane starts at its first message, and sends
//! each only after the one before.

use std::collections::HashSet;
use std::time::Duration;

use diesel::result::DatabaseErrorKind;
use idem_core::ErrorKind;
use idem_core::new_record::capped_micros;

use super::tables::SHARED;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::state::Transaction;

/// Lanes that are being sent, and how many messages they have.
#[derive(Default, Clone)]
pub(super) struct InFlight {
    pub(super) lanes: HashSet<i64>,
    pub(super) messages: usize,
}

row! {
    struct LeaseRow {
        relay: i64,
        is_expired: bool,
        messages: i64,
        /// Eight bytes for each.
        lanes: Vec<u8>,
    }
}

/// Waits until no other relay or operator is changing the tables. This must be the transaction's first read.
pub(super) async fn lock(tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
    if tx.load_first::<()>(Statement::on(table, const { SHARED.get("lock") })).await?.is_some() {
        return Ok(());
    }
    let insert =
        Statement::on(table, const { SHARED.get("insert_lease") }).int("relay", 0).int("lease", None);
    match tx.execute(insert.int("messages", 0).bytes("lanes", Some(&[]))).await {
        Err(error) if error.database_kind() == Some(DatabaseErrorKind::UniqueViolation) => {
            Err(error.because(ErrorKind::Serialization))
        }
        inserted => inserted.map(drop),
    }
}

/// What the other relays are sending, and whether this one has a row. Leases that have lapsed are deleted.
pub(super) async fn read(
    tx: &mut Transaction<'_>,
    table: &Table,
    relay: i64,
) -> Result<(InFlight, bool), Error> {
    let (mut others, mut has_row) = (InFlight::default(), false);
    for lease in tx.load::<LeaseRow>(Statement::on(table, const { SHARED.get("leases") })).await? {
        if lease.relay == relay {
            has_row = true;
        } else if lease.is_expired {
            tx.execute(Statement::on(table, const { SHARED.get("delete_lease") }).int("relay", lease.relay))
                .await?;
        } else {
            others.lanes.extend(lease.lanes.as_chunks().0.iter().copied().map(i64::from_be_bytes));
            others.messages += usize::try_from(lease.messages).unwrap_or(0);
        }
    }
    Ok((others, has_row))
}

pub(super) async fn write(
    tx: &mut Transaction<'_>,
    table: &Table,
    relay: i64,
    has_row: bool,
    own: &InFlight,
    lease: Duration,
) -> Result<(), Error> {
    let sql = match (has_row, own.lanes.is_empty()) {
        (false, true) => return Ok(()),
        (false, false) => const { SHARED.get("insert_lease") },
        (true, false) => const { SHARED.get("update_lease") },
        (true, true) => const { SHARED.get("delete_lease") },
    };
    let lanes: Vec<_> = own.lanes.iter().flat_map(|lane| lane.to_be_bytes()).collect();
    let statement = Statement::on(table, sql).int("relay", relay).int("lease", capped_micros(lease));
    let messages = i64::try_from(own.messages).unwrap_or(i64::MAX);
    tx.execute(statement.int("messages", messages).bytes("lanes", Some(&lanes))).await.map(drop)
}
