//! Ending a transaction when the connection is in an odd state.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use idem_diesel::{ErrorKind, Identity, Isolation, Operation, Outcome::Executed, Outcome::Replayed};

use crate::harness::{
    Capability, Conn, Control, Db, PATIENCE, Reply, Tally, kind, pay, refusal, spawn, wait,
};
use crate::races::deadlock;

cases! {
    a_call_leaves_its_session_as_it_found_it: Sessions,
    a_read_neither_commits_nor_undoes_the_sessions_writes: Autocommit,
    an_unread_error_of_a_stream_commits_nothing: UnreadAnswers,
    an_unread_error_spares_the_callers_transaction: UnreadAnswers,
    the_caller_hears_when_its_transaction_is_gone: DeadlockEndsAll,
    a_statement_dropped_in_the_body_ends_the_session: UnreadAnswers,
    a_statement_dropped_before_a_long_response_ends_the_session: UnreadAnswers,
    a_statement_dropped_before_the_call_ends_the_session: UnreadAnswers,
    writes_after_an_ignored_deadlock_never_commit: DeadlockEndsAll,
    writes_after_an_ignored_snapshot_conflict_never_commit: SnapshotIsolation,
    a_storm_of_cancellations_leaves_the_connection_usable_or_broken: Cancellation,
}

const UPDATE: &str = "UPDATE pledges SET cents = cents + 1 WHERE user_id = 2 AND project_id = 2";

/// Inserts two pledges, and gives a connection that holds the second one's lock.
pub fn lock_second_pledge(db: &Db) -> Box<Conn> {
    db.sql("INSERT INTO pledges VALUES (1, 1, 1, 1), (2, 2, 2, 2)");
    let mut holder = db.connect();
    holder.step(Control::Begin);
    holder.sql(UPDATE);
    holder
}

/// Waits for the key, as a session that was ended may need a moment to let go of it.
#[track_caller]
fn retry(db: &Db, key: &str) -> bool {
    db.call(&mut *db.connect(), &pay().wait(PATIENCE), Identity::new(key)).unwrap().is_replay()
}

fn a_call_leaves_its_session_as_it_found_it(db: &Db) {
    let conn = &mut *db.connect();
    let settings = db.server().choose(
        "",
        "SELECT hashtext(string_agg(setting, ''))::int8 AS n FROM pg_settings WHERE source = 'session'",
        "SELECT CAST(@@autocommit AS SIGNED) AS n",
    );
    let before = conn.number(settings);
    let uses: [fn(&Db, &mut Conn); 7] = [
        |db, conn| assert_eq!(db.pay(conn, "k").unwrap(), Executed(1)),
        |db, conn| assert_eq!(db.pay(conn, "k").unwrap(), Replayed(1)),
        |db, conn| _ = db.call(conn, &pay().isolation(Isolation::Serializable), Identity::new("l")).unwrap(),
        |_, conn| _ = conn.run(&pay(), Identity::new("m"), |_, _| Err(refusal())).unwrap_err(),
        |_, conn| assert!(conn.forget("pay", &Identity::new("k")).unwrap()),
        |_, conn| assert_eq!(conn.purge(10).unwrap(), 0),
        |_, conn| assert_eq!(conn.erase_scope("nobody").unwrap(), 0),
    ];
    for (index, work) in uses.into_iter().enumerate() {
        work(db, conn);
        // This would wait for a lock that the session had kept.
        db.sql(db.server().choose(
            "",
            "DO 'BEGIN SET LOCAL lock_timeout = 20000; LOCK effects; END'",
            "ALTER TABLE effects COMMENT 'free'",
        ));
        // Each of these fails inside a transaction.
        let outside = db.server().choose("", "VACUUM effects", "SET TRANSACTION READ WRITE");
        assert_eq!((conn.execute(outside), conn.number(settings)), (Ok(()), before), "after use {index}");
    }
}

fn a_read_neither_commits_nor_undoes_the_sessions_writes(db: &Db) {
    let conn = &mut *db.connect();
    conn.sql("SET autocommit = 0");
    db.write(conn).unwrap();
    conn.check().unwrap();
    assert!(conn.lookup("pay", &Identity::new("k")).unwrap().is_none());
    assert_eq!(db.rows(), 0);
    conn.sql("COMMIT");
    assert_eq!(db.rows(), 1);
}

/// Writes, reads the first row of a stream whose second one times out on its lock, and fails.
fn leave_an_error_unread(db: &Db, conn: &mut Conn) -> Reply {
    conn.sql(db.server().short_lock_timeout());
    conn.run(&pay(), Identity::new("k"), |conn, _| {
        db.write(conn)?;
        let rows = "SELECT CAST(user_id AS SIGNED) AS n, REPEAT('a', 50000), REPEAT('a', 50000)
            FROM pledges FORCE INDEX (PRIMARY) ORDER BY user_id FOR UPDATE";
        assert_eq!(wait(conn.fetch_first(rows)), Ok(Some(1)));
        Err(refusal())
    })
}

fn an_unread_error_of_a_stream_commits_nothing(db: &Db) {
    let (_holder, conn) = (lock_second_pledge(db), &mut *db.connect());
    assert_eq!(kind(leave_an_error_unread(db, conn)), ErrorKind::Database);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 0, records: 0 });
    assert_eq!((db.pay(conn, "k").unwrap(), db.rows()), (Executed(2), 1));
}

fn an_unread_error_spares_the_callers_transaction(db: &Db) {
    let (_holder, conn) = (lock_second_pledge(db), &mut *db.connect());
    conn.step(Control::Begin);
    db.write(conn).unwrap();
    assert_eq!(kind(leave_an_error_unread(db, conn)), ErrorKind::Database);
    conn.step(Control::Commit);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 0 });
}

fn the_caller_hears_when_its_transaction_is_gone(db: &Db) {
    let replies = deadlock(db, |conn, key, body| {
        conn.step(Control::Begin);
        // The body's own error says nothing of the deadlock.
        let reply = conn.run(&pay(), Identity::new(key), |conn, _| body(conn).map_err(|_| refusal()));
        conn.step(Control::Commit);
        reply
    });
    let errors: Vec<_> = replies.into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!((errors, db.rows()), (vec![ErrorKind::Serialization], 1));
}

/// Sends statements, and drops each future before its answer can have come.
fn drop_statements(conn: &mut Conn, holder: &mut Conn, count: usize) {
    holder.step(Control::Begin);
    holder.sql(UPDATE);
    for _ in 0..count {
        wait(tokio::time::timeout(Duration::from_millis(20), conn.send(UPDATE))).unwrap_err();
    }
    holder.step(Control::Rollback);
}

fn a_statement_dropped_in_the_body_ends_the_session(db: &Db) {
    let holder = &mut *lock_second_pledge(db);
    holder.step(Control::Rollback);
    for (dropped, succeeds) in [(1, true), (2, true), (3, true), (1, false)] {
        let (conn, key) = (&mut *db.connect(), format!("{dropped} {succeeds}"));
        db.pay(conn, &format!("warm {key}")).unwrap();
        let before = db.rows();
        let reply = conn.run(&pay(), Identity::new(&key), |conn, _| {
            drop_statements(conn, holder, dropped);
            db.write(conn).and_then(|reply| if succeeds { Ok(reply) } else { Err(refusal()) })
        });
        assert_eq!([kind(reply), kind(db.pay(conn, "next"))], [ErrorKind::ConnectionLost; 2], "{key}");
        assert_eq!((retry(db, &key), db.rows()), (false, before + 1), "{key}");
    }
}

/// A long response is stored by another statement than a short one.
fn a_statement_dropped_before_a_long_response_ends_the_session(db: &Db) {
    let holder = &mut *lock_second_pledge(db);
    holder.step(Control::Rollback);
    let give = |conn: &mut Conn, key: &str, holder: &mut Conn, dropped| {
        conn.run(&Operation::new("pay"), Identity::new(key), |conn, _| {
            drop_statements(conn, holder, dropped);
            db.write(conn).map(|_| "x".repeat(50_000))
        })
    };
    for dropped in 1..4 {
        let (conn, key) = (&mut *db.connect(), dropped.to_string());
        give(conn, &format!("warm {key}"), holder, 0).unwrap();
        let before = db.rows();
        assert_eq!(kind(give(conn, &key, holder, dropped)), ErrorKind::ConnectionLost, "{key}");
        assert_eq!((retry(db, &key), db.rows()), (false, before + 1), "{key}");
    }
}

fn a_statement_dropped_before_the_call_ends_the_session(db: &Db) {
    let holder = &mut *lock_second_pledge(db);
    holder.step(Control::Rollback);
    for dropped in 1..5 {
        let conn = &mut *db.connect();
        for _ in 0..2 {
            db.pay(conn, &format!("finished {dropped}")).unwrap();
        }
        drop_statements(conn, holder, dropped);
        for key in [format!("finished {dropped}"), "new".into()] {
            assert_eq!(kind(db.pay(conn, &key)), ErrorKind::ConnectionLost, "{key}");
        }
    }
    assert_eq!(db.tally(), Tally { runs: 4, rows: 4, records: 4 });
}

fn writes_after_an_ignored_deadlock_never_commit(db: &Db) {
    let replies = deadlock(db, |conn, key, body| {
        conn.run(&pay(), Identity::new(key), |conn, _| body(conn).or_else(|_| db.write(conn)))
    });
    let errors: Vec<_> = replies.into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!(
        (errors, db.tally()),
        (vec![ErrorKind::TransactionLost], Tally { runs: 3, rows: 1, records: 1 })
    );
}

/// Has MariaDB end this connection's transaction with error 1020.
pub fn conflict_with_snapshot(db: &Db, conn: &mut Conn) -> diesel::QueryResult<()> {
    conn.number("SELECT count(*) AS n FROM pledges");
    db.sql("UPDATE pledges SET cents = cents + 1");
    conn.execute(UPDATE)
}

fn writes_after_an_ignored_snapshot_conflict_never_commit(db: &Db) {
    drop(lock_second_pledge(db));
    let conn = &mut *db.connect();
    conn.sql("SET innodb_snapshot_isolation = ON");
    let reply = conn.run(&pay(), Identity::new("k"), |conn, _| {
        conflict_with_snapshot(db, conn).unwrap_err();
        db.write(conn)
    });
    assert_eq!((kind(reply), db.rows()), (ErrorKind::TransactionLost, 0));
    assert_eq!((db.pay(conn, "k").unwrap(), db.rows()), (Executed(2), 1));
}

fn a_storm_of_cancellations_leaves_the_connection_usable_or_broken(db: &Db) {
    let (canceller, mut calls) = (&mut *db.connect(), 0..);
    for _ in 0..if db.has(Capability::LongRaces) { 40 } else { 4 } {
        let (conn, is_over) = (&mut *db.connect(), AtomicBool::new(false));
        let session = conn.number(db.server().session_id());
        let storm = format!("SELECT pg_cancel_backend({session}) FROM generate_series(1, 50)");
        let mut keys = Vec::new();
        thread::scope(|scope| {
            spawn(scope, || {
                while !is_over.load(Ordering::Relaxed) {
                    canceller.sql(&storm);
                }
            });
            for key in calls.by_ref().take(100) {
                let reply = conn.run(&pay(), Identity::new(&key), |conn, _| {
                    Ok(conn.execute(&format!("INSERT INTO effects VALUES ({key})")).map(|()| 0.into())?)
                });
                keys.extend(reply.is_ok().then_some(key));
                // Signals cannot hide the aborted transaction, as they only cause another error.
                let is_aborted =
                    conn.execute("SELECT 1").map_err(idem_diesel::Error::from).err().map(|e| e.kind());
                if is_aborted == Some(ErrorKind::TransactionLost) {
                    is_over.store(true, Ordering::Relaxed);
                    assert!(matches!(
                        wait(conn.control(Control::Begin)),
                        Err(diesel::result::Error::BrokenTransactionManager)
                    ));
                    break;
                }
            }
            is_over.store(true, Ordering::Relaxed);
        });
        for key in keys {
            assert_eq!(db.count(&format!("effects WHERE run = {key}")), 1);
        }
    }
    assert_eq!(db.rows(), db.records());
}
