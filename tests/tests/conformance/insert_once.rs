//! `insert_once`, where the table's own unique index is the key.

use diesel::result::{DatabaseErrorKind, Error::DatabaseError};
use idem_diesel::Insertion::{Different, Inserted, Same};
use idem_diesel::{Error, ErrorKind, Insertion};

use crate::harness::{Conn, Control, Db, Pledge, kind, race, wait};

cases! {
    tells_three_results_apart,
    another_index_or_constraint_is_an_error_and_the_transaction_goes_on,
    racers_insert_one_row,
    waiters_go_on_when_the_first_insert_rolls_back,
    a_row_committed_after_the_callers_snapshot_is_no_unique_violation: ManyWriters,
    a_read_that_has_failed_among_its_rows_runs_again: Autocommit,
    a_key_without_its_index_is_refused,
    a_table_that_ignores_duplicates_still_shows_them: OneWriter,
}

const FIRST: Pledge = Pledge { user_id: 7, project_id: 42, cents: 500, receipt: 1 };

fn insert(conn: &mut Conn, pledge: Pledge) -> Result<Insertion<Pledge>, Error> {
    wait(conn.insert_once(pledge))
}

fn tells_three_results_apart(db: &Db) {
    db.sql("DROP TABLE idem_keys");
    let conn = &mut *db.connect();
    assert_eq!(insert(conn, FIRST).unwrap(), Inserted(FIRST));
    assert_eq!(insert(conn, FIRST).unwrap(), Same(FIRST));
    assert_eq!(insert(conn, Pledge { receipt: 2, ..FIRST }).unwrap(), Same(FIRST));
    assert_eq!(insert(conn, Pledge { cents: 900, ..FIRST }).unwrap(), Different(FIRST));
    let other = Pledge { project_id: 43, receipt: 2, ..FIRST };
    assert_eq!(insert(conn, other).unwrap().into_row(), other);
    assert_eq!(db.count("pledges WHERE cents = 500"), 2);
}

fn another_index_or_constraint_is_an_error_and_the_transaction_goes_on(db: &Db) {
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    assert_eq!([(); 2].map(|()| insert(conn, FIRST).unwrap()), [Inserted(FIRST), Same(FIRST)]);

    let error = insert(conn, Pledge { user_id: 8, ..FIRST }).unwrap_err();
    assert!(
        matches!(error.database_error(), Some(DatabaseError(DatabaseErrorKind::UniqueViolation, _))),
        "{error:?}"
    );
    assert_eq!(kind(insert(conn, Pledge { user_id: 8, receipt: 2, cents: 0, ..FIRST })), ErrorKind::Database);

    db.write(conn).unwrap();
    conn.step(Control::Commit);
    assert_eq!((db.count("pledges"), db.rows()), (1, 1));
}

fn racers_insert_one_row(db: &Db) {
    let results = race(db, 8, |conn, _| {
        let pledges = (1..=50).map(|user_id| Pledge { user_id, receipt: user_id, ..FIRST });
        pledges.map(|pledge| (pledge, insert(conn, pledge).unwrap())).collect::<Vec<_>>()
    });
    let results = results.concat();
    assert_eq!(results.iter().filter(|(pledge, result)| *result == Inserted(*pledge)).count(), 50);
    assert_eq!(results.iter().filter(|(pledge, result)| *result == Same(*pledge)).count(), 350);
    assert_eq!(db.count("pledges"), 50);
}

fn waiters_go_on_when_the_first_insert_rolls_back(db: &Db) {
    let first = std::sync::Mutex::new(db.connect());
    first.lock().unwrap().step(Control::Begin);
    assert_eq!(insert(&mut **first.lock().unwrap(), FIRST).unwrap(), Inserted(FIRST));
    let results = race(db, 4, |conn, racer| {
        if racer == 0 {
            std::thread::sleep(std::time::Duration::from_millis(200));
            first.lock().unwrap().step(Control::Rollback);
        }
        insert(conn, FIRST).unwrap()
    });
    assert_eq!(results.iter().filter(|&&result| result == Inserted(FIRST)).count(), 1);
    assert_eq!(db.count("pledges"), 1);
}

fn a_row_committed_after_the_callers_snapshot_is_no_unique_violation(db: &Db) {
    let conn = &mut *db.connect();
    db.server().begin_with_snapshot(conn);
    assert_eq!(insert(&mut *db.connect(), FIRST).unwrap(), Inserted(FIRST));
    let result = insert(conn, FIRST).map_err(|error| error.kind());
    assert!([Ok(Same(FIRST)), Err(ErrorKind::Serialization)].contains(&result), "{result:?}");
}

/// While `hazards` has two rows, a read of the view fails after its columns have been sent.
fn a_read_that_has_failed_among_its_rows_runs_again(db: &Db) {
    db.sql(
        "RENAME TABLE pledges TO all_pledges; CREATE TABLE hazards (n INT); INSERT INTO hazards VALUES (1), (2);
        CREATE FUNCTION hazard(cents INT) RETURNS INT READS SQL DATA RETURN (SELECT n FROM hazards);
        CREATE VIEW pledges AS SELECT * FROM all_pledges WHERE hazard(cents) > 0",
    );
    let conn = &mut *db.connect();
    for _ in 0..2 {
        assert_eq!(kind(insert(conn, FIRST)), ErrorKind::Database);
    }
    assert_eq!(db.count("all_pledges"), 0);
    db.sql("DELETE FROM hazards WHERE n = 2");
    assert_eq!([(); 2].map(|()| insert(conn, FIRST).unwrap()), [Inserted(FIRST), Same(FIRST)]);
}

fn a_key_without_its_index_is_refused(db: &Db) {
    db.sql("DROP TABLE pledges; CREATE TABLE pledges (user_id INT, project_id INT, cents INT, receipt INT)");
    let conn = &mut *db.connect();
    assert_eq!(insert(conn, FIRST).unwrap(), Inserted(FIRST));
    assert_eq!(kind(insert(conn, FIRST)), ErrorKind::NoUniqueIndex);
    assert_eq!(db.count("pledges"), 1);
}

fn a_table_that_ignores_duplicates_still_shows_them(db: &Db) {
    db.sql("DROP TABLE pledges; CREATE TABLE pledges (user_id, project_id, cents, receipt, UNIQUE (user_id, project_id) ON CONFLICT IGNORE)");
    let conn = &mut *db.connect();
    let results = [FIRST, FIRST, Pledge { cents: 900, ..FIRST }].map(|pledge| insert(conn, pledge).unwrap());
    assert_eq!(results, [Inserted(FIRST), Same(FIRST), Different(FIRST)]);
}
