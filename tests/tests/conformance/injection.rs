//! Each of idem's own statements fails in turn, and the promise must hold whatever the cleanup then meets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use idem_diesel::__private::{Fault, Faulty};
use idem_diesel::{Call, Error, Identity, OnError, Operation, Outcome};
use serde::{Deserialize, Serialize};

use crate::harness::{Conn, Control, Db, PATIENCE, wait};

cases! {
    in_a_first_run,
    in_a_replay,
    in_a_takeover,
    after_a_failed_body,
    after_a_stored_error,
    in_a_nested_call,
    after_a_failed_nested_call,
    in_a_batch,
    in_a_bulk_run,
}

/// How an event's body ends, once it has written its row.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Body {
    Succeeds,
    Fails,
    FailsForGood,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Failure {
    Body(Body),
    Idem(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Idem(format!("{:?}", error.kind()))
    }
}

type Reply = Result<Outcome<i64>, Failure>;

/// What befalls the statement with this number.
type Faults = Box<dyn FnMut(usize) -> Option<Fault> + Send>;

/// How many calls have run under `Faults`, and how many of their statements have failed.
static CALLS: AtomicUsize = AtomicUsize::new(0);
static FAULTS: AtomicUsize = AtomicUsize::new(0);

/// The number is the event's key, and what its body writes.
type Event = (i64, Body);

#[derive(Clone, Copy, PartialEq)]
enum Past {
    Nothing,
    Finished,
    Expired,
}

#[derive(Clone, Copy)]
struct Scenario {
    bodies: &'static [Body],
    past: Past,
    is_nested: bool,
    is_bulk: bool,
}

const FIRST_RUN: Scenario =
    Scenario { bodies: &[Body::Succeeds], past: Past::Nothing, is_nested: false, is_bulk: false };

fn in_a_first_run(db: &Db) {
    fail_each_statement(db, FIRST_RUN);
}

fn in_a_replay(db: &Db) {
    fail_each_statement(db, Scenario { past: Past::Finished, ..FIRST_RUN });
}

fn in_a_takeover(db: &Db) {
    fail_each_statement(db, Scenario { past: Past::Expired, ..FIRST_RUN });
}

fn after_a_failed_body(db: &Db) {
    fail_each_statement(db, Scenario { bodies: &[Body::Fails], ..FIRST_RUN });
}

fn after_a_stored_error(db: &Db) {
    fail_each_statement(db, Scenario { bodies: &[Body::FailsForGood], ..FIRST_RUN });
}

fn in_a_nested_call(db: &Db) {
    fail_each_statement(db, Scenario { is_nested: true, ..FIRST_RUN });
}

fn after_a_failed_nested_call(db: &Db) {
    fail_each_statement(db, Scenario { bodies: &[Body::Fails], is_nested: true, ..FIRST_RUN });
}

fn in_a_batch(db: &Db) {
    fail_each_statement(
        db,
        Scenario { bodies: &[Body::Succeeds, Body::Fails, Body::FailsForGood], ..FIRST_RUN },
    );
}

fn in_a_bulk_run(db: &Db) {
    fail_each_statement(db, Scenario { bodies: &[Body::Succeeds; 2], is_bulk: true, ..FIRST_RUN });
}

/// Fails the Nth statement; that one and the next; and all from it on. Each fails before its effect, and after. Then
/// it fails statements at random.
fn fail_each_statement(db: &Db, scenario: Scenario) {
    const KINDS: [Fault; 2] = [Fault::BeforeEffect, Fault::AfterEffect];
    let (mut numbers, mut conn, other) = (1.., db.connect(), &mut *db.connect());
    let mut check = |faults: Faults, case: &str| {
        let events: Vec<Event> = numbers.by_ref().step_by(2).zip(scenario.bodies.iter().copied()).collect();
        check_promise(db, (&mut conn, other), scenario, &events, faults, case)
    };
    'statements: for first in 0.. {
        for length in [1, 2, usize::MAX / 2] {
            for fault in KINDS {
                let faults = move |number| (first..first + length).contains(&number).then_some(fault);
                if check(Box::new(faults), &format!("{fault:?}, for {length} from statement {first}"))
                    <= first
                {
                    assert!(first > 0, "no statement was sent");
                    break 'statements;
                }
            }
        }
    }
    for seed in 0..if is_long() { 400 } else { 4 } {
        let mut random = fastrand::Rng::with_seed(seed);
        check(Box::new(move |_| KINDS.get(random.usize(..6)).copied()), &format!("seed {seed}"));
    }
}

fn is_long() -> bool {
    std::env::var("IDEM_FAULTS").is_ok_and(|length| length == "long")
}

pub fn print_totals() {
    if is_long() {
        println!("{} injected faults in {} calls", FAULTS.load(Relaxed), CALLS.load(Relaxed));
    }
}

/// Returns how many statements idem sent.
fn check_promise(
    db: &Db,
    (conn, other): (&mut Box<Conn>, &mut Conn),
    scenario: Scenario,
    events: &[Event],
    faults: Faults,
    case: &str,
) -> usize {
    let (rows, records) = (
        |key| db.count(&format!("effects WHERE run = {key}")),
        |key| db.count(&format!("idem_keys WHERE idem_key = '{key}'")),
    );
    if scenario.past != Past::Nothing {
        retry(other, events[0].0).unwrap();
    }
    if scenario.past == Past::Expired {
        db.sql(&format!("UPDATE idem_keys SET expires_at = created_at WHERE idem_key = '{}'", events[0].0));
    }
    let callers = -events[0].0;
    if scenario.is_nested {
        conn.step(Control::Begin);
        write(&mut **conn, callers).unwrap();
    }

    let (replies, sent) = run_with_faults(db, &mut **conn, scenario, events, faults);

    // A caller that pays no heed to the result writes on, and commits.
    let mut has_committed = true;
    if scenario.is_nested {
        has_committed = write(&mut **conn, callers).is_ok() && wait(conn.control(Control::Commit)).is_ok();
        drop(wait(conn.control(Control::Rollback)));
        assert_eq!(rows(callers), 2 * i64::from(has_committed), "{case}: {replies:?}");
        assert!(has_committed || matches!(replies[0], Err(Failure::Idem(_))), "{case}: {replies:?}");
    }
    // The connection is usable, or says that it is broken. Using it commits nothing that the call left behind.
    let next = events[0].0 + 1;
    if let Ok(reply) = retry(&mut **conn, next) {
        assert_eq!((reply, rows(next)), (Outcome::Executed(next), 1), "{case}");
        write(&mut **conn, next).unwrap();
        assert_eq!(rows(next), 2, "{case}: the session no longer commits by itself");
    } else {
        let begun = wait(conn.control(Control::Begin));
        assert!(matches!(begun, Err(diesel::result::Error::BrokenTransactionManager)), "{case}: {begun:?}");
        *conn = db.connect();
    }

    let earlier = i64::from(scenario.past != Past::Nothing);
    for (&(key, body), reply) in events.iter().zip(&replies) {
        let live = db.count(&format!("idem_keys WHERE idem_key = '{key}' AND expires_at IS NULL"));
        let untouched = (earlier, i64::from(scenario.past == Past::Finished));
        let finished = match body {
            _ if scenario.past == Past::Finished => untouched,
            Body::Succeeds => (earlier + 1, 1),
            Body::FailsForGood => (earlier, 1),
            Body::Fails => untouched,
        };
        let allowed = match reply {
            Err(Failure::Idem(kind)) if kind == "OutcomeUnknown" => [untouched, finished],
            Err(Failure::Idem(_)) => [untouched; 2],
            _ => [if has_committed { finished } else { untouched }; 2],
        };
        assert!(
            allowed.contains(&(rows(key), live)),
            "{case}: {reply:?} left {} rows and {live} records",
            rows(key)
        );

        let is_refused = body == Body::FailsForGood && live == 1;
        let expected = if is_refused { Err(Failure::Body(body)) } else { Ok(key) };
        assert_eq!(retry(other, key).map(Outcome::into_inner), expected, "{case}");
        let takeovers = i64::from(scenario.past == Past::Expired);
        assert_eq!((rows(key), records(key)), (takeovers + i64::from(!is_refused), 1), "{case}");
    }
    assert_eq!(db.count("idem_keys WHERE kind = 'running' OR version <> 1"), 0, "{case}");
    sent
}

fn run_with_faults(
    db: &Db,
    conn: &mut Conn,
    scenario: Scenario,
    events: &[Event],
    mut faults: Faults,
) -> (Vec<Reply>, usize) {
    let sent = Arc::new(AtomicUsize::new(0));
    let counter = sent.clone();
    CALLS.fetch_add(1, Relaxed);
    let next_fault = Box::new(move || {
        let fault = faults(counter.fetch_add(1, Relaxed));
        FAULTS.fetch_add(fault.is_some().into(), Relaxed);
        fault
    });
    let (operation, failure) =
        (operation(scenario.bodies.contains(&Body::FailsForGood)), db.server().vague_failure());
    let identify = |event: &Event| Identity::new(&event.0);
    let each = |faulty: &mut Faulty<&mut Conn>, event: &Event, _: &Call| run(faulty.conn, *event);
    let bulk = |faulty: &mut Faulty<&mut Conn>, new: &[(&Event, &Call)]| {
        new.iter().map(|(event, _)| run(faulty.conn, **event)).collect()
    };

    let replies = if conn.is_async() {
        let faulty = &mut Faulty::new_async(conn, failure, next_fault);
        match events {
            [event] => vec![wait(
                operation.run_async(faulty, identify(event), async |conn, call| each(conn, event, call)),
            )],
            _ if scenario.is_bulk => {
                wait(operation.run_bulk_async(faulty, events, identify, async |conn, new| bulk(conn, new)))
            }
            _ => wait(operation.run_batch_async(faulty, events, identify, async |conn, event, call| {
                each(conn, event, call)
            })),
        }
    } else {
        let faulty = &mut Faulty::new(conn, failure, next_fault);
        match events {
            [event] => vec![operation.run(faulty, identify(event), |conn, call| each(conn, event, call))],
            _ if scenario.is_bulk => operation.run_bulk(faulty, events, identify, bulk),
            _ => operation.run_batch(faulty, events, identify, each),
        }
    };
    (replies, sent.load(Relaxed))
}

fn operation(stores_errors: bool) -> Operation<'static, Reply> {
    let choose = |failure: &Failure| {
        if *failure == Failure::Body(Body::FailsForGood) { OnError::Store } else { OnError::Release }
    };
    if stores_errors { Operation::new("pay").on_error(choose) } else { Operation::new("pay") }
}

/// A session that was ended may need a moment to let go of the key.
fn retry(conn: &mut Conn, key: i64) -> Reply {
    conn.run(&operation(true).wait(PATIENCE), Identity::new(&key), |conn, _| run(conn, (key, Body::Succeeds)))
}

fn run(conn: &mut Conn, (key, body): Event) -> Reply {
    write(conn, key)?;
    if body == Body::Succeeds { Ok(key.into()) } else { Err(Failure::Body(body)) }
}

fn write(conn: &mut Conn, key: i64) -> Result<(), Error> {
    Ok(conn.execute(&format!("INSERT INTO effects VALUES ({key})"))?)
}
