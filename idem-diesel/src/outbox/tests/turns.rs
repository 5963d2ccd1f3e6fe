use std::time::{Duration, Instant};

use super::senders::{HOUR, limits};
use super::tables::Tables;
use crate::driver::interface::block_on;
use crate::outbox::claim_sent::MAX_STANDSTILL;
use crate::outbox::{self, Undelivered, destination};
use crate::store::Store;
use crate::transaction::guard::TransactionGuard;

const MIB: i64 = 1 << 20;
const NONE: [i64; 0] = [];
/// Each held message's number and attempts, and whether it has a `due_at`.
const SCHEDULE: &str = "id || ':' || attempts || ':' || (due_at IS NOT NULL)";

fn numbers(range: std::ops::RangeInclusive<i64>) -> Vec<i64> {
    range.collect()
}

fn refuse(number: i64) -> impl Fn(i64) -> Result<(), Undelivered> {
    move |sent| if sent == number { Err(Undelivered::refused("no")) } else { Ok(()) }
}

#[test]
fn a_lane_gets_a_quarter_of_the_batch_and_an_idle_relay_writes_nothing() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 8));
    assert_eq!((relay.turn().is_idle, tables.count("idem_leases")), (true, 0));
    tables.send([1, 2, 1, 3, 1, 4]);
    assert_eq!(relay.round(), [1, 2, 3, 4, 6]);
    assert_eq!(
        tables.list("messages || ':' || (expires_at IS NULL)", "idem_leases ORDER BY relay"),
        "0:1 5:0"
    );
    assert_eq!((relay.round(), tables.count("idem_held")), (vec![5], 0));
    assert!(relay.turn().is_idle);
    assert_eq!((tables.count("idem_outbox"), tables.count("idem_leases"), relay.counts.delivered), (0, 1, 6));
    tables.sql("DELETE FROM idem_leases");
    assert_eq!((relay.turn().next, tables.count("idem_leases")), (None, 0));
}

#[test]
fn relays_claim_past_each_other_and_keep_their_leases() {
    let tables = Tables::new();
    tables.send(1..=30);
    let mut relays = [(); 3].map(|()| tables.relay(limits(4, 8)));
    for _ in 0..2 {
        assert!(relays.iter_mut().all(|relay| !relay.turn().is_idle));
        assert_eq!(tables.list("messages", "idem_leases WHERE relay > 0"), "8 8 8");
    }
    let sent = relays.each_ref().map(|relay| relay.send_some(99, Duration::ZERO, |_| Ok(())));
    assert_eq!(sent, [numbers(1..=8), numbers(9..=16), numbers(17..=24)]);

    // One that is stopping settles, and claims nothing.
    assert!(relays[0].turn_as(false).is_idle);
    assert_eq!((tables.count("idem_outbox"), tables.count("idem_leases WHERE relay > 0")), (22, 2));
}

#[test]
fn a_store_without_room_looks_again_soon() {
    let tables = Tables::new();
    tables.send(1..=9);
    let mut first = tables.relay(limits(4, 8));
    let mut second = tables.relay_with(first.senders.clone(), limits(4, 8), true);
    assert!(first.turn().next > Some(Duration::from_millis(20)));
    assert!(first.turn().next > Some(Duration::from_millis(20)));
    let turn = second.turn();
    assert_eq!((turn.next, turn.is_idle), (Some(Duration::from_millis(20)), false));
    assert!(second.turn_as(false).is_idle);
    first.send_some(99, Duration::ZERO, |_| Ok(()));
    assert_eq!(second.round(), [9]);
}

#[test]
fn after_a_crash_claims_are_an_eighth_until_as_many_have_passed() {
    let tables = Tables::new();
    tables.send(1..=70);
    tables.relay(limits(4, 32)).turn();
    tables.lapse_leases();
    let mut relay = tables.relay(limits(4, 32));
    relay.turn();
    assert_eq!(relay.send_some(1, Duration::ZERO, |_| Ok(())), [1]);
    let claims = [(); 10].map(|()| relay.round().len());
    assert_eq!(claims, [4, 4, 4, 4, 4, 4, 4, 4, 32, 5]);
}

#[test]
fn a_message_that_was_alone_in_a_crash_goes_alone_and_is_parked_after_four() {
    let tables = Tables::new();
    tables.send([1]);
    tables.relay(limits(4, 8)).turn();
    tables.lapse_leases();
    tables.send([2]);
    let mut relay = tables.relay(limits(4, 8));
    assert_eq!((relay.round(), tables.list(SCHEDULE, "idem_held")), (vec![2], "1:5:1".into()));
    assert_eq!(relay.round(), NONE);

    // It waits for what is under way, and nothing passes it meanwhile.
    tables.send([3]);
    relay.turn();
    tables.end_pauses();
    relay.turn();
    tables.send([4]);
    relay.turn();
    assert_eq!(relay.round(), [3]);
    relay.turn();
    relay.turn();
    assert_eq!(relay.round(), [1]);
    assert_eq!(relay.round(), [4]);

    let tables = Tables::new();
    tables.send([1]);
    let parked = [(); 9].map(|()| {
        let mut relay = tables.relay(limits(4, 8));
        relay.turn();
        tables.lapse_leases();
        tables.end_pauses();
        relay.counts.parked
    });
    assert_eq!((parked, tables.list(SCHEDULE, "idem_held")), ([0, 0, 0, 0, 0, 0, 0, 1, 0], "1:20:0".into()));
}

#[test]
fn a_crash_among_few_has_each_go_alone() {
    let tables = Tables::new();
    tables.send(1..=2);
    tables.relay(limits(4, 8)).turn();
    tables.lapse_leases();
    tables.send(3..=5);
    let mut relay = tables.relay(limits(4, 8));
    for alone in [1, 2] {
        relay.turn();
        assert_eq!(relay.round(), [alone]);
    }
    assert_eq!(relay.round(), [3, 4, 5]);
}

#[test]
fn a_refused_message_holds_its_lane_and_is_retried_alone() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 12));
    tables.send([1, 1, 1, 1, 1, 1, 2]);
    assert_eq!(relay.round_with(refuse(1)), [1, 7]);
    assert_eq!(relay.turn().next, Some(Duration::ZERO));
    assert_eq!(tables.list(SCHEDULE, "idem_held"), "1:1:1 2:0:0 3:0:0 4:0:0 5:0:0 6:0:0");
    for _ in 0..2 {
        let turn = relay.turn();
        assert!(turn.is_idle && turn.next > Some(HOUR / 4) && turn.next < Some(2 * HOUR));
    }
    tables.end_pauses();
    assert_eq!((relay.round_with(refuse(1)), relay.round()), (vec![1], vec![]));
    assert_eq!(tables.list(SCHEDULE, "idem_held LIMIT 2"), "1:2:1 2:0:0");
    tables.end_pauses();
    assert_eq!([(); 4].map(|()| relay.round()), [vec![1], vec![2, 3, 4], vec![5, 6], vec![]]);
    assert_eq!(tables.count("idem_held"), 0);
}

#[test]
fn a_second_due_time_in_a_lane_is_taken_away() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 12));
    tables.send([1, 1]);
    assert_eq!((relay.round_with(refuse(1)), relay.round()), (vec![1], vec![]));
    tables.sql("UPDATE idem_held SET due_at = 1, attempts = 3 WHERE id = '2'");
    assert_eq!(relay.turn().next, Some(Duration::ZERO));
    assert_eq!((relay.round(), tables.list(SCHEDULE, "idem_held")), (vec![], "1:1:1 2:3:0".into()));
}

#[test]
fn held_and_new_messages_take_turns() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 4));
    tables.send(1..=8);
    for _ in 0..3 {
        relay.round_with(|_| Err(Undelivered::refused("no")));
    }
    tables.end_pauses();
    tables.send(9..=16);
    let mut relay = tables.relay(limits(4, 4));
    assert_eq!([(); 4].map(|()| relay.round()), [1..=4, 9..=12, 5..=8, 13..=16].map(numbers));
}

#[test]
fn only_a_lane_that_hides_others_is_moved() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 8));
    tables.send([1, 1, 1, 2, 2, 3, 4, 5, 6]);
    assert_eq!(relay.round(), numbers(4..=8));
    assert_eq!(tables.list(SCHEDULE, "idem_held"), "1:0:1 2:0:0 3:0:0");
    assert_eq!([(); 2].map(|()| relay.round()), [vec![1, 2, 9], vec![3]]);
}

#[test]
fn a_lane_that_moves_while_it_is_sent_is_settled_where_it_is() {
    for (result, held) in [(Ok(()), "2:0:1"), (Err(Undelivered::refused("no")), "1:1:1")] {
        let tables = Tables::new();
        let mut relay = tables.relay(limits(4, 8));
        tables.send([1]);
        relay.turn();
        tables.send([1; 9]);
        relay.turn();
        assert_eq!(tables.count("idem_held"), 9);
        assert_eq!(relay.send_some(9, Duration::ZERO, |_| result.clone()), [1]);
        relay.turn_as(false);
        assert_eq!(tables.list(SCHEDULE, "idem_held WHERE due_at IS NOT NULL"), held);
    }
}

#[test]
fn lanes_that_stand_still_are_moved_if_they_are_many_or_fill_the_window() {
    // The batch, the messages, whether the second relay is spawned, and how many it moves at once and after a standstill.
    let cases = [
        (8, 24, true, [0, 8]),
        (8, 24, false, [8, 8]),
        (63, 63, true, [0, 0]),
        (64, 64, true, [0, 64]),
        (64, 64, false, [0, 0]),
    ];
    let relays = cases.map(|(batch_size, messages, is_spawned, moved)| {
        let tables = Tables::new();
        tables.send(1..=messages);
        tables.relay(limits(4, batch_size)).turn();
        let mut relay = tables.relay_as(limits(4, batch_size), is_spawned);
        relay.round();
        assert_eq!(tables.count("idem_held"), moved[0]);
        (tables, relay, moved[1])
    });
    std::thread::sleep(MAX_STANDSTILL);
    for (tables, mut relay, moved) in relays {
        relay.turn();
        assert_eq!(tables.count("idem_held"), moved);
    }
}

#[test]
fn stalled_lanes_are_moved_at_once_if_they_take_a_quarter_of_a_full_window() {
    for (stalled, messages, moved) in [(1, 40, 0), (2, 40, 2), (2, 12, 0)] {
        let tables = Tables::new();
        (1..=stalled).for_each(|lane| tables.send_to(&format!("hanging {lane}"), 8, [lane]));
        tables.send(stalled + 1..=messages);
        let mut relay = tables.relay(limits(4, 8));
        relay.turn();
        let hanging = (1..=stalled).map(|_| relay.stall()).collect::<Vec<_>>();
        relay.turn();
        assert_eq!(tables.count("idem_held"), moved, "{stalled} {messages}");

        // Each is settled where it is, and sent only once.
        for ticket in hanging {
            relay.senders.dispatch().finish(ticket, vec![Ok(())], Instant::now());
        }
        let mut sent: Vec<_> = (0..10).flat_map(|_| relay.round()).collect();
        sent.sort_unstable();
        assert_eq!(sent, numbers(stalled + 1..=messages));
        assert_eq!([tables.count("idem_outbox"), tables.count("idem_held")], [0, 0]);
    }
}

#[test]
fn a_paused_destination_is_probed_by_its_newest_and_its_oldest_lane_in_turn() {
    const QUEUE: &str = "is_paused || ':' || failures || ':' || failing_since";
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    let away = |number| if number <= 13 { Err(Undelivered::unavailable("away")) } else { Ok(()) };
    tables.send_to("away", 8, (1..=12).chain([12]));
    assert_eq!((relay.round_with(away), relay.round_with(away)), (numbers(1..=8), vec![]));
    assert_eq!(tables.count("idem_held"), 13);
    tables.sql("UPDATE idem_queues SET failing_since = 5");

    // A key stops where it comes to that destination.
    tables.send([20]);
    tables.send_to("away", 8, [20]);
    tables.send([20]);
    assert_eq!((relay.round(), relay.round()), (vec![14], vec![]));
    for (probe, failures) in [(15, 2), (1, 3), (12, 4)] {
        tables.end_pauses();
        assert_eq!(relay.round_with(|_| Err(Undelivered::unavailable("away"))), [probe]);
        assert_eq!((relay.round(), tables.list(QUEUE, "idem_queues")), (vec![], format!("1:{failures}:5")));
        // The line of lanes that have failed is ordered by whole seconds.
        tables.sql(&format!("UPDATE idem_held SET due_at = due_at + 600 WHERE id = '{probe}'"));
    }
    tables.end_pauses();
    assert_eq!([(); 3].map(|()| relay.round().len()), [1, 12, 2]);
    assert_eq!((relay.round(), relay.counts.refused), (vec![], 0));
    assert_eq!([tables.count("idem_queues"), tables.count("idem_held")], [0, 0]);
}

#[test]
fn a_destination_that_fails_without_being_down_is_listed_until_it_delivers() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    for (number, failures) in [(1, "0:1"), (2, "0:2")] {
        tables.send([number]);
        assert_eq!(
            (relay.round_with(|_| Err(Undelivered::unavailable("away"))), relay.round()),
            (vec![number], vec![])
        );
        assert_eq!(tables.list("is_paused || ':' || failures", "idem_queues"), failures);
    }
    tables.send([3]);
    assert_eq!((relay.round(), relay.round(), tables.count("idem_queues")), (vec![3], vec![], 0));
}

#[test]
fn the_lanes_of_a_slow_destination_queue_where_they_would_hide_others() {
    const IS_SOON: &str = "is_paused = 0 AND abs(due_at / 1000000 - strftime('%s', 'now')) < 600";
    for (messages, held, is_listed) in [(12, 0, false), (16, 8, false), (16, 8, true)] {
        let tables = Tables::new();
        if is_listed {
            let id = destination::id("topic");
            tables.sql(&format!("INSERT INTO idem_queues VALUES ({id}, x'', 0, 0, 0, 1 << 60, x'')"));
        }
        let mut relay = tables.relay(limits(1, 8));
        tables.send(1..=messages);
        relay.turn();
        let mut sent = relay.send_some(1, Duration::from_secs(5), |_| Ok(()));
        relay.turn();
        assert_eq!((tables.count("idem_held"), tables.list(IS_SOON, "idem_queues") == "1"), (held, held > 0));
        for _ in 0..3 {
            tables.end_pauses();
            sent.extend(relay.round());
        }
        assert_eq!(sent, numbers(1..=messages));
    }
}

#[test]
fn bytes_bound_a_lane_a_destination_and_a_move() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 100));
    tables.send_to("large", MIB, [1, 1, 1].into_iter().chain(2..=10));
    assert_eq!(relay.round(), [1, 2, 4, 5, 6, 7, 8, 9]);
    assert_eq!(relay.round_with(refuse(3)), [3, 10, 11, 12]);
    tables.send_to("large", MIB, [1; 18]);
    assert_eq!([(); 2].map(|()| relay.round().len() + tables.count("idem_held")), [1 + 16, 1 + 18]);
}

#[test]
fn a_message_of_over_twice_the_usual_size_waits_for_the_next_turn() {
    for (usual, bytes, rounds) in [
        (8, 513, [1, 0]),
        (300, 600, [1, 0]),
        (300, 601, [0, 1]),
        (4096, 8192, [1, 0]),
        (4096, 8193, [0, 1]),
        (4097, MIB, [1, 0]),
    ] {
        let tables = Tables::new();
        let mut relay = tables.relay(limits(4, 8));
        tables.send_to("topic", usual, [1]);
        assert_eq!(relay.round(), [1]);
        tables.send_to("topic", bytes, [1]);
        assert_eq!([(); 2].map(|()| relay.round().len()), rounds, "{usual} {bytes}");
    }
}

#[test]
fn large_messages_are_measured_and_read_a_few_at_a_time() {
    let tables = Tables::new();
    tables.send_to("large", MIB, 1..=8);
    let statements = tables.statements();
    assert_eq!(tables.relay(limits(4, 100)).round(), numbers(1..=8));
    let statements: Vec<_> = statements.try_iter().collect();
    let count = |columns| statements.iter().filter(|sql| sql.contains(columns)).count();
    assert_eq!([count("position , length(payload)"), count("position , created_at")], [4, 4]);
}

#[test]
fn a_pass_goes_on_past_a_late_message_unless_the_last_commit_was_lost() {
    // A pass ends after a second, so a try that has taken as long shows nothing.
    let tries = std::iter::repeat_with(|| {
        let started = Instant::now();
        let tables = Tables::new();
        let mut relay = tables.relay(limits(4, 4));
        tables.send(1..=16);
        tables.sql(
            "CREATE TABLE late AS SELECT * FROM idem_outbox LIMIT 1; DELETE FROM idem_outbox WHERE id = '1'",
        );
        let first = relay.round();
        tables.sql("INSERT INTO idem_outbox SELECT * FROM late");
        let second = relay.round();
        tables.sql("UPDATE idem_leases SET relay = relay - 1 WHERE relay > 0");
        Some([first, second, relay.round()]).filter(|_| started.elapsed() < Duration::from_secs(1))
    });
    assert_eq!(tries.flatten().next(), Some([numbers(2..=5), numbers(6..=9), vec![1, 10, 11, 12]]));
}

#[test]
fn a_lane_that_moves_and_is_then_given_back_is_due_at_once_unless_it_was_parked() {
    let park = "UPDATE idem_held SET is_parked = 1, due_at = NULL WHERE id = '1'";
    for (meanwhile, sent) in [("", vec![1, 2]), (park, vec![])] {
        let tables = Tables::new();
        let mut relay = tables.relay(limits(4, 8));
        tables.send([1]);
        relay.turn();
        tables.send([1; 8]);
        relay.turn();
        tables.sql(meanwhile);
        relay.senders.dispatch().tick(Instant::now() + HOUR);
        assert_eq!((tables.count("idem_held"), relay.round()), (9, sent));
    }
}

#[test]
fn a_relay_that_pauses_a_destination_comes_back_for_its_probe() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    tables.send(1..=8);
    relay.round_with(|_| Err(Undelivered::unavailable("away")));
    assert!(relay.turn().next.is_some_and(|pause| !pause.is_zero() && pause <= HOUR));
}

#[test]
fn probes_grow_rare_in_a_long_outage_and_outlive_their_relay() {
    const MINUTES_LEFT: &str = "(due_at / 1000000 - strftime('%s', 'now')) / 60";
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    let away = |_| Err(Undelivered::unavailable("away"));
    tables.send(1..=8);
    assert_eq!((relay.round_with(away).len(), relay.round()), (8, vec![]));
    assert_eq!(tables.count(&format!("idem_queues WHERE {MINUTES_LEFT} < 10")), 1);

    tables.sql("UPDATE idem_queues SET failing_since = failing_since - 86400000000; UPDATE idem_held SET attempts = 3");
    tables.end_pauses();
    relay.turn();
    assert_eq!(tables.list("attempts", &format!("idem_held WHERE {MINUTES_LEFT} < 10")), "3");
    assert_eq!((relay.round_with(away).len(), relay.round()), (1, vec![]));
    assert_eq!(tables.count(&format!("idem_queues WHERE {MINUTES_LEFT} > 10")), 1);
}

#[test]
fn discarding_a_destination_lets_the_rest_of_a_key_go_on() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    tables.send_to("gone", 8, [1, 1]);
    tables.send([1]);
    tables.send_to("gone", 8, [1, 1]);
    assert_eq!((relay.round_with(refuse(1)), relay.round()), (vec![1], vec![]));
    assert_eq!(outbox::discard_destination(&mut tables.connection(), "gone").unwrap(), 4);
    assert_eq!((relay.round(), relay.round(), tables.count("idem_held")), (vec![3], vec![], 0));
}

#[test]
fn messages_are_found_and_counted_in_each_state() {
    let tables = Tables::new();
    let mut relay = tables.relay(limits(4, 16));
    tables.send([1, 1, 1, 2]);
    relay.round_with(|_| Err(Undelivered::refused("no")));
    relay.turn();
    tables.send(3..=8);
    tables.sql(
        "UPDATE idem_held SET is_parked = 1, due_at = NULL WHERE id = '1';
        UPDATE idem_outbox SET created_at = (strftime('%s', 'now') + 600) * 1000000 WHERE position > 7",
    );
    let conn = &mut tables.connection();
    let states =
        ["1", "2", "4", "5", "8"].map(|id| outbox::lookup(conn, id).unwrap().unwrap().state().name());
    assert_eq!(states, ["parked", "waiting", "pausing", "overdue", "running"]);
    // Each count reads three rows at most.
    let counts =
        block_on(outbox::lists::counts(&mut TransactionGuard::new(conn).tx(), &Store::new(), 3)).unwrap();
    let counts: Vec<_> = counts.iter().map(|count| (count.state, count.count)).collect();
    assert_eq!(counts, [("running", 3), ("waiting", 2), ("pausing", 1), ("overdue", 3), ("parked", 1)]);
}
