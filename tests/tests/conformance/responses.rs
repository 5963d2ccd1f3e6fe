//! What is stored, and what cannot be.

use idem_diesel::{Error, ErrorKind, Identity, Operation, Outcome::Replayed, Storable};
use serde::{Deserialize, Serialize};

use crate::harness::{Conn, Db, Tally, kind};

cases! {
    numbers_replay_exactly,
    the_first_caller_sees_what_a_replay_will,
    a_response_at_the_limit_replays_and_one_byte_more_commits_nothing,
    a_long_response_replays_under_any_character_set: Autocommit,
    a_response_that_does_not_read_back_commits_nothing,
    a_record_that_cannot_be_read_is_an_error_and_no_second_run,
    rejecting_stores_no_response,
}

/// Writes a row, and returns `value`.
fn give<T: Storable>(db: &Db, conn: &mut Conn, key: &str, value: T) -> Result<T, Error> {
    conn.run(&Operation::new("pay"), Identity::new(key), |conn, _| db.write(conn).map(|_| value))
}

fn numbers_replay_exactly(db: &Db) {
    let conn = &mut *db.connect();
    let numbers = (0.1 + 0.2, 5e-324, f64::MAX, 0.1f32, u64::MAX, i128::MIN);
    give(db, conn, "k", numbers).unwrap();
    assert_eq!(give(db, conn, "k", Default::default()).ok(), Some(numbers));
}

fn the_first_caller_sees_what_a_replay_will(db: &Db) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Receipt {
        #[serde(skip)]
        hint: u8,
    }
    assert_eq!(give(db, &mut *db.connect(), "k", Receipt { hint: 1 }).unwrap(), Receipt { hint: 0 });
}

fn a_response_at_the_limit_replays_and_one_byte_more_commits_nothing(db: &Db) {
    let conn = &mut *db.connect();
    let longest = "x".repeat((4 << 20) - 2);
    assert_eq!(kind(give(db, conn, "k", format!("{longest}x"))), ErrorKind::ResponseTooLarge);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 0, records: 0 });

    give(db, conn, "k", longest.clone()).unwrap();
    assert!(give(db, conn, "k", String::new()).unwrap() == longest);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 1 });
}

fn a_long_response_replays_under_any_character_set(db: &Db) {
    for set in ["utf8mb4", "latin1", "utf16", "binary"] {
        let conn = &mut *db.connect();
        conn.sql(&format!("SET character_set_connection = '{set}'"));
        for (letter, count) in [("x", 2000), ("x", 50_000), ("\u{1f4b6}", 2000)] {
            let (key, long) = (format!("{set} {letter} {count}"), letter.repeat(count));
            give(db, conn, &key, long.clone()).unwrap();
            assert!(give(db, &mut *db.connect(), &key, String::new()).unwrap() == long, "{key}");
        }
    }
    assert_eq!(db.tally(), Tally { runs: 12, rows: 12, records: 12 });
}

fn a_response_that_does_not_read_back_commits_nothing(db: &Db) {
    let conn = &mut *db.connect();
    assert_eq!(kind(give(db, conn, "k", f64::NAN)), ErrorKind::ResponseUnreadable);
    let pairs = std::collections::BTreeMap::from([((1, 2), 3)]);
    assert_eq!(kind(give(db, conn, "k", pairs)), ErrorKind::ResponseUnreadable);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 0, records: 0 });
}

fn a_record_that_cannot_be_read_is_an_error_and_no_second_run(db: &Db) {
    let conn = &mut *db.connect();
    give(db, conn, "k", String::from("secret")).unwrap();
    let error = db.pay(conn, "k").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RecordUndecodable);
    assert!(!format!("{error} {error:?}").contains("secret"));

    for (change, expected) in [
        ("response = NULL", ErrorKind::RecordUndecodable),
        ("kind = 'http'", ErrorKind::RecordUndecodable),
        ("kind = 'running'", ErrorKind::UnfinishedRecord),
        ("expires_at = created_at", ErrorKind::UnfinishedRecord),
        ("kind = 'novel'", ErrorKind::UnknownFormat),
        ("kind = 'value', version = 2", ErrorKind::UnknownFormat),
    ] {
        db.sql(&format!("UPDATE idem_keys SET {change}"));
        assert_eq!(kind(db.pay(conn, "k")), expected, "{change}");
    }
    assert_eq!(db.tally(), Tally { runs: 1, rows: 1, records: 1 });
}

fn rejecting_stores_no_response(db: &Db) {
    #[derive(Debug, PartialEq)]
    struct Secret(u8);

    let conn = &mut *db.connect();
    let issue = |conn: &mut Conn, key: &str, request: u8| {
        let identity = Identity::new(key).argument(&request);
        conn.run(&Operation::rejecting("pay"), identity, |conn, _| db.write(conn).map(|_| Secret(7)))
    };
    assert_eq!(issue(conn, "k", 1).unwrap(), Secret(7));
    assert_eq!(issue(conn, "k", 1).unwrap_err().conflict(), Some(idem_diesel::Conflict::Duplicate));
    assert_eq!(kind(issue(conn, "k", 2)), ErrorKind::Mismatch);
    assert_eq!(db.count("idem_keys WHERE kind = 'done' AND response IS NULL"), 1);

    // The option may change while keys are live.
    let replaying =
        |conn: &mut Conn, key| db.call(conn, &Operation::new("pay"), Identity::new(key).argument(&1));
    assert_eq!(kind(replaying(conn, "k")), ErrorKind::Duplicate);
    replaying(conn, "stored").unwrap();
    assert_eq!(kind(issue(conn, "stored", 1)), ErrorKind::Duplicate);
    assert_eq!(replaying(conn, "stored").unwrap(), Replayed(2));
    assert_eq!(db.tally(), Tally { runs: 2, rows: 2, records: 2 });
}
