//! A broker for the cases on the outbox. A message's payload is a number, and its key is another.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_diesel::{Delivery, Message, Relay, Undelivered};

use crate::harness::{AnyPool, Conn, Db, store};

#[derive(Clone)]
pub struct Broker {
    pub pool: AnyPool,
    pub accepted: Arc<Mutex<Vec<Delivery>>>,
}

impl Broker {
    pub fn open(db: &Db) -> Self {
        db.connect().install_outbox().unwrap();
        db.wait_for_locks();
        Self { pool: AnyPool::new(db, 4), accepted: Arc::default() }
    }

    pub fn relay(&self) -> Relay {
        self.relay_with(|_| Ok(()))
    }

    /// A relay to this broker, which accepts whatever `judge` does.
    pub fn relay_with(
        &self,
        judge: impl Fn(i64) -> Result<(), Undelivered> + Send + Sync + 'static,
    ) -> Relay {
        let accepted = self.accepted.clone();
        let relay = Relay::new(move |message: &Delivery| {
            judge(message.payload().unwrap()).map(|()| accepted.lock().unwrap().push(message.clone()))
        });
        relay.store(store()).backoff(Duration::ZERO, Duration::ZERO)
    }

    /// How many sends were delivered, refused and unavailable, and how many messages were parked.
    pub fn run(&self, relay: &Relay) -> [u64; 4] {
        let relayed = self.pool.relay(relay).unwrap();
        [relayed.delivered, relayed.refused, relayed.unavailable, relayed.parked]
    }

    pub fn accepted(&self) -> Vec<Delivery> {
        self.accepted.lock().unwrap().clone()
    }

    /// The payloads with this key, in the order of their first deliveries.
    pub fn of_key(&self, key: i64) -> Vec<i64> {
        let (mut seen, key) = (std::collections::HashSet::new(), key.to_string());
        let accepted = self.accepted();
        let first =
            accepted.iter().filter(|message| message.key() == Some(&key) && seen.insert(message.id()));
        first.map(|message| message.payload().unwrap()).collect()
    }
}

pub fn send(conn: &mut Conn, key: i64, payload: i64) -> String {
    conn.send_message(&store(), Message::new("topic", &payload).key(&key)).unwrap()
}

/// Sends pairs of a key and a payload in one transaction.
pub fn send_all(conn: &mut Conn, messages: impl IntoIterator<Item = (i64, i64)>) {
    use crate::harness::Control::{Begin, Commit};
    conn.step(Begin);
    for (key, payload) in messages {
        send(conn, key, payload);
    }
    conn.step(Commit);
}

pub fn pending(db: &Db) -> i64 {
    db.count("idem_outbox") + db.count("idem_held")
}

/// A lane that its relay has moved aside, as a send was slow, waits for the lease's end too.
pub fn lapse_leases(db: &Db) {
    db.sql("UPDATE idem_leases SET expires_at = 0 WHERE relay > 0");
    db.sql(&format!("UPDATE idem_held SET due_at = 0 WHERE attempts = 0 AND due_at < {}", 1_i64 << 62));
}
