//! Steps under crashes, freezes, lost conflicts, and the failure of each of idem's own statements.

use std::os::unix::process::ExitStatusExt;
use std::process::abort;

use idem_diesel::Isolation;
use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::steps::ParkReason;

use crate::harness::{AnyPool, Db, Server, until};
use crate::shop::{Books, Failure, MOMENTS, PAID, Shop, books, idem, lapse_leases, open_rows, write};

cases! {
    the_completer_finishes_a_run_that_crashed_at_any_moment,
    a_run_that_always_crashes_is_parked_and_others_go_on,
    an_executor_that_lost_its_run_commits_and_sends_nothing,
    a_step_that_loses_a_conflict_is_not_recorded: ManyWriters,
    each_statement_of_a_run_fails_in_turn,
    each_statement_of_a_compensation_fails_in_turn: LongRaces,
    each_statement_of_the_completer_fails_in_turn: LongRaces,
}

const SIGABRT: Option<i32> = Some(6);

fn abort_at(moment: &str) -> impl Fn(&str) -> Result<(), Failure> {
    move |now| if now == moment { abort() } else { Ok(()) }
}

/// A server needs a moment to see that a process has gone, and to let go of its locks.
fn complete_all(db: &Db, shop: &Shop) {
    until("every run had ended", || {
        lapse_leases(db);
        shop.complete(&shop.completer());
        open_rows(db) == 0
    });
}

fn the_completer_finishes_a_run_that_crashed_at_any_moment(db: &Db) {
    let shop = Shop::open(db);
    if let Some(order) = Db::role() {
        let order: u8 = order.parse().unwrap();
        return drop(shop.checkout_with(order.into(), 500, &abort_at(MOMENTS[usize::from(order)])));
    }
    for order in 0..MOMENTS.len() {
        assert_eq!(db.child(&order.to_string()).status.signal(), SIGABRT);
    }
    assert_eq!((shop.complete(&shop.completer()), shop.checkout(7, 500)), ([0, 0, 0], idem("InFlight")));
    complete_all(db, &shop);
    for (moment, order) in MOMENTS.into_iter().zip(0..) {
        // Before its first commit a run has done nothing, and its caller has had no answer.
        assert_eq!(books(db, order), if order < 2 { Books::default() } else { PAID }, "{moment}");
    }
}

fn a_run_that_always_crashes_is_parked_and_others_go_on(db: &Db) {
    let shop = Shop::open(db);
    if Db::role().is_some() {
        // The others wait for the crash while the bad run is beside them, and so would crash with it every time.
        let has_bad_run = |shop: &Shop| {
            shop.pool
                .get()
                .conn()
                .number("SELECT count(*) AS n FROM idem_runs WHERE idem_key = '1' AND due_at > 0")
                > 0
        };
        let completer = shop.completer_with(move |shop, order, cents| {
            if order == 1 {
                std::thread::sleep(std::time::Duration::from_millis(200));
                abort();
            }
            until("the crash came", || !has_bad_run(shop));
            shop.checkout(order, cents)
        });
        shop.complete(&completer.max_attempts(3));
        return;
    }
    (1..=3).for_each(|order| shop.leave_open(order));
    let mut crashes = 0;
    while db.child("completer").status.signal() == SIGABRT {
        crashes += 1;
        lapse_leases(db);
    }
    let parked: Vec<_> = db
        .connect()
        .list_runs(None, 10)
        .unwrap()
        .iter()
        .map(|run| (run.key().to_owned(), run.parked()))
        .collect();
    assert_eq!((crashes, parked), (3, vec![("1".into(), Some(ParkReason::TooManyAttempts))]));
    assert_eq!((books(db, 2), books(db, 3)), (PAID, PAID));
}

fn an_executor_that_lost_its_run_commits_and_sends_nothing(db: &Db) {
    let shop = Shop::open(db);
    // On SQLite nobody else can write while a step's transaction is open.
    let is_possible =
        |moment: &&str| *moment != "in confirm" || db.has(crate::harness::Capability::ManyWriters);
    for (moment, order) in MOMENTS.into_iter().skip(2).filter(is_possible).zip(1..) {
        for (order, has_finished) in [(order, true), (order + 100, false)] {
            let sends = std::cell::Cell::new(0);
            let frozen = shop.checkout_with(order, 500, &|now| {
                if now == moment {
                    lapse_leases(db);
                    let stop = |now: &str| {
                        if has_finished || now != "before reserve" { Ok(()) } else { Err(Failure::Timeout) }
                    };
                    assert_eq!(shop.checkout_with(order, 500, &stop).is_ok(), has_finished);
                    sends.set(db.count("charges") + i64::from(moment == "before the provider"));
                }
                Ok(())
            });
            assert_eq!((frozen, db.count("charges")), (idem("RunLost"), sends.get()), "{moment}");
            assert_eq!(
                books(db, order).confirmed,
                i64::from(has_finished || moment == "after confirm"),
                "{moment}"
            );
            assert_eq!(
                (shop.checkout(order, 500).map(|outcome| outcome.is_replay()), books(db, order)),
                (Ok(has_finished), PAID)
            );
        }
    }
}

fn a_step_that_loses_a_conflict_is_not_recorded(db: &Db) {
    // Even a function that takes every error as final must not record one of idem's.
    let shop = Shop {
        configure: |operation| {
            operation.isolation(Isolation::Serializable).on_error(|_| idem_diesel::OnError::Store)
        },
        ..Shop::open(db)
    };
    let run = |has_rival: bool| {
        shop.run(1, 0, |steps| {
            steps.transaction("first", &|_| Ok(0))?;
            steps.transaction("second", &|conn| {
                write(conn, 1, 1)?;
                if has_rival && db.server().is_mysql_like() {
                    // What a deadlock does.
                    conn.sql("ROLLBACK");
                    return Err(Failure::Declined);
                } else if has_rival {
                    db.sql("UPDATE idem_runs SET lease = lease");
                }
                Ok(7)
            })
        })
    };
    assert_eq!((run(true), db.count("idem_steps"), db.rows()), (idem("Serialization"), 1, 0));
    assert_eq!((run(false), db.rows()), (Ok(Executed(7)), 1));
}

fn each_statement_of_a_run_fails_in_turn(db: &Db) {
    fail_each_statement(db, 500, &PAID);
}

fn each_statement_of_a_compensation_fails_in_turn(db: &Db) {
    fail_each_statement(db, -5, &Books { reserved: 1, released: 1, ..Books::default() });
}

fn fail_each_statement(db: &Db, cents: i64, expected: &Books) {
    let ((pool, faults), mut orders) = (AnyPool::with_faults(db), 1..);
    let (faulty, sound) = (
        Shop::on(db, pool),
        Shop { configure: |operation| operation.wait(crate::harness::PATIENCE), ..Shop::open(db) },
    );
    let result = if cents < 0 { Err(Failure::Declined) } else { Ok(cents) };
    faults.fail_each_statement(|case| {
        let order = orders.next().unwrap();
        let receipt = faulty.checkout(order, cents);
        faults.end();
        // That would blame the program, and tell the caller not to retry.
        assert!(db.server() != Server::Postgres || receipt != idem("TransactionLost"), "{case}");
        if !matches!(receipt, Err(Failure::Idem(_))) {
            assert_eq!(
                (receipt, &books(db, order), open_rows(db)),
                (result.clone().map(Executed), expected, 0),
                "{case}"
            );
        }
        // Nobody retries a run that has recorded anything.
        complete_all(db, &sound);
        let has_begun = books(db, order) != Books::default();
        let retry = sound.checkout(order, cents);
        assert_eq!(
            (retry, &books(db, order)),
            (result.clone().map(if has_begun { Replayed } else { Executed }), expected),
            "{case}"
        );
    });
}

fn each_statement_of_the_completer_fails_in_turn(db: &Db) {
    let ((pool, faults), mut orders, shop) = (AnyPool::with_faults(db), 1.., Shop::open(db));
    // The attempt fails, so that the completer has a lease to give up.
    let failing = shop.completer_with(|shop, order, cents| {
        shop.checkout_with(order, cents, &crate::shop::fail_at("after charge", Failure::Timeout))
    });
    let failing = failing.backoff(crate::harness::PATIENCE, crate::harness::PATIENCE);
    faults.fail_each_statement(|case| {
        let order = orders.next().unwrap();
        shop.leave_open(order);
        drop(pool.complete(&failing));
        faults.end();
        complete_all(db, &shop);
        assert_eq!((shop.checkout(order, 500), books(db, order)), (Ok(Replayed(500)), PAID), "{case}");
    });
}
