//! `on_error`: errors that are stored and replayed.

use idem_diesel::{Error, Identity, OnError, Operation};
use serde::{Deserialize, Serialize};

use crate::harness::{Conn, Db, Tally, store};
use crate::races::deadlock;

cases! {
    each_choice_keeps_what_it_says,
    an_error_is_stored_after_a_failed_statement,
    commit_never_reports_writes_that_were_lost: FailureAborts,
    a_lost_deadlock_is_never_stored: DeadlockEndsAll,
    a_stored_error_is_not_run_again_once_the_option_is_gone,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Failure {
    Declined(i64),
    Idem(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Idem(format!("{:?}", error.kind()))
    }
}

fn choosing<'a>(choice: OnError) -> Operation<'a, Result<i64, Failure>> {
    Operation::new("pay").store(store()).on_error(move |_| choice)
}

/// Writes a row, runs `sql`, and declines.
fn decline(db: &Db, conn: &mut Conn, choice: OnError, sql: &str) -> Failure {
    let result = conn.run(&choosing(choice), Identity::new(&format!("{choice:?}")), |conn, _| {
        let run = db.write(conn)?.into_inner();
        _ = conn.execute(sql);
        Err(Failure::Declined(run))
    });
    result.unwrap_err()
}

fn each_choice_keeps_what_it_says(db: &Db) {
    let conn = &mut *db.connect();
    for (choice, runs, tally) in [
        (OnError::Release, [1, 2], Tally { runs: 2, rows: 0, records: 0 }),
        (OnError::Store, [3, 3], Tally { runs: 3, rows: 0, records: 1 }),
        (OnError::Commit, [4, 4], Tally { runs: 4, rows: 1, records: 2 }),
    ] {
        assert_eq!([(); 2].map(|()| decline(db, conn, choice, "SELECT 1")), runs.map(Failure::Declined));
        assert_eq!(db.tally(), tally);
    }
    let succeeds =
        conn.run(&choosing(OnError::Store), Identity::new("k"), |conn, _| Ok(db.write(conn)?.into_inner()));
    assert_eq!((succeeds, db.tally()), (Ok(5), Tally { runs: 5, rows: 2, records: 3 }));
}

fn an_error_is_stored_after_a_failed_statement(db: &Db) {
    let conn = &mut *db.connect();
    let failures = [(); 2].map(|()| decline(db, conn, OnError::Store, "SELECT * FROM nowhere"));
    assert_eq!(
        (failures, db.tally()),
        ([1, 1].map(Failure::Declined), Tally { runs: 1, rows: 0, records: 1 })
    );
}

fn commit_never_reports_writes_that_were_lost(db: &Db) {
    let failure = decline(db, &mut *db.connect(), OnError::Commit, "SELECT * FROM nowhere");
    assert_eq!(
        (failure, db.tally()),
        (Failure::Idem("TransactionLost".into()), Tally { runs: 1, rows: 0, records: 0 })
    );
}

fn a_lost_deadlock_is_never_stored(db: &Db) {
    let operation = choosing(OnError::Store);
    let results = deadlock(db, |conn, key, body| {
        conn.run(&operation, Identity::new(key), |conn, _| Ok(body(conn)?.into_inner()))
    });
    let failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
    assert_eq!(failures, [Failure::Idem("Serialization".into())]);
    assert_eq!(db.tally(), Tally { runs: 2, rows: 1, records: 1 });
}

fn a_stored_error_is_not_run_again_once_the_option_is_gone(db: &Db) {
    let conn = &mut *db.connect();
    decline(db, conn, OnError::Commit, "SELECT 1");
    assert_eq!(crate::harness::kind(db.pay(conn, "Commit")), idem_diesel::ErrorKind::RecordUndecodable);
    assert_eq!(db.tally(), Tally { runs: 1, rows: 1, records: 1 });
}
