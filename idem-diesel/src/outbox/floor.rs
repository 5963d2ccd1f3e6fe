//! The floor: the position below which PostgreSQL's outbox has no message, and never will.
//!
//! While a backup holds a snapshot, delivered messages stay in the index, and each pass from the start would read them
//! again. But an open transaction may yet commit a low position. So the floor passes a position only once every transaction
//! that was open when a relay saw that position has ended.

use super::tables::{POSTGRES, RELAYS};
use crate::backend::Backend;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::layout::Layout;
use crate::transaction::state::Transaction;

/// Stepping over fewer deleted rows costs less than raising the floor.
pub(super) const MIN_GAIN: i64 = 256;

row! {
    #[derive(Debug, Clone, Copy, PartialEq, Default)]
    struct Floor {
        position: i64,
        /// No transaction can still commit a position up to this one.
        safe: i64,
        /// A position that a relay has seen. `seen_before` is a transaction id that was assigned afterwards.
        seen: i64,
        seen_before: Option<i64>,
    }
}

row! {
    struct Reading {
        first_position: Option<i64>,
        oldest_open: i64,
        own: i64,
        stored: Floor,
    }
}

impl Reading {
    fn raised(&self, last_position: Option<i64>) -> Floor {
        let mut next = self.stored;
        // A transaction id from the future is another server's, whose dump was restored here.
        let seen_before = next.seen_before.unwrap_or(self.own).min(self.own);
        next.seen_before = Some(seen_before);
        if self.oldest_open >= seen_before {
            next.safe = next.seen;
            next.seen = next.seen.max(last_position.unwrap_or(0));
            next.seen_before = None;
        }
        next.position = self.first_position.unwrap_or(i64::MAX).min(next.safe + 1);
        next
    }
}

/// Whether the outbox has a floor. Not on one Citus node, as positions and transaction ids come from different nodes.
pub(super) async fn is_kept(tx: &mut Transaction<'_>, table: &Table) -> Result<bool, Error> {
    Ok(tx.backend() == Backend::Postgres && tx.layout(table).await? != Layout::OneNode)
}

/// Needs the lock. `last_position` must be from this transaction.
pub(super) async fn raise(
    tx: &mut Transaction<'_>,
    table: &Table,
    last_position: Option<i64>,
) -> Result<(), Error> {
    let reading: Reading = tx.load_one(Statement::on(table, const { POSTGRES.get("read_floor") })).await?;
    let raised @ Floor { position, safe, seen, seen_before } = reading.raised(last_position);
    if raised == reading.stored {
        return Ok(());
    }
    if reading.stored.position == 0 {
        tx.execute(Statement::on(table, const { RELAYS.get("insert_state") })).await?;
    }
    let write =
        Statement::on(table, const { POSTGRES.get("write_floor") }).int("floor", position).int("safe", safe);
    tx.execute(write.int("seen", seen).int("seen_before", seen_before)).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_waits_for_open_transactions_and_for_messages() {
        let mut stored = Floor::default();
        let mut turn = |own, oldest_open, first_position, last| {
            stored = Reading { first_position, oldest_open, own, stored }.raised(last);
            stored.position
        };
        assert_eq!(turn(10, 10, Some(1), Some(500)), 1);
        assert_eq!(turn(12, 11, None, None), 1);
        assert_eq!(turn(14, 11, None, None), 1);
        assert_eq!(turn(16, 13, Some(7), Some(900)), 7);
        assert_eq!(turn(18, 17, Some(800), Some(900)), 501);
    }
}
