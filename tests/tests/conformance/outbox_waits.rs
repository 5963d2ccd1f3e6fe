//! What a relay waits for, and what it stops waiting for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::Duration;

use idem_diesel::Undelivered;

use crate::broker::{Broker, pending, send, send_all};
use crate::harness::{Control, Db, PATIENCE, spawn, until};

cases! {
    a_relay_claims_nothing_while_another_has_the_lock: ManyWriters,
    an_absent_broker_is_left_alone_for_the_pause: Native,
    a_send_that_hangs_while_others_pass_is_refused: Native,
    a_relay_that_is_stopped_starts_no_further_send: Native,
}

/// Time enough for a relay that does not wait to show it.
const MOMENT: Duration = Duration::from_millis(200);

fn a_relay_claims_nothing_while_another_has_the_lock(db: &Db) {
    let (broker, rival) = (Broker::open(db), &mut *db.connect());
    // The first turn makes the lock's row.
    send(rival, 1, 0);
    broker.run(&broker.relay());
    send(rival, 1, 1);
    rival.step(Control::Begin);
    rival.number("SELECT relay AS n FROM idem_leases WHERE relay = 0 FOR UPDATE");
    thread::scope(|scope| {
        let relay = spawn(scope, || broker.run(&broker.relay()));
        sleep(MOMENT);
        let meanwhile = broker.of_key(1);
        rival.step(Control::Commit);
        assert_eq!((meanwhile, relay.join().unwrap()), (vec![0], [1, 0, 0, 0]));
    });
}

fn an_absent_broker_is_left_alone_for_the_pause(db: &Db) {
    let (broker, tries) = (Broker::open(db), Arc::new(AtomicI64::new(0)));
    send(&mut *db.connect(), 1, 0);
    let counter = tries.clone();
    let relay = broker.relay_with(move |_| Err(Undelivered::unavailable(counter.fetch_add(1, SeqCst))));
    let stop = broker.pool.spawn_relay(relay.backoff(PATIENCE, PATIENCE).interval(Duration::from_millis(1)));
    until("it had tried", || tries.load(SeqCst) > 0);
    sleep(MOMENT);
    stop();
    assert_eq!((tries.load(SeqCst), pending(db)), (1, 1));
}

fn a_send_that_hangs_while_others_pass_is_refused(db: &Db) {
    const LEASE: Duration = Duration::from_secs(6);
    let (broker, is_over) = (Broker::open(db), Arc::new(AtomicBool::new(false)));
    send_all(&mut *db.connect(), [(1, -1), (2, 1)]);
    let (may_end, has_begun) = (is_over.clone(), AtomicBool::new(false));
    let relay = broker.relay_with(move |payload| {
        if payload < 0 {
            has_begun.store(true, SeqCst);
            until("the test let it", || may_end.load(SeqCst));
        } else {
            // Only a delivery in the second half of the lease shows that the broker is still there.
            until("the other send had begun", || has_begun.load(SeqCst));
            sleep(LEASE / 2 + MOMENT);
        }
        Ok(())
    });
    let relayed = broker.run(&relay.lease(LEASE).max_attempts(1));
    is_over.store(true, SeqCst);
    assert_eq!((relayed, db.count("idem_held WHERE is_parked = 1")), ([1, 1, 0, 1], 1));
}

fn a_relay_that_is_stopped_starts_no_further_send(db: &Db) {
    let (broker, has_begun) = (Broker::open(db), Arc::new(AtomicBool::new(false)));
    send_all(&mut *db.connect(), (0..100).map(|payload| (1, payload)));
    let begun = has_begun.clone();
    let stop = broker.pool.spawn_relay(broker.relay_with(move |_| {
        begun.store(true, SeqCst);
        sleep(MOMENT);
        Ok(())
    }));
    until("a send had begun", || has_begun.load(SeqCst));
    stop();
    let sent = i64::try_from(broker.accepted().len()).unwrap();
    assert!(sent < 50 && pending(db) == 100 - sent, "{sent}");
}
