//! A relay under lost commits, a message that kills it, large payloads, an old snapshot and another encoding.

use std::process::abort;
use std::sync::Mutex;
use std::time::Duration;

use idem_diesel::{Delivery, ErrorKind, Message, Relay, Store, Undelivered};

use crate::broker::{Broker, lapse_leases, pending, send, send_all};
use crate::harness::{AnyPool, Control, Db, Server, kind, store};

cases! {
    a_message_that_takes_anothers_position_is_not_deleted_for_it: Native,
    a_message_that_kills_its_relay_is_parked_alone: Native,
    a_key_with_large_payloads_leaves_bytes_for_others: Native,
    a_commit_that_is_late_by_many_turns_keeps_its_order: Native & ManyWriters,
    a_message_that_goes_while_it_is_sent_makes_no_relay_wait_for_a_sender: Native & ManyWriters,
    a_lane_that_is_moved_makes_no_relay_wait_for_a_sender: Native & ManyWriters,
    a_discard_in_an_old_snapshot_blocks_no_key: Native & ManyWriters,
    a_crashed_message_does_not_wait_for_other_stores: Native & Sync,
    a_reason_is_kept_in_any_encoding: AdvisoryLocks & Native,
}

fn a_message_that_takes_anothers_position_is_not_deleted_for_it(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    for table in ["idem_outbox", "idem_held"] {
        send(conn, 1, 1);
        if table == "idem_held" {
            broker.run(&broker.relay_with(|_| Err(Undelivered::unavailable("away"))));
        }
        // While it is sent, a standby takes over on which an older message has that position.
        let other = Mutex::new(db.connect());
        let relay = broker.relay_with(move |payload| {
            let replace =
                format!("UPDATE {table} SET id = 'other', payload = '2', created_at = 0 WHERE position > 0");
            other.lock().unwrap().sql_if_any(if payload == 1 { &replace } else { "" });
            Ok(())
        });
        assert_eq!((broker.run(&relay)[0], pending(db)), (2, 0), "{table}");
    }
}

fn a_message_that_kills_its_relay_is_parked_alone(db: &Db) {
    let broker = Broker::open(db);
    if Db::role().is_some() {
        broker.run(&broker.relay_with(|payload| if payload == 77 { abort() } else { Ok(()) }));
        return;
    }
    send_all(&mut *db.connect(), (0..200).map(|key| (key, key)));
    let mut crashes = 0;
    while !db.child("relay").status.success() {
        crashes += 1;
        assert!(crashes < 10);
        lapse_leases(db);
    }
    let parked = db.connect().list_parked_messages(None, 9).unwrap();
    assert_eq!((parked[0].message().key(), pending(db)), (Some("77"), 1));
    assert!(parked[0].last_error().contains("the process ended"));
}

fn a_key_with_large_payloads_leaves_bytes_for_others(db: &Db) {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    for _ in 0..40 {
        conn.send_message(&store(), Message::from_bytes("topic", vec![b'1'; 512 << 10]).key(&1)).unwrap();
    }
    send(conn, 2, 7);
    let accepted = broker.accepted.clone();
    let relay = Relay::new(move |message: &Delivery| {
        accepted.lock().unwrap().push(message.clone());
        Ok(())
    });
    assert_eq!(broker.run(&relay.store(store()).concurrency(1))[0], 41);
    assert_eq!(broker.accepted().iter().position(|message| message.key() == Some("2")), Some(1));
}

fn a_commit_that_is_late_by_many_turns_keeps_its_order(db: &Db) {
    let (broker, late, conn) = (Broker::open(db), &mut *db.connect(), &mut *db.connect());
    let relay_others = |conn: &mut _| {
        send_all(conn, (0..150).map(|key| (10 + key, 0)));
        broker.run(&broker.relay().batch_size(100))[0]
    };
    late.step(Control::Begin);
    send(late, 1, 1);
    assert_eq!([(); 4].map(|()| relay_others(conn)), [150; 4]);
    late.step(Control::Commit);
    send(conn, 1, 2);
    assert_eq!((relay_others(conn), broker.of_key(1)), (152, vec![1, 2]));
    if db.server() == Server::Postgres {
        // From here on a relay no longer reads past what has been delivered.
        crate::harness::until("the floor had risen", || {
            relay_others(conn);
            db.count("idem_relay WHERE floor_position > 600") == 1
        });
        db.sql("TRUNCATE idem_outbox RESTART IDENTITY");
        assert_eq!(relay_others(conn), 150);
    }
}

fn a_message_that_goes_while_it_is_sent_makes_no_relay_wait_for_a_sender(db: &Db) {
    let (broker, open, conn) = (Broker::open(db), &mut *db.connect(), &mut *db.connect());
    // What is accepted is deleted, and what is refused is moved.
    for (answer, relayed) in [(Ok(()), [100, 0, 0, 0]), (Err("no"), [0, 100, 0, 100])] {
        send_all(conn, (0..100).map(|key| (key, 0)));
        let last = db.connect().number("SELECT max(position) AS n FROM idem_outbox");
        open.step(Control::Begin);
        send(open, 100, 0);
        // Another relay does this after a lease has lapsed.
        let other = Mutex::new(db.connect());
        let relay = Relay::batched(100, move |messages: &[Delivery]| {
            other.lock().unwrap().sql(&format!("DELETE FROM idem_outbox WHERE position = {last}"));
            messages.iter().map(|_| answer.map_err(Undelivered::refused)).collect()
        });
        assert_eq!(broker.run(&relay.store(store()).concurrency(1).max_attempts(1)), relayed);
        open.step(Control::Rollback);
        assert_eq!(db.count("idem_outbox"), 0);
    }
    assert_eq!(db.count("idem_held WHERE is_parked = 1"), 99);
}

fn a_lane_that_is_moved_makes_no_relay_wait_for_a_sender(db: &Db) {
    let (broker, open) = (Broker::open(db), &mut *db.connect());
    open.step(Control::Begin);
    send(open, 2, 0);
    // The lane fills a batch, and the table is small enough that a server would rather scan it.
    send_all(&mut *db.connect(), (0..30).map(|payload| (1, payload)));
    assert_eq!((broker.run(&broker.relay().batch_size(24))[0], pending(db)), (30, 0));
}

fn a_discard_in_an_old_snapshot_blocks_no_key(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    let admin = &mut *db.connect();
    let id = send(conn, 1, 1);
    broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no"))).max_attempts(1));
    admin.step(Control::Begin);
    admin.sql_if_any(db.server().choose("", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", ""));
    assert_eq!(admin.list_parked_messages(None, 9).unwrap().len(), 1);
    send_all(conn, [(1, 2), (1, 3)]);
    assert_eq!((broker.run(&broker.relay())[0], db.count("idem_held")), (0, 3));

    if db.server() == Server::Postgres {
        assert_eq!(kind(admin.discard_message(&id)), ErrorKind::DiscardInSnapshot);
        admin.step(Control::Commit);
        admin.step(Control::Begin);
    }
    assert!(admin.discard_message(&id).unwrap());
    admin.step(Control::Commit);
    assert_eq!((broker.run(&broker.relay())[0], broker.of_key(1), pending(db)), (2, vec![2, 3], 0));
}

fn a_crashed_message_does_not_wait_for_other_stores(db: &Db) {
    let broker = Broker::open(db);
    if Db::role().is_some() {
        broker.run(&broker.relay_with(|_| abort()));
        return;
    }
    let conn = &mut *db.connect();
    send(conn, 1, -1);
    assert!(!db.child("relay").status.success());
    lapse_leases(db);

    // This store has its turn first, and its backlog lasts until the crashed message has arrived.
    let busy = Store::new().table("busy");
    conn.install_outbox_in(&busy).unwrap();
    let producer = Mutex::new(db.connect());
    let stores = [busy.clone(), store()];
    let accepted = broker.accepted.clone();
    conn.send_message(&busy, Message::new("topic", &0)).unwrap();
    let relay = broker.relay_with(move |payload| {
        let has_arrived = accepted.lock().unwrap().iter().any(|message| message.key().is_some());
        if (0..100).contains(&payload) && !has_arrived {
            producer.lock().unwrap().send_message(&busy, Message::new("topic", &(payload + 1))).unwrap();
            std::thread::sleep(Duration::from_millis(3));
        }
        Ok(())
    });
    broker.run(&relay.stores(move || stores.to_vec()));
    assert_eq!((broker.of_key(1), pending(db)), (vec![-1], 0));
    assert!(broker.accepted().len() < 100);
}

fn a_reason_is_kept_in_any_encoding(db: &Db) {
    let name = db.schema();
    db.sql(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"));
    {
        let url = format!("{}/{name}", db.url.split('?').next().unwrap().rsplit_once('/').unwrap().0);
        let broker = Broker { pool: AnyPool::on(db, &url), ..Broker::open(db) };
        let conn = &mut *db.connect_to(&url);
        conn.install_outbox().unwrap();
        send_all(conn, [(1, -1), (2, -2), (3, 3)]);
        let relay = broker.relay_with(|payload| match payload {
            -1 => Err(Undelivered::refused("can’t")),
            -2 => Err(Undelivered::unavailable("won’t").retry_after(Duration::from_secs(9))),
            _ => Ok(()),
        });
        broker.run(&relay.max_attempts(1));
        assert_eq!(conn.list_parked_messages(None, 1).unwrap()[0].last_error(), "can’t");
        assert_eq!(conn.list_failing_destinations(None, 1).unwrap()[0].last_error, "won’t");
    }
    db.sql(&format!("DROP DATABASE {name} (FORCE)"));
}
