//! Many events in one transaction.

use std::sync::{Mutex, mpsc};

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{Error, ErrorKind, Identity, OnError, Outcome};

use crate::harness::{Conn, Control, Db, PATIENCE, Reply, Tally, pay, race, refusal};

cases! {
    a_batch_is_one_transaction_and_shares_records_with_single_calls,
    each_event_has_an_outcome_of_its_own,
    a_poison_event_fails_alone,
    an_event_that_panics_fails_alone,
    a_bulk_body_that_fails_finds_the_event_at_fault,
    a_bulk_body_must_answer_each_event,
    an_event_whose_constraint_fails_at_commit_fails_alone: DeferredConstraints,
    an_event_in_flight_elsewhere_does_not_hold_the_others_up: ManyWriters,
    consumers_in_opposite_order_run_each_event_once,
    a_batch_may_exceed_the_limits_on_parameters_and_locks,
    a_batch_of_large_requests_takes_several_transactions: Native & OneWriter,
    a_batch_inside_the_callers_transaction_is_bounded,
    a_lost_connection_acknowledges_nothing: Sessions,
    a_lost_deadlock_acknowledges_only_what_committed: ManyWriters,
    a_deadlock_that_ends_the_callers_transaction_voids_earlier_rounds: DeadlockEndsAll,
    an_event_that_ends_the_transaction_fails_alone: OneWriter,
    hooks_and_stored_errors_work_for_each_event,
}

type Plain = Result<Outcome<i64>, ErrorKind>;

fn plain(replies: Vec<Reply>) -> Vec<Plain> {
    replies.into_iter().map(|reply| reply.map_err(|error| error.kind())).collect()
}

fn consume(db: &Db, conn: &mut Conn, keys: &[&str]) -> Vec<Plain> {
    plain(conn.run_batch(&pay(), keys, Identity::new, |conn, _, _| db.write(conn)))
}

/// Inserts each event's number, with one statement.
fn insert_all(conn: &mut Conn, events: impl Iterator<Item = i64>) -> Result<Vec<Outcome<i64>>, Error> {
    let (values, rows): (_, Vec<_>) =
        events.map(|event| (Executed(event), format!("({event}, 1, {event}, {event})"))).unzip();
    conn.execute(&format!("INSERT INTO pledges VALUES {}", rows.join(",")))?;
    Ok(values)
}

fn bulk(conn: &mut Conn, events: &[i64]) -> Vec<Plain> {
    let body = |conn: &mut Conn, new: &[(&i64, &_)]| insert_all(conn, new.iter().map(|(event, _)| **event));
    plain(conn.run_bulk(&pay().wait(PATIENCE), events, Identity::new, body))
}

fn a_batch_is_one_transaction_and_shares_records_with_single_calls(db: &Db) {
    let conn = &mut *db.connect();
    db.pay(conn, "single").unwrap();
    let replies = conn.run_batch(&pay(), &["a", "single", "b"], Identity::new, |conn, _, _| {
        assert_eq!(db.rows(), 1);
        db.write(conn)
    });
    assert_eq!(plain(replies), [Ok(Executed(2)), Ok(Replayed(1)), Ok(Executed(3))]);
    assert_eq!(db.pay(conn, "b").unwrap(), Replayed(3));
    assert_eq!((consume(db, conn, &[]), db.tally()), (vec![], Tally { runs: 3, rows: 3, records: 3 }));
}

fn each_event_has_an_outcome_of_its_own(db: &Db) {
    let conn = &mut *db.connect();
    db.pay(conn, "expired").unwrap();
    db.expire_all();
    let events =
        [(Some("a"), 1), (Some("a"), 1), (Some("a"), 2), (Some(""), 1), (None, 1), (Some("expired"), 1)];
    let identify = |(key, request): &(Option<&str>, u8)| Identity::new(key).argument(request);
    let replies =
        plain(conn.run_batch(&pay().allow_missing_key(), &events, identify, |conn, _, _| db.write(conn)));
    let (mismatch, empty) = (Err(ErrorKind::Mismatch), Err(ErrorKind::EmptyKey));
    assert_eq!(
        replies,
        [Ok(Executed(2)), Ok(Replayed(2)), mismatch, empty, Ok(Executed(3)), Ok(Executed(4))]
    );
    assert_eq!(db.tally(), Tally { runs: 4, rows: 4, records: 2 });
}

fn an_event_that_panics_fails_alone(db: &Db) {
    let conn = &mut *db.connect();
    let body = |conn: &mut Conn, events: Vec<i64>| {
        let values = insert_all(conn, events.iter().copied());
        if events.iter().any(|event| event % 10 == 2) {
            // A transaction of the body's own is still open then.
            conn.step(Control::Begin);
            std::panic::resume_unwind(Box::new(()));
        }
        values
    };
    let each = conn.run_batch(&pay(), &[1, 2, 3], Identity::new, |conn, event, _| {
        Ok(body(conn, vec![*event])?.remove(0))
    });
    let bulk = conn.run_bulk(&pay(), &[11, 12, 13], Identity::new, |conn, new| {
        body(conn, new.iter().map(|it| *it.0).collect())
    });
    assert_eq!(plain(each), [Ok(Executed(1)), Err(ErrorKind::Panicked), Ok(Executed(3))]);
    assert_eq!(plain(bulk), [Ok(Executed(11)), Err(ErrorKind::Panicked), Ok(Executed(13))]);
    assert_eq!((db.count("pledges"), db.records()), (4, 4));
}

fn a_poison_event_fails_alone(db: &Db) {
    let conn = &mut *db.connect();
    let replies =
        conn.run_batch(&pay(), &["a", "sql", "b", "error", "c"], Identity::new, |conn, &event, _| {
            let reply = db.write(conn)?;
            match event {
                "sql" => conn.execute("SELECT * FROM nowhere")?,
                "error" => return Err(refusal()),
                _ => {}
            }
            Ok(reply)
        });
    let failed = Err(ErrorKind::Database);
    assert_eq!(plain(replies), [Ok(Executed(1)), failed, Ok(Executed(3)), failed, Ok(Executed(5))]);
    assert_eq!(db.tally(), Tally { runs: 5, rows: 3, records: 3 });
    assert_eq!(consume(db, &mut *db.connect(), &["a", "sql"]), [Ok(Replayed(1)), Ok(Executed(6))]);
}

fn a_bulk_body_that_fails_finds_the_event_at_fault(db: &Db) {
    // No pledge may be of zero cents.
    let replies = bulk(&mut *db.connect(), &[1, 0, 2, 1]);
    assert_eq!(replies, [Ok(Executed(1)), Err(ErrorKind::Database), Ok(Executed(2)), Ok(Replayed(1))]);
    assert_eq!((db.count("pledges"), db.records()), (2, 2));
}

fn a_bulk_body_must_answer_each_event(db: &Db) {
    let replies =
        db.connect().run_bulk(&pay(), &[1, 2], Identity::new, |conn, _| db.write(conn).map(|_| vec![]));
    assert_eq!(plain(replies), [Err(ErrorKind::ResultCount); 2]);
    assert_eq!((db.rows(), db.records()), (0, 0));
}

fn an_event_whose_constraint_fails_at_commit_fails_alone(db: &Db) {
    db.sql("CREATE TABLE refunds (receipt INT REFERENCES pledges (receipt) DEFERRABLE INITIALLY DEFERRED)");
    db.sql("INSERT INTO pledges VALUES (1, 1, 1, 1), (3, 3, 3, 3)");
    let replies = db.connect().run_batch(&pay(), &[1, 2, 3], Identity::new, |conn, &event, _| {
        conn.execute(&format!("INSERT INTO refunds VALUES ({event})"))?;
        Ok(Executed(event))
    });
    assert_eq!(plain(replies), [Ok(Executed(1)), Err(ErrorKind::Database), Ok(Executed(3))]);
    assert_eq!((db.count("refunds"), db.records()), (2, 2));
}

fn an_event_in_flight_elsewhere_does_not_hold_the_others_up(db: &Db) {
    let reply = db.connect().run(&pay(), Identity::new("held"), |conn, _| {
        let replies = consume(db, &mut *db.connect(), &["a", "held", "b"]);
        assert_eq!(replies, [Ok(Executed(1)), Err(ErrorKind::InFlight), Ok(Executed(2))]);
        db.write(conn)
    });
    assert_eq!((reply.unwrap(), db.tally()), (Executed(3), Tally { runs: 3, rows: 3, records: 3 }));
}

fn consumers_in_opposite_order_run_each_event_once(db: &Db) {
    let replies = race(db, 2, |conn, racer| {
        let batch = |start| {
            let mut events: Vec<i64> = (start..start + 50).collect();
            if racer == 1 {
                events.reverse();
            }
            events.iter().copied().zip(bulk(conn, &events)).collect::<Vec<_>>()
        };
        (1..500).step_by(50).flat_map(batch).collect::<Vec<_>>()
    });
    let replies = replies.concat();
    assert_eq!(replies.iter().filter(|&&(event, reply)| reply == Ok(Executed(event))).count(), 500);
    assert_eq!(replies.iter().filter(|&&(event, reply)| reply == Ok(Replayed(event))).count(), 500);
    assert_eq!(db.count("pledges"), 500);
}

fn a_batch_may_exceed_the_limits_on_parameters_and_locks(db: &Db) {
    // PostgreSQL runs out of locks at about 13,000 by default. The others get a statement for each event.
    let events: Vec<i64> = (1..=db.server().choose(1_000, 20_000, 1_000)).collect();
    let replies = bulk(&mut *db.connect(), &events);
    assert!(events.iter().zip(replies).all(|(&event, reply)| reply == Ok(Executed(event))));
    assert_eq!(Some(&db.count("pledges")), events.last());
}

fn a_batch_of_large_requests_takes_several_transactions(db: &Db) {
    let identify = |event: &u8| Identity::new(event).argument(&"a".repeat(3 << 20));
    let replies = db.connect().run_batch(
        &pay().store_request(),
        &[0, 1, 2, 3, 4, 5, 6],
        identify,
        |conn, &event, _| {
            assert_eq!(db.rows(), if event < 6 { 0 } else { 6 });
            db.write(conn)
        },
    );
    assert_eq!((plain(replies).iter().flatten().count(), db.rows()), (7, 7));
}

fn a_batch_inside_the_callers_transaction_is_bounded(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    let events: Vec<i64> = (1..=257).collect();
    assert_eq!(bulk(conn, &events), [Err(ErrorKind::BatchTooLarge); 257]);
    assert!(bulk(conn, &events[1..]).iter().all(Result::is_ok));
    assert_eq!(db.count("pledges"), 0);
    conn.step(Control::Commit);
    assert_eq!(db.count("pledges"), 256);
}

fn a_lost_connection_acknowledges_nothing(db: &Db) {
    let replies = db.connect().run_batch(&pay(), &["a", "b", "c"], Identity::new, |conn, &event, _| {
        let reply = db.write(conn);
        if event == "b" {
            db.kill(conn);
        }
        reply
    });
    assert!(replies.iter().all(|reply| reply.as_ref().is_err_and(Error::is_retryable)), "{replies:?}");
    assert_eq!(db.tally(), Tally { runs: 2, rows: 0, records: 0 });
}

fn a_lost_deadlock_acknowledges_only_what_committed(db: &Db) {
    let replies = crate::races::deadlock(db, |conn, key, body| {
        let events = [(key, 1), (key, 2), (key, 3)];
        plain(conn.run_batch(&pay(), &events, Identity::new, |conn, event, _| {
            if event.1 == 2 { body(conn) } else { db.write(conn) }
        }))
    });
    let (kept, lost): (Vec<_>, Vec<_>) = replies.concat().into_iter().partition(Result::is_ok);
    assert!(!lost.is_empty() && lost.iter().all(|&reply| reply == Err(ErrorKind::Serialization)), "{lost:?}");
    assert_eq!([db.rows(), db.records()].map(usize::try_from), [Ok(kept.len()); 2]);
}

fn a_deadlock_that_ends_the_callers_transaction_voids_earlier_rounds(db: &Db) {
    let replies = crate::races::deadlock(db, |conn, key, body| {
        conn.step(Control::Begin);
        // The third event repeats the key of one that fails, so it runs in a second round.
        let events = [(key, 1, "writes"), (key, 2, "fails"), (key, 2, "deadlocks")];
        let identify = |event: &(&str, u8, &str)| Identity::new(&(event.0, event.1));
        let replies = conn.run_batch(&pay(), &events, identify, |conn, event, _| match event.2 {
            "writes" => db.write(conn),
            "fails" => Err(refusal()),
            _ => body(conn),
        });
        conn.step(Control::Commit);
        replies.iter().flatten().count()
    });
    assert_eq!((replies.iter().sum::<usize>(), db.rows(), db.records()), (2, 2, 2));
}

fn an_event_that_ends_the_transaction_fails_alone(db: &Db) {
    let replies = db.connect().run_batch(&pay(), &[1, 0, 2], Identity::new, |conn, event, _| {
        conn.execute(&format!("INSERT OR ROLLBACK INTO pledges VALUES ({event}, 1, {event}, {event})"))?;
        Ok(Executed(*event))
    });
    assert_eq!(plain(replies), [Ok(Executed(1)), Err(ErrorKind::TransactionLost), Ok(Executed(2))]);
    assert_eq!((db.count("pledges"), db.records()), (2, 2));
}

fn hooks_and_stored_errors_work_for_each_event(db: &Db) {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Declined(usize);

    impl From<Error> for Declined {
        fn from(error: Error) -> Self {
            panic!("{error}")
        }
    }

    let choices = [OnError::Release, OnError::Store, OnError::Commit];
    let operation =
        idem_diesel::Operation::<Result<(), Declined>>::new("pay").on_error(|error| choices[error.0]);
    let ((sender, hooks), entered) = (mpsc::channel(), Mutex::new(Vec::new()));
    for _ in 0..2 {
        let results =
            db.connect().run_batch(&operation, &[0, 1, 2, 3], Identity::new, |conn, &event, call| {
                let sender = sender.clone();
                call.after_commit(move || sender.send(event).unwrap());
                entered.lock().unwrap().push(event);
                db.write(conn)?;
                if event < 3 { Err(Declined(event)) } else { Ok(()) }
            });
        assert_eq!(results, [Err(Declined(0)), Err(Declined(1)), Err(Declined(2)), Ok(())]);
    }
    assert_eq!(entered.into_inner().unwrap(), [0, 1, 2, 3, 0]);
    assert_eq!(
        (hooks.try_iter().collect::<Vec<_>>(), db.tally()),
        (vec![2, 3], Tally { runs: 5, rows: 2, records: 3 })
    );
}
