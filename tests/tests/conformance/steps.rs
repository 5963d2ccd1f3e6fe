//! A function in steps, as its callers see it.

use std::cell::Cell;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::{AsyncSteps, Error, ErrorKind, Identity, Operation, Steps, idempotent};

use crate::harness::{AnyPool, Control, Db, PATIENCE, Pooled, RUNTIME, kind, spawn, store, until, wait};
use crate::shop::{
    Books, Failure, MOMENTS, PAID, Shop, books, fail_at, idem, lapse_leases, open_rows, write,
};

cases! {
    a_finished_run_leaves_an_ordinary_record,
    a_retry_goes_on_from_wherever_the_run_failed,
    a_timed_out_charge_is_neither_compensated_nor_changed,
    a_final_error_is_recorded_and_compensated_once,
    a_failed_transaction_keeps_its_writes_as_on_error_says,
    a_run_that_recorded_nothing_frees_its_key,
    a_function_that_takes_no_step_is_recorded,
    a_record_that_names_another_keys_run_is_an_error,
    the_tables_are_checked,
    a_swallowed_error_stops_every_later_step,
    a_call_sends_its_first_request_under_its_downstream_key,
    mistakes_are_named,
    a_first_step_that_has_lost_its_record_commits_nothing,
    a_request_that_cannot_be_recorded_is_not_sent_and_names_the_cause,
    each_commit_renews_the_lease,
    a_panic_gives_the_lease_up_at_once,
    a_hooks_panic_reaches_the_caller_and_its_step_stays,
    a_dropped_future_gives_the_lease_up_at_once: Async,
    a_call_that_passes_its_timeout_stays_open: Async,
    duplicates_hear_in_flight_or_wait,
    racing_duplicates_run_each_step_once,
    fifty_calls_overlap_on_a_pool_of_ten,
    forgetting_and_erasing_leave_no_part_of_a_run,
    the_attribute_runs_and_resumes,
}

fn identity(order: i64) -> Identity {
    Identity::new(&order).scope("shop")
}

fn a_finished_run_leaves_an_ordinary_record(db: &Db) {
    let mut shop = Shop::open(db);
    shop.configure = |operation| operation.ttl(Duration::from_secs(3600));
    shop.leave_open(1);
    assert_eq!(db.count("idem_keys WHERE kind = 'steps' AND expires_at IS NULL"), 1);
    assert_eq!(shop.checkout(1, 500), Ok(Executed(500)));
    assert_eq!(shop.run(1, 500, |_| panic!("a replay runs nothing")), Ok(Replayed(500)));
    assert_eq!(
        (books(db, 1), open_rows(db), db.count("idem_keys WHERE expires_at IS NOT NULL")),
        (PAID, 0, 1)
    );

    let conn = &mut *db.connect();
    let plain = db.call(conn, &Operation::new("checkout"), identity(1).argument(&1).argument(&500));
    assert_eq!(plain.unwrap(), Replayed(500));
    db.expire_all();
    assert_eq!((shop.checkout(1, 500), books(db, 1).confirmed), (Ok(Executed(500)), 2));
}

fn a_retry_goes_on_from_wherever_the_run_failed(db: &Db) {
    let shop = Shop::open(db);
    for (moment, order) in MOMENTS.into_iter().zip(1..) {
        assert!(shop.checkout_with(order, 500, &fail_at(moment, Failure::Timeout)).is_err(), "{moment}");
        assert_eq!((shop.checkout(order, 500), books(db, order)), (Ok(Executed(500)), PAID), "{moment}");
        // Once a call has its result, it is never sent again.
        let sends = db.count(&format!("charges WHERE order_id = {order}"));
        assert_eq!(sends, 1 + i64::from(moment == "after the provider"), "{moment}");
    }
    assert_eq!(open_rows(db), 0);
}

fn a_timed_out_charge_is_neither_compensated_nor_changed(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    assert_eq!(books(db, 1), Books { confirmed: 0, ..PAID });
    assert_eq!(shop.checkout(1, 900), idem("Mismatch"));
    assert_eq!(shop.complete(&shop.completer()), [1, 0, 0]);
    assert_eq!((shop.checkout(1, 500), books(db, 1), open_rows(db)), (Ok(Replayed(500)), PAID, 0));
}

fn a_final_error_is_recorded_and_compensated_once(db: &Db) {
    let shop = Shop::open(db);
    assert_eq!(shop.checkout_with(1, -5, &fail_at("in release", Failure::Timeout)), Err(Failure::Timeout));
    let unreachable = |moment: &str| {
        assert_ne!(moment, "before the provider");
        Ok(())
    };
    assert_eq!(shop.checkout_with(1, -5, &unreachable), Err(Failure::Declined));
    assert_eq!(shop.run(1, -5, |_| panic!("a replay runs nothing")), Err(Failure::Declined));
    assert_eq!((books(db, 1), open_rows(db)), (Books { reserved: 1, released: 1, ..Books::default() }, 0));
}

fn a_failed_transaction_keeps_its_writes_as_on_error_says(db: &Db) {
    let shop = Shop::open(db);
    for (order, failure, kept) in [(1, Failure::Declined, 0), (2, Failure::Noted, 1)] {
        for end in [Err(Failure::Timeout), Ok(7)] {
            let receipt = shop.run(order, 0, |steps| {
                for (name, what) in [("first", 1), ("later", 3)] {
                    let step =
                        steps.transaction(name, &|conn| write(conn, order, what).and(Err(failure.clone())));
                    assert_eq!(step, Err(failure.clone()));
                }
                end.clone()
            });
            assert_eq!(receipt, end.map(Executed));
        }
        assert_eq!(books(db, order), Books { reserved: kept, confirmed: kept, ..Books::default() });
    }
}

fn a_run_that_recorded_nothing_frees_its_key(db: &Db) {
    let shop = Shop::open(db);
    assert_eq!(shop.checkout_with(1, 500, &fail_at("in reserve", Failure::Timeout)), Err(Failure::Timeout));
    assert_eq!((db.records(), open_rows(db), db.rows()), (0, 0, 0));
    assert_eq!(shop.checkout(1, 900), Ok(Executed(900)));

    assert_eq!(shop.run(2, 0, |_| Err(Failure::Declined)), Err(Failure::Declined));
    assert_eq!(shop.run(2, 0, |_| Ok(7)), Err(Failure::Declined));
}

fn a_function_that_takes_no_step_is_recorded(db: &Db) {
    let shop = Shop::open(db);
    assert_eq!([7, 8].map(|value| shop.run(1, 0, |_| Ok(value))), [Ok(Executed(7)), Ok(Replayed(7))]);
    assert_eq!((db.records(), open_rows(db)), (1, 0));
}

fn a_record_that_names_another_keys_run_is_an_error(db: &Db) {
    let shop = Shop::open(db);
    shop.leave_open(1);
    db.sql("UPDATE idem_runs SET idem_key = '2'");
    assert_eq!((shop.checkout(1, 500), db.count("charges")), (idem("RecordAltered"), 1));
}

fn the_tables_are_checked(db: &Db) {
    let conn = &mut *db.connect();
    assert_eq!(kind(conn.check_steps()), ErrorKind::NotInstalled);
    conn.install_steps().unwrap();
    conn.check_steps().unwrap();
}

fn a_swallowed_error_stops_every_later_step(db: &Db) {
    let shop = Shop::open(db);
    for (order, end) in [(1, Ok(7)), (2, Err(Failure::Declined))] {
        let receipt = shop.run(order, 500, |steps| {
            assert_eq!(steps.call("charge", 500, &|_, _| Err(Failure::Timeout)), Err(Failure::Timeout));
            assert_eq!(steps.transaction("next", &|_| panic!("it must not run")), idem("StepFailed"));
            assert_eq!(steps.call("refund", 500, &|_, _| panic!("it must not run")), idem("StepFailed"));
            end
        });
        assert_eq!(receipt, idem("StepFailed"));
    }
    let runs = db.connect().list_runs(None, 10).unwrap();
    assert_eq!(runs.iter().map(|run| run.last_error()).collect::<Vec<_>>(), [Some("Timeout"); 2]);

    // A failed statement that the body swallows must not leave a step recorded without its writes.
    let receipt = shop.run(3, 0, |steps| {
        steps.transaction("first", &|_| Ok(0))?;
        steps.transaction("second", &|conn| {
            write(conn, 3, 1).map(|()| conn.execute("SELECT nothing_here").map_or(0, |()| 1))
        })
    });
    assert_eq!(receipt.is_ok(), books(db, 3).reserved == 1, "{receipt:?}");
}

fn a_call_sends_its_first_request_under_its_downstream_key(db: &Db) {
    let (shop, sent) = (Shop::open(db), Mutex::new(Vec::new()));
    for now in [100, 200] {
        let send = |key: &str, request| {
            sent.lock().unwrap().push((key.to_owned(), request));
            Err(Failure::Timeout)
        };
        assert_eq!(shop.run(1, 0, |steps| steps.call("charge", now, &send)), Err(Failure::Timeout));
    }
    let conn = &mut *db.connect();
    conn.erase_scope("shop").unwrap();
    let key: Result<String, Error> =
        conn.run(&Operation::new("checkout"), identity(1), |_, call| Ok(call.downstream_key("charge")));
    let key = key.unwrap();
    assert_eq!(*sent.lock().unwrap(), [(key.clone(), 100), (key, 100)]);
}

fn mistakes_are_named(db: &Db) {
    let shop = Shop::on(db, AnyPool::new(db, 1));
    let twice =
        shop.run(1, 0, |steps| steps.transaction("a", &|_| Ok(0)).and(steps.transaction("a", &|_| Ok(0))));
    assert_eq!(twice, idem("StepRepeated"));
    assert_eq!(shop.run(2, 0, |steps| steps.transaction("", &|_| Ok(0)).or(Ok(0))), idem("EmptyKey"));

    let small = Shop::clone(&shop);
    let small = Shop { store: store().max_stored_bytes(8), ..small };
    assert_eq!(
        small.run(3, 0, |steps| steps.transaction("a", &|conn| write(conn, 3, 1).map(|()| i64::MAX))),
        idem("ResponseTooLarge")
    );
    assert_eq!((small.run(3, i64::MAX, |_| Ok(0)), db.rows()), (idem("RequestTooLarge"), 0));

    let (operation, unstored) = (Operation::<Result<(), Error>>::new("checkout"), identity(4).argument(&4));
    let refused = if shop.pool.is_async() {
        wait(operation.run_steps_async(&shop.pool, unstored, async |_| Ok(())))
    } else {
        operation.run_steps(&shop.pool, unstored, |_| Ok(()))
    };
    assert_eq!(kind(refused), ErrorKind::ArgumentsNotStored);

    shop.pool.get().conn().step(Control::Begin);
    assert_eq!(shop.checkout(5, 500), idem("StepsInTransaction"));
    shop.pool.get().conn().step(Control::Rollback);

    shop.pool.get().conn().step(Control::BeginTest);
    let in_test = || {
        shop.run(6, 0, |steps| {
            steps
                .transaction("a", &|conn| write(conn, 6, 1).map(|()| 7))
                .and(steps.call("b", 7, &|_, n| Ok(n)))
        })
    };
    assert_eq!((in_test(), in_test(), db.rows()), (Ok(Executed(7)), Ok(Replayed(7)), 0));
}

fn a_first_step_that_has_lost_its_record_commits_nothing(db: &Db) {
    let shop = Shop::open(db);
    for loss in ["DELETE FROM idem_keys", "UPDATE idem_keys SET kind = 'done'"] {
        let receipt = shop.run(7, 500, |steps| {
            steps.transaction("reserve", &|conn| {
                conn.sql(loss);
                write(conn, 7, 1).map(|()| 0)
            })
        });
        let expected = (idem("TransactionLost"), Books::default(), 0);
        assert_eq!((receipt, books(db, 7), open_rows(db)), expected, "{loss}");
    }
}

fn a_request_that_cannot_be_recorded_is_not_sent_and_names_the_cause(db: &Db) {
    let (shop, is_sent) = (Shop::open(db), AtomicBool::new(false));
    db.sql("CREATE UNIQUE INDEX only_one_step ON idem_steps (run_id)");
    let receipt = shop.run(7, 500, |steps| {
        steps.transaction("reserve", &|conn| write(conn, 7, 1).map(|()| 0))?;
        steps.call("charge", 500, &|_, _| Ok(is_sent.swap(true, Relaxed).into()))
    });
    assert_eq!((receipt, is_sent.into_inner()), (idem("Database"), false));
    assert_eq!((db.rows(), db.count("idem_runs WHERE owner IS NULL")), (1, 1));
}

fn each_commit_renews_the_lease(db: &Db) {
    let shop = Shop::open(db);
    let is_renewed = || db.count("idem_runs WHERE due_at >= created_at + lease") == 1;
    let receipt = shop.run(7, 500, |steps| {
        steps.transaction("reserve", &|_| Ok(0))?;
        // The lease has lapsed, or 2% of it has passed.
        for (step, due_at) in [("lapsed", "0"), ("aged", "created_at + lease - lease / 50")] {
            assert!(is_renewed(), "before {step}");
            db.sql(&format!("UPDATE idem_runs SET due_at = {due_at}"));
            steps.transaction(step, &|_| Ok(0))?;
        }
        assert!(is_renewed());
        lapse_leases(db);
        steps.call("charge", 500, &|_, _| Ok(is_renewed().into()))
    });
    assert_eq!(receipt, Ok(Executed(1)));
}

fn a_panic_gives_the_lease_up_at_once(db: &Db) {
    let shop = Shop::open(db);
    for (order, moment) in [(1, "after the provider"), (2, "in confirm")] {
        let mishap = |now: &str| if now == moment { std::panic::resume_unwind(Box::new(())) } else { Ok(()) };
        catch_unwind(AssertUnwindSafe(|| shop.checkout_with(order, 500, &mishap))).unwrap_err();
        until("the lease was given up", || db.count("idem_runs WHERE owner IS NULL") == 1);
        assert_eq!((shop.checkout(order, 500), books(db, order)), (Ok(Executed(500)), PAID));
    }
    assert_eq!(db.count("charges WHERE order_id = 2"), 1, "the release saves the call's result");
}

fn a_hooks_panic_reaches_the_caller_and_its_step_stays(db: &Db) {
    let shop = Shop::open(db);
    for (moment, order) in [("in reserve", 1), ("in confirm", 2)] {
        let later_hooks = Arc::new(AtomicBool::new(false));
        let leave_hooks = |now: &str| {
            if now == moment {
                let later_hooks = Arc::clone(&later_hooks);
                idem_diesel::after_commit(|| panic!("no mail"));
                idem_diesel::after_commit(move || later_hooks.store(true, Relaxed));
            }
            Ok(())
        };
        let panic = catch_unwind(AssertUnwindSafe(|| shop.checkout_with(order, 500, &leave_hooks)));
        assert_eq!((panic.unwrap_err().downcast_ref(), later_hooks.load(Relaxed)), (Some(&"no mail"), true));
        until("the lease was given up", || db.count("idem_runs WHERE owner IS NULL") == 1);
        assert_eq!(
            (shop.checkout_with(order, 500, &leave_hooks), books(db, order)),
            (Ok(Executed(500)), PAID)
        );
    }
}

fn a_dropped_future_gives_the_lease_up_at_once(db: &Db) {
    let (shop, operation) = (Shop::open(db), Operation::<Result<i64, Error>>::new("checkout"));
    let (started, has_started) = tokio::sync::oneshot::channel();
    let run = operation.run_steps_async(&shop.pool, identity(1).stored_argument(&1), async |steps| {
        let send = async |_: &str, _| {
            started.send(()).unwrap();
            pending().await
        };
        steps.call("charge", 500, send).await
    });
    wait(futures_util::future::select(Box::pin(run), has_started));
    until("the lease was given up", || db.count("idem_runs WHERE owner IS NULL") == 1);
}

fn a_call_that_passes_its_timeout_stays_open(db: &Db) {
    let shop = Shop::open(db);
    shop.pool.get();
    let operation = Operation::<Result<i64, Error>>::new("checkout").timeout(Duration::from_millis(50));
    let run = operation.run_steps_async(&shop.pool, identity(1).stored_argument(&1), async |steps| {
        steps.call("charge", 500, async |_, _| pending::<Result<i64, _>>().await).await.or(Ok(0))
    });
    assert_eq!((kind(wait(run)), db.count("idem_runs WHERE owner IS NULL")), (ErrorKind::TimedOut, 1));
}

fn duplicates_hear_in_flight_or_wait(db: &Db) {
    let shop = &Shop::open(db);
    let patient = &Shop { configure: |operation| operation.wait(PATIENCE), ..shop.clone() };
    thread::scope(|scope| {
        let waiter = Cell::new(None);
        let first = shop.checkout_with(1, 500, &|moment| {
            if moment == "after the provider" {
                assert_eq!(
                    (shop.checkout(1, 500), shop.checkout(1, 900)),
                    (idem("InFlight"), idem("Mismatch"))
                );
                let plain = db.call(
                    &mut *db.connect(),
                    &Operation::new("checkout"),
                    identity(1).argument(&1).argument(&500),
                );
                assert_eq!(kind(plain), ErrorKind::InFlight);
                let before = shop.pool.checkouts();
                waiter.set(Some(spawn(scope, || patient.checkout(1, 500))));
                until("the duplicate waited", || shop.pool.checkouts() > before + 4);
            }
            Ok(())
        });
        assert_eq!((first, waiter.take().unwrap().join().unwrap()), (Ok(Executed(500)), Ok(Replayed(500))));
    });
    assert_eq!(books(db, 1), PAID);
}

fn racing_duplicates_run_each_step_once(db: &Db) {
    let shop = &Shop { configure: |operation| operation.wait(PATIENCE), ..Shop::open(db) };
    for order in 1..=5 {
        // All have found no run before any claims. Every second one fails halfway, for another to take over.
        let start = &Barrier::new(6);
        let racer = |index| {
            shop.checkout_with(order, 500, &|moment| match moment {
                "before reserve" => Ok(_ = start.wait()),
                "after charge" if index % 2 == 0 => Err(Failure::Timeout),
                _ => Ok(()),
            })
        };
        let receipts: Vec<_> = thread::scope(|scope| {
            let racers: Vec<_> = (0..6).map(|index| spawn(scope, move || racer(index))).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        let count = |wanted| receipts.iter().filter(|receipt| **receipt == wanted).count();
        assert_eq!(
            (count(Ok(Executed(500))), count(Ok(Replayed(500))) + count(Err(Failure::Timeout))),
            (1, 5),
            "{receipts:?}"
        );
        assert_eq!((books(db, order), db.count("charges")), (PAID, order));
    }
}

fn fifty_calls_overlap_on_a_pool_of_ten(db: &Db) {
    let (shop, at_provider) = (&Shop::open(db), &Barrier::new(51));
    thread::scope(|scope| {
        for order in 0..50 {
            let mishap = move |moment: &str| {
                Ok((0..2).filter(|_| moment == "before the provider").for_each(|_| _ = at_provider.wait()))
            };
            spawn(scope, move || assert_eq!(shop.checkout_with(order, 500, &mishap), Ok(Executed(500))));
        }
        at_provider.wait();
        let mut every_connection: Vec<_> = (0..10).map(|_| shop.pool.get()).collect();
        assert_eq!(every_connection[0].conn().number("SELECT count(*) AS n FROM effects"), 50);
        drop(every_connection);
        at_provider.wait();
    });
    assert_eq!((db.rows(), db.count("charges"), open_rows(db)), (100, 50, 0));
}

fn forgetting_and_erasing_leave_no_part_of_a_run(db: &Db) {
    let (shop, conn) = (Shop::open(db), &mut *db.connect());
    (1..=3).for_each(|order| shop.leave_open(order));
    shop.checkout(4, 500).unwrap();
    assert_eq!(conn.purge(10).unwrap(), 0);
    assert!(conn.forget("checkout", &identity(1)).unwrap());
    assert_eq!((db.count("idem_runs"), db.count("idem_steps")), (2, 4));
    assert_eq!((conn.erase_scope("shop").unwrap(), open_rows(db), db.records()), (3, 0, 0));

    let forget = |moment: &str| {
        let _: () =
            assert!(moment != "after charge" || db.connect().forget("checkout", &identity(5)).unwrap());
        Ok(())
    };
    assert_eq!(
        (shop.checkout_with(5, 500, &forget), books(db, 5).confirmed, open_rows(db)),
        (idem("RunLost"), 0, 0)
    );
}

#[derive(Clone)]
struct App {
    pool: AnyPool,
    is_down: bool,
}

impl App {
    fn provider(&self, cents: i64) -> Result<i64, Failure> {
        if self.is_down { Err(Failure::Timeout) } else { Ok(cents) }
    }
}

#[idempotent(key = order, scope = (), name = "ship", pool = app.pool, steps = steps, lease = "10s", downstream_ttl = "1h")]
fn ship(
    app: &App,
    order: i64,
    note: Option<&str>,
    steps: &mut Steps<'_, Pooled, Failure>,
) -> Result<i64, Failure> {
    steps.transaction(("line", note.is_some()), |conn| write(conn.conn(), order, 1))?;
    steps.call("label", 500, |_, cents| app.provider(cents))
}

#[idempotent(key = order, scope = (), name = "ship", pool = app.pool, steps = steps)]
async fn ship_async(
    app: &App,
    order: i64,
    note: Option<&str>,
    steps: &mut AsyncSteps<'_, Pooled, Failure>,
) -> Result<i64, Failure> {
    let insert = format!("INSERT INTO effects VALUES ({order}1)");
    steps
        .transaction(("line", note.is_some()), async |conn| {
            Ok(conn.conn().send(&insert).await.map_err(Error::from)?)
        })
        .await?;
    steps.call("label", 500, async |_, cents| app.provider(cents)).await
}

fn the_attribute_runs_and_resumes(db: &Db) {
    let shop = Shop::open(db);
    let (down, app) =
        (App { pool: shop.pool.clone(), is_down: true }, App { pool: shop.pool.clone(), is_down: false });
    let completer = if shop.pool.is_async() {
        assert_eq!(
            wait(RUNTIME.spawn(async move { ship_async(&down, 1, None).await })).unwrap(),
            Err(Failure::Timeout)
        );
        let resume =
            async move |(order, note): (i64, Option<String>)| ship_async(&app, order, note.as_deref()).await;
        idem_diesel::Completer::new().resume_async("ship", resume)
    } else {
        assert_eq!(ship(&down, 1, None), Err(Failure::Timeout));
        idem_diesel::Completer::new()
            .resume("ship", move |(order, note): (i64, Option<String>)| ship(&app, order, note.as_deref()))
    };
    assert_eq!(db.connect().list_runs(None, 1).unwrap()[0].arguments(), Some("[1,null]"));
    // As if the run were from before the function had its second argument.
    db.sql("UPDATE idem_runs SET arguments = '[1]'");
    assert_eq!((shop.complete(&completer), books(db, 1).reserved), ([1, 0, 0], 1));
}
