//! `timeout` on an async call.

use std::future::pending;
use std::time::Duration;

use idem_diesel::Outcome::Executed;
use idem_diesel::{ErrorKind, Identity};

use crate::harness::{Conn, Control, Db, PATIENCE, Tally, kind, pay, wait};

cases! {
    a_late_body_is_rolled_back_and_the_connection_stays_usable: DropsStatements,
    a_late_body_never_commits_and_frees_its_key: Async,
    a_late_body_spares_the_callers_transaction: DropsStatements,
    a_body_that_never_rests_is_late_too: Async,
    a_late_body_fails_its_whole_transaction_of_a_batch: Async,
    a_statement_that_never_ends_does_not_hold_the_answer_up: DropsStatements & ManyWriters,
}

/// Far more than a claim and a write take, as the deadline must find the body stalled.
const TIMEOUT: Duration = Duration::from_secs(1);

fn stall(db: &Db, mut conn: &mut Conn) -> ErrorKind {
    let operation = pay().timeout(TIMEOUT);
    kind(wait(operation.run_async(&mut conn, Identity::new("k"), async |conn, _| {
        db.write(*conn)?;
        pending().await
    })))
}

fn a_late_body_is_rolled_back_and_the_connection_stays_usable(db: &Db) {
    let conn = &mut *db.connect();
    assert_eq!((stall(db, conn), db.tally()), (ErrorKind::TimedOut, Tally { runs: 1, rows: 0, records: 0 }));
    assert_eq!(
        (db.call(conn, &pay().timeout(PATIENCE), Identity::new("k")).unwrap(), db.rows()),
        (Executed(2), 1)
    );
}

fn a_late_body_never_commits_and_frees_its_key(db: &Db) {
    let conn = &mut *db.connect();
    assert_eq!(stall(db, conn), ErrorKind::TimedOut);
    let retry = db.call(&mut *db.connect(), &pay().wait(PATIENCE), Identity::new("k"));
    assert_eq!((retry.unwrap(), db.rows()), (Executed(2), 1));
}

fn a_late_body_spares_the_callers_transaction(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    db.write(conn).unwrap();
    assert_eq!(stall(db, conn), ErrorKind::TimedOut);
    conn.step(Control::Commit);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 0 });
}

fn a_body_that_never_rests_is_late_too(db: &Db) {
    let (operation, mut conn) = (pay().timeout(TIMEOUT / 10), &mut *db.connect());
    let call = operation.run_async(&mut conn, Identity::new("k"), async |_, _| {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    });
    assert_eq!(kind(crate::harness::RUNTIME.block_on(call)), ErrorKind::TimedOut);
}

fn a_late_body_fails_its_whole_transaction_of_a_batch(db: &Db) {
    let (operation, mut conn) = (pay().timeout(TIMEOUT), &mut *db.connect());
    let replies =
        wait(operation.run_batch_async(&mut conn, &[1, 2, 3], Identity::new, async |conn, event, _| {
            if *event == 2 { pending().await } else { db.write(*conn) }
        }));
    assert_eq!(replies.into_iter().map(kind).collect::<Vec<_>>(), [ErrorKind::TimedOut; 3]);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 0, records: 0 });
}

fn a_statement_that_never_ends_does_not_hold_the_answer_up(db: &Db) {
    let (mut holder, mut conn) = (crate::cleanup::lock_second_pledge(db), &mut *db.connect());
    let reply = wait(pay().timeout(TIMEOUT).run_async(&mut conn, Identity::new("k"), async |conn, _| {
        db.write(*conn)?;
        Ok(conn.send("UPDATE pledges SET cents = 9").await.map(|()| 0.into())?)
    }));
    assert_eq!(kind(reply), ErrorKind::TimedOut);
    holder.step(Control::Rollback);
    assert!(!db.call(&mut *holder, &pay().wait(PATIENCE), Identity::new("k")).unwrap().is_replay());
    assert_eq!((db.rows(), db.count("pledges WHERE cents = 9")), (1, 0));
}
