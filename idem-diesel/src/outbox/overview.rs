//! What a few lookups in indexes tell of the outbox.

use std::time::Duration;

use super::destination::FIRST_PLACE;
use super::floor;
use super::tables::{POSTGRES, SHARED};
use crate::driver::statement::Statement;
use crate::error::Error;
use crate::keys::rows::{duration, row};
use crate::store::Store;
use crate::transaction::state::Transaction;

row! {
    /// Times are the database's, in microseconds since 1970.
    #[derive(Default)]
    pub(super) struct Overview {
        now: i64,
        /// No message was looked for before this position.
        first_position: i64,
        last_position: Option<i64>,
        held_due_at: Option<i64>,
        queue_due_at: Option<i64>,
        oldest_sent: Option<i64>,
        oldest_held: Option<i64>,
        claim_limit: Option<i64>,
        limited_messages: Option<i64>,
    }
}

impl Overview {
    /// Without `first`, it starts at the floor.
    pub(super) async fn read(
        tx: &mut Transaction<'_>,
        store: &Store,
        first: Option<i64>,
    ) -> Result<Self, Error> {
        let table = store.valid_table()?;
        let has_floor = first.is_none() && floor::is_kept(tx, table).await?;
        let start = if has_floor { const { POSTGRES.get("floor") } } else { "$first" };
        let query = Statement::on(table, start).within(const { SHARED.get("overview") });
        tx.load_one(query.int("first", first.unwrap_or(0)).int("first_place", FIRST_PLACE)).await
    }

    /// Like `read`, outside a transaction.
    pub(super) async fn read_alone(
        tx: &mut Transaction<'_>,
        store: &Store,
        first: Option<i64>,
    ) -> Result<Self, Error> {
        let overview =
            tx.run_alone(store.limits().busy_timeout, |tx, _| Box::pin(Self::read(tx, store, first))).await?;
        tx.end_implicit().await.map(|()| overview)
    }

    pub(super) fn has_work(&self) -> bool {
        self.last_position.is_some() || self.due_times().any(|at| at <= self.now)
    }

    pub(super) fn due_times(&self) -> impl Iterator<Item = i64> {
        self.held_due_at.into_iter().chain(self.queue_due_at)
    }

    /// How long until the first of these times that is still to come.
    pub(super) fn until_first(&self, times: impl Iterator<Item = i64>) -> Option<Duration> {
        times.filter(|&at| at > self.now && at < FIRST_PLACE).min().map(|at| duration(at - self.now))
    }

    pub(super) fn oldest(&self) -> Option<Duration> {
        self.oldest_sent
            .into_iter()
            .chain(self.oldest_held)
            .min()
            .map(|at| duration(self.now.saturating_sub(at)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_time_that_is_still_to_come_is_waited_for() {
        let overview = Overview { now: 100, ..Overview::default() };
        assert_eq!(overview.until_first([99, 100, FIRST_PLACE].into_iter()), None);
        assert_eq!(overview.until_first([99, 109, 107].into_iter()), Some(Duration::from_micros(7)));
    }
}
