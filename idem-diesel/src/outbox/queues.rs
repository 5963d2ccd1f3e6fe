//! The destinations that fail, or for which held lanes wait. A turn changes them in memory, and then writes them together.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::tables::{RELAYS, count, groups};
use crate::driver::fragment::Cell;
use crate::driver::statement::Statement;
use crate::driver::table::Table;
use crate::error::Error;
use crate::keys::rows::row;
use crate::transaction::state::Transaction;

row! {
    #[derive(Clone, Default)]
    pub(super) struct Queue {
        id: i64,
        /// Empty until it has failed.
        destination: Vec<u8>,
        /// Whether only a probe may be sent.
        is_paused: bool,
        /// How many turns in a row have found it unavailable. A pause starts the count again.
        failures: i64,
        failing_since: i64,
        /// When a relay probes it, or takes lanes from its queue, or deletes this row.
        due_at: i64,
        last_error: Vec<u8>,
    }
}

pub(super) fn select<'a>(table: &Table, selection: &'static str) -> Statement<'a> {
    Statement::on(table, selection).within(const { RELAYS.get("queues") })
}

pub(super) struct Queues {
    /// `None` stands for a destination that is known to have no row.
    known: HashMap<i64, Option<Queue>>,
    changed: BTreeSet<i64>,
    is_table_empty: bool,
}

impl Queues {
    pub(super) fn new(is_table_empty: bool) -> Self {
        Self { known: HashMap::default(), changed: BTreeSet::new(), is_table_empty }
    }

    /// Reads the rows of these destinations. Call it before passing an id to any other method.
    pub(super) async fn load(
        &mut self,
        tx: &mut Transaction<'_>,
        table: &Table,
        mut ids: Vec<i64>,
    ) -> Result<(), Error> {
        if self.is_table_empty {
            return Ok(());
        }
        ids.retain(|id| !self.known.contains_key(id) && self.known.insert(*id, None).is_none());
        for group in groups(&ids) {
            let rows: Vec<Queue> =
                tx.load(select(table, const { RELAYS.get("with_ids") }).among("among", &group)).await?;
            self.known.extend(rows.into_iter().map(|row| (row.id, Some(row))));
        }
        Ok(())
    }

    /// The destinations that are due, including any that this turn has made due.
    pub(super) async fn due(
        &mut self,
        tx: &mut Transaction<'_>,
        table: &Table,
        now: i64,
        limit: usize,
    ) -> Result<Vec<Queue>, Error> {
        if !self.is_table_empty {
            let query =
                select(table, const { RELAYS.get("due") }).int("time", now).int("limit", count(limit));
            for row in tx.load::<Queue>(query).await? {
                self.known.entry(row.id).or_insert(Some(row));
            }
        }
        let mut due: Vec<_> =
            self.known.values().flatten().filter(|row| row.due_at <= now).cloned().collect();
        due.sort_by_key(|row| row.due_at);
        due.truncate(limit);
        Ok(due)
    }

    pub(super) fn get(&self, id: i64) -> Option<&Queue> {
        self.known.get(&id)?.as_ref()
    }

    pub(super) fn is_paused(&self, id: i64) -> bool {
        self.get(id).is_some_and(|row| row.is_paused)
    }

    /// The destination's row. A new one is due at `due_at`.
    pub(super) fn change(&mut self, id: i64, due_at: i64) -> &mut Queue {
        self.changed.insert(id);
        self.known.entry(id).or_default().get_or_insert_with(|| Queue { id, due_at, ..Queue::default() })
    }

    /// Makes sure that a relay comes for the lanes in a destination's queue, at `due_at` or after its pause.
    pub(super) fn keep(&mut self, id: i64, due_at: i64) {
        if self.get(id).is_none_or(|row| !row.is_paused && row.due_at > due_at) {
            self.change(id, due_at).due_at = due_at;
        }
    }

    pub(super) fn remove(&mut self, id: i64) {
        self.changed.insert(id);
        self.known.insert(id, None);
    }

    pub(super) fn due_times(&self) -> impl Iterator<Item = i64> {
        self.known.values().flatten().map(|row| row.due_at)
    }

    pub(super) async fn write(&self, tx: &mut Transaction<'_>, table: &Table) -> Result<(), Error> {
        let changed: Vec<_> = self.changed.iter().copied().collect();
        for group in groups(&changed) {
            tx.execute(Statement::on(table, const { RELAYS.get("delete_queues") }).among("among", &group))
                .await?;
        }
        let rows: Vec<_> = changed.iter().filter_map(|id| self.get(*id)).collect();
        for rows in rows.chunks(250) {
            let int = |int| Cell::Int(Some(int));
            let cells = rows.iter().map(|row| {
                [
                    int(row.id),
                    Cell::Bytes(&row.destination),
                    int(row.is_paused.into()),
                    int(row.failures),
                    int(row.failing_since),
                    int(row.due_at),
                    Cell::Bytes(&row.last_error),
                ]
            });
            tx.execute(Statement::on(table, const { RELAYS.get("insert_queues") }).rows("rows", cells))
                .await?;
        }
        Ok(())
    }
}
