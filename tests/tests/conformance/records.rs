//! Looking at records, and deleting them.

use std::time::{Duration, SystemTime};

use idem_diesel::records::{Cursor, Record, RecordKind};
use idem_diesel::{ErrorKind, Identity, Operation, Outcome::Executed, Outcome::Replayed};

use crate::harness::{Db, kind, pay};

cases! {
    a_lookup_gives_the_whole_record,
    a_scope_is_listed_page_by_page,
    a_forgotten_key_runs_again,
    erasing_a_scope_spares_the_others,
    a_purge_deletes_the_expired_in_batches,
}

fn a_lookup_gives_the_whole_record(db: &Db) {
    let conn = &mut *db.connect();
    let identity = Identity::new(&(7, "ab")).scope("north").argument("secret");
    assert!(conn.lookup("pay", &identity).unwrap().is_none());
    db.call(conn, &pay().store_request().ttl(Duration::from_hours(1)), identity.clone()).unwrap();

    let record = conn.lookup("pay", &identity).unwrap().unwrap();
    assert_eq!((record.scope(), record.operation(), record.key()), (r#""north""#, "pay", r#"[7,"ab"]"#));
    assert_eq!((record.kind().unwrap(), record.value::<i64>().unwrap()), (RecordKind::Value, 1));
    assert_eq!((record.request(), record.response()), (Some(r#"["secret"]"#), Some(&b"1"[..])));
    assert_eq!(record.fingerprint().map(<[u8]>::len), Some(32));
    let (now, margin) = (SystemTime::now(), Duration::from_mins(10));
    assert!((now - margin..now + margin).contains(&record.created_at()));
    assert!(!record.is_expired() && record.expires_at().unwrap() > now + margin);
    assert!(!format!("{record:?}").contains("secret"));
    assert_eq!(db.count(r#"idem_keys WHERE scope = '"north"' AND idem_key = '[7,"ab"]'"#), 1);

    db.expire_all();
    assert!(conn.lookup("pay", &identity).unwrap().unwrap().is_expired());
    assert_eq!(kind(conn.lookup("pay", &Identity::new(""))), ErrorKind::EmptyKey);

    db.call(conn, &pay(), identity.clone()).unwrap();
    let record = conn.lookup("pay", &identity).unwrap().unwrap();
    assert_eq!((record.request(), record.expires_at(), record.is_expired()), (None, None, false));
}

fn a_scope_is_listed_page_by_page(db: &Db) {
    let conn = &mut *db.connect();
    for scope in ["north", "south"] {
        for (name, key) in [("b", "é"), ("a", "z"), ("b", "a"), ("B", "z"), ("b", "Z")] {
            db.call(conn, &Operation::new(name), Identity::new(key).scope(scope)).unwrap();
        }
    }
    let address = |record: &Record| format!("{} {}", record.operation(), record.key());
    let (mut pages, mut page) = (Vec::new(), conn.list("north", None, 2).unwrap());
    while let Some(last) = page.last() {
        pages.push(page.iter().map(address).collect::<Vec<_>>().join(", "));
        assert_eq!(last.cursor(), Cursor::new(last.operation(), last.key()));
        page = conn.list("north", Some(last.cursor()), 2).unwrap();
    }
    assert_eq!(pages, [r#"B "z", a "z""#, r#"b "Z", b "a""#, r#"b "é""#]);
}

fn a_forgotten_key_runs_again(db: &Db) {
    let conn = &mut *db.connect();
    db.pay(conn, "a").unwrap();
    db.pay(conn, "b").unwrap();
    assert_eq!([(); 2].map(|()| conn.forget("pay", &Identity::new("a")).unwrap()), [true, false]);
    assert_eq!(["a", "b"].map(|key| db.pay(conn, key).unwrap()), [Executed(3), Replayed(2)]);
}

fn erasing_a_scope_spares_the_others(db: &Db) {
    let conn = &mut *db.connect();
    let events: Vec<_> = (0..1100).map(|key| (key, if key < 1050 { "north" } else { "northern" })).collect();
    conn.run_bulk(
        &pay(),
        &events,
        |(key, scope)| Identity::new(key).scope(scope),
        |_, new| Ok(vec![Executed(0); new.len()]),
    );
    assert_eq!([(); 2].map(|()| conn.erase_scope("north").unwrap()), [1050, 0]);
    assert_eq!(db.count("idem_keys"), 50);
}

fn a_purge_deletes_the_expired_in_batches(db: &Db) {
    let conn = &mut *db.connect();
    for key in ["a", "b", "c", "d", "e", "unfinished"] {
        db.pay(conn, key).unwrap();
    }
    db.expire_all();
    db.sql(r#"UPDATE idem_keys SET kind = 'running' WHERE idem_key = '"unfinished"'"#);
    db.pay(conn, "for ever").unwrap();
    db.call(conn, &pay().ttl(Duration::from_hours(1)), Identity::new("live")).unwrap();

    let (sender, commits) = std::sync::mpsc::channel();
    conn.before_each_statement(move |sql| _ = sender.send(sql == "COMMIT"));
    assert_eq!(conn.purge(2).unwrap(), 5);
    assert_eq!((commits.try_iter().filter(|&is_commit| is_commit).count(), db.count("idem_keys")), (3, 3));
}
