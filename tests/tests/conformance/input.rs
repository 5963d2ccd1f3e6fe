//! Keys, scopes and requests that are odd, or too much.

use std::time::Duration;

use idem_diesel::{ErrorKind, Identity, Operation, Outcome::Executed, Outcome::Replayed};
use serde_json::{Value, json};

use crate::harness::{Db, Tally, kind, pay};

cases! {
    each_unusable_identity_has_an_error_of_its_own,
    the_longest_key_scope_and_name_are_kept_whole,
    keys_compare_byte_for_byte,
    sql_in_a_key_stays_text,
    a_ttl_has_limits,
    text_of_any_script_is_stored_unchanged,
}

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!(1), |inner, _| json!([inner]))
}

fn each_unusable_identity_has_an_error_of_its_own(db: &Db) {
    let conn = &mut *db.connect();
    let key = || Identity::new("secret");
    for (identity, expected) in [
        (Identity::new(&None::<u8>), ErrorKind::MissingKey),
        (Identity::new(&()), ErrorKind::EmptyKey),
        (Identity::new(&("secret", None::<u8>)), ErrorKind::EmptyKey),
        (Identity::new(&"secret".repeat(171)), ErrorKind::KeyTooLong),
        (Identity::new(&1.5), ErrorKind::FloatInKey),
        (key().scope(""), ErrorKind::EmptyScope),
        (key().scope(&None::<u8>), ErrorKind::EmptyScope),
        (key().scope(&"s".repeat(254)), ErrorKind::ScopeTooLong),
        (key().scope(&1.5), ErrorKind::FloatInScope),
        (key().argument(&nested(129)), ErrorKind::TooDeep),
        (key().argument(&"secret".repeat(1 << 20)), ErrorKind::RequestTooLarge),
    ] {
        let error = db.call(conn, &pay().store_request(), identity).unwrap_err();
        assert_eq!((error.kind(), error.operation(), error.is_retryable()), (expected, Some("pay"), false));
        assert!(!format!("{error} {error:?}").contains("secret"));
    }
    for name in [String::new(), "n".repeat(256), "a\0b".into()] {
        assert_eq!(kind(db.call(conn, &Operation::new(name), key())), ErrorKind::InvalidName);
    }
    assert_eq!(db.tally(), Tally { runs: 0, rows: 0, records: 0 });
    assert_eq!(db.call(conn, &pay(), key().argument(&nested(128))).unwrap(), Executed(1));
}

fn the_longest_key_scope_and_name_are_kept_whole(db: &Db) {
    let conn = &mut *db.connect();
    // Random text, as PostgreSQL would compress any other.
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let (key, scope, name) = (text(1021), text(252), text(254));
    let mut call = |k, s, n| {
        let identity = Identity::new(&format!("{key}{k}")).scope(&format!("{scope}{s}"));
        db.call(conn, &Operation::new(format!("{name}{n}")), identity).unwrap()
    };
    let replies = [call(0, 0, 0), call(1, 0, 0), call(0, 1, 0), call(0, 0, 1), call(0, 0, 0)];
    assert_eq!(replies, [Executed(1), Executed(2), Executed(3), Executed(4), Replayed(1)]);
}

fn keys_compare_byte_for_byte(db: &Db) {
    let conn = &mut *db.connect();
    let texts = ["e", "E", "é", "e\u{301}", "e ", " e", "ß", "ss", "🍎", "🍏"];
    for is_replay in [false, true] {
        for text in texts {
            let replies = [
                db.pay(conn, text),
                db.call(conn, &pay(), Identity::new("k").scope(text)),
                db.call(conn, &Operation::new(text).store(crate::harness::store()), Identity::new("k")),
            ];
            assert_eq!(replies.map(|reply| reply.unwrap().is_replay()), [is_replay; 3], "{text}");
        }
    }
    assert_eq!(db.tally(), Tally { runs: 30, rows: 30, records: 30 });
}

fn sql_in_a_key_stays_text(db: &Db) {
    let conn = &mut *db.connect();
    let (sender, statements) = std::sync::mpsc::channel();
    conn.before_each_statement(move |sql| drop(sender.send(sql.to_owned())));
    let text = "marker'); DROP TABLE effects; -- $key ? \\ \" % \0 \n 🍎";
    let operation = Operation::<Result<String, idem_diesel::Error>>::new("marker'; --").store_request();
    for _ in 0..2 {
        let identity = Identity::new(text).scope(text).argument(text);
        assert_eq!(conn.run(&operation, identity, |_, _| Ok(text.into())).unwrap(), text);
    }
    let records = conn.list(text, None, 9).unwrap();
    assert_eq!(records[0].key(), idem_diesel::canonical_form(text).unwrap());
    assert_eq!(records[0].request().unwrap(), idem_diesel::canonical_form(&[text]).unwrap());

    let statements: Vec<_> = statements.try_iter().collect();
    assert!(statements.len() > 3 && !statements.concat().contains("marker"), "{statements:?}");
    assert_eq!(db.tally(), Tally { runs: 0, rows: 0, records: 1 });
}

fn a_ttl_has_limits(db: &Db) {
    let conn = &mut *db.connect();
    let years = |years: u64| Duration::from_secs(years * 31_557_600);
    for ttl in [Duration::ZERO, years(1001), Duration::MAX] {
        assert_eq!(kind(db.call(conn, &pay().ttl(ttl), Identity::new("k"))), ErrorKind::InvalidTtl);
    }
    let replies = [(); 2].map(|()| db.call(conn, &pay().ttl(years(1000)), Identity::new("k")).unwrap());
    assert_eq!(replies, [Executed(1), Replayed(1)]);
}

fn text_of_any_script_is_stored_unchanged(db: &Db) {
    let conn = &mut *db.connect();
    let operation = Operation::<Result<String, idem_diesel::Error>>::new("支払い")
        .store(crate::harness::store())
        .store_request();
    for answer in ["", "another answer"] {
        for name in ["田中", "佐藤"] {
            let identity = Identity::new("鍵").scope(name).argument(name);
            let reply = conn.run(&operation, identity, |_, _| Ok(format!("{name} é🍎{answer}")));
            assert_eq!(reply.unwrap(), format!("{name} é🍎"));
        }
    }
    // The observer's connection has the usual settings.
    let request = r#"(request = '["田中"]' OR version = 2)"#;
    assert_eq!(
        db.count(&format!(r#"idem_keys WHERE scope = '"田中"' AND idem_key = '"鍵"' AND {request}"#)),
        1
    );
    let records = conn.list("佐藤", None, 9).unwrap();
    assert_eq!((records[0].operation(), records[0].request()), ("支払い", Some(r#"["佐藤"]"#)));
}
