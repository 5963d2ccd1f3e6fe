//! Moving messages between the tables, and keeping each held lane's first message scheduled. All of it needs the lock.

use std::time::Duration;

use idem_core::new_record::capped_micros;

use super::tables::{SHARED, groups};
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::state::Transaction;

row! {
    pub(super) struct HeldRow {
        position: i64,
        lane: i64,
        bytes: i64,
        id: String,
        /// Whether it has a time to be sent at, or is parked.
        is_scheduled: bool,
    }
}

/// Messages of one table.
#[derive(Clone, Copy)]
pub(super) struct Positions<'a> {
    pub(super) positions: &'a [i64],
    /// None of them was created later.
    pub(super) newest: i64,
}

impl<'a> Positions<'a> {
    /// For positions that this transaction has read.
    pub(super) fn current(positions: &'a [i64]) -> Self {
        Self { positions, newest: i64::MAX }
    }

    /// Runs the statement on all of them, and returns how many it hit.
    async fn execute(
        self,
        tx: &mut Transaction<'_>,
        table: &Table,
        sql: &'static str,
    ) -> Result<usize, Error> {
        let mut hit = 0;
        for group in groups(self.positions) {
            hit += tx
                .execute(Statement::on(table, sql).among("among", &group).int("newest", self.newest))
                .await?;
        }
        Ok(hit)
    }

    pub(super) async fn delete_sent(self, tx: &mut Transaction<'_>, table: &Table) -> Result<usize, Error> {
        let sql = if tx.backend().is_mysql_like() {
            const { SHARED.get("delete_sent_on_mysql") }
        } else {
            const { SHARED.get("delete_sent") }
        };
        self.execute(tx, table, sql).await
    }

    pub(super) async fn delete_held(self, tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
        self.execute(tx, table, const { SHARED.get("delete_held") }).await.map(drop)
    }

    /// Moves them from the outbox to the ends of their held lanes.
    pub(super) async fn hold(self, tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
        self.execute(tx, table, const { SHARED.get("hold") }).await?;
        self.delete_sent(tx, table).await.map(drop)
    }
}

/// A lane's first held messages.
pub(super) async fn of_lane(
    tx: &mut Transaction<'_>,
    table: &Table,
    lane: i64,
    limit: usize,
) -> Result<Vec<HeldRow>, Error> {
    let statement = Statement::on(table, const { SHARED.get("held_of_lane") }).int("lane", lane);
    tx.load(statement.int("limit", i64::try_from(limit).unwrap_or(i64::MAX))).await
}

pub(super) async fn by_id(
    tx: &mut Transaction<'_>,
    table: &Table,
    id: &str,
) -> Result<Option<HeldRow>, Error> {
    tx.load_first(Statement::on(table, const { SHARED.get("held_by_id") }).text("id", id)).await
}

/// When a lane's first message is tried next.
pub(super) struct Schedule {
    pub(super) attempts: i64,
    /// `None` parks it.
    pub(super) pause: Option<Duration>,
    pub(super) last_error: Option<String>,
}

impl Schedule {
    pub(super) const AT_ONCE: Self = Self { attempts: 0, pause: Some(Duration::ZERO), last_error: None };

    pub(super) async fn write(
        &self,
        tx: &mut Transaction<'_>,
        table: &Table,
        position: i64,
    ) -> Result<(), Error> {
        let statement = Statement::on(table, const { SHARED.get("schedule") })
            .int("position", position)
            .int("attempts", self.attempts)
            .int("pause", self.pause.map(capped_micros))
            .bool("is_parked", self.pause.is_none())
            .text("last_error", self.last_error.as_deref());
        tx.execute(statement).await.map(drop)
    }
}

/// Makes the lane's first held message due, unless it is scheduled already.
pub(super) async fn schedule_first(tx: &mut Transaction<'_>, table: &Table, lane: i64) -> Result<(), Error> {
    match of_lane(tx, table, lane, 1).await?.first() {
        Some(first) if !first.is_scheduled => Schedule::AT_ONCE.write(tx, table, first.position).await,
        _ => Ok(()),
    }
}
