//! What a call costs on the wire, and what it reports when that is cut.

use idem_diesel::{Error, Identity, Operation, Outcome::Executed};
use idem_tests::proxy::{Cut, Proxy};

use crate::harness::{Conn, Db, Reply, pay};

cases! {
    round_trips_are_pinned: Sessions,
    a_replay_writes_no_wal: Wal,
    a_cut_anywhere_is_retryable: Sessions,
}

fn a_cut_anywhere_is_retryable(db: &Db) {
    let proxy = Proxy::start(&db.url);
    let cut_everywhere = |act: &dyn Fn(&mut Conn, usize) -> Result<(), Error>| {
        for bytes in (0..).step_by(97) {
            let conn = &mut *db.connect_to(proxy.url());
            let cuts = proxy.cuts();
            proxy.cut(Cut::AfterBytes(bytes));
            if let Err(error) = act(conn, bytes) {
                assert!(error.is_retryable(), "after {bytes} bytes: {error:?}");
            }
            proxy.spare();
            if proxy.cuts() == cuts {
                return assert!(bytes > 0);
            }
        }
    };
    cut_everywhere(&|conn, bytes| db.pay(conn, &bytes.to_string()).map(drop));
    let first = db.connect().run(&pay(), Identity::new("k"), |conn, _| {
        cut_everywhere(&|conn, _| db.pay(conn, "k").map(drop));
        db.write(conn)
    });
    first.unwrap();
    cut_everywhere(&|conn, _| db.pay(conn, "k").map(drop));
    // These read outside a transaction, as a process's first call does when it looks for renames.
    cut_everywhere(&|conn, _| conn.lookup("pay", &Identity::new("none")).map(drop));
    cut_everywhere(&|conn, _| conn.check());
}

fn round_trips_are_pinned(db: &Db) {
    // With a delay, no answer can come between two messages that were sent together.
    let proxy = Proxy::with_delay(&db.url, std::time::Duration::from_millis(10));
    let conn = &mut *db.connect_to(proxy.url());
    // The process remembers which keys it has seen, so no other case may have this name.
    let operation = Operation::<Reply>::new(db.driver());
    let runs = std::cell::Cell::new(0);
    let mut round_trips = |key: u8| {
        let before = proxy.round_trips();
        let outcome = conn.run(&operation, Identity::new(&key), |_, _| Ok(Executed(0))).unwrap();
        runs.update(|runs| runs + u8::from(!outcome.is_replay()));
        proxy.round_trips() - before
    };
    // The first two calls prepare the statements. A stalled thread can only add to a count, so the least is exact.
    let counts: Vec<_> = (0..5).map(|key| (round_trips(key), round_trips(key))).collect();
    let least = (counts.iter().map(|count| count.0).min(), counts.iter().map(|count| count.1).min());

    // Those of a first run, apart from the body's.
    let first_run = match db.driver() {
        "async-postgres" | "async-multi" => 2,
        "mariadb" | "async-mariadb" => 3,
        "postgres" | "multi" | "interact-postgres" | "mysql-on-mariadb" | "async-mysql-on-mariadb" => 4,
        "async-mysql" => 7,
        _ => 9,
    };
    assert_eq!(least, (Some(first_run), Some(1)));

    // Keys that another node has run are replayed in one round trip too, once a few have been.
    let columns = "operation, fingerprint, version, kind, response, created_at";
    db.sql(&format!(
        "INSERT INTO idem_keys (scope, idem_key, {columns}) SELECT scope, n + 10, {columns} FROM idem_keys, {} WHERE idem_key = '0'",
        crate::harness::Server::numbers(20)
    ));
    assert_eq!((11..=30).map(&mut round_trips).min(), Some(1));
    // The first of them was guessed to be new.
    assert_eq!(runs.get(), 5);
}

fn a_replay_writes_no_wal(db: &Db) {
    let conn = &mut *db.connect();
    db.pay(conn, "k").unwrap();
    // Other cases write to the same log, so this looks for the transaction id without which nothing is logged.
    conn.step(crate::harness::Control::Begin);
    assert!(db.pay(conn, "k").unwrap().is_replay());
    assert_eq!(conn.number("SELECT count(pg_current_xact_id_if_assigned()) AS n"), 0);
    db.pay(conn, "new").unwrap();
    assert_eq!(conn.number("SELECT count(pg_current_xact_id_if_assigned()) AS n"), 1);
}
