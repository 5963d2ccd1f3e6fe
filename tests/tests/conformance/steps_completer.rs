//! The completer, parking, changes to the code, and the operator's functions.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::steps::{ParkReason, StepKind};

use crate::harness::{Control, Db, PATIENCE, Server, until};
use crate::shop::{
    AnySteps, Books, Failure, PAID, Shop, Step, books, fail_at, idem, lapse_leases, open_rows, write,
};

cases! {
    the_completer_never_starts_a_run,
    parked_and_unknown_runs_do_not_hide_a_stuck_one,
    a_run_that_keeps_failing_backs_off_and_is_parked,
    a_renamed_step_parks_the_run_before_any_effect,
    steps_can_be_renamed_added_and_removed_while_runs_are_open,
    a_call_that_the_provider_has_forgotten_is_not_sent_again,
    a_calls_age_counts_from_its_own_request,
    a_retry_counts_as_an_attempt_only_after_a_crash,
    a_recorded_step_forgives_earlier_crashes: Native,
    an_error_between_steps_is_kept_for_operators: Native,
    an_operator_lists_resumes_and_gives_up,
    spawned_completers_share_the_runs_within_their_concurrency,
    a_completer_does_not_take_a_run_from_itself,
    a_run_goes_alone_after_two_crashes_or_at_its_last_attempt: Native & Sync,
    a_run_that_has_crashed_too_often_is_parked_and_makes_room: Native,
    a_locked_run_is_taken_once_it_is_free: Native & ManyWriters,
    a_completer_needs_no_table_of_wakes_and_reports_a_broken_one: Native,
}

fn reasons(db: &Db) -> Vec<ParkReason> {
    db.connect()
        .list_parked_runs(None, 100)
        .unwrap()
        .iter()
        .filter_map(idem_diesel::steps::Run::parked)
        .collect()
}

fn the_completer_never_starts_a_run(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    assert_eq!(
        shop.complete(&shop.completer_with(|shop, order, cents| shop.checkout(order + 100, cents))),
        [0, 0, 1]
    );
    shop.leave_open(2);
    assert_eq!(shop.complete(&shop.completer_with(|shop, order, _| shop.checkout(-order, 500))), [0, 0, 1]);
    shop.leave_open(3);
    assert_eq!(shop.complete(&shop.completer().resume("checkout", |(_, _): (String, String)| ())), [0, 0, 1]);
    assert_eq!(reasons(db), [ParkReason::ArgumentsChanged; 3]);

    // The run is forgotten once the completer has taken it.
    shop.leave_open(4);
    let forgetful = shop.completer_with(|shop, order, cents| {
        shop.pool.get().conn().forget("checkout", &idem_diesel::Identity::new(&order).scope("shop")).unwrap();
        shop.checkout(order, cents)
    });
    assert_eq!(shop.complete(&forgetful), [0, 1, 0]);
    // SQL of an operator deletes only the key.
    shop.leave_open(5);
    db.sql("DELETE FROM idem_keys WHERE idem_key = '5'");
    assert_eq!(shop.complete(&shop.completer()), [0, 0, 0]);
    shop.leave_open(6);
    let twice = shop.completer_with(|shop, order, cents| {
        shop.checkout(order, cents).and(shop.checkout(order + 100, cents))
    });
    assert_eq!(shop.complete(&twice), [1, 0, 0]);
    let records = db.count("idem_keys WHERE kind IN ('steps', 'value')");
    assert_eq!((db.count("idem_runs"), records, db.rows(), db.count("charges")), (3, 4, 7, 7));
}

fn parked_and_unknown_runs_do_not_hide_a_stuck_one(db: &Db) {
    let shop = Shop::open(db);
    let columns = "id, scope, operation, idem_key, created_at, lease, due_at, called_at, attempts, parked, version, arguments";
    for (offset, operation, due_at, parked) in
        [(0, "checkout", "NULL", "'steps_changed'"), (10_000, "other", "0", "NULL")]
    {
        let values = format!("n + {offset}, '7', '{operation}', n, 0, 1, {due_at}, 0, 0, {parked}, 1, '[]'");
        db.sql(&format!(
            "INSERT INTO idem_runs ({columns}) SELECT {values} FROM {}",
            Server::numbers(10_000)
        ));
    }
    shop.leave_open(1);
    let rows_read = || db.server().is_mysql_like().then(|| shop.pool.get().conn().rows_read());
    let (checkouts, before) = (shop.pool.checkouts(), rows_read());
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
    assert!(shop.pool.checkouts() - checkouts < 15);
    assert!(rows_read().zip(before).is_none_or(|(after, before)| after - before < 1000));
}

fn a_run_that_keeps_failing_backs_off_and_is_parked(db: &Db) {
    let shop = Shop::open(db);
    (0..5).for_each(|_| shop.leave_open(1));
    let failing = shop.completer_with(|shop, order, cents| {
        shop.checkout_with(order, cents, &fail_at("in confirm", Failure::Timeout))
    });
    let failing = failing.max_attempts(3).backoff(Duration::from_secs(3600), Duration::MAX);
    for expected in [[0, 1, 0], [0, 1, 0], [0, 0, 1]] {
        assert_eq!((shop.complete(&failing), shop.complete(&failing)), (expected, [0, 0, 0]));
        // A caller's retry must not cut the pause short.
        shop.checkout_with(1, 500, &fail_at("in confirm", Failure::Timeout)).unwrap_err();
        assert_eq!(shop.complete(&failing), [0, 0, 0]);
        lapse_leases(db);
    }
    assert_eq!((reasons(db), shop.checkout(1, 500)), (vec![ParkReason::TooManyAttempts], idem("RunParked")));

    shop.leave_open(2);
    let panicking = shop.completer_with(|_, _, _| std::panic::resume_unwind(Box::new(())));
    assert_eq!(shop.complete(&panicking.max_attempts(2)), [0, 1, 1]);
}

fn a_renamed_step_parks_the_run_before_any_effect(db: &Db) {
    type Code = fn(&mut dyn AnySteps) -> Step;
    let changed: [Code; 4] = [
        |steps| steps.transaction("hold", &|_| panic!("it must not run")),
        |steps| {
            steps
                .transaction("reserve", &|_| Ok(0))
                .and(steps.call("pay", 500, &|_, _| panic!("it must not run")))
        },
        |steps| steps.transaction("reserve", &|_| Ok(0)),
        |steps| {
            steps.skip("reserve");
            steps.skip("charge");
            Ok(0)
        },
    ];
    let shop = Shop::open(db);
    for (code, order) in changed.into_iter().zip(1..) {
        shop.leave_open(order);
        assert_eq!(shop.run(order, 500, code), idem("RunParked"));
    }
    shop.leave_open(5);
    assert_eq!(
        shop.complete(&shop.completer_with(move |shop, order, cents| shop.run(order, cents, changed[0]))),
        [0, 0, 1]
    );
    assert_eq!(reasons(db), [ParkReason::StepsChanged; 5]);
}

fn steps_can_be_renamed_added_and_removed_while_runs_are_open(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    for order in [1, 2] {
        let receipt = shop.run(order, 500, |steps| {
            steps.skip("reserve");
            if !steps.has_passed("check") {
                steps.transaction("check", &|conn| write(conn, order, 2).map(|()| 0))?;
            }
            let name = if steps.has_recorded("charge") { "charge" } else { "pay" };
            steps.call(name, 500, &|key, cents| shop.charge(order, key, cents))
        });
        assert_eq!(receipt, Ok(Executed(500)));
    }
    assert_eq!(books(db, 1), Books { reserved: 1, charges: 1, ..Books::default() });
    assert_eq!(books(db, 2), Books { released: 1, charges: 1, ..Books::default() });
}

fn a_call_that_the_provider_has_forgotten_is_not_sent_again(db: &Db) {
    let (shop, conn) = (Shop::open(db), &mut *db.connect());
    shop.leave_open(1);
    // After 45 minutes it is sent again, and after 52 it is not.
    db.sql("UPDATE idem_runs SET called_at = called_at - 2700000000");
    shop.leave_open(1);
    db.sql("UPDATE idem_runs SET called_at = called_at - 420000000");
    assert_eq!(
        (shop.complete(&shop.completer()), reasons(db), db.count("charges")),
        ([0, 0, 1], vec![ParkReason::CallExpired], 2)
    );
    let run = conn.list_runs(None, 1).unwrap().remove(0);
    assert_eq!(conn.retry_run(run.id()).unwrap_err().kind(), idem_diesel::ErrorKind::CallExpired);
    assert_eq!((shop.complete(&shop.completer()), db.count("charges")), ([0, 0, 0], 2));
    assert!(conn.resend_run(run.id()).unwrap());
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
}

fn a_calls_age_counts_from_its_own_request(db: &Db) {
    let shop = Shop::open(db);
    shop.checkout_with(1, 500, &fail_at("before charge", Failure::Timeout)).unwrap_err();
    db.sql("UPDATE idem_runs SET called_at = 0");
    shop.leave_open(1);
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
}

fn a_retry_counts_as_an_attempt_only_after_a_crash(db: &Db) {
    let shop = Shop::open(db);
    let state = || {
        let run = shop.pool.get().conn().list_runs(None, 1).unwrap().remove(0);
        (run.attempts(), run.is_running())
    };
    (0..2).for_each(|_| shop.leave_open(1));
    assert_eq!(state(), (0, false));
    db.sql("UPDATE idem_runs SET owner = 7, due_at = 0");
    assert_eq!(state(), (0, false));
    let receipt = shop.checkout_with(1, 500, &|moment| {
        assert!(
            moment != "before the provider"
                || (state() == (1, true) && db.count("idem_runs WHERE attempts = 1") == 1)
        );
        Ok(())
    });
    assert_eq!(receipt, Ok(Executed(500)));
}

fn a_recorded_step_forgives_earlier_crashes(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    db.sql("UPDATE idem_runs SET owner = 7, due_at = 0, attempts = 5");
    let receipt = shop.checkout_with(1, 500, &|moment| {
        let attempts = if moment == "after confirm" { 1 } else { 6 };
        assert!(
            moment == "in confirm" || db.count(&format!("idem_runs WHERE attempts = {attempts}")) == 1,
            "{moment}"
        );
        Ok(())
    });
    assert_eq!(receipt, Ok(Executed(500)));
}

fn an_error_between_steps_is_kept_for_operators(db: &Db) {
    Shop::open(db).checkout_with(1, 500, &fail_at("after charge", Failure::Timeout)).unwrap_err();
    assert_eq!(db.connect().list_runs(None, 1).unwrap()[0].last_error(), Some("Timeout"));
}

fn an_operator_lists_resumes_and_gives_up(db: &Db) {
    let (shop, conn) = (
        Shop { configure: |operation| operation.ttl(Duration::from_secs(60)), ..Shop::open(db) },
        &mut *db.connect(),
    );
    (1..=2).for_each(|order| shop.leave_open(order));
    let failing = shop.completer_with(|shop, order, cents| {
        shop.checkout_with(order, cents, &fail_at("in confirm", Failure::Timeout))
    });
    assert_eq!(shop.complete(&failing.max_attempts(1)), [0, 0, 2]);
    shop.leave_open(3);
    let status = conn.runs_status().unwrap();
    assert_eq!((status.open, status.parked, status.oldest.is_some()), (3, 2, true));

    let mut runs = conn.list_parked_runs(None, 1).unwrap();
    runs.extend(conn.list_parked_runs(Some(runs[0].id()), 10).unwrap());
    runs.sort_by_key(|run| run.key().to_owned());
    let [first, second] = &runs[..] else { panic!("{runs:?}") };
    let steps: Vec<_> =
        first.steps().iter().map(|step| (step.name(), step.kind(), step.json().unwrap())).collect();
    let charge = r#""charge""#;
    assert_eq!(
        steps,
        [
            (r#""reserve""#, StepKind::Value, "0"),
            (charge, StepKind::Request, "500"),
            (charge, StepKind::Value, "500")
        ]
    );
    assert_eq!(
        (first.scope(), first.operation(), first.key(), first.arguments()),
        (r#""shop""#, "checkout", "1", Some("[1,500]"))
    );
    assert_eq!((first.attempts(), first.is_running(), first.last_error()), (1, false, Some("Timeout")));

    assert!(conn.retry_run(&format!(" \"{}\"\n", first.id().to_uppercase())).unwrap());
    assert_eq!([(); 2].map(|()| conn.give_up_run(second.id()).unwrap()), [true, false]);
    assert_eq!((shop.complete(&shop.completer()), conn.retry_run(first.id()).unwrap()), ([2, 0, 0], false));
    assert_eq!((shop.checkout(1, 500), shop.checkout(2, 500)), (Ok(Replayed(500)), idem("RunGivenUp")));
    assert_eq!((open_rows(db), db.count("idem_keys WHERE expires_at IS NULL AND scope <> ''")), (0, 0));
}

fn spawned_completers_share_the_runs_within_their_concurrency(db: &Db) {
    let (shop, finished) = (Shop::open(db), Arc::new(AtomicI64::new(0)));
    (1..=20).for_each(|order| shop.leave_open(order));
    let spawn = |_| {
        let (active, finished) = (AtomicI64::new(0), finished.clone());
        let completer = shop.completer_with(move |shop, order, cents| {
            assert!(active.fetch_add(1, SeqCst) < 2);
            let receipt = shop.checkout(order, cents);
            active.fetch_sub(1, SeqCst);
            receipt
        });
        let count = move |swept: Result<idem_diesel::steps::Completed, _>| {
            _ = finished.fetch_add(swept.unwrap().finished.cast_signed(), SeqCst);
        };
        shop.pool
            .spawn_completer(completer.concurrency(2).interval(Duration::from_millis(20)).on_sweep(count))
    };
    let stops: Vec<_> = (0..3).map(spawn).collect();
    until("all were finished", || finished.load(SeqCst) == 20);
    for stop in stops {
        stop();
    }
    assert_eq!((db.rows(), db.count("charges"), open_rows(db)), (40, 40, 0));
}

fn a_completer_does_not_take_a_run_from_itself(db: &Db) {
    let (shop, (sender, slow_calls)) = (Shop::open(db), std::sync::mpsc::channel());
    shop.leave_open(1);
    let slow = shop.completer_with(move |shop, order, cents| {
        let (go_on, told) = std::sync::mpsc::channel::<()>();
        sender.send(go_on).unwrap();
        told.recv().unwrap_err();
        shop.checkout(order, cents)
    });
    let stop = shop.pool.spawn_completer(slow.interval(Duration::from_millis(5)));
    let first = slow_calls.recv().unwrap();
    lapse_leases(db);
    let checkouts = shop.pool.checkouts();
    until("it had looked again", || shop.pool.checkouts() > checkouts + 5);
    assert!(slow_calls.try_recv().is_err());
    drop(first);
    stop();
    assert_eq!((books(db, 1), open_rows(db)), (PAID, 0));
}

fn a_run_goes_alone_after_two_crashes_or_at_its_last_attempt(db: &Db) {
    let shop = Shop::open(db);
    // Its place among three that are due, its owner and attempts, the completer's limit, and whether it goes alone.
    for (place, owner, attempts, max_attempts, is_alone) in [
        (0, "7", 2, 20, true),
        (1, "7", 2, 20, true),
        (1, "7", 1, 2, true),
        (1, "7", 1, 3, false),
        (1, "NULL", 5, 20, false),
    ] {
        db.connect().erase_scope("shop").unwrap();
        for order in 0..3 {
            shop.leave_open(order);
            db.sql(&format!("UPDATE idem_runs SET due_at = {order} WHERE idem_key = '{order}'"));
        }
        db.sql(&format!(
            "UPDATE idem_runs SET owner = {owner}, attempts = {attempts} WHERE idem_key = '{place}'"
        ));
        let events = Arc::new(Mutex::new(Vec::new()));
        let noted = events.clone();
        let completer = shop.completer_with(move |shop, order, cents| {
            noted.lock().unwrap().push(order);
            until("all had begun", || is_alone || noted.lock().unwrap().len() >= 3);
            let receipt = shop.checkout(order, cents);
            // Time for another run to begin, if the completer would let it.
            std::thread::sleep(Duration::from_millis(if is_alone { 200 } else { 0 }));
            noted.lock().unwrap().push(order);
            receipt
        });
        assert_eq!(shop.complete(&completer.max_attempts(max_attempts)), [3, 0, 0]);
        let own = 2 * usize::try_from(place).unwrap();
        assert!(!is_alone || events.lock().unwrap()[own..own + 2] == [place; 2], "{events:?}");
    }
}

fn a_run_that_has_crashed_too_often_is_parked_and_makes_room(db: &Db) {
    let shop = Shop::open(db);
    (1..=9).for_each(|order| shop.leave_open(order));
    db.sql("UPDATE idem_runs SET owner = 7, attempts = 20, due_at = 0 WHERE idem_key <> '9'");
    assert_eq!(shop.complete(&shop.completer().concurrency(1).interval(10 * PATIENCE)), [1, 0, 8]);
    assert_eq!((reasons(db), db.count("charges")), (vec![ParkReason::TooManyAttempts; 8], 10));
}

fn a_locked_run_is_taken_once_it_is_free(db: &Db) {
    let shop = Shop::open(db);
    let retry = &mut *db.connect();
    shop.leave_open(1);
    retry.step(Control::Begin);
    retry.sql("UPDATE idem_runs SET attempts = 1");
    let checkouts = shop.pool.checkouts();
    let stop = shop.pool.spawn_completer(shop.completer().interval(10 * PATIENCE));
    until("it had looked again", || shop.pool.checkouts() > checkouts + 4);
    retry.step(Control::Rollback);
    until("it was finished", || books(db, 1) == PAID);
    stop();
}

fn a_completer_needs_no_table_of_wakes_and_reports_a_broken_one(db: &Db) {
    let shop = Shop::open(db);
    db.sql("DROP TABLE idem_wakes");
    shop.leave_open(1);
    assert_eq!(shop.complete(&shop.completer()), [1, 0, 0]);
    db.sql("CREATE TABLE idem_wakes (other BIGINT)");
    shop.leave_open(2);
    assert_eq!((shop.pool.complete(&shop.completer()).is_err(), books(db, 2)), (true, PAID));
}
