//! Duplicates that arrive at the same moment, on real connections.

use std::collections::HashSet;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use idem_diesel::{
    Conflict, ErrorKind, Identity, Isolation, Operation, Outcome::Executed, Outcome::Replayed,
};

use crate::harness::{Capability, Conn, Db, PATIENCE, Reply, Tally, kind, pay, race, spawn};

cases! {
    a_duplicate_of_a_running_call_hears_in_flight: ManyWriters,
    sixteen_identical_calls_run_one_body_at_each_level,
    sixteen_connections_run_each_key_once_at_each_level,
    no_decision_reads_the_servers_words: Sessions,
    one_key_runs_in_two_schemas_at_once,
    unrelated_serializable_calls_do_not_conflict: ManyWriters,
    the_isolation_level_holds_for_one_call: ManyWriters,
    a_deadlock_in_the_body_is_retryable_and_not_retried: ManyWriters,
}

const LEVELS: [Isolation; 3] = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];

/// The value, unless the call was in flight. Any other error fails the case.
#[track_caller]
pub fn unless_in_flight(reply: Reply) -> Option<i64> {
    match reply {
        Err(error) if error.kind() == ErrorKind::InFlight => None,
        reply => Some(reply.unwrap().into_inner()),
    }
}

fn slowly(db: &Db, conn: &mut Conn, operation: &Operation<Reply>, key: &str) -> Option<i64> {
    unless_in_flight(conn.run(operation, Identity::new(key), |conn, _| {
        thread::sleep(Duration::from_millis(30));
        db.write(conn)
    }))
}

fn a_duplicate_of_a_running_call_hears_in_flight(db: &Db) {
    let second = &mut *db.connect();
    let first = db.connect().run(&pay(), Identity::new("k"), |conn, _| {
        let error = db.pay(second, "k").unwrap_err();
        assert_eq!((error.conflict(), error.is_retryable()), (Some(Conflict::InFlight), true));
        assert_eq!(db.pay(second, "unrelated").unwrap(), Executed(1));
        db.write(conn)
    });
    assert_eq!((first.unwrap(), db.pay(second, "k").unwrap()), (Executed(2), Replayed(2)));
}

fn sixteen_identical_calls_run_one_body_at_each_level(db: &Db) {
    for (level, run) in LEVELS.into_iter().filter(|&level| Db::can_write_at(level)).zip(1..) {
        let values = race(db, 16, |conn, _| slowly(db, conn, &pay().isolation(level), &format!("{level:?}")));
        assert_eq!(values.into_iter().flatten().collect::<HashSet<_>>(), [run].into());
        assert_eq!(db.tally(), Tally { runs: run, rows: run, records: run });
    }
}

fn sixteen_connections_run_each_key_once_at_each_level(db: &Db) {
    let keys = if db.has(Capability::LongRaces) { 1000 } else { 100 };
    for (level, total) in LEVELS.into_iter().zip([keys, 2 * keys, 3 * keys]) {
        let operation = pay().isolation(level);
        let histories = race(db, 16, |conn, _| {
            let call = |key| unless_in_flight(db.call(conn, &operation, Identity::new(&(total, key))));
            (0..keys).map(call).collect::<Vec<_>>()
        });
        for key in 0..histories[0].len() {
            let values: HashSet<_> = histories.iter().filter_map(|history| history[key]).collect();
            assert_eq!(values.len(), 1);
        }
        assert_eq!(db.tally(), Tally { runs: total, rows: total, records: total });
    }
}

fn no_decision_reads_the_servers_words(db: &Db) {
    let start = Barrier::new(8);
    race(db, 8, |conn, _| {
        conn.sql(db.server().speak_german());
        assert!(conn.execute("SELECT * FROM nowhere").unwrap_err().to_string().contains("existiert nicht"));
        for level in LEVELS {
            start.wait();
            slowly(db, conn, &pay().isolation(level), &format!("{level:?}"));
        }
    });
    assert_eq!(db.tally(), Tally { runs: 3, rows: 3, records: 3 });

    let conn = &mut *db.connect();
    conn.sql(db.server().speak_german());
    conn.sql("DROP TABLE idem_keys");
    assert_eq!(kind(db.pay(conn, "k")), ErrorKind::NotInstalled);
}

fn one_key_runs_in_two_schemas_at_once(db: &Db) {
    let other = db.sibling();
    let reply = db.connect().run(&pay(), Identity::new("k"), |conn, _| {
        assert_eq!(other.pay(&mut *other.connect(), "k").unwrap(), Executed(1));
        db.write(conn)
    });
    assert_eq!((reply.unwrap(), db.rows(), other.rows()), (Executed(1), 1, 1));
}

fn unrelated_serializable_calls_do_not_conflict(db: &Db) {
    let (operation, inside) = (pay().isolation(Isolation::Serializable), Barrier::new(8));
    let replies = race(db, 8, |conn, racer| {
        conn.run(&operation, Identity::new(&racer), |conn, _| {
            inside.wait();
            db.write(conn)
        })
    });
    assert!(replies.iter().all(Result::is_ok), "{replies:?}");
    assert_eq!(db.tally(), Tally { runs: 8, rows: 8, records: 8 });
}

fn the_isolation_level_holds_for_one_call(db: &Db) {
    let conn = &mut *db.connect();
    let mut sees_new_rows = |operation: Operation<Reply>, key: u8| {
        let reply = conn.run(&operation, Identity::new(&key), |conn, _| {
            let before = conn.number("SELECT count(*) AS n FROM effects");
            db.sql("INSERT INTO effects VALUES (0)");
            Ok((conn.number("SELECT count(*) AS n FROM effects") - before).into())
        });
        reply.unwrap() == Executed(1)
    };
    let by_default = sees_new_rows(pay(), 0);
    assert!(sees_new_rows(pay().isolation(Isolation::ReadCommitted), 1));
    assert_eq!(sees_new_rows(pay(), 2), by_default);
    assert!(!sees_new_rows(pay().isolation(Isolation::RepeatableRead), 3));
    assert_eq!(sees_new_rows(pay(), 4), by_default);
}

fn a_deadlock_in_the_body_is_retryable_and_not_retried(db: &Db) {
    let replies = deadlock(db, |conn, key, body| conn.run(&pay(), Identity::new(key), |conn, _| body(conn)));
    let errors: Vec<_> = replies.into_iter().filter_map(Result::err).map(|error| error.kind()).collect();
    assert_eq!(
        (errors, db.tally()),
        (vec![ErrorKind::Serialization], Tally { runs: 2, rows: 1, records: 1 })
    );

    let conn = &mut *db.connect();
    for key in ["1", "2"] {
        db.call(conn, &pay().wait(PATIENCE), Identity::new(key)).unwrap();
    }
    assert_eq!(db.tally(), Tally { runs: 3, rows: 2, records: 2 });
}

/// Has `call` run two bodies, with the keys "1" and "2", that deadlock.
pub fn deadlock<R: Send>(
    db: &Db,
    call: impl Fn(&mut Conn, &str, &dyn Fn(&mut Conn) -> Reply) -> R + Sync,
) -> [R; 2] {
    db.sql("INSERT INTO pledges VALUES (1, 1, 1, 1), (2, 2, 2, 2)");
    let (crossed, call) = (&Barrier::new(2), &call);
    let lock =
        |conn: &mut Conn, row| conn.execute(&format!("UPDATE pledges SET cents = 9 WHERE receipt = {row}"));
    thread::scope(|scope| {
        let racers = [("1", "2"), ("2", "1")].map(|(mine, theirs)| {
            spawn(scope, move || {
                call(&mut *db.connect(), mine, &|conn| {
                    let reply = db.write(conn)?;
                    lock(conn, mine)?;
                    crossed.wait();
                    lock(conn, theirs)?;
                    Ok(reply)
                })
            })
        });
        racers.map(|racer| racer.join().unwrap())
    })
}
