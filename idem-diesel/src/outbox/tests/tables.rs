//! Relays on an outbox in SQLite. A message's id is its number, which counts from 1.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use diesel::connection::{InstrumentationEvent, SimpleConnection};
use diesel::r2d2::{ConnectionManager, Pool, PooledConnection};
use diesel::sql_types::Text;
use diesel::{Connection, RunQueryDsl, SqliteConnection};

use super::senders::{STORE, lane, message};
use crate::driver::interface::block_on;
use crate::driver::mode::Mode;
use crate::outbox::lane::Limits;
use crate::outbox::relaying::Relaying;
use crate::outbox::senders::{Publisher, Senders};
use crate::outbox::{self, Relayed, Undelivered};
use crate::store::Store;
use crate::transaction::dyn_pool::SyncDynPool;
use crate::worker::run::{Assignment, Turn, Work};
use crate::worker::signal::Alarm;

#[derive(Clone)]
pub struct Tables(Pool<ConnectionManager<SqliteConnection>>);

impl Tables {
    pub fn new() -> Self {
        let pool = Pool::builder().max_size(1).build(ConnectionManager::new(":memory:")).unwrap();
        outbox::install(&mut pool.get().unwrap()).unwrap();
        Self(pool)
    }

    pub fn connection(&self) -> PooledConnection<ConnectionManager<SqliteConnection>> {
        self.0.get().unwrap()
    }

    pub fn sql(&self, sql: &str) {
        self.connection().batch_execute(sql).unwrap();
    }

    /// The value for each row, between spaces.
    pub fn list(&self, value: &str, rows: &str) -> String {
        let query = format!("(SELECT coalesce(group_concat({value}, ' '), '') FROM (SELECT * FROM {rows}))");
        diesel::select(diesel::dsl::sql::<Text>(&query)).get_result(&mut self.connection()).unwrap()
    }

    pub fn count(&self, rows: &str) -> usize {
        self.list("1", rows).split_whitespace().count()
    }

    pub fn send(&self, lanes: impl IntoIterator<Item = i64>) {
        self.send_to("topic", 8, lanes);
    }

    /// `bytes` counts the headers too.
    pub fn send_to(&self, topic: &str, bytes: i64, lanes: impl IntoIterator<Item = i64>) {
        for lane in lanes {
            self.sql(&format!(
                "INSERT INTO idem_outbox (id, topic, lane, created_at, version, headers, payload)
                    VALUES ('', '{topic}', {lane}, 0, 1, '{{}}', zeroblob({bytes} - 2));
                UPDATE idem_outbox SET id = position WHERE position = last_insert_rowid()"
            ));
        }
    }

    /// Each statement from now on.
    pub fn statements(&self) -> mpsc::Receiver<String> {
        let (sender, statements) = mpsc::channel();
        self.connection().set_instrumentation(move |event: InstrumentationEvent<'_>| {
            if let InstrumentationEvent::StartQuery { query, .. } = event {
                drop(sender.send(query.to_string()));
            }
        });
        statements
    }

    pub fn lapse_leases(&self) {
        self.sql("UPDATE idem_leases SET expires_at = 0 WHERE relay > 0");
    }

    pub fn end_pauses(&self) {
        self.sql("UPDATE idem_held SET due_at = 1 WHERE due_at < 1 << 62; UPDATE idem_queues SET due_at = 1");
    }

    pub fn relay(&self, limits: Limits) -> Relay {
        self.relay_as(limits, true)
    }

    /// Without `is_spawned`, it is that of `run_once`.
    pub fn relay_as(&self, limits: Limits, is_spawned: bool) -> Relay {
        let publisher = Publisher { mode: Mode::Sync, publish: Arc::new(|_| unreachable!("the test sends")) };
        self.relay_with(Senders::new(publisher, limits), limits, is_spawned)
    }

    /// One more store's part of the relay that has these senders.
    pub fn relay_with(&self, senders: Arc<Senders>, limits: Limits, is_spawned: bool) -> Relay {
        let assignment = Assignment { store: Store::new(), alarm: Alarm::new(Arc::default()), is_spawned };
        let relaying = Relaying::new(assignment, limits, senders.clone());
        Relay { tables: self.clone(), relaying, senders, counts: Relayed::default() }
    }
}

pub struct Relay {
    tables: Tables,
    relaying: Relaying,
    pub senders: Arc<Senders>,
    pub counts: Relayed,
}

impl Relay {
    /// Settles what was sent, and claims more.
    pub fn turn(&mut self) -> Turn {
        self.turn_as(true)
    }

    pub fn turn_as(&mut self, may_start: bool) -> Turn {
        self.become_sender();
        let pool = SyncDynPool(self.tables.0.clone());
        let turn = block_on(self.relaying.turn(&pool, may_start, &mut self.counts));
        turn.result.as_ref().unwrap();
        turn
    }

    /// Makes up to `limit` sends, which each take `time`. Returns their numbers, sorted.
    pub fn send_some(
        &self,
        limit: usize,
        time: Duration,
        result: impl Fn(i64) -> Result<(), Undelivered>,
    ) -> Vec<i64> {
        let mut dispatch = self.senders.dispatch();
        let mut sent = Vec::new();
        let now = Instant::now();
        while sent.len() < limit
            && let Some((ticket, messages)) = dispatch.start(now, None)
        {
            let number = messages[0].id().parse().unwrap();
            dispatch.finish(ticket, vec![result(number)], now + time);
            sent.push(number);
        }
        sent.sort_unstable();
        sent
    }

    /// Starts a send that stalls, and returns its ticket.
    pub fn stall(&self) -> u64 {
        let mut dispatch = self.senders.dispatch();
        let now = Instant::now();
        let (ticket, _) = dispatch.start(now, None).unwrap();
        dispatch.tick(now + Duration::from_secs(1));
        assert!(dispatch.add_sender());
        ticket
    }

    /// Takes a turn, and sends all that it has.
    pub fn round_with(&mut self, result: impl Fn(i64) -> Result<(), Undelivered>) -> Vec<i64> {
        self.turn();
        self.send_some(usize::MAX, Duration::ZERO, result)
    }

    pub fn round(&mut self) -> Vec<i64> {
        self.round_with(|_| Ok(()))
    }

    /// While one sender looks for work, the relay starts no other. Only a lane can call for one, so this sends an extra lane.
    fn become_sender(&self) {
        let mut dispatch = self.senders.dispatch();
        if dispatch.until_stall() == Duration::MAX {
            let now = Instant::now();
            dispatch.add(lane(0, now, [message(0, 0, 0)]));
            assert!(dispatch.add_sender());
            let (ticket, _) = dispatch.start(now, None).unwrap();
            dispatch.finish(ticket, vec![Ok(())], now);
            dispatch.take_ended(STORE);
        }
    }
}
