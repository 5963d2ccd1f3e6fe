//! Relays that are killed, and the failure of each of their statements.

use std::fs::File;
use std::io::Write;
use std::process::abort;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use idem_diesel::{Delivery, Relay, Undelivered};

use crate::broker::{Broker, lapse_leases, pending, send_all};
use crate::harness::{AnyPool, Capability, Db, spawn, until};

cases! {
    four_relays_that_are_killed_lose_nothing_and_keep_order: Native,
    each_statement_of_a_relay_fails_in_turn: LongRaces,
}

fn four_relays_that_are_killed_lose_nothing_and_keep_order(db: &Db) {
    let broker = Broker::open(db);
    if let Some(role) = Db::role() {
        let (lifetime, log) = role.split_once(' ').unwrap();
        let (left, log) =
            (AtomicI64::new(lifetime.parse().unwrap()), File::options().append(true).open(log).unwrap());
        let relay = Relay::new(move |message: &Delivery| {
            let line = format!("{} {}\n", message.key().unwrap(), message.payload::<i64>().unwrap());
            (&log).write_all(line.as_bytes()).unwrap();
            if left.fetch_sub(1, SeqCst) == 0 { abort() } else { Ok(()) }
        });
        broker.run(&relay.batch_size(40).concurrency(4).lease(Duration::from_millis(300)));
        return;
    }
    let (keys, log) =
        (if db.has(Capability::LongRaces) { 1000 } else { 200 }, tempfile::NamedTempFile::new().unwrap());
    send_all(&mut *db.connect(), (0..3).flat_map(|payload| (0..keys).map(move |key| (key, payload))));
    let (path, kills) = (log.path().display().to_string(), AtomicI64::new(0));
    thread::scope(|scope| {
        for seed in 0..4 {
            let (mut random, path, kills) = (fastrand::Rng::with_seed(seed), &path, &kills);
            spawn(scope, move || {
                while pending(db) > 0 {
                    let output = db.child(&format!("{} {path}", random.i64(0..keys * 2 / 3)));
                    assert!(output.status.code().is_none_or(|code| code == 0), "{output:?}");
                    kills.fetch_add(i64::from(!output.status.success()), SeqCst);
                    thread::sleep(Duration::from_millis(50));
                }
            });
        }
    });
    let mut next = std::collections::HashMap::new();
    for line in std::fs::read_to_string(&log).unwrap().lines() {
        let (key, payload) = line.split_once(' ').unwrap();
        let (next, payload) = (next.entry(key.to_owned()).or_insert(0), payload.parse::<i64>().unwrap());
        assert!(payload <= *next, "{line} came before its predecessor");
        *next += i64::from(payload == *next);
    }
    assert_eq!((next.values().sum::<i64>(), kills.load(SeqCst) >= 4), (3 * keys, true));
}

fn each_statement_of_a_relay_fails_in_turn(db: &Db) {
    let (sound, (pool, faults), conn) = (Broker::open(db), AnyPool::with_faults(db), &mut *db.connect());
    let (faulty, mut keys) = (Broker { pool, ..sound.clone() }, (0..).step_by(2));
    faults.fail_each_statement(|case| {
        let (key, refusals) = (keys.next().unwrap(), AtomicI64::new(0));
        send_all(conn, [(key, 1), (key + 1, -1), (key, 2), (key + 1, 3)]);
        // One refusal takes a lane through the table of held messages.
        let judge = move |payload| {
            if payload < 0 && refusals.fetch_add(1, SeqCst) == 0 {
                Err(Undelivered::refused("once"))
            } else {
                Ok(())
            }
        };
        let relayed = faulty.pool.relay(&faulty.relay_with(judge).concurrency(1));
        faults.end();
        assert!(relayed.is_err() || pending(db) == 0, "{case}: {relayed:?}");
        lapse_leases(db);
        until("all had arrived", || sound.run(&sound.relay())[1] == 0 && pending(db) == 0);
        assert_eq!((sound.of_key(key), sound.of_key(key + 1)), (vec![1, 2], vec![-1, 3]), "{case}");
        sound.accepted.lock().unwrap().clear();
    });
}
