//! A key that runs again gets new downstream keys, and a retry gets the same ones.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{Identity, Operation};
use sha2::{Digest, Sha256};

use crate::harness::{Conn, Control, Db, Reply, pay, refusal, spawn};
use crate::shop::{Failure, Shop, books, fail_at, open_rows};

cases! {
    each_use_of_a_key_has_its_own_and_each_retry_the_same,
    a_marker_lasts_sixty_days_and_shows_nowhere,
    erasing_a_scope_leaves_no_marker,
    an_operation_without_downstream_keys_leaves_no_marker,
    an_event_that_fails_in_a_batch_keeps_its_downstream_key,
    each_run_of_a_key_charges_anew_and_each_attempt_the_same,
    tests_in_transactions_do_not_wait_for_each_other: ManyWriters,
}

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// What can happen to a record between two uses of its key.
const ENDINGS: [fn(&Db, &mut Conn, &str, &Identity); 3] = [
    |_, conn, name, identity| assert!(conn.forget(name, identity).unwrap()),
    |_, conn, _, _| expire(conn),
    |_, conn, _, _| {
        expire(conn);
        assert_eq!(conn.purge(10).unwrap(), 1);
    },
];

/// SQLite's clock counts milliseconds. Two uses within one, if both were aged alike, would seem to have begun together.
fn expire(conn: &mut Conn) {
    conn.age_records(2 * HOUR);
    std::thread::sleep(Duration::from_millis(2));
}

fn identity() -> Identity {
    Identity::new("k").scope("shop").argument(&500)
}

fn operation<'a>() -> Operation<'a, Reply> {
    pay().ttl(HOUR).store_request()
}

/// Gives the downstream key of a body that must run.
fn charge(db: &Db, conn: &mut Conn, succeeds: bool) -> String {
    let mut key = None;
    let reply = conn.run(&operation(), identity(), |conn, call| {
        key = Some(call.downstream_key("charge"));
        db.write(conn).and_then(|reply| if succeeds { Ok(reply) } else { Err(refusal()) })
    });
    assert_eq!(reply.is_ok(), succeeds, "{reply:?}");
    key.unwrap()
}

fn first_key() -> String {
    hex::encode(Sha256::digest(r#"idem:1:["shop","pay","k","charge"]"#))
}

fn markers(db: &Db) -> i64 {
    db.count("idem_keys WHERE kind = 'deleted'")
}

fn each_use_of_a_key_has_its_own_and_each_retry_the_same(db: &Db) {
    let conn = &mut *db.connect();
    assert_eq!([charge(db, conn, false), charge(db, conn, true)], [first_key(), first_key()]);
    let mut keys = BTreeSet::from([first_key()]);
    for end in ENDINGS.repeat(2) {
        end(db, conn, "pay", &identity());
        let rolled_back = charge(db, conn, false);
        // The expired record may become a marker between two attempts.
        conn.purge(10).unwrap();
        conn.step(Control::Begin);
        let lost = charge(db, conn, true);
        conn.step(Control::Rollback);
        assert_eq!([&lost, &charge(db, conn, true)], [&rolled_back; 2]);
        assert!(keys.insert(rolled_back));
        assert!(db.call(conn, &operation(), identity()).unwrap().is_replay());
    }
    assert_eq!((db.rows(), markers(db)), (7, 0));
}

fn a_marker_lasts_sixty_days_and_shows_nowhere(db: &Db) {
    let conn = &mut *db.connect();
    for end in [ENDINGS[0], ENDINGS[2]] {
        assert_eq!(charge(db, conn, true), first_key());
        end(db, conn, "pay", &identity());
        let holds_nothing = "fingerprint IS NULL AND response IS NULL AND request IS NULL";
        assert_eq!(db.count(&format!("idem_keys WHERE kind = 'deleted' AND {holds_nothing}")), 1);
        assert!(conn.lookup("pay", &identity()).unwrap().is_none());
        assert!(conn.list("shop", None, 9).unwrap().is_empty() && conn.find("k", 9).unwrap().is_empty());
        assert!(!conn.forget("pay", &identity()).unwrap());

        conn.age_records(60 * DAY);
        assert_eq!((conn.purge(10).unwrap(), markers(db)), (0, 1));
        assert_ne!(charge(db, conn, false), first_key());
        conn.age_records(2 * DAY);
        assert_eq!((conn.purge(10).unwrap(), markers(db)), (1, 0));
    }
}

fn erasing_a_scope_leaves_no_marker(db: &Db) {
    let (shop, conn) = (Shop::open(db), &mut *db.connect());
    charge(db, conn, true);
    conn.forget("pay", &identity()).unwrap();
    shop.checkout(1, 500).unwrap();
    shop.leave_open(2);
    assert_eq!(conn.erase_scope("shop").unwrap(), 2);
    assert_eq!((db.records(), open_rows(db)), (0, 0));
}

fn an_operation_without_downstream_keys_leaves_no_marker(db: &Db) {
    let conn = &mut *db.connect();
    charge(db, conn, true);
    let plain = Operation::new("plain").store(crate::harness::store()).ttl(HOUR);
    for key in 0..9 {
        db.call(conn, &plain, Identity::new(&key)).unwrap();
    }
    assert!(conn.forget("plain", &Identity::new(&0)).unwrap());
    conn.age_records(2 * HOUR);
    assert_eq!((conn.purge(2).unwrap(), db.tally().records, markers(db)), (9, 1, 1));
}

fn an_event_that_fails_in_a_batch_keeps_its_downstream_key(db: &Db) {
    let conn = &mut *db.connect();
    charge(db, conn, true);
    for (end, other) in ENDINGS.into_iter().zip(0..) {
        end(db, conn, "pay", &identity());
        // Both keys are taken over, and so share a transaction.
        let others = Identity::new(&other).scope("other");
        conn.run(&operation(), others.clone(), |_, _| Ok(Executed(0))).unwrap();
        conn.forget("pay", &others).unwrap();
        let keys = RefCell::new(Vec::new());
        let events = [(identity(), false), (others.clone(), true)];
        let replies = conn.run_batch(
            &operation(),
            &events,
            |event| event.0.clone(),
            |_, event, call| {
                keys.borrow_mut().push(call.downstream_key("charge"));
                if event.1 { Ok(Executed(0)) } else { Err(refusal()) }
            },
        );
        assert!(replies[0].is_err() && replies[1].is_ok());
        assert_eq!(charge(db, conn, true), keys.borrow()[0]);
        assert_eq!(conn.erase_scope("other").unwrap(), 1);
    }
}

fn each_run_of_a_key_charges_anew_and_each_attempt_the_same(db: &Db) {
    let shop = Shop { configure: |operation| operation.ttl(HOUR), ..Shop::open(db) };
    let (conn, identity) = (&mut *db.connect(), Identity::new(&1).scope("shop"));
    assert_eq!(shop.checkout(1, 500), Ok(Executed(500)));
    let first = hex::encode(Sha256::digest(r#"idem:1:["shop","checkout",1,"charge"]"#));
    assert_eq!(db.count(&format!("charges WHERE charge_key = '{first}'")), 1);
    for (end, uses) in ENDINGS.into_iter().zip(2..) {
        end(db, conn, "checkout", &identity);
        shop.leave_open(1);
        assert_eq!(books(db, 1).charges, uses, "the first attempt has the new key too");
        shop.checkout_with(1, 500, &fail_at("after charge", Failure::Timeout)).unwrap_err();
        assert_eq!(conn.list_runs(None, 1).unwrap()[0].steps().len(), 3);
        assert_eq!(shop.complete(&shop.completer()), [1, 0, 0]);
        assert_eq!(
            (books(db, 1).charges, books(db, 1).confirmed, shop.checkout(1, 500)),
            (uses, uses, Ok(Replayed(500)))
        );
    }

    // An open run is forgotten, and its first step is the call.
    let charge = |result: fn(i64) -> _| {
        shop.run(2, 500, |steps| {
            steps.call("charge", 500, &|key, cents| shop.charge(2, key, cents).and_then(result))
        })
    };
    for uses in [1, 2] {
        (0..2).for_each(|_| assert_eq!(charge(|_| Err(Failure::Timeout)), Err(Failure::Timeout)));
        assert_eq!(books(db, 2).charges, uses);
        assert!(conn.forget("checkout", &Identity::new(&2).scope("shop")).unwrap());
    }
    assert_eq!(open_rows(db), 0);
}

fn tests_in_transactions_do_not_wait_for_each_other(db: &Db) {
    let test = |key: u8| {
        let mut conn = db.connect();
        conn.step(Control::BeginTest);
        let reply = conn.run(&pay(), Identity::new(&key), |_, call| {
            Ok(Executed(call.downstream_key("a").len().try_into().unwrap()))
        });
        assert_eq!(reply.unwrap(), Executed(64));
        conn
    };
    let _first = test(1);
    std::thread::scope(|scope| drop(spawn(scope, || test(2)).join().unwrap()));
    assert_eq!(db.records(), 0);
}
