//! Retiring a secret.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{ErrorKind, Identity, Keyring, Message, Reencryption, Store, Undelivered};

use crate::broker::Broker;
use crate::harness::{Capability, Conn, Control, Db, kind, pay, spawn, store, use_store};
use crate::settling::kept_steps;
use crate::shop::{PAID, Shop, books, idem};

cases! {
    everything_opens_without_the_old_secret,
    a_fingerprint_without_its_request_is_kept_or_dropped: Native,
    what_is_in_clear_is_encrypted_only_on_request: Native,
    what_cannot_be_read_or_is_locked_is_counted_and_left: Native,
    it_stops_and_resumes_beside_live_calls: Native,
}

pub const OLD: [u8; 32] = [b'o'; 32];
pub const NEW: [u8; 32] = [b'n'; 32];

pub fn with(secret: &[u8]) -> Store {
    store().encrypt(Keyring::new(secret).unwrap().encrypted_only()).encrypt_outbox()
}

fn with_both() -> Store {
    store().encrypt(Keyring::new(&NEW).unwrap().also_accept(&OLD).unwrap())
}

/// How many values were rewritten, kept an old fingerprint, were unreadable, and were busy.
fn reencrypt(conn: &mut Conn, mut work: Reencryption) -> [u64; 4] {
    while conn.reencrypt_in(&with_both(), &mut work).unwrap() {}
    [work.rewritten, work.old_fingerprints, work.unreadable, work.busy]
}

fn request(key: &str, cents: i64) -> Identity {
    Identity::new(key).argument(&(cents, "é"))
}

fn everything_opens_without_the_old_secret(db: &Db) {
    use_store(with(&OLD));
    let conn = &mut *db.connect();
    let shop = Shop { configure: |operation| operation.store_request(), ..Shop::open(db) };
    let broker = Broker::open(db);
    db.call(conn, &pay().store_request(), request("k", 1)).unwrap();
    shop.leave_open(1);
    let run = conn.list_runs(None, 1).unwrap().remove(0);
    conn.give_up_run(run.id()).unwrap();
    shop.leave_open(2);
    conn.send_message(&with(&OLD), Message::new("topic", &1).key(&1)).unwrap();
    broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no"))).max_attempts(1));
    conn.send_message(&with(&OLD), Message::new("topic", &2)).unwrap();
    conn.signal("debit", &3.into()).unwrap();

    // Three records, a run's arguments, last error and two steps, a signal, and two messages
    assert_eq!([(); 2].map(|()| reencrypt(conn, Reencryption::new())), [[10, 0, 0, 0], [0; 4]]);
    use_store(with(&NEW));
    assert_eq!(conn.count_with_old_secrets().unwrap(), 0);

    let mut call = |cents| db.call(conn, &pay().store_request(), request("k", cents));
    assert_eq!((call(1).unwrap(), kind(call(2)), db.rows()), (Replayed(1), ErrorKind::Mismatch, 3));
    let shop = Shop { store: with(&NEW), ..shop };
    assert_eq!(
        (shop.checkout(1, 500), kept_steps(conn, 1)[1].2.as_deref()),
        (idem("RunGivenUp"), Some("500"))
    );
    assert_eq!(conn.list_runs(None, 1).unwrap()[0].last_error(), Some("Timeout"));
    assert_eq!((shop.complete(&shop.completer()), books(db, 2)), ([1, 0, 0], PAID));
    assert_eq!(conn.lookup_signal("debit").unwrap().unwrap().payload().unwrap(), "3");
    conn.retry_destination("topic").unwrap();
    assert_eq!((broker.run(&broker.relay()), broker.of_key(1)), ([2, 0, 0, 0], vec![1]));
}

fn a_fingerprint_without_its_request_is_kept_or_dropped(db: &Db) {
    let conn = &mut *db.connect();
    let call = |store, cents| db.call(&mut *db.connect(), &pay().store(store), request("k", cents));
    call(with(&OLD), 1).unwrap();
    assert_eq!([(); 2].map(|()| reencrypt(conn, Reencryption::new())), [[1, 1, 0, 0], [0, 1, 0, 0]]);
    assert_eq!(conn.find_in(&with(&NEW), "k", 1).unwrap()[0].value::<i64>().unwrap(), 1);
    assert_eq!(conn.count_with_old_secrets_in(&with_both()).unwrap(), 1);
    assert_eq!(
        [kind(call(with_both(), 2)), kind(call(with(&NEW), 1))],
        [ErrorKind::Mismatch, ErrorKind::SecretMissing]
    );

    assert_eq!(reencrypt(conn, Reencryption::new().drop_fingerprints()), [1, 0, 0, 0]);
    assert_eq!(conn.count_with_old_secrets_in(&with(&NEW)).unwrap(), 0);
    assert_eq!((call(with(&NEW), 2).unwrap(), db.rows()), (Replayed(1), 1));
}

fn what_is_in_clear_is_encrypted_only_on_request(db: &Db) {
    let conn = &mut *db.connect();
    let shop = Shop::open(db);
    Broker::open(db);
    db.call(conn, &pay(), request("k", 1)).unwrap();
    shop.leave_open(1);
    conn.send_message(&Store::new(), Message::new("topic", &1)).unwrap();
    assert_eq!(kind(conn.reencrypt(&mut Reencryption::new())), ErrorKind::SecretMissing);
    assert_eq!(reencrypt(conn, Reencryption::new()), [0; 4]);

    assert_eq!(reencrypt(conn, Reencryption::new().include_clear()), [6, 0, 0, 0]);
    let mut call = |cents| db.call(conn, &pay().store(with(&NEW)), request("k", cents));
    assert_eq!((call(1).unwrap(), kind(call(2))), (Replayed(1), ErrorKind::Mismatch));
    assert_eq!(
        (Shop { store: with(&NEW), ..shop }.checkout(1, 500), books(db, 1)),
        (Ok(Executed(500)), PAID)
    );
    assert_eq!(db.count("idem_outbox WHERE version = 1"), 1);
}

fn what_cannot_be_read_or_is_locked_is_counted_and_left(db: &Db) {
    let conn = &mut *db.connect();
    let call = |secret: &[u8], key| {
        db.call(&mut *db.connect(), &pay().store(with(secret)).store_request(), request(key, 1))
    };
    call(&[b'x'; 32], "lost").unwrap();
    call(&OLD, "locked").unwrap();
    if db.has(Capability::ManyWriters) {
        let locker = &mut *db.connect();
        locker.step(Control::Begin);
        locker.sql(r#"UPDATE idem_keys SET kind = kind WHERE scope = 'null' AND operation = 'pay' AND idem_key = '"locked"'"#);
        assert_eq!(reencrypt(conn, Reencryption::new()), [0, 0, 1, 1]);
        locker.step(Control::Rollback);
    }
    assert_eq!(reencrypt(conn, Reencryption::new()), [1, 0, 1, 0]);
    assert_eq!(
        [call(&[b'x'; 32], "lost").unwrap(), call(&NEW, "locked").unwrap()],
        [Replayed(1), Replayed(2)]
    );
}

fn it_stops_and_resumes_beside_live_calls(db: &Db) {
    let conn = &mut *db.connect();
    let operation = |store| pay().store(store).store_request();
    let identity = |key: &i64| Identity::new(key).scope(&(key % 7)).argument(key);
    let keys: Vec<i64> = (0..1100).collect();
    conn.run_batch(&operation(with(&OLD)), &keys, identity, |_, key, _| Ok((*key).into()));

    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        spawn(scope, || {
            let conn = &mut *db.connect();
            for key in keys.iter().rev().cycle().take(20_000).take_while(|_| !is_done.load(SeqCst)) {
                let replay = operation(with_both()).wait(crate::harness::PATIENCE);
                assert_eq!(db.call(conn, &replay, identity(key)).unwrap(), Replayed(*key));
            }
        });
        let mut first = Reencryption::new();
        assert!(conn.reencrypt_in(&with_both(), &mut first).unwrap());
        let rewritten = first.rewritten + reencrypt(conn, Reencryption::new())[0];
        is_done.store(true, SeqCst);
        assert!((900..=1000).contains(&first.rewritten), "{first:?}");
        // A replay may have had a row's lock.
        assert_eq!(rewritten + reencrypt(conn, Reencryption::new())[0], 1100);
    });
    let replays = conn.run_batch(&operation(with(&NEW)), &keys, identity, |conn, _, _| db.write(conn));
    assert!(replays.into_iter().zip(keys).all(|(replay, key)| replay.unwrap() == Replayed(key)));
    assert_eq!(db.rows(), 0);
}
