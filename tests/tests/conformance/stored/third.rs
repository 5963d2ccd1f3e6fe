//! What the third release added: waits, signals, markers, a run's history, queues of destinations, and tenants.
//!
//! Each file in `third` is a dump of `write_all` with the shop's own tables, and never changes.

use std::time::Duration;

use idem_diesel::Outcome::Replayed;
use idem_diesel::steps::StepKind;
use idem_diesel::{Identity, Message, Store, Undelivered};
use serde_json::json;

use super::{CENTURY, drop_tables, keyring};
use crate::broker::{Broker, pending};
use crate::harness::{Db, Server, store};
use crate::shop::{PAID, Receipt, Shop, books, idem};

cases! {
    waits_markers_and_queues_open_whole: Native,
    tenants_open_whole: Tenants,
}

/// Each store has its own orders, which count from this number.
fn stores() -> [(Store, i64); 2] {
    [(store(), 10), (store().encrypt(keyring()).encrypt_outbox(), 20)]
}

fn shop(db: &Db, store: &Store) -> Shop {
    Shop { store: store.clone(), configure: |operation| operation.downstream_ttl(CENTURY), ..Shop::open(db) }
}

/// Gives the signal's payload, or -1 after the timeout.
fn debit(shop: &Shop, order: i64, timeout: Duration) -> Receipt {
    let shop = Shop { name: "debit".into(), ..shop.clone() };
    shop.run(order, 0, |steps| {
        Ok(steps.wait_for("settled", &order.to_string(), timeout)?.flatten().unwrap_or(-1))
    })
}

fn forget(db: &Db, store: &Store, order: i64) {
    assert!(db.connect().forget_in(store, "checkout", &Identity::new(&order).scope("shop")).unwrap());
}

fn write_all(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    for (store, first) in &stores() {
        let shop = &shop(db, store);
        let [waiting, signalled, early, late, replaced, forgotten, given_up] =
            [0, 1, 2, 3, 4, 5, 6].map(|n| first + n);
        for order in [waiting, signalled] {
            assert_eq!(debit(shop, order, CENTURY), idem("RunWaiting"));
        }
        debit(shop, late, Duration::ZERO).unwrap();
        for order in [signalled, early, late] {
            conn.signal_in(store, &order.to_string(), &json!(order)).unwrap();
        }
        for order in [replaced, forgotten] {
            shop.checkout(order, 500).unwrap();
            forget(db, store, order);
        }
        db.sql(&format!("DELETE FROM effects WHERE run BETWEEN {replaced}0 AND {replaced}9"));
        db.sql(&format!("DELETE FROM charges WHERE order_id = {replaced}"));
        shop.leave_open(replaced);
        shop.leave_open(given_up);
        let runs = conn.list_runs_in(store, None, 99).unwrap();
        let run = runs.iter().find(|run| run.key() == given_up.to_string()).unwrap();
        conn.give_up_run_in(store, run.id()).unwrap();

        for payload in [1, 2] {
            conn.send_message(store, Message::new("topic", &payload).key(first).destination("é")).unwrap();
        }
        broker.run(&broker.relay_with(|_| Err(Undelivered::unavailable(503))).store(store));
    }
}

fn waits_markers_and_queues_open_whole(db: &Db) {
    let dump = match db.server() {
        Server::Postgres => include_str!("third/postgres.sql"),
        Server::Sqlite => include_str!("third/sqlite.sql"),
        Server::Mariadb => include_str!("third/mariadb.sql"),
        Server::Mysql => include_str!("third/mysql.sql"),
    };
    open_new_and_restored(db, dump);
}

fn tenants_open_whole(db: &Db) {
    open_new_and_restored(db, include_str!("third/tenants.sql"));
}

fn open_new_and_restored(db: &Db, dump: &str) {
    write_all(db);
    open_all(db);

    drop_tables(db, &["charges", "effects"]);
    db.sql(dump);
    db.connect().install_all().unwrap();
    open_all(db);
}

fn open_all(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    conn.check_all().unwrap();
    let [_, (store, _)] = &stores();
    let shop = &shop(db, store);
    let own = shop.clone();
    let completer =
        shop.completer().resume("debit", move |(order, _): (i64, i64)| debit(&own, order, CENTURY));
    assert_eq!(shop.complete(&completer), [4, 0, 0]);

    let late = conn.list_late_signals_in(store, None, 9).unwrap();
    assert_eq!(late.iter().map(|late| late.payload().unwrap()).collect::<Vec<_>>(), ["13", "23"]);
    for (_, first) in stores() {
        let [waiting, signalled, early, late, replaced, forgotten, given_up] =
            [0, 1, 2, 3, 4, 5, 6].map(|n| first + n);
        assert_eq!(debit(shop, waiting, Duration::ZERO), idem("RunWaiting"));
        conn.signal_in(store, &waiting.to_string(), &json!(waiting)).unwrap();
        for order in [waiting, early] {
            assert_eq!(debit(shop, order, Duration::ZERO).unwrap().into_inner(), order);
        }
        assert_eq!(
            [signalled, late].map(|order| debit(shop, order, CENTURY)),
            [Ok(Replayed(signalled)), Ok(Replayed(-1))]
        );

        // The open call went out again under its own key, and the forgotten key gets a new one.
        assert_eq!(books(db, replaced), PAID);
        shop.checkout(forgotten, 500).unwrap();
        assert_eq!(books(db, forgotten).charges, 2);

        let record =
            conn.lookup_in(store, "checkout", &Identity::new(&given_up).scope("shop")).unwrap().unwrap();
        let steps = record.steps();
        let history: Vec<_> = steps.iter().map(|step| (step.kind(), step.json())).collect();
        assert_eq!(history, [(StepKind::Value, Some("0")), (StepKind::Request, Some("500"))]);
    }

    let [failing] = &conn.list_failing_destinations(None, 9).unwrap()[..] else { panic!("not one") };
    assert_eq!((&*failing.name, &*failing.last_error), ("é", "503"));
    assert_eq!(broker.run(&broker.relay().store(store))[0], 4);
    assert_eq!((broker.of_key(10), broker.of_key(20), pending(db)), (vec![1, 2], vec![1, 2], 0));
    assert!(broker.accepted().iter().all(|message| message.destination() == "é"));
}
