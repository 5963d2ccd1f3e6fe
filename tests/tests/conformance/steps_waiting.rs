//! Runs that wait for a signal or a time.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::steps::{ParkReason, SignalOptions};
use idem_diesel::testing::Check;
use idem_diesel::{Completer, ErrorKind, Identity, Isolation};
use serde_json::{Value, json};

use crate::harness::{AnyPool, Control, Db, Server, kind, pay, spawn, store, until};
use crate::shop::{AnySteps, Failure, PAID, Receipt, Shop, Step, books, fail_at, idem, open_rows, write};

cases! {
    a_signal_counts_before_the_run_before_the_wait_and_during_it,
    a_waiting_run_starts_no_step_and_counts_no_attempt,
    a_signal_that_commits_at_any_statement_of_a_wait_wakes_it: Native,
    a_signal_whose_transaction_began_before_the_wait_wakes_it: ManyWriters,
    an_open_signal_and_a_locked_run_hold_up_no_completer: Native & ManyWriters,
    an_open_signal_holds_up_no_purge_and_no_erasure: Native & ManyWriters,
    a_signal_and_a_timeout_that_race_give_one_outcome: Native,
    a_timeout_stands_and_its_signal_is_listed_as_late,
    a_signal_that_came_in_time_counts_after_the_deadline: Native,
    a_rollback_is_no_signal_and_null_is_one: Native,
    every_run_that_waits_for_a_key_wakes: Native,
    more_waits_and_wakes_than_a_page_has_are_all_seen: Native & Sync,
    a_wait_in_place_of_a_step_that_has_failed_parks_its_run: Native,
    a_call_before_a_wait_is_recorded_with_it: Native,
    a_signal_is_shown_and_counted: Native,
    a_payload_that_does_not_decode_parks_its_run: Native,
    any_duration_is_accepted: Native,
    the_last_release_leaves_a_waiting_run_alone: Native,
    waiting_runs_cost_a_turn_and_a_signal_nothing: Native,
    a_spawned_completer_hears_of_a_signal_and_a_deadline_at_once: Native,
    a_providers_retry_after_sets_the_next_attempt: Native,
    a_long_retry_after_ends_before_its_call_expires: Native,
    a_long_pause_of_the_completer_ends_before_its_call_expires: Native,
    a_wait_that_was_removed_is_skipped: Native,
    a_signal_past_a_limit_writes_nothing: Native,
    signals_expire_and_are_erased: Native,
    each_statement_of_a_wait_fails_in_turn: LongRaces,
    a_check_strikes_every_step_and_names_the_one_at_fault: ManyWriters,
}

const DAY: Duration = Duration::from_secs(86_400);
const TIMED_OUT: i64 = -1;
const NULL: i64 = -2;

/// Waits for the signal `debit <key>`, and confirms or releases the order.
fn settle(steps: &mut dyn AnySteps, order: i64, key: i64, timeout: Duration) -> Step {
    steps.transaction("reserve", &|conn| write(conn, order, 1).map(|()| 0))?;
    let settled = steps.wait_for("settled", &format!("debit {key}"), timeout)?;
    steps
        .transaction("book", &|conn| write(conn, order, if settled.is_some() { 3 } else { 2 }).map(|()| 0))?;
    Ok(settled.map_or(TIMED_OUT, |payload| payload.unwrap_or(NULL)))
}

/// The second argument is the signal's number.
fn debit(shop: &Shop, order: i64, key: i64) -> Receipt {
    shop.run(order, key, |steps| settle(steps, order, key, DAY))
}

fn completer(shop: &Shop) -> Completer {
    shop.completer_with(debit)
}

fn signal(db: &Db, key: i64, payload: impl Into<Value>) -> bool {
    db.connect().signal(&format!("debit {key}"), &payload.into()).unwrap()
}

fn late(db: &Db) -> Vec<String> {
    let late = db.connect().list_late_signals(None, 10).unwrap();
    late.iter().map(|late| format!("{} {} {}", late.key(), late.payload().unwrap(), late.run().2)).collect()
}

fn a_signal_counts_before_the_run_before_the_wait_and_during_it(db: &Db) {
    let shop = Shop::open(db);
    assert!(signal(db, 1, 10) && !signal(db, 1, 11));
    assert_eq!(debit(&shop, 1, 1), Ok(Executed(10)));

    let in_step = shop.run(2, 2, |steps| {
        steps.transaction("first", &|conn| Ok(conn.signal("debit 2", &json!(20))?.into()))?;
        settle(steps, 2, 2, DAY)
    });
    assert_eq!(in_step, Ok(Executed(20)));

    assert_eq!([debit(&shop, 3, 3), debit(&shop, 4, 4)], [idem("RunWaiting"), idem("RunWaiting")]);
    assert_eq!(shop.complete(&completer(&shop)), [0, 0, 0]);
    let webhook = db
        .connect()
        .run(&pay(), Identity::new("event"), |conn, _| conn.signal("debit 3", &json!(30)).map(|_| 0.into()));
    assert_eq!((webhook.is_ok(), shop.complete(&completer(&shop))), (true, [1, 0, 0]));
    assert_eq!(debit(&shop, 3, 3), Ok(Replayed(30)));

    // With no completer, a retry goes on by itself.
    signal(db, 4, 40);
    assert_eq!(debit(&shop, 4, 4), Ok(Executed(40)));
    shop.complete(&completer(&shop));
    db.connect().purge(10).unwrap();
    assert_eq!(open_rows(db) + db.count("idem_waits") + db.count("idem_wakes"), 0);
    assert!((1..=4).all(|order| books(db, order).confirmed == 1) && late(db).is_empty());
}

fn a_waiting_run_starts_no_step_and_counts_no_attempt(db: &Db) {
    let shop = Shop::open(db);
    let careless = |shop: &Shop, order, _| {
        shop.run(order, 0, |steps| {
            for name in ["first", "second", "third"] {
                let _ = steps.sleep(name, DAY);
            }
            Ok(steps.transaction("book", &|conn| write(conn, order, 3).map(|()| 0)).unwrap_or(7))
        })
    };
    let completer = shop.completer_with(careless).max_attempts(1);
    for _ in 0..3 {
        assert_eq!((careless(&shop, 1, 0), books(db, 1).confirmed), (idem("RunWaiting"), 0));
        let status = db.connect().runs_status().unwrap();
        assert_eq!((status.open, status.waiting, status.overdue, status.oldest), (1, 1, 0, None));
        db.connect().age_runs(2 * DAY).unwrap();
        assert_eq!(db.connect().runs_status().unwrap().overdue, 1);
        assert_eq!(shop.complete(&completer)[1..], [0, 0]);
    }
    assert_eq!((careless(&shop, 1, 0), books(db, 1).confirmed), (Ok(Replayed(0)), 1));
}

/// The signal commits, and a completer has its turn, before each use of the pool in turn.
fn a_signal_that_commits_at_any_statement_of_a_wait_wakes_it(db: &Db) {
    let other = Shop::open(db);
    for key in 0.. {
        let pool = AnyPool::new(db, 1);
        let (statements, sender) = (Arc::new(AtomicI64::new(0)), Mutex::new(db.connect()));
        let (counted, helper, is_sqlite) = (statements.clone(), other.clone(), db.server() == Server::Sqlite);
        let is_sent = Arc::new(AtomicBool::new(false));
        let sent = is_sent.clone();
        pool.get().conn().before_each_statement(move |sql| {
            // SQLite has one writer, so there it can come only between transactions.
            if (!is_sqlite || sql.starts_with("BEGIN")) && counted.fetch_add(1, SeqCst) == key {
                thread::scope(|scope| {
                    spawn(scope, || {
                        sender
                            .lock()
                            .unwrap()
                            .signal_in(&helper.store, &format!("debit {key}"), &json!(key))
                            .unwrap();
                        helper.complete(&completer(&helper));
                    });
                });
                sent.store(true, SeqCst);
            }
        });
        let answer = debit(&Shop { pool, ..other.clone() }, key, key);
        if !is_sent.load(SeqCst) {
            return assert!(key > 1 && answer == idem("RunWaiting"));
        }
        other.complete(&completer(&other));
        assert_eq!((open_rows(db), debit(&other, key, key)), (0, Ok(Replayed(key))), "statement {key}");
    }
}

fn a_signal_whose_transaction_began_before_the_wait_wakes_it(db: &Db) {
    let shop = Shop::open(db);
    let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
    for (key, (level, signals_first)) in
        (0..).zip(levels.into_iter().flat_map(|level| [(level, true), (level, false)]))
    {
        let sent = db.connect().run(&pay().isolation(level), Identity::new(&key), |conn, _| {
            let mut send = || conn.signal(&format!("debit {key}"), &json!(key));
            if signals_first {
                send()?;
            }
            assert_eq!(debit(&shop, key, key), idem("RunWaiting"));
            assert_eq!(shop.complete(&completer(&shop)), [0, 0, 0]);
            send().map(|_| 0.into())
        });
        sent.unwrap();
        assert_eq!(
            (shop.complete(&completer(&shop)), debit(&shop, key, key)),
            ([1, 0, 0], Ok(Replayed(key)))
        );
    }
}

fn an_open_signal_and_a_locked_run_hold_up_no_completer(db: &Db) {
    let (shop, open) = (Shop::open(db), &mut *db.connect());
    assert_eq!(debit(&shop, 0, 0), idem("RunWaiting"));
    let run = db.connect().list_runs(None, 1).unwrap()[0].id().to_owned();
    open.step(Control::Begin);
    open.signal("debit 0", &json!(0)).unwrap();
    open.sql(&format!("UPDATE idem_runs SET attempts = 1 WHERE id = '{run}'"));
    open.sql(&format!(
        r#"UPDATE idem_waits SET began_at = 1 WHERE run_id = '{run}' AND signal_key = '"debit 0"'"#
    ));
    for key in 1..=8 {
        assert_eq!((debit(&shop, key, key), signal(db, key, key)), (idem("RunWaiting"), true));
    }
    assert_eq!((shop.complete(&completer(&shop)), db.count("idem_wakes")), ([8, 0, 0], 0));
}

fn an_open_signal_holds_up_no_purge_and_no_erasure(db: &Db) {
    let (open, conn) = (&mut *db.connect(), &mut *db.connect());
    conn.install_steps().unwrap();
    for key in 1..=20 {
        let options =
            if key % 2 == 0 { SignalOptions::new().ttl(DAY) } else { SignalOptions::new().scope("shop") };
        conn.signal_with(&format!("debit {key}"), &10, options).unwrap();
    }
    conn.age_runs(2 * DAY).unwrap();
    open.step(Control::Begin);
    open.signal("debit 0", &json!(0)).unwrap();
    conn.purge(10).unwrap();
    assert_eq!(db.count("idem_signals"), 10);
    conn.erase_scope("shop").unwrap();
    assert_eq!(db.count("idem_signals"), 0);
}

fn a_signal_and_a_timeout_that_race_give_one_outcome(db: &Db) {
    let shop = Shop::open(db);
    let brief = |shop: &Shop, order, key| {
        shop.run(order, key, |steps| settle(steps, order, key, Duration::from_millis(30)))
    };
    let stops = [(); 2]
        .map(|()| shop.pool.spawn_completer(shop.completer_with(brief).interval(Duration::from_millis(5))));
    for order in 0..12 {
        drop(brief(&shop, order, order));
        thread::sleep(Duration::from_millis(5 * order.unsigned_abs()));
        signal(db, order, order);
    }
    until("all had ended", || open_rows(db) == 0);
    for stop in stops {
        stop();
    }
    let late = db.connect().list_late_signals(None, 20).unwrap();
    for order in 0..12 {
        let is_late = late.iter().any(|late| late.run().2 == order.to_string());
        let booked = books(db, order);
        let expected = if is_late { (TIMED_OUT, 1, 0) } else { (order, 0, 1) };
        assert_eq!(
            (brief(&shop, order, order).unwrap().into_inner(), booked.released, booked.confirmed),
            expected
        );
    }
}

fn a_timeout_stands_and_its_signal_is_listed_as_late(db: &Db) {
    let shop = Shop::open(db);
    assert_eq!([debit(&shop, 1, 1), debit(&shop, 2, 2)], [idem("RunWaiting"), idem("RunWaiting")]);
    db.connect().age_runs(DAY).unwrap();
    let crashed = shop.run(1, 1, |steps| {
        steps.transaction("reserve", &|_| Ok(0))?;
        assert_eq!(steps.wait_for("settled", "debit 1", DAY), Ok(None));
        Err(Failure::Timeout)
    });
    assert_eq!(crashed, Err(Failure::Timeout));
    // Even a signal that bears a time before the deadline, as one does whose transaction was long.
    signal(db, 1, 10);
    db.sql("UPDATE idem_signals SET created_at = 0 WHERE signal_key > ''");
    assert_eq!(late(db), [r#""debit 1" 10 1"#]);

    let conn = &mut *db.connect();
    let second = conn.list_runs(None, 2).unwrap().into_iter().find(|run| run.key() == "2").unwrap();
    conn.give_up_run(second.id()).unwrap();
    signal(db, 2, 20);
    assert_eq!((shop.complete(&completer(&shop)), debit(&shop, 1, 1)), ([1, 0, 0], Ok(Replayed(TIMED_OUT))));
    assert_eq!(late(db), [r#""debit 1" 10 1"#, r#""debit 2" 20 2"#]);
    let first = conn.list_late_signals(None, 1).unwrap();
    assert_eq!(conn.list_late_signals(first.last(), 9).unwrap().len(), 1);
    assert!(conn.forget_signal("debit 1").unwrap() && late(db).len() == 1);
}

fn a_signal_that_came_in_time_counts_after_the_deadline(db: &Db) {
    let shop = Shop::open(db);
    drop([debit(&shop, 1, 1), debit(&shop, 2, 2)]);
    db.connect().signal_with("debit 1", &10, SignalOptions::new().ttl(DAY / 24)).unwrap();
    db.connect().age_runs(3 * DAY).unwrap();
    // Neither a repeat nor the reaper takes it from a run that has been woken.
    shop.complete(&Completer::new().store(store()));
    assert!(!signal(db, 1, 11));
    db.connect().purge(10).unwrap();
    signal(db, 2, 20);
    assert_eq!(shop.complete(&completer(&shop)), [2, 0, 0]);
    assert_eq!([debit(&shop, 1, 1), debit(&shop, 2, 2)], [Ok(Replayed(10)), Ok(Replayed(TIMED_OUT))]);
    assert_eq!(late(db), [r#""debit 2" 20 2"#]);
}

fn a_rollback_is_no_signal_and_null_is_one(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    drop(debit(&shop, 1, 1));
    conn.step(Control::Begin);
    assert!(conn.signal("debit 1", &json!(10)).unwrap());
    conn.step(Control::Rollback);
    assert_eq!((shop.complete(&completer(&shop)), debit(&shop, 1, 1)), ([0, 0, 0], idem("RunWaiting")));
    assert!(signal(db, 1, Value::Null));
    assert_eq!(debit(&shop, 1, 1), Ok(Executed(NULL)));
}

fn every_run_that_waits_for_a_key_wakes(db: &Db) {
    let shop = Shop::open(db);
    (1..=3).for_each(|order| drop(debit(&shop, order, 7)));
    drop(debit(&shop, 4, 8));
    signal(db, 7, 70);
    assert_eq!((shop.complete(&completer(&shop)), db.count("idem_runs")), ([3, 0, 0], 1));
}

fn more_waits_and_wakes_than_a_page_has_are_all_seen(db: &Db) {
    let shop = Shop::open(db);
    let numbers = Server::numbers(512);
    db.sql(&format!("INSERT INTO idem_wakes SELECT n, 'other' FROM {numbers}"));
    assert_eq!((shop.complete(&completer(&shop)), db.count("idem_wakes")), ([0, 0, 0], 0));

    let columns = "run_id, signal_key, state, began_at, scope, operation, idem_key";
    db.sql(&format!(
        r#"INSERT INTO idem_waits ({columns}) SELECT n, '"debit 7"', 0, 0, '7', 'other', n FROM {numbers}"#
    ));
    signal(db, 7, 70);
    shop.complete(&completer(&shop));
    assert_eq!([db.count("idem_waits WHERE state = 3"), db.count("idem_wakes")], [512, 0]);
}

fn a_wait_in_place_of_a_step_that_has_failed_parks_its_run(db: &Db) {
    let shop = Shop::open(db);
    for (order, first, receipt) in
        [(1, Ok(5), Ok(Executed(5))), (2, Err(Failure::Declined), idem("RunParked"))]
    {
        let old = |steps: &mut dyn AnySteps| {
            drop(steps.transaction("settled", &|_| first.clone()));
            Err(Failure::Timeout)
        };
        shop.run(order, 0, old).unwrap_err();
        assert_eq!(
            shop.run(order, 0, |steps| Ok(steps.wait_for("settled", "debit", DAY)?.flatten().unwrap_or(0))),
            receipt
        );
    }
    assert_eq!(db.connect().list_runs(None, 1).unwrap()[0].parked(), Some(ParkReason::StepsChanged));
}

fn a_call_before_a_wait_is_recorded_with_it(db: &Db) {
    let shop = Shop::open(db);
    let charge = |shop: &Shop, order, cents| {
        shop.run(order, cents, |steps| {
            steps.call("charge", cents, &|key, cents| shop.charge(order, key, cents))?;
            steps.wait_for("settled", "debit 1", DAY)?;
            steps.sleep("cool off", DAY).map(|()| 0)
        })
    };
    assert_eq!((charge(&shop, 1, 500), db.count("idem_steps")), (idem("RunWaiting"), 3));
    signal(db, 1, 10);
    let completed = shop.pool.complete(&shop.completer_with(charge)).unwrap();
    assert_eq!((completed.waiting, db.count("charges"), db.count("idem_steps")), (1, 1, 5));
}

fn a_signal_is_shown_and_counted(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    shop.run(1, 1, |steps| settle(steps, 1, 1, Duration::ZERO)).unwrap();
    signal(db, 1, 10);
    conn.signal_with("brief", &20, SignalOptions::new().ttl(DAY)).unwrap();
    shop.complete(&completer(&shop));
    let brief = conn.lookup_signal("brief").unwrap().unwrap();
    assert_eq!((brief.payload().unwrap(), brief.expires_at()), ("20", Some(brief.created_at() + DAY)));
    for _ in 0..2 {
        let counts = conn.summary(9).unwrap().into_iter().filter(|count| count.subject == "signals");
        assert_eq!(
            counts.map(|count| (count.state, count.count)).collect::<Vec<_>>(),
            [("stored", 2), ("late", 1)]
        );
    }
}

fn a_payload_that_does_not_decode_parks_its_run(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    drop(debit(&shop, 1, 1));
    signal(db, 1, "secret text");
    assert_eq!(shop.complete(&completer(&shop)), [0, 0, 1]);
    let run = conn.list_runs(None, 1).unwrap().remove(0);
    let cause = run.last_error().unwrap();
    assert!(
        run.parked() == Some(ParkReason::StepUndecodable)
            && cause.contains("settled")
            && !cause.contains("secret")
    );

    conn.age_runs(2 * DAY).unwrap();
    assert!(conn.forget_signal("debit 1").unwrap() && signal(db, 1, 10));
    conn.retry_run(run.id()).unwrap();
    assert_eq!((shop.complete(&completer(&shop)), debit(&shop, 1, 1)), ([1, 0, 0], Ok(Replayed(10))));
}

fn any_duration_is_accepted(db: &Db) {
    let shop = Shop::open(db);
    let wait = |order, timeout| shop.run(order, order, |steps| settle(steps, order, order, timeout));
    assert_eq!(wait(1, Duration::ZERO), Ok(Executed(TIMED_OUT)));
    assert_eq!(shop.run(2, 2, |steps| steps.sleep("none", Duration::ZERO).map(|()| 0)), Ok(Executed(0)));
    assert_eq!([wait(3, 36_525 * DAY), wait(4, Duration::MAX)], [idem("RunWaiting"), idem("RunWaiting")]);
    // The deadline is the recorded one, whatever a later attempt asks for.
    db.connect().age_runs(36_524 * DAY).unwrap();
    assert_eq!(shop.complete(&completer(&shop)), [0, 0, 0]);
    db.connect().age_runs(DAY).unwrap();
    assert_eq!(shop.complete(&completer(&shop)), [1, 0, 0]);
    signal(db, 4, 40);
    assert_eq!(wait(4, Duration::MAX), Ok(Executed(40)));
}

/// Its completer takes a run whose `due_at` has come. Its callers and its `retry` also take one without an owner.
fn the_last_release_leaves_a_waiting_run_alone(db: &Db) {
    let shop = Shop::open(db);
    let within_its_reach = || db.count("idem_runs WHERE owner IS NULL OR due_at < 4000000000000000000");
    drop([debit(&shop, 1, 1), debit(&shop, 2, 2)]);
    signal(db, 1, 10);
    shop.complete(&Completer::new().store(store()));
    db.connect().age_runs(2 * DAY).unwrap();
    assert_eq!((within_its_reach(), shop.complete(&completer(&shop))), (0, [2, 0, 0]));
}

fn waiting_runs_cost_a_turn_and_a_signal_nothing(db: &Db) {
    let shop = Shop::on(db, AnyPool::new(db, 1));
    let numbers = Server::numbers(10_000);
    db.sql(&format!(
        "INSERT INTO idem_runs (id, scope, operation, idem_key, created_at, owner, lease, due_at, called_at, attempts, version, arguments)
        SELECT n, '7', 'checkout', n, 0, 0, 1, 4700000000000000000, 0, 0, 1, '[]' FROM {numbers}"
    ));
    db.sql(&format!("INSERT INTO idem_waits SELECT n, n, 0, 0, '7', 'checkout', n FROM {numbers}"));
    let rows_read = || db.server().is_mysql_like().then(|| shop.pool.get().conn().rows_read());
    let before = rows_read();
    drop(debit(&shop, 1, 1));
    shop.pool.get().conn().signal("debit 1", &json!(10)).unwrap();
    assert_eq!([shop.complete(&completer(&shop)), shop.complete(&completer(&shop))], [[1, 0, 0], [0, 0, 0]]);
    assert!(rows_read().zip(before).is_none_or(|(after, before)| after - before < 1000));
}

fn a_spawned_completer_hears_of_a_signal_and_a_deadline_at_once(db: &Db) {
    let shop = Shop::open(db);
    let twice = |shop: &Shop, order, key| {
        shop.run(order, key, |steps| {
            steps.sleep("cool off", Duration::from_millis(100))?;
            settle(steps, order, key, DAY)
        })
    };
    let stop = shop.pool.spawn_completer(shop.completer_with(twice).interval(DAY));
    assert_eq!(twice(&shop, 1, 1), idem("RunWaiting"));
    until("it waited for the signal", || db.count("idem_waits") == 1);
    signal(db, 1, 10);
    until("it had ended", || open_rows(db) == 0);
    stop();
    assert_eq!(twice(&shop, 1, 1), Ok(Replayed(10)));
}

fn a_providers_retry_after_sets_the_next_attempt(db: &Db) {
    let shop = Shop { configure: |operation| operation.downstream_ttl(DAY), ..Shop::open(db) };
    let sent = Arc::new(AtomicI64::new(0));
    let counted = sent.clone();
    let throttled = move |shop: &Shop, order, cents| {
        shop.run(order, cents, |steps| {
            let charged = steps.call("charge", cents, &|_, cents| {
                if counted.fetch_add(1, SeqCst) < 3 { Err(Failure::Timeout) } else { Ok(cents) }
            });
            steps.retry_after(Duration::MAX);
            charged
        })
    };
    let completer = shop.completer_with(throttled.clone()).max_attempts(1);
    assert_eq!(throttled(&shop, 1, 500), Err(Failure::Timeout));
    for expected in 1..=3 {
        db.connect().age_runs(DAY / 25).unwrap();
        assert_eq!((shop.complete(&completer), throttled(&shop, 1, 500)), ([0, 0, 0], idem("RunWaiting")));
        assert_eq!(sent.load(SeqCst), expected);
        db.connect().age_runs(DAY / 100).unwrap();
        assert_eq!(shop.complete(&completer)[1..], [0, 0]);
    }
    assert_eq!(throttled(&shop, 1, 500), Ok(Replayed(500)));
}

fn a_long_pause_of_the_completer_ends_before_its_call_expires(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    let failing = shop.completer_with(|shop, order, cents| {
        shop.checkout_with(order, cents, &fail_at("before the provider", Failure::Timeout))
    });
    assert_eq!(shop.complete(&failing.backoff(DAY, DAY)), [0, 1, 0]);
    db.connect().age_runs(DAY / 32).unwrap();
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
}

fn a_long_retry_after_ends_before_its_call_expires(db: &Db) {
    let shop = Shop::open(db);
    let throttled = shop.run(1, 500, |steps| {
        steps.transaction("reserve", &|conn| write(conn, 1, 1).map(|()| 0))?;
        steps.retry_after(DAY);
        steps.call("charge", 500, &|_, _| Err(Failure::Timeout))
    });
    db.connect().age_runs(DAY / 32).unwrap();
    assert_eq!(
        (throttled, shop.complete(&shop.completer()), books(db, 1)),
        (Err(Failure::Timeout), [1, 0, 0], PAID)
    );
}

fn a_wait_that_was_removed_is_skipped(db: &Db) {
    let shop = Shop::open(db);
    assert_eq!(shop.run(1, 1, |steps| steps.sleep("cool off", DAY).map(|()| 0)), idem("RunWaiting"));
    db.connect().age_runs(DAY).unwrap();
    let without = shop.run(1, 1, |steps| {
        steps.skip("cool off");
        Ok(7)
    });
    assert_eq!(without, Ok(Executed(7)));
}

fn a_signal_past_a_limit_writes_nothing(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    let nested = (0..128).fold(json!(1), |inner, _| json!([inner]));
    let refusals = [
        kind(conn.signal("", &json!(1))),
        kind(conn.signal(&"k".repeat(1024), &json!(1))),
        kind(conn.signal_in(&store().max_stored_bytes(10), "k", &json!("eleven long"))),
        kind(conn.signal("k", &nested)),
        kind(conn.signal_with("k", &1, SignalOptions::new().ttl(Duration::ZERO))),
        kind(conn.signal_with("k", &1, SignalOptions::new().scope(""))),
    ];
    let expected = [
        ErrorKind::EmptyKey,
        ErrorKind::KeyTooLong,
        ErrorKind::RequestTooLarge,
        ErrorKind::TooDeep,
        ErrorKind::InvalidTtl,
        ErrorKind::EmptyScope,
    ];
    assert_eq!(refusals, expected);
    assert_eq!(shop.run(1, 1, |steps| steps.wait_for("settled", "", DAY).map(|_| 0)), idem("EmptyKey"));
    assert_eq!(db.count("idem_signals") + db.count("idem_wakes") + open_rows(db), 0);
}

fn signals_expire_and_are_erased(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    for key in ["debit 1", "debit 2", "debit 3"] {
        conn.signal_with(key, &10, SignalOptions::new().ttl(DAY)).unwrap();
    }
    conn.signal_with("owned", &10, SignalOptions::new().scope("shop")).unwrap();
    signal(db, 4, 40);
    conn.age_runs(2 * DAY).unwrap();
    assert_eq!((debit(&shop, 1, 1), shop.complete(&completer(&shop))), (idem("RunWaiting"), [0, 0, 0]));
    assert!(signal(db, 2, 20) && debit(&shop, 2, 2) == Ok(Executed(20)));
    conn.purge(10).unwrap();
    assert_eq!(db.count("idem_signals"), 3);
    conn.erase_scope("shop").unwrap();
    assert_eq!([db.count("idem_signals"), db.count("idem_waits"), open_rows(db)], [2, 0, 0]);
}

fn each_statement_of_a_wait_fails_in_turn(db: &Db) {
    let sound = Shop::open(db);
    let (pool, faults) = AnyPool::with_faults(db);
    let faulty = Shop { pool, ..sound.clone() };
    let mut keys = 0..;
    let conn = &mut *db.connect();
    faults.fail_each_statement(|case| {
        let key = keys.next().unwrap();
        let began = debit(&faulty, key, key);
        conn.signal(&format!("debit {key}"), &json!(key)).unwrap();
        drop(faulty.pool.complete(&completer(&sound)));
        faults.end();
        db.sql("UPDATE idem_runs SET due_at = 0 WHERE owner <> 0");
        sound.complete(&completer(&sound));
        assert_eq!(open_rows(db), 0, "{case}: {began:?}");
        assert_eq!(
            (debit(&sound, key, key).unwrap().into_inner(), books(db, key).confirmed),
            (key, 1),
            "{case}"
        );
    });
}

fn a_check_strikes_every_step_and_names_the_one_at_fault(db: &Db) {
    let shop = Shop::open(db);
    let own_key = AtomicI64::new(0);
    let check = |order, mistake: &str| {
        let stray_write = |place| if place == mistake { write(&mut *db.connect(), order, 2) } else { Ok(()) };
        let call = || {
            shop.run(order, 500, |steps| {
                steps.transaction("reserve", &|conn| write(conn, order, 1).map(|()| 0))?;
                stray_write("between")?;
                steps.call("charge", 500, &|key, cents| {
                    let own = own_key.fetch_add(1, SeqCst).to_string();
                    shop.charge(order, if mistake == "key" { &own } else { key }, cents)
                })?;
                steps.sleep("cool off", DAY)?;
                steps.transaction("confirm", &|conn| {
                    stray_write("inside").and(write(conn, order, 3)).map(|()| 0)
                })?;
                stray_write("after").map(|()| 0)
            })
        };
        Check::new().run(call, || books(db, order)).map_err(|failure| failure.to_string())
    };
    assert_eq!((check(0, "none"), books(db, 0)), (Ok(()), PAID));
    let mistakes = [
        ("between", r#"the code before the step "charge" has an effect"#),
        ("key", r#"the call "charge" had its effect again"#),
        ("inside", r#"writes of the step "confirm" survived a rollback"#),
        ("after", "the code after the last step has an effect"),
    ];
    for (order, (mistake, expected)) in (1..).zip(mistakes) {
        let verdict = check(order, mistake).unwrap_err();
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}
