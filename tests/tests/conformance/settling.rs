//! What an operator does with runs and messages, and how they are listed and counted.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use idem_diesel::Outcome::{Executed, Replayed};
use idem_diesel::steps::{ParkReason, Run, StepKind};
use idem_diesel::{Delivery, ErrorKind, Identity, Keyring, Message, Relay, State, Undelivered};
use serde_json::json;

use crate::broker::{Broker, pending};
use crate::harness::{Conn, Control, Db, Server, kind, store};
use crate::shop::{Books, Failure, PAID, Shop, books, fail_at, idem, open_rows};

cases! {
    a_resolved_call_is_not_sent_again,
    a_call_resolved_with_an_error_compensates: Native,
    an_answer_that_does_not_decode_can_be_replaced: Native,
    a_running_run_is_refused_and_an_unknown_one_is_told: Native,
    an_executor_that_wakes_after_a_resolve_commits_nothing: Native,
    a_run_that_is_given_up_keeps_its_steps_as_long_as_its_record,
    a_finished_run_keeps_its_steps_only_under_store_request,
    steps_past_the_limit_keep_only_their_names: Native,
    a_store_without_the_secret_says_so_and_settles_nothing: Native,
    only_a_call_can_get_another_answer: Native,
    a_message_that_pauses_says_until_when: Native,
    runs_are_listed_and_counted_by_state,
    large_tables_are_paged_and_counted_at_a_bounded_cost: Native,
    messages_are_listed_and_counted_by_state,
    a_destinations_messages_are_retried_or_discarded_together: Native,
}

pub fn only_run(db: &Db) -> Run {
    let mut runs = db.connect().list_runs(None, 2).unwrap();
    assert_eq!(runs.len(), 1);
    runs.remove(0)
}

/// Leaves a run whose charge was made, and whose key the provider may have forgotten.
pub fn park_as_expired(db: &Db, shop: &Shop, order: i64) {
    shop.leave_open(order);
    db.sql("UPDATE idem_runs SET called_at = 0");
    assert_eq!(shop.complete(&shop.completer()), [0, 0, 1]);
}

fn a_resolved_call_is_not_sent_again(db: &Db) {
    let shop = Shop::open(db);
    // The key was used before, which changes its downstream keys.
    shop.leave_open(1);
    db.connect().forget("checkout", &Identity::new(&1).scope("shop")).unwrap();
    db.sql("DELETE FROM charges; DELETE FROM effects");
    park_as_expired(db, &shop, 1);
    let run = only_run(db);
    assert_eq!(db.count(&format!("charges WHERE charge_key = '{}'", run.downstream_key().unwrap())), 1);

    assert!(db.connect().resolve_run(run.id(), &json!(499)).unwrap());
    assert_eq!(kind(db.connect().resolve_run(run.id(), &json!(1))), ErrorKind::NoOpenCall);
    assert_eq!((shop.complete(&shop.completer()), books(db, 1)), ([1, 0, 0], PAID));
    assert_eq!((shop.checkout(1, 500), db.count("charges"), open_rows(db)), (Ok(Replayed(499)), 1, 0));
}

fn a_call_resolved_with_an_error_compensates(db: &Db) {
    let shop = Shop::open(db);
    park_as_expired(db, &shop, 1);
    assert!(db.connect().resolve_run_with_error(only_run(db).id(), &json!("Declined")).unwrap());
    assert_eq!(shop.checkout(1, 500), Err(Failure::Declined));
    assert_eq!(books(db, 1), Books { reserved: 1, released: 1, confirmed: 0, charges: 1 });
    assert_eq!(open_rows(db), 0);
}

fn an_answer_that_does_not_decode_can_be_replaced(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    shop.leave_open(1);
    let id = only_run(db).id().to_owned();
    assert_eq!(kind(conn.resolve_run(&id, &json!("x".repeat(5 << 20)))), ErrorKind::ResponseTooLarge);
    conn.resolve_run(&id, &json!("five hundred")).unwrap();
    assert_eq!(shop.complete(&shop.completer()), [0, 0, 1]);
    conn.resolve_run_with_error(&id, &json!("NoSuchError")).unwrap();
    assert_eq!(shop.complete(&shop.completer()), [0, 0, 1]);
    assert_eq!(only_run(db).parked(), Some(ParkReason::StepUndecodable));

    conn.resolve_run(&id, &json!(500)).unwrap();
    assert_eq!((shop.checkout(1, 500), books(db, 1), db.count("charges")), (Ok(Executed(500)), PAID, 1));
}

fn a_running_run_is_refused_and_an_unknown_one_is_told(db: &Db) {
    let shop = Shop::open(db);
    let settle = |id: &str| {
        let conn = &mut *db.connect();
        let results =
            [conn.retry_run(id), conn.resend_run(id), conn.resolve_run(id, &json!(1)), conn.give_up_run(id)];
        results.map(|result| result.map_err(|error| error.kind()))
    };
    let receipt = shop.checkout_with(1, 500, &|moment| {
        if moment == "after the provider" {
            assert_eq!(settle(only_run(db).id()), [Err(ErrorKind::RunRunning); 4]);
            for unknown in ["", "0123", "\0'%é"] {
                assert_eq!(settle(unknown), [Ok(false); 4]);
                assert!(db.connect().lookup_run(unknown).unwrap().is_none());
            }
        }
        Ok(())
    });
    assert_eq!((receipt, books(db, 1)), (Ok(Executed(500)), PAID));
}

fn an_executor_that_wakes_after_a_resolve_commits_nothing(db: &Db) {
    let shop = Shop::open(db);
    let receipt = shop.checkout_with(1, 500, &|moment| {
        if moment == "after the provider" {
            db.sql("UPDATE idem_runs SET due_at = 0");
            assert!(db.connect().resolve_run(only_run(db).id(), &json!(499)).unwrap());
        }
        Ok(())
    });
    assert_eq!((receipt, books(db, 1).confirmed), (idem("RunLost"), 0));
    assert_eq!((shop.checkout(1, 500), books(db, 1)), (Ok(Executed(499)), PAID));
}

pub fn kept_steps(conn: &mut Conn, order: i64) -> Vec<(String, StepKind, Option<String>)> {
    let record = conn.lookup("checkout", &Identity::new(&order).scope("shop")).unwrap().unwrap();
    record
        .steps()
        .iter()
        .map(|step| (step.name().into(), step.kind(), step.json().map(String::from)))
        .collect()
}

fn a_run_that_is_given_up_keeps_its_steps_as_long_as_its_record(db: &Db) {
    let shop = Shop { configure: |operation| operation.ttl(Duration::from_secs(600)), ..Shop::open(db) };
    let with_request = Shop { configure: |operation| operation.store_request(), ..shop.clone() };
    let conn = &mut *db.connect();
    for (shop, order, request) in [(&shop, 1, None), (&with_request, 2, Some("[2,500]"))] {
        shop.leave_open(order);
        assert!(conn.give_up_run(only_run(db).id()).unwrap());
        let expected = [
            (r#""reserve""#.into(), StepKind::Value, Some("0".into())),
            (r#""charge""#.into(), StepKind::Request, Some("500".into())),
        ];
        assert_eq!(kept_steps(conn, order), expected);
        assert_eq!(conn.find(&order.to_string(), 1).unwrap()[0].request(), request);
        assert_eq!(
            (shop.checkout(order, 500), shop.checkout(order, 1)),
            (idem("RunGivenUp"), idem("Mismatch"))
        );
    }
    db.expire_all();
    conn.purge(10).unwrap();
    assert_eq!((open_rows(db), db.count("idem_keys WHERE request IS NOT NULL")), (0, 0));
}

fn a_finished_run_keeps_its_steps_only_under_store_request(db: &Db) {
    let plain = Shop::open(db);
    let shop = Shop { configure: |operation| operation.store_request(), ..plain.clone() };
    let conn = &mut *db.connect();
    plain.checkout(1, 500).unwrap();
    assert_eq!(kept_steps(conn, 1), []);

    shop.leave_open(2);
    assert_eq!((shop.complete(&shop.completer()), shop.checkout(2, 500)), ([1, 0, 0], Ok(Replayed(500))));
    let kinds: Vec<_> = kept_steps(conn, 2).into_iter().map(|(_, kind, _)| kind).collect();
    assert_eq!(kinds, [StepKind::Value, StepKind::Request, StepKind::Value, StepKind::Value]);
    assert_eq!(conn.find("2", 1).unwrap()[0].request(), Some("[2,500]"));

    // The result of a call at the very end is in no commit but the last.
    shop.run(3, 500, |steps| steps.call("tab\t", 1, &|_, _| Ok(2))).unwrap();
    assert_eq!(kept_steps(conn, 3)[1], (r#""tab\u0009""#.into(), StepKind::Value, Some("2".into())));

    assert_eq!(conn.erase_scope("shop").unwrap(), 3);
    assert_eq!((open_rows(db), db.count("idem_keys WHERE request IS NOT NULL")), (0, 0));
}

fn steps_past_the_limit_keep_only_their_names(db: &Db) {
    let store = store().max_stored_bytes(20);
    let shop = Shop { store, configure: |operation| operation.store_request(), ..Shop::open(db) };
    shop.run(1, 500, |steps| steps.call("charge", i64::MAX, &|_, _| Ok(22))).unwrap();
    let jsons: Vec<_> = kept_steps(&mut *db.connect(), 1).into_iter().map(|(_, _, json)| json).collect();
    assert_eq!(jsons, [Some(i64::MAX.to_string()), None]);
}

/// The counts of each state, in the order of `State::ALL`.
fn counts(conn: &mut Conn, subject: &str) -> Vec<u64> {
    let counts = conn.summary(1000).unwrap().into_iter().filter(|count| count.subject == subject);
    counts
        .inspect(|count| assert_eq!(count.oldest.is_some(), count.count > 0))
        .map(|count| count.count)
        .collect()
}

fn runs_are_listed_and_counted_by_state(db: &Db) {
    const WAITING: i64 = 1 << 62;
    const HOUR: i64 = 3_600_000_000;
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    let runs = [
        (State::Running, format!("owner = 7, due_at = due_at + {HOUR}")),
        (State::Waiting, format!("owner = 0, due_at = due_at + {HOUR} + {WAITING}")),
        (State::Pausing, format!("due_at = due_at + {HOUR}")),
        (State::Pausing, "owner = 7".into()),
        (State::Overdue, format!("due_at = due_at - {HOUR}")),
        (State::Overdue, format!("owner = 0, due_at = due_at - {HOUR} + {WAITING}")),
        (State::Parked, "due_at = NULL, parked = 'steps_changed'".into()),
    ];
    for ((_, change), order) in runs.iter().zip(1..) {
        shop.checkout_with(order, 500, &fail_at("before charge", Failure::Timeout)).unwrap_err();
        db.sql(&format!("UPDATE idem_runs SET {change} WHERE idem_key = '{order}'"));
    }
    db.sql("UPDATE idem_runs SET operation = 'other' WHERE idem_key = '6'");

    let mut keys = |state, operation| -> BTreeSet<i64> {
        let listed = conn.list_matching_runs(state, operation, None, 100).unwrap();
        assert!(listed.iter().all(|run| state.is_none_or(|state| run.state() == state)));
        listed.iter().map(|run| run.key().parse().unwrap()).collect()
    };
    for &state in State::ALL {
        let expected = runs.iter().zip(1..).filter(|((own, _), _)| *own == state).map(|(_, order)| order);
        assert_eq!(keys(Some(state), None), expected.collect(), "{state}");
    }
    assert_eq!(
        (keys(Some(State::Overdue), Some("checkout")), keys(None, Some("other"))),
        ([5].into(), [6].into())
    );
    assert_eq!((keys(None, None).len(), keys(None, Some("\0")).len()), (7, 0));
    assert_eq!((counts(conn, "runs"), counts(conn, "records")), (vec![1, 1, 2, 2, 1], vec![7, 0]));

    let next_at = conn.list_matching_runs(Some(State::Waiting), None, None, 1).unwrap()[0].next_at().unwrap();
    assert!((1800..3700).contains(&next_at.duration_since(SystemTime::now()).unwrap().as_secs()));
}

fn large_tables_are_paged_and_counted_at_a_bounded_cost(db: &Db) {
    let shop = Shop::open(db);
    let conn = &mut *db.connect();
    let columns =
        "id, scope, operation, idem_key, created_at, lease, due_at, called_at, attempts, version, arguments";
    let due_at = "CASE WHEN n % 10 = 0 THEN NULL WHEN n % 1000 = 1 THEN 0 ELSE 4611686018427387904 + 4000000000000000 END";
    let values = format!("n + 100000, '7', 'many', n, 0, 1, {due_at}, 0, 0, 1, '[]'");
    db.sql(&format!("INSERT INTO idem_runs ({columns}) SELECT {values} FROM {}", Server::numbers(10_000)));
    shop.leave_open(1);
    Broker::open(db);
    let columns = "id, topic, lane, created_at, version, headers, payload";
    let values = "n, 'topic', n, 0, 1, '{}', '1'";
    let schedule = "0, CASE WHEN n % 2 = 0 THEN 4000000000000000 + n END, n % 2";
    let numbers = Server::numbers(10_000);
    db.sql(&format!("INSERT INTO idem_outbox ({columns}) SELECT {values} FROM {numbers}"));
    db.sql(&format!("INSERT INTO idem_held ({columns}, attempts, due_at, is_parked) SELECT {values}, {schedule} FROM {numbers}"));

    for (state, expected) in [(State::Parked, 1000), (State::Overdue, 10)] {
        let mut ids = Vec::<String>::new();
        loop {
            let page =
                conn.list_matching_runs(Some(state), None, ids.last().map(String::as_str), 333).unwrap();
            if page.is_empty() {
                break;
            }
            ids.extend(page.iter().map(|run| run.id().into()));
        }
        assert!(ids.len() == expected && ids.is_sorted_by(|a, b| a < b), "{state}: {}", ids.len());
    }

    let rows_read = |conn: &mut Conn| db.server().is_mysql_like().then(|| conn.rows_read());
    let before = rows_read(conn);
    let summary = conn.summary(100).unwrap();
    conn.list_matching_runs(Some(State::Overdue), None, None, 5).unwrap();
    conn.list_matching_runs(Some(State::Waiting), None, None, 5).unwrap();
    for state in [State::Parked, State::Pausing, State::Overdue] {
        assert_eq!(conn.list_messages(Some(state), None, None, 5).unwrap().len(), 5);
    }
    let read = rows_read(conn).zip(before).map(|(after, before)| after - before);
    assert!(read.is_none_or(|read| read < 4000), "{read:?}");
    let runs =
        summary.iter().filter(|count| count.subject == "runs").map(|count| (count.count, count.is_exact));
    assert_eq!(runs.collect::<Vec<_>>(), [(0, true), (100, false), (1, true), (10, true), (100, false)]);
}

fn send_to(conn: &mut Conn, destination: &str, key: i64, payload: i64) -> String {
    conn.send_message(&store(), Message::new("topic", &payload).destination(destination).key(&key)).unwrap()
}

/// The payloads, in pages of one.
fn payloads(conn: &mut Conn, state: Option<State>, destination: Option<&str>) -> Vec<i64> {
    let mut all = Vec::new();
    while let Some(next) = conn.list_messages(state, destination, all.last(), 1).unwrap().pop() {
        assert!(state.is_none_or(|state| next.state() == state));
        all.push(next);
    }
    let mut payloads: Vec<i64> = all.iter().map(|pending| pending.message().payload().unwrap()).collect();
    payloads.sort_unstable();
    payloads
}

fn messages_are_listed_and_counted_by_state(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    let refusing = || broker.relay_with(|_| Err(Undelivered::refused("no")));
    let hour = Duration::from_secs(3600);
    let parked = send_to(conn, "é \"a\"", 1, 1);
    broker.run(&refusing().max_attempts(1));
    for (destination, key, payload) in [("b", 1, 2), ("b", 3, 3), ("bb", 4, 4), ("b", 5, 5)] {
        send_to(conn, destination, key, payload);
    }
    broker.run(&refusing().backoff(hour, hour));
    db.sql("UPDATE idem_held SET due_at = 5 WHERE message_key IN ('4', '5')");
    send_to(conn, "b", 6, 6);
    db.sql("UPDATE idem_outbox SET created_at = 0");
    let new = conn.send_message(&store(), Message::new("b", &7)).unwrap();

    let by_state: Vec<_> = State::ALL.iter().map(|&state| payloads(conn, Some(state), None)).collect();
    assert_eq!(by_state, [vec![7], vec![2], vec![3], vec![4, 5, 6], vec![1]]);
    assert_eq!(counts(conn, "messages"), [1, 1, 1, 3, 1]);
    assert_eq!(payloads(conn, None, None), [1, 2, 3, 4, 5, 6, 7]);
    let by_destination = ["b", "é \"a\"", "topic", "\0"].map(|name| payloads(conn, None, Some(name)));
    assert_eq!(by_destination, [vec![2, 3, 5, 6, 7], vec![1], vec![], vec![]]);

    let parked = conn.lookup_message(&parked.to_uppercase()).unwrap().unwrap();
    assert_eq!((parked.state(), parked.last_error(), parked.next_at()), (State::Parked, Some("no"), None));
    assert_eq!(conn.lookup_message(&new).unwrap().unwrap().state(), State::Running);
    assert!(conn.lookup_message("").unwrap().is_none());
}

fn a_destinations_messages_are_retried_or_discarded_together(db: &Db) {
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    conn.step(Control::Begin);
    for payload in 1..=6 {
        send_to(conn, if payload % 2 == 1 { "gone" } else { "kept" }, 0, payload);
    }
    for key in 1..=300 {
        send_to(conn, "back", key, 7);
    }
    conn.step(Control::Commit);
    broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no"))).max_attempts(1));
    for destination in ["gone", "away"] {
        send_to(conn, destination, 400, 8);
        let pause = Some(Duration::from_secs(3600));
        broker.run(
            &Relay::new(move |_: &Delivery| {
                Err::<(), _>(Undelivered::unavailable("down").retry_after(pause))
            })
            .store(store()),
        );
    }
    send_to(conn, "gone", 500, 9);
    // A first message that pauses is in one batch with those behind it.
    db.sql("UPDATE idem_held SET is_parked = 0, due_at = 4000000000000000 WHERE message_key = '0' AND is_parked = 1");

    assert_eq!((conn.discard_destination("gone").unwrap(), pending(db)), (5, 304));
    // Of the key's three messages that are left, only the first is due.
    assert_eq!(db.count("idem_held WHERE message_key = '0' AND due_at IS NOT NULL"), 1);
    assert_eq!(conn.retry_destination("back").unwrap(), 300);
    assert_eq!(
        (broker.run(&broker.relay()), broker.of_key(0), pending(db)),
        ([304, 0, 0, 0], vec![2, 4, 6], 0)
    );
    assert_eq!(conn.list_failing_destinations(None, 9).unwrap(), []);
}

fn a_store_without_the_secret_says_so_and_settles_nothing(db: &Db) {
    let secret = store().encrypt(Keyring::new(&[7; 32]).unwrap()).encrypt_outbox();
    let conn = &mut *db.connect();
    Shop { store: secret.clone(), ..Shop::open(db) }.leave_open(1);
    let id = only_run(db).id().to_owned();
    let unreadable = |run: Option<Run>| run.unwrap().unreadable().map(idem_diesel::Error::kind);
    assert_eq!(unreadable(conn.lookup_run(&id).unwrap()), Some(ErrorKind::SecretMissing));
    assert_eq!(unreadable(conn.lookup_run_in(&secret, &id).unwrap()), None);
    assert_eq!((kind(conn.give_up_run(&id)), db.count("idem_runs")), (ErrorKind::SecretMissing, 1));

    Broker::open(db);
    let id = conn.send_message(&secret, Message::new("topic", &1)).unwrap();
    let message = conn.lookup_message(&id).unwrap().unwrap();
    assert_eq!(message.unreadable().map(idem_diesel::Error::kind), Some(ErrorKind::SecretMissing));
}

fn only_a_call_can_get_another_answer(db: &Db) {
    let shop = Shop::open(db);
    shop.checkout_with(1, 500, &fail_at("after confirm", Failure::Timeout)).unwrap_err();
    db.sql("UPDATE idem_runs SET due_at = NULL, parked = 'step_undecodable'");
    assert_eq!(kind(db.connect().resolve_run(only_run(db).id(), &json!(1))), ErrorKind::NoOpenCall);
}

fn a_message_that_pauses_says_until_when(db: &Db) {
    const HOUR: Duration = Duration::from_secs(3600);
    let broker = Broker::open(db);
    let conn = &mut *db.connect();
    let id = conn.send_message(&store(), Message::new("topic", &1)).unwrap();
    let sent = conn.lookup_message(&id).unwrap().unwrap();
    assert_eq!(sent.next_at(), Some(sent.message().created_at()));
    broker.run(&broker.relay_with(|_| Err(Undelivered::refused("no").retry_after(HOUR))));
    let next_at = conn.lookup_message(&id).unwrap().unwrap().next_at().unwrap();
    assert!((HOUR..2 * HOUR).contains(&next_at.duration_since(sent.message().created_at()).unwrap()));
    assert_eq!((conn.retry_destination("topic").unwrap(), broker.run(&broker.relay())[0]), (1, 1));
}
