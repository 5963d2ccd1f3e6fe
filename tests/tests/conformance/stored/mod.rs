//! Tables that earlier releases wrote. Each file is a dump of `every_kind` on that database, and never changes.

pub mod second;
pub mod third;

use std::collections::HashMap;
use std::time::{Duration, UNIX_EPOCH};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use idem_diesel::axum::Answer;
use idem_diesel::records::RecordKind;
use idem_diesel::{Error, ErrorKind, Identity, Keyring, OnError, Operation, Outcome, RawBody, Store};
use serde::{Deserialize, Serialize};

use crate::harness::{Conn, Db, Server, kind, pay, wait};

cases! {
    version_1_replays_whole,
    this_release_writes_version_1,
}

const CENTURY: Duration = Duration::from_secs(100 * 31_557_600);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Failure {
    Declined { run: u8 },
    Idem(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Idem(error.to_string())
    }
}

fn identity(key: &str) -> Identity {
    let request = (HashMap::from([("é\n", Some(0.1)), ("a", None)]), RawBody::new(&[0, 255]), u128::MAX);
    Identity::new(&(7, key)).scope("north").argument(&request).argument(&None::<u8>)
}

/// Makes one call for each kind of record, whose bodies say `run`. Gives what the calls answered.
fn every_kind(conn: &mut Conn, store: &Store, run: u8) -> Vec<String> {
    let value: Result<Outcome<(u8, f64, String)>, Error> = conn.run(
        &Operation::new("value").store(store).store_request().ttl(CENTURY),
        identity("ü '"),
        |_, call| Ok((run, 0.1 + 0.2, call.downstream_key("charge")).into()),
    );
    let unprinted: Result<u8, Error> =
        conn.run(&Operation::new("unprinted").store(store), Identity::new(&0).request(&()), |_, _| Ok(run));
    let done: Result<u8, Error> =
        conn.run(&Operation::rejecting("done").store(store), identity("k"), |_, _| Ok(run));
    let declining = Operation::new("error").store(store).on_error(|_| OnError::Store);
    let error: Result<(), Failure> =
        conn.run(&declining, identity("k"), |_, _| Err(Failure::Declined { run }));
    let expired: Result<u8, Error> = conn.run(
        &Operation::new("expired").store(store).ttl(Duration::from_millis(1)),
        identity("k"),
        |_, _| Ok(run),
    );

    let http =
        conn.run(&idem_diesel::axum::operation("http").store(store).forever(), identity("k"), |_, _| {
            Answer::of_blocking(Ok::<_, ()>((
                StatusCode::CREATED,
                [("location", "/a")],
                vec![run, 0, b'\n', b'\n', 255],
            )))
        });
    let (head, body) = http.into_response().into_parts();
    let body = wait(axum::body::to_bytes(body, 99)).unwrap();

    vec![
        format!("{:?}", value.unwrap().into_inner()),
        format!("{unprinted:?} {error:?} {} {:?} {body:?}", head.status, head.headers["location"]),
        format!("{:?} {expired:?}", done.map_err(|error| error.kind())),
    ]
}

/// All that the records hold but their times.
fn contents(conn: &mut Conn) -> Vec<String> {
    let mut records = conn.list("north", None, 9).unwrap();
    records.extend(conn.lookup("unprinted", &Identity::new(&0)).unwrap());
    let content = |record: &idem_diesel::records::Record| {
        let address = (record.scope(), record.operation(), record.key());
        format!(
            "{address:?} {:?}",
            (record.kind().unwrap(), record.fingerprint(), record.request(), record.response())
        )
    };
    records.iter().map(content).collect()
}

fn keyring() -> Keyring {
    Keyring::new(b"a secret that only these dumps use").unwrap()
}

/// Drops all of idem's tables, and `others`.
fn drop_tables(db: &Db, others: &[&str]) {
    let own =
        ["keys", "runs", "steps", "outbox", "held", "leases", "queues", "relay", "signals", "waits", "wakes"];
    for table in
        own.map(|table| format!("idem_{table}")).iter().map(String::as_str).chain(others.iter().copied())
    {
        db.sql(&format!("DROP TABLE {table}"));
    }
}

fn restore(db: &Db) {
    db.sql("DROP TABLE idem_keys");
    db.sql(match db.server() {
        Server::Sqlite => include_str!("v1/sqlite.sql"),
        Server::Postgres => include_str!("v1/postgres.sql"),
        Server::Mariadb => include_str!("v1/mariadb.sql"),
        Server::Mysql => include_str!("v1/mysql.sql"),
    });
}

fn version_1_replays_whole(db: &Db) {
    let first = every_kind(&mut *db.connect(), &Store::new(), 1);
    restore(db);
    let conn = &mut *db.connect();
    conn.install().unwrap();
    conn.check().unwrap();

    let replayed = every_kind(conn, &Store::new(), 2);
    assert_eq!(replayed[..2], first[..2]);
    assert_eq!(replayed[2], "Err(Duplicate) Ok(2)");
    let other_request =
        conn.run(&Operation::new("value"), identity("ü '").argument(&1), |_, _| Ok::<u8, Error>(0));
    assert_eq!(kind(other_request), ErrorKind::Mismatch);

    let record = conn.lookup("value", &identity("ü '")).unwrap().unwrap();
    let days = |time: std::time::SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_secs() / 86_400;
    assert_eq!((days(record.created_at()), record.expires_at().map(days)), (20_813, Some(20_813 + 36_525)));
    assert_eq!(record.kind().unwrap(), RecordKind::Value);
    let http = conn.lookup("http", &identity("k")).unwrap().unwrap();
    let reply = http.http().unwrap();
    assert_eq!((reply.status(), reply.body()), (201, &[1, 0, b'\n', b'\n', 255][..]));
    assert_eq!(reply.headers().find(|(name, _)| *name == "location"), Some(("location", &b"/a"[..])));
    assert_eq!([kind(http.value::<u8>()), kind(record.http())], [ErrorKind::RecordUndecodable; 2]);

    // This is all of the upgrade to the second release.
    conn.install_all().unwrap();
    conn.check_all().unwrap();
    db.call(conn, &pay(), Identity::new("new")).unwrap();
}

/// During a rolling deploy, the earlier release reads what this one writes.
fn this_release_writes_version_1(db: &Db) {
    every_kind(&mut *db.connect(), &Store::new(), 1);
    let written = contents(&mut *db.connect());
    restore(db);
    assert_eq!((written.len(), written), (6, contents(&mut *db.connect())));
}
