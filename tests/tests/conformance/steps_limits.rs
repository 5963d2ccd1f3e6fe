//! Runs that hang, grow, keep failing, or no longer fit their code.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use idem_diesel::steps::ParkReason;
use idem_diesel::{Error, ErrorKind, Identity, Operation};

use crate::harness::{Conn, Db, kind, store, until, wait};
use crate::shop::{Failure, PAID, Shop, books, idem, lapse_leases, write};

cases! {
    attempts_that_hang_make_room_for_others: Native,
    an_argument_that_gains_a_default_does_not_park_its_run: Native,
    a_step_that_cannot_be_read_or_recorded_is_parked_at_once: Native,
    progress_starts_the_count_of_attempts_again: Native,
    a_run_that_no_completer_knows_is_overdue: Native,
    a_run_past_its_size_is_parked_at_its_first_attempt: Native,
    steps_in_another_order_name_the_one_that_was_expected: Native,
    arguments_that_are_accepted_read_back: Native,
    the_size_of_a_run_counts_earlier_attempts_and_the_results_of_calls: Native,
    a_run_with_many_steps_goes_on_after_the_last: Native,
}

/// Why the only run is parked.
fn parked(db: &Db) -> (Option<ParkReason>, String) {
    let run = db.connect().list_runs(None, 1).unwrap().remove(0);
    (run.parked(), run.last_error().unwrap_or_default().into())
}

/// Runs one call that gives this result, with a step before and after it. The last one fails.
fn call_with<T: idem_diesel::Storable>(shop: &Shop, result: T) -> Result<(), Error> {
    let operation = Operation::new("checkout").store(&shop.store);
    let identity = Identity::new(&1).stored_argument(&1);
    let stop = || Err(idem_diesel::testing::error(ErrorKind::TimedOut));
    if shop.pool.is_async() {
        return wait(operation.run_steps_async(&shop.pool, identity, async |steps| {
            steps.call("label", 1, async |_, _| Ok(result)).await.and_then(|_| stop())
        }));
    }
    operation.run_steps(&shop.pool, identity, |steps| {
        steps.call("label", 1, |_, _| Ok(result)).and_then(|_| stop())
    })
}

fn attempts_that_hang_make_room_for_others(db: &Db) {
    let shop = Shop { configure: |operation| operation.lease(Duration::from_millis(200)), ..Shop::open(db) };
    (1..=4).for_each(|order| shop.leave_open(order));
    let is_over = Arc::new(AtomicBool::new(false));
    let may_end = is_over.clone();
    let completer = shop.completer_with(move |shop, order, cents| {
        until("the test let it", || order == 4 || may_end.load(SeqCst));
        shop.checkout(order, cents)
    });
    let stop = shop.pool.spawn_completer(completer.concurrency(1));
    until("the last was finished", || books(db, 4) == PAID);
    is_over.store(true, SeqCst);
    stop();
}

fn an_argument_that_gains_a_default_does_not_park_its_run(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    // The new code's fingerprint differs, and the call is still sent as it was recorded.
    assert_eq!(shop.complete(&shop.completer_with(|shop, order, _| shop.checkout(order, 900))), [1, 0, 0]);
    assert_eq!((books(db, 1), shop.checkout(1, 900).map(idem_diesel::Outcome::into_inner)), (PAID, Ok(500)));
}

fn a_step_that_cannot_be_read_or_recorded_is_parked_at_once(db: &Db) {
    let shop = Shop { store: store().max_stored_bytes(20), ..Shop::open(db) };
    assert_eq!(kind(call_with(&shop, 7)), ErrorKind::TimedOut);
    assert_eq!(kind(call_with(&shop, String::new())), ErrorKind::RunParked);
    let (reason, text) = parked(db);
    assert!(reason == Some(ParkReason::StepUndecodable) && text.contains(r#"step "label""#), "{text}");

    db.connect().forget("checkout", &Identity::new(&1)).unwrap();
    assert_eq!(kind(call_with(&shop, "a".repeat(20))), ErrorKind::RunParked);
    let (reason, text) = parked(db);
    assert!(reason == Some(ParkReason::StepUnstorable) && text.contains(r#"step "label""#), "{text}");
    assert!(text.contains("the limit is 20 bytes"), "{text}");
}

fn progress_starts_the_count_of_attempts_again(db: &Db) {
    let (shop, fails) = (Shop::open(db), AtomicBool::new(false));
    let checkout = move |shop: &Shop, order, cents| {
        shop.run(order, cents, |steps| {
            let send = |_: &str, line| if fails.fetch_not(SeqCst) { Ok(line) } else { Err(Failure::Timeout) };
            (0..8).map(|line| steps.call(&format!("line {line}"), line, &send)).sum()
        })
    };
    checkout(&shop, 1, 0).unwrap_err();
    assert_eq!(shop.complete(&shop.completer_with(checkout).max_attempts(2)), [1, 7, 0]);
}

fn a_run_that_no_completer_knows_is_overdue(db: &Db) {
    let shop = Shop::open(db);
    if Db::role().is_some() {
        shop.complete(&shop.completer());
        return;
    }
    Shop { name: "forgotten".into(), ..shop }.leave_open(1);
    let told = || {
        (
            db.connect().runs_status().unwrap().overdue,
            db.run_child("completer").contains(r#""forgotten" are overdue"#),
        )
    };
    assert_eq!(told(), (0, false));
    lapse_leases(db);
    assert_eq!(told(), (1, true));
}

fn a_run_past_its_size_is_parked_at_its_first_attempt(db: &Db) {
    let shop = Shop { store: store().max_stored_bytes(10), ..Shop::open(db) };
    let receipt = shop
        .run(1, 0, |steps| (0..99).map(|line| steps.transaction(&line.to_string(), &|_| Ok(1 << 30))).sum());
    assert_eq!((receipt, db.count("idem_steps")), (idem("RunParked"), 16));
    assert!(parked(db).1.contains("160 bytes in all"));
}

fn steps_in_another_order_name_the_one_that_was_expected(db: &Db) {
    let shop = Shop::open(db);
    let ship = |order: [&str; 3]| {
        shop.run(1, 0, |steps| {
            let step =
                |name| steps.transaction(name, &|_| if name == "c" { Err(Failure::Timeout) } else { Ok(0) });
            order.into_iter().map(step).sum()
        })
    };
    assert_eq!((ship(["b", "a", "c"]), ship(["c", "a", "b"])), (Err(Failure::Timeout), idem("RunParked")));
    let (_, text) = parked(db);
    assert!(text.contains(r#"the step "b" was expected"#) && text.contains("HashMap"), "{text}");
}

fn arguments_that_are_accepted_read_back(db: &Db) {
    let (shop, operation) = (Shop::open(db), Operation::<Result<(), Error>>::new("checkout"));
    let run = |depth| {
        let nested = (0..depth).fold(serde_json::json!(1), |inner, _| serde_json::json!([inner]));
        let reads_back = serde_json::from_str::<(serde_json::Value,)>(&format!("[{nested}]")).is_ok();
        let identity = Identity::new(&depth).stored_argument(&nested);
        let result = if shop.pool.is_async() {
            wait(operation.run_steps_async(&shop.pool, identity, async |_| Ok(())))
        } else {
            operation.run_steps(&shop.pool, identity, |_| Ok(()))
        };
        (reads_back, result.map_err(|error| error.kind()))
    };
    assert_eq!([126, 127].map(run), [(true, Ok(())), (false, Err(ErrorKind::TooDeep))]);
}

fn the_size_of_a_run_counts_earlier_attempts_and_the_results_of_calls(db: &Db) {
    let shop = Shop { store: store().max_stored_bytes(10), ..Shop::open(db) };
    let attempt = |fails_at| {
        shop.run(1, 0, |steps| {
            let call = |line: i64| {
                steps.call(&line.to_string(), 1 << 30, &|_, big| {
                    if line == fails_at { Err(Failure::Timeout) } else { Ok(big) }
                })
            };
            (0..99).map(call).sum()
        })
    };
    assert_eq!([attempt(3), attempt(99)], [Err(Failure::Timeout), idem("RunParked")]);
    assert_eq!(db.count("idem_steps"), 16);
}

fn a_run_with_many_steps_goes_on_after_the_last(db: &Db) {
    let shop = Shop::open(db);
    let attempt = |fails_at| {
        shop.run(1, 0, |steps| {
            let step = |line: i64| {
                let body = |conn: &mut Conn| {
                    if line == fails_at { Err(Failure::Timeout) } else { write(conn, 1, 1).map(|()| 1) }
                };
                steps.transaction(&line.to_string(), &body)
            };
            (0..70).map(step).sum()
        })
    };
    assert_eq!(
        [attempt(32), attempt(66), attempt(99)],
        [Err(Failure::Timeout), Err(Failure::Timeout), Ok(70.into())]
    );
    assert_eq!(db.rows(), 70);
}
