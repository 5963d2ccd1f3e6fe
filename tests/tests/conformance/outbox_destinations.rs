//! Destinations that fail apart, and messages that fail by themselves.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use idem_diesel::{Delivery, ErrorKind, Message, Relay, Undelivered};

use crate::broker::{Broker, pending, send, send_all};
use crate::harness::{Conn, Control, Db, PATIENCE, Server, kind, store, until};

cases! {
    a_destination_that_is_away_is_listed_and_holds_up_no_other,
    a_thousand_dead_destinations_leave_nine_thousand_alone: Native & LongRaces,
    a_key_keeps_its_order_across_destinations: Native,
    a_message_that_fails_while_its_like_passes_is_parked: Native,
    retry_after_pauses_a_destination_or_a_message_within_a_bound: Native,
    a_later_failure_does_not_cut_a_retry_after_short: Native,
    a_destination_that_hangs_has_only_its_share: Native,
    a_message_goes_out_behind_a_hundred_that_hang: Native,
    an_async_send_that_hangs_is_dropped: Native,
    a_batch_has_one_destination_and_a_result_for_each_message: Native,
    a_destination_past_its_limit_and_a_payload_too_deep_are_refused: Native,
}

/// Sends one message without a key for each pair of a destination and a payload.
fn send_to<'a>(conn: &mut Conn, messages: impl IntoIterator<Item = (&'a str, i64)>) {
    conn.step(Control::Begin);
    for (destination, payload) in messages {
        conn.send_message(&store(), Message::new("topic", &payload).destination(destination)).unwrap();
    }
    conn.step(Control::Commit);
}

fn counter() -> [Arc<AtomicI64>; 2] {
    let counter = Arc::<AtomicI64>::default();
    [counter.clone(), counter]
}

/// Ends the test's hanging sends when it is dropped, and not before.
struct Hang(Arc<AtomicBool>);

impl Hang {
    fn new() -> (Self, impl Fn() + Clone + Send + Sync) {
        let is_over = Arc::<AtomicBool>::default();
        (Self(is_over.clone()), move || until("the test let it", || is_over.load(SeqCst)))
    }
}

impl Drop for Hang {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn a_destination_that_is_away_is_listed_and_holds_up_no_other(db: &Db) {
    let (broker, conn, [tries, counted]) = (Broker::open(db), &mut *db.connect(), counter());
    send_to(
        conn,
        (1..=100).map(|payload| ("déad", -payload)).chain((0..50).map(|payload| ("alive", payload))),
    );
    let relay = broker.relay_with(move |payload| {
        counted.fetch_add((payload < 0).into(), SeqCst);
        if payload < 0 { Err(Undelivered::unavailable(503)) } else { Ok(()) }
    });
    let [delivered, refused, _, parked] = broker.run(&relay.batch_size(20).concurrency(2).max_attempts(1));
    assert_eq!((delivered, refused, parked, pending(db)), (50, 0, 0, 100));
    assert!(tries.load(SeqCst) <= 10, "{tries:?}");
    let [failing] = &conn.list_failing_destinations(None, 9).unwrap()[..] else { panic!("not one") };
    assert_eq!((&*failing.name, &*failing.last_error, failing.paused_until.is_some()), ("déad", "503", true));
    assert_eq!(conn.outbox_status().unwrap().failing_destinations, 1);

    assert_eq!(
        (broker.run(&broker.relay().batch_size(20))[0], pending(db), db.count("idem_queues")),
        (100, 0, 0)
    );
    let last = broker.accepted().pop().unwrap();
    assert_eq!((last.destination(), last.attempts(), last.headers().count()), ("déad", 0, 0));
}

fn a_thousand_dead_destinations_leave_nine_thousand_alone(db: &Db) {
    let (broker, numbers) = (Broker::open(db), Server::numbers(10_000));
    db.sql(&format!(
        "INSERT INTO idem_outbox (id, topic, lane, created_at, version, headers, payload)
        SELECT n, n, n, 0, 1, '{{}}', '1' FROM {numbers}"
    ));
    let relay = Relay::new(|message: &Delivery| {
        if message.destination().ends_with('0') { Err(Undelivered::unavailable("dead")) } else { Ok(()) }
    });
    assert_eq!(broker.run(&relay.store(store()).backoff(Duration::ZERO, Duration::ZERO)), [9000, 0, 1000, 0]);
    assert_eq!(db.connect().outbox_status().unwrap().failing_destinations, 1000);
    assert_eq!((broker.run(&broker.relay())[0], pending(db)), (1000, 0));
}

fn a_key_keeps_its_order_across_destinations(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    for (destination, payload) in [("a", 1), ("b", -2), ("a", 3), ("b", -4), ("a", 5)] {
        conn.send_message(&store(), Message::new("topic", &payload).key(&1).destination(destination))
            .unwrap();
    }
    let away = Err(Undelivered::unavailable("away").retry_after(Duration::ZERO));
    broker.run(&broker.relay_with(move |payload| if payload < 0 { away.clone() } else { Ok(()) }));
    assert_eq!(broker.of_key(1), [1]);
    assert_eq!((broker.run(&broker.relay())[0], broker.of_key(1)), (4, vec![1, -2, 3, -4, 5]));
}

fn a_message_that_fails_while_its_like_passes_is_parked(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    conn.sql_if_any(db.server().choose("PRAGMA busy_timeout = 60000", "", ""));
    // More in a row than it takes to pause their topic.
    send_all(conn, (1..=20).map(|key| (-key, -1)));
    let relay = broker
        .relay_with(|payload| if payload < 0 { Err(Undelivered::unavailable("too large")) } else { Ok(()) });
    let pause = Duration::from_millis(20);
    let stop = broker.pool.spawn_relay(relay.backoff(pause, pause).max_attempts(2));
    let mut sent = 0;
    until("they were parked", || {
        send(conn, 1, sent);
        sent += 1;
        db.count("idem_held WHERE is_parked = 1") == 20
    });
    until("the others had arrived", || pending(db) == 20);
    stop();
    assert_eq!(broker.of_key(1), (0..sent).collect::<Vec<_>>());
    assert_eq!(conn.list_parked_messages(None, 1).unwrap()[0].last_error(), "too large");
}

fn retry_after_pauses_a_destination_or_a_message_within_a_bound(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    send_to(conn, [("busy", -1), ("picky", -2)]);
    let relay = broker.relay_with(|payload| match payload {
        -1 => Err(Undelivered::unavailable(429).retry_after(Duration::MAX)),
        -2 => Err(Undelivered::refused(423).retry_after(Duration::from_secs(600))),
        _ => Ok(()),
    });
    assert_eq!(broker.run(&relay), [0, 1, 1, 0]);
    send_to(conn, [("busy", 1), ("picky", 2)]);
    assert_eq!((broker.run(&broker.relay()), broker.accepted()[0].destination()), ([1, 0, 0, 0], "picky"));
    let until = conn.list_failing_destinations(None, 9).unwrap()[0].paused_until.unwrap();
    assert_eq!(until.duration_since(SystemTime::now()).unwrap().as_secs().div_ceil(600), 6);
    assert_eq!(
        db.count("idem_held WHERE attempts = 1 AND due_at - created_at BETWEEN 600000000 AND 700000000"),
        1
    );
}

fn a_later_failure_does_not_cut_a_retry_after_short(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    // The slow send comes first, so that both are under way.
    send_to(conn, [("busy", 2), ("busy", 1)]);
    let other = Mutex::new(db.connect());
    let relay = broker.relay_with(move |payload| {
        if payload == 1 {
            return Err(Undelivered::unavailable("first").retry_after(Duration::from_secs(3600)));
        }
        until("it was paused", || {
            !other.lock().unwrap().list_failing_destinations(None, 1).unwrap().is_empty()
        });
        Err(Undelivered::unavailable("second").retry_after(Duration::from_secs(1)))
    });
    broker.run(&relay);
    let failing = &conn.list_failing_destinations(None, 9).unwrap()[0];
    let pause = failing.paused_until.unwrap().duration_since(SystemTime::now()).unwrap();
    assert_eq!((&*failing.last_error, pause.as_secs().div_ceil(600)), ("second", 6));
}

fn a_destination_that_hangs_has_only_its_share(db: &Db) {
    let (broker, (hang, wait), [hung, counted]) = (Broker::open(db), Hang::new(), counter());
    send_to(
        &mut *db.connect(),
        (1..=300).map(|payload| ("hung", -payload)).chain((0..100).map(|payload| ("alive", payload))),
    );
    let relay = broker.relay_with(move |payload| {
        if payload < 0 {
            counted.fetch_add(1, SeqCst);
            wait();
        }
        Ok(())
    });
    let stop = broker.pool.spawn_relay(relay.batch_size(50).concurrency(4).lease(10 * PATIENCE));
    until("the others had arrived", || broker.accepted().len() == 100);
    assert_eq!(hung.load(SeqCst), 4);
    drop(hang);
    until("all had arrived", || pending(db) == 0);
    stop();
    assert_eq!(broker.accepted().len(), 400);
}

fn a_message_goes_out_behind_a_hundred_that_hang(db: &Db) {
    let (broker, (_hang, wait), [hung, counted]) = (Broker::open(db), Hang::new(), counter());
    let conn = &mut *db.connect();
    conn.sql_if_any(db.server().choose("PRAGMA busy_timeout = 60000", "", ""));
    send_all(conn, (1..=100).map(|key| (key, -1)));
    let relay = broker.relay_with(move |payload| {
        if payload < 0 {
            counted.fetch_add(1, SeqCst);
            wait();
        }
        Ok(())
    });
    let stop = broker.pool.spawn_relay(relay.concurrency(16).lease(Duration::from_millis(200)));
    until("the topic was paused", || db.count("idem_queues WHERE is_paused = 1") == 1);
    send(conn, 0, 7);
    until("it had arrived", || broker.of_key(0) == [7]);
    stop();
    assert!(hung.load(SeqCst) <= 5 * 16 && pending(db) == 100, "{hung:?}");
}

fn an_async_send_that_hangs_is_dropped(db: &Db) {
    let (broker, guard) = (Broker::open(db), Arc::new(()));
    send(&mut *db.connect(), 1, 0);
    let sends = Arc::downgrade(&guard);
    let relay = Relay::new_async(async move |_: Delivery| {
        let _guard = sends.upgrade();
        std::future::pending::<Result<(), _>>().await
    });
    assert_eq!(broker.run(&relay.store(store()).lease(Duration::from_millis(200))), [0, 0, 1, 0]);
    until("it was dropped", || Arc::strong_count(&guard) == 1);
}

fn a_batch_has_one_destination_and_a_result_for_each_message(db: &Db) {
    let (broker, conn, batches) = (Broker::open(db), &mut *db.connect(), Arc::new(Mutex::new(Vec::new())));
    send_all(conn, (0..2).flat_map(|payload| (0..12).map(move |key| (key, payload))));
    send_to(conn, [("other", 7), ("other", -7), ("short", 8)]);
    let seen = batches.clone();
    let relay = Relay::batched(10, move |messages: &[Delivery]| {
        seen.lock().unwrap().push(messages.to_vec());
        let answered = messages.iter().filter(|message| message.destination() != "short");
        answered
            .map(|message| if message.bytes()[0] == b'-' { Err(Undelivered::refused("no")) } else { Ok(()) })
            .collect()
    });
    assert_eq!(broker.run(&relay.store(store()).max_attempts(1).concurrency(1)), [25, 2, 0, 2]);
    let batches = batches.lock().unwrap();
    assert_eq!(batches.iter().map(Vec::len).max(), Some(10));
    for batch in batches.iter() {
        let keys: std::collections::BTreeSet<_> =
            batch.iter().map(|it| it.key().unwrap_or(it.id())).collect();
        assert!(
            keys.len() == batch.len() && batch.iter().all(|it| it.destination() == batch[0].destination())
        );
    }
    let of_key = batches.iter().flatten().filter(|message| message.key() == Some("11"));
    assert_eq!(of_key.map(Delivery::bytes).collect::<Vec<_>>(), [b"0", b"1"]);
}

fn a_destination_past_its_limit_and_a_payload_too_deep_are_refused(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    let nested = |depth| (0..depth).fold(serde_json::json!("[\\\""), |inner, _| serde_json::json!([inner]));
    for message in [
        Message::new("topic", &1).destination(""),
        Message::new("topic", &1).destination("d".repeat(256)),
        Message::new("topic", &1).header(":destination", "other"),
        Message::new("topic", &nested(128)),
    ] {
        assert_eq!(kind(conn.send_message(&store(), message)), ErrorKind::InvalidMessage);
    }
    let longest = "\"".repeat(255);
    conn.send_message(&store(), Message::new("topic", &nested(127)).destination(&longest)).unwrap();
    let relay = Relay::new(|_: &Delivery| Err::<(), _>(Undelivered::refused("é".repeat(9999))));
    assert_eq!(broker.run(&relay.store(store()).max_attempts(1))[3], 1);
    let parked = conn.list_parked_messages(None, 1).unwrap().remove(0);
    assert_eq!((parked.message().destination(), parked.last_error()), (&*longest, &*"é".repeat(500)));
    assert_eq!(parked.message().payload::<serde_json::Value>().unwrap(), nested(127));
}
