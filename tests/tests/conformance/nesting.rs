//! Calls inside a caller's transaction, and inside each other.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use idem_diesel::{ErrorKind, Identity, Isolation, Outcome::Executed, Outcome::Replayed};

use crate::harness::{Control, Db, PATIENCE, Tally, kind, pay, refusal};

cases! {
    a_call_shares_the_fate_of_the_callers_transaction,
    a_failed_call_leaves_the_callers_transaction_usable,
    a_panic_never_lets_the_caller_commit_the_bodys_writes,
    a_record_committed_after_the_callers_snapshot_never_runs_again: ManyWriters,
    a_key_stays_in_flight_until_the_caller_commits: ManyWriters,
    a_duplicate_in_a_transaction_does_not_block_on_another: NeverBlocks,
    a_call_in_a_failed_transaction_leaves_it_to_the_caller: FailureAborts,
    calls_nest,
    a_call_that_calls_itself_is_refused,
    the_bodys_own_transaction_is_a_savepoint,
    isolation_and_hooks_are_errors_in_a_callers_transaction,
    the_test_transaction_counts_as_none,
}

fn a_call_shares_the_fate_of_the_callers_transaction(db: &Db) {
    let conn = &mut *db.connect();
    for (end, run, kept) in [(Control::Rollback, 1, 0), (Control::Commit, 2, 1)] {
        conn.step(Control::Begin);
        assert_eq!([(); 2].map(|()| db.pay(conn, "k").unwrap()), [Executed(run), Replayed(run)]);
        assert_eq!(db.tally(), Tally { runs: run, rows: 0, records: 0 });
        conn.step(end);
        assert_eq!(db.tally(), Tally { runs: run, rows: kept, records: kept });
    }
}

fn a_failed_call_leaves_the_callers_transaction_usable(db: &Db) {
    let conn = &mut *db.connect();
    db.pay(conn, "old").unwrap();
    conn.step(Control::Begin);
    db.write(conn).unwrap();
    let failed = conn.run(&pay(), Identity::new("k"), |conn, _| {
        db.write(conn)?;
        Ok(conn.execute("INSERT INTO nowhere VALUES (1)").map(|()| 0.into())?)
    });
    assert_eq!(kind(failed), ErrorKind::Database);
    assert_eq!(kind(db.call(conn, &pay(), Identity::new("old").argument(&1))), ErrorKind::Mismatch);
    assert_eq!(db.pay(conn, "k").unwrap(), Executed(4));
    conn.step(Control::Commit);
    assert_eq!(db.tally(), Tally { runs: 4, rows: 3, records: 2 });
}

fn a_panic_never_lets_the_caller_commit_the_bodys_writes(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    db.write(conn).unwrap();
    let call = || {
        conn.run(&pay(), Identity::new("k"), |conn, _| {
            db.write(conn).and_then(|_| resume_unwind(Box::new(())))
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(call)).is_err());

    let committed = crate::harness::wait(conn.control(Control::Commit)).is_ok();
    assert_eq!(committed, db.survives_a_panic(conn));
    assert_eq!(db.tally(), Tally { runs: 2, rows: committed.into(), records: 0 });
}

fn a_record_committed_after_the_callers_snapshot_never_runs_again(db: &Db) {
    let conn = &mut *db.connect();
    db.server().begin_with_snapshot(conn);
    db.pay(&mut *db.connect(), "k").unwrap();
    match db.pay(conn, "k") {
        Ok(reply) => assert_eq!(reply, Replayed(1)),
        Err(error) => assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Serialization, true)),
    }
    conn.step(Control::Rollback);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 1, records: 1 });
}

fn a_key_stays_in_flight_until_the_caller_commits(db: &Db) {
    let (first, second) = (&mut *db.connect(), &mut *db.connect());
    first.step(Control::Begin);
    db.pay(first, "k").unwrap();
    assert_eq!(kind(db.pay(second, "k")), ErrorKind::InFlight);
    first.step(Control::Commit);
    assert_eq!(db.pay(second, "k").unwrap(), Replayed(1));
}

fn a_duplicate_in_a_transaction_does_not_block_on_another(db: &Db) {
    let (first, second) = (&mut *db.connect(), &mut *db.connect());
    first.step(Control::Begin);
    second.step(Control::Begin);
    db.pay(first, "k").unwrap();
    assert_eq!(kind(db.pay(second, "k")), ErrorKind::InFlight);
    first.step(Control::Rollback);
    assert_eq!(db.call(second, &pay().wait(PATIENCE), Identity::new("k")).unwrap(), Executed(2));
    second.step(Control::Commit);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 1 });
}

fn a_call_in_a_failed_transaction_leaves_it_to_the_caller(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    conn.execute("SELECT 1 / 0").unwrap_err();
    assert_eq!(kind(db.pay(conn, "k")), ErrorKind::TransactionLost);
    conn.step(Control::Rollback);
    assert_eq!(
        (db.pay(conn, "k").unwrap(), db.tally()),
        (Executed(1), Tally { runs: 1, rows: 1, records: 1 })
    );
}

fn calls_nest(db: &Db) {
    let conn = &mut *db.connect();
    let failed =
        conn.run(&pay(), Identity::new("outer"), |conn, _| db.pay(conn, "inner").and(Err(refusal())));
    assert_eq!((kind(failed), db.tally()), (ErrorKind::Database, Tally { runs: 1, rows: 0, records: 0 }));

    let outer = conn.run(&pay(), Identity::new("outer"), |conn, _| {
        conn.run(&pay(), Identity::new("failing"), |conn, _| db.write(conn).and(Err(refusal()))).unwrap_err();
        db.pay(conn, "inner")
    });
    assert_eq!(outer.unwrap(), Executed(3));
    assert_eq!(db.pay(conn, "inner").unwrap(), Replayed(3));
    assert_eq!(db.tally(), Tally { runs: 3, rows: 1, records: 2 });
}

fn a_call_that_calls_itself_is_refused(db: &Db) {
    let patient = pay().wait(PATIENCE);
    let outer = db.connect().run(&patient, Identity::new("k"), |conn, _| {
        let error = db.call(conn, &patient, Identity::new("k")).unwrap_err();
        assert_eq!((error.kind(), error.is_retryable()), (ErrorKind::Reentered, false));
        assert!(!conn.forget("pay", &Identity::new("k"))?);
        db.write(conn)
    });
    assert_eq!(outer.unwrap(), Executed(1));
    assert_eq!(db.tally(), Tally { runs: 1, rows: 1, records: 1 });
}

fn the_bodys_own_transaction_is_a_savepoint(db: &Db) {
    let reply = db.connect().run(&pay(), Identity::new("k"), |conn, _| {
        for end in [Control::Commit, Control::Rollback] {
            conn.step(Control::Begin);
            db.write(conn)?;
            conn.step(end);
        }
        assert_eq!(db.rows(), 0);
        Ok(0.into())
    });
    reply.unwrap();
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 1 });
}

fn isolation_and_hooks_are_errors_in_a_callers_transaction(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    let isolated = db.call(conn, &pay().isolation(Isolation::Serializable), Identity::new("k"));
    assert_eq!(kind(isolated), ErrorKind::IsolationInTransaction);
    let hooked = conn.run(&pay(), Identity::new("k"), |conn, call| {
        call.after_commit(|| panic!("nothing has committed"));
        db.write(conn)
    });
    assert_eq!(kind(hooked), ErrorKind::AfterCommitInTransaction);
    conn.step(Control::Commit);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 0, records: 0 });

    // The outer call commits, though the savepoint around the inner one may not.
    let outer = conn.run(&pay(), Identity::new("outer"), |conn, _| {
        conn.step(Control::Begin);
        let inner = conn.run(&pay(), Identity::new("inner"), |conn, call| {
            call.after_commit(|| panic!("this was rolled back"));
            db.write(conn)
        });
        conn.step(Control::Rollback);
        assert_eq!(kind(inner), ErrorKind::AfterCommitInTransaction);
        db.write(conn)
    });
    assert_eq!((outer.is_ok(), db.rows(), db.records()), (true, 1, 1));
}

fn the_test_transaction_counts_as_none(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::BeginTest);
    let (sender, hooks) = std::sync::mpsc::channel();
    let replies = [sender.clone(), sender].map(|sender| {
        conn.run(&pay().isolation(Isolation::Serializable), Identity::new("k"), |conn, call| {
            call.after_commit(move || sender.send(()).unwrap());
            db.write(conn)
        })
    });
    assert_eq!(replies.map(Result::unwrap), [Executed(1), Replayed(1)]);
    assert_eq!((hooks.iter().count(), db.tally()), (1, Tally { runs: 1, rows: 0, records: 0 }));
}
