//! What the second release added: encrypted records of each kind, runs of steps, and messages.
//!
//! Each file in `v2` is a dump of `write_all`, and never changes. For those in `v2/parked`, commit b17abee ran it, and its
//! completer then parked both runs.

use idem_diesel::Outcome::Executed;
use idem_diesel::steps::{ParkReason, Run};
use idem_diesel::{Message, Store, Undelivered};

use super::{CENTURY, drop_tables, every_kind, keyring};
use crate::broker::{Broker, pending};
use crate::harness::{Conn, Db, Server};
use crate::shop::{Failure, Shop, Step, idem, open_rows};

cases! {
    version_2_and_the_new_tables_open_whole,
    they_also_open_after_diesels_migrations: Sync,
    parked_runs_open_whole: Native,
}

/// The downstream keys that the open calls of orders 1 and 2 were sent with.
const SENT_KEYS: [&str; 2] = [
    "23244b15e9c782574fcfc42a850e93c1c96c7705f5b1011e2d840a402d66023a",
    "8717ae3aa2e659ef24457aadf0ac9ff7c78cf19f081264195867cb4a3d844cff",
];

fn store() -> Store {
    Store::new().encrypt(keyring()).encrypt_outbox()
}

fn shop(db: &Db, store: Store) -> Shop {
    Shop { store, configure: |operation| operation.downstream_ttl(CENTURY), ..Shop::open(db) }
}

/// A value, a final error, and a call. Each step gives `number`, and the call ends as `sent` says.
fn checkout(shop: &Shop, order: i64, number: i64, sent: fn(&str, i64) -> Step) -> crate::shop::Receipt {
    shop.run(order, 500, |steps| {
        let value = steps.transaction("value", &|_| Ok(number))?;
        assert_eq!(
            steps.transaction("error", &|_| if number == 1 { Err(Failure::Declined) } else { Ok(0) }),
            Err(Failure::Declined)
        );
        steps.call("open", 10 * number, &sent).map(|request| request + value)
    })
}

/// Orders 1 and 2 are open, 3 and 4 are given up, and each store has a parked message and two that wait.
fn write_all(db: &Db) -> Vec<String> {
    let (broker, conn) = (Broker::open(db), &mut *db.connect());
    for (store, order) in [(Store::new(), 1), (store(), 2)] {
        for order in [order, order + 2] {
            assert_eq!(
                checkout(&shop(db, store.clone()), order, 1, |_, _| Err(Failure::Timeout)),
                Err(Failure::Timeout)
            );
        }
        for payload in [1, 2] {
            conn.send_message(&store, Message::new("topic", &payload).key(&order).header("name", "é"))
                .unwrap();
        }
        broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no"))).store(&store).max_attempts(1));
    }
    for run in conn.list_runs(None, 9).unwrap().iter().filter(|run| run.key() > "2") {
        let store = if run.key() == "3" { Store::new() } else { store() };
        conn.give_up_run_in(&store, run.id()).unwrap();
    }
    for (store, key) in [(Store::new(), 1), (store(), 2)] {
        conn.send_message(&store, Message::new("topic", &3).key(&key)).unwrap();
    }
    every_kind(conn, &store(), 1)
}

fn version_2_and_the_new_tables_open_whole(db: &Db) {
    open_after(db, dump(db), |conn| conn.install_all().unwrap());
}

fn they_also_open_after_diesels_migrations(db: &Db) {
    open_after(db, dump(db), |conn| assert_eq!(conn.migrate(&crate::schema::migrations(db), false), 4));
}

fn parked_runs_open_whole(db: &Db) {
    let dump = match db.server() {
        Server::Sqlite => include_str!("v2/parked/sqlite.sql"),
        Server::Postgres => include_str!("v2/parked/postgres.sql"),
        Server::Mariadb => include_str!("v2/parked/mariadb.sql"),
        Server::Mysql => include_str!("v2/parked/mysql.sql"),
    };
    open_after(db, dump, |conn| {
        conn.install_all().unwrap();
        let parked = conn.list_parked_runs_in(&store(), None, 9).unwrap();
        assert_eq!(
            parked.iter().map(Run::parked).collect::<Vec<_>>(),
            [Some(ParkReason::TooManyAttempts); 2]
        );
        assert!(parked.iter().all(|run| conn.retry_run(run.id()).unwrap()));
    });
}

fn dump(db: &Db) -> &'static str {
    match db.server() {
        Server::Sqlite => include_str!("v2/sqlite.sql"),
        Server::Postgres => include_str!("v2/postgres.sql"),
        Server::Mariadb => include_str!("v2/mariadb.sql"),
        Server::Mysql => include_str!("v2/mysql.sql"),
    }
}

fn open_after(db: &Db, dump: &str, upgrade: impl FnOnce(&mut Conn)) {
    let first = write_all(db);
    drop_tables(db, &[]);
    db.sql(dump);
    upgrade(&mut *db.connect());
    db.connect().check_all().unwrap();
    let (conn, broker, shop) = (&mut *db.connect(), Broker::open(db), shop(db, store()));
    let replayed = every_kind(conn, &store(), 2);
    assert_eq!((&replayed[..2], &*replayed[2]), (&first[..2], "Err(Duplicate) Ok(2)"));

    let runs = conn.list_runs_in(&store(), None, 9).unwrap();
    assert_eq!(runs.iter().map(|run| run.last_error()).collect::<Vec<_>>(), [Some("Timeout"); 2]);
    assert!(runs.iter().all(|run| run.arguments() == Some(&format!("[{},500]", run.key()))));
    for order in [1, 2] {
        let sent =
            |key: &str, request| if SENT_KEYS.contains(&key) { Ok(request) } else { Err(Failure::Declined) };
        assert_eq!(checkout(&shop, order, 2, sent), Ok(Executed(11)));
        assert_eq!(checkout(&shop, order + 2, 2, |_, request| Ok(request)), idem("RunGivenUp"));
    }

    conn.send_message(&Store::new(), Message::new("topic", &4).key(&1)).unwrap();
    for parked in conn.list_parked_messages_in(&store(), None, 9).unwrap() {
        assert_eq!((parked.last_error(), parked.message().header("name")), ("no", Some("é")));
        conn.retry_message(parked.message().id()).unwrap();
    }
    assert_eq!(broker.run(&broker.relay().store(store()))[0], 7);
    assert_eq!(
        (broker.of_key(1), broker.of_key(2), pending(db), open_rows(db)),
        (vec![1, 2, 3, 4], vec![1, 2, 3], 0, 0)
    );
}
