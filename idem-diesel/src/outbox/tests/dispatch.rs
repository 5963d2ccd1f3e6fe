use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::senders::{BYTES, STORE, Senders, lane, limits, message};
use crate::outbox::Undelivered;
use crate::outbox::lane::Limits;
use crate::outbox::room::MAX_BYTES;

const LEASE: u64 = 30_000;

#[test]
fn senders_are_added_one_at_a_time_up_to_the_concurrency() {
    let mut senders = Senders::new(limits(2, 100));
    assert!(!senders.dispatch.add_sender() && !senders.dispatch.is_sending());
    senders.add(0, [1, 1, 1]);
    assert!(senders.dispatch.is_sending());
    for _ in 0..2 {
        assert!(senders.dispatch.add_sender() && !senders.dispatch.add_sender());
        assert!(senders.dispatch.start(senders.at(0), None).is_some());
    }
    assert!(!senders.dispatch.add_sender());
}

#[test]
fn destinations_take_turns_and_leave_senders_for_each_other() {
    for (neighbours, started) in [(0, 12), (1, 8), (2, 8)] {
        let mut senders = Senders::new(limits(12, 100));
        (0..neighbours).for_each(|neighbour| _ = senders.dispatch.health(STORE, 2 + neighbour));
        senders.add(0, [1; 20]);
        assert_eq!(senders.start(0).len(), started);
    }
    let mut senders = Senders::new(limits(12, 100));
    senders.add(0, [1, 1, 1, 2, 2]);
    assert_eq!(senders.start(0), [1, 4, 2, 5, 3]);
}

#[test]
fn a_send_that_takes_four_times_the_usual_gives_its_place_away() {
    let mut senders = Senders::new(limits(1, 100));
    assert_eq!(senders.dispatch.until_stall(), Duration::MAX);
    senders.add(0, 1..=8);
    assert_eq!(senders.start(0), [1]);
    assert!(senders.finish(10, 1, &Ok(())));
    assert_eq!((senders.start(10), senders.dispatch.until_stall()), (vec![2], Duration::from_millis(20)));
    // Four may stall beside each sender.
    let started = [49, 50, 90, 130, 170, 900].map(|millis| senders.tick(millis));
    assert_eq!(started, [vec![], vec![3], vec![4], vec![5], vec![6], vec![]]);
    assert!(!senders.finish(900, 2, &Ok(())));
    assert_eq!((senders.tick(900), senders.dispatch.health(STORE, 2).stalled), (vec![7], 0));
}

#[test]
fn the_first_answer_wakes_the_relay_to_look_for_stalls() {
    let mut senders = Senders::new(limits(1, 100));
    let lane = lane(1, senders.at(0), (1..=3).map(|position| message(position, 1, 0)));
    let alarm = lane.origin.alarm.clone();
    senders.dispatch.add(lane);
    let rings = [(1, 0), (2, 10)].map(|(position, millis)| {
        senders.start(millis);
        senders.finish(millis + 10, position, &Ok(()));
        alarm.take_ring()
    });
    assert_eq!(rings, [true, false]);
}

#[cfg(feature = "tokio")]
#[test]
fn many_more_tasks_than_threads_may_stall() {
    let mut senders = Senders::new(Limits { lease: super::senders::HOUR, ..limits(2, 1000) });
    senders.dispatch.allow_many_stalled();
    senders.add(0, 1..=200);
    assert_eq!((0..100).flat_map(|seconds| senders.tick(1000 * seconds)).count(), 128 + 2);
}

#[test]
fn a_short_lease_shortens_the_ticks_and_the_time_to_a_stall() {
    let mut senders = Senders::new(Limits { lease: Duration::from_millis(400), ..limits(1, 100) });
    senders.add(0, [1, 2]);
    assert_eq!([0, 199, 200].map(|millis| senders.tick(millis)), [vec![1], vec![], vec![2]]);
    let next = [200, 370].map(|millis| senders.dispatch.tick(senders.at(millis)).as_millis());
    assert_eq!(next, [100, 30]);
}

#[test]
fn a_destination_that_hangs_starts_few_sends_and_gives_its_other_lanes_back() {
    let mut senders = Senders::new(limits(16, 100));
    senders.add(0, [1; 6]);
    assert_eq!((senders.start(0).len(), senders.tick(1000)), (6, vec![]));
    senders.add(1000, [1; 4]);
    assert_eq!((senders.tick(1000), senders.tick(1999), senders.ended()), (vec![7, 8], vec![], vec![]));
    assert_eq!((senders.tick(2000), senders.ended()), (vec![], vec![(9, "returned"), (10, "returned")]));

    // An answer shows that it is there.
    senders.finish(2000, 1, &Err(Undelivered::refused("no")));
    senders.add(2000, [1; 10]);
    assert_eq!(senders.start(2000).len(), 8);
}

#[test]
fn while_many_sends_hang_a_destination_that_hangs_starts_no_other() {
    for (hanging, started) in [(5, vec![6]), (6, vec![])] {
        let mut senders = Senders::new(limits(3, 100));
        senders.add(0, 1..=hanging);
        assert_eq!(
            [0, 1000, 2000].map(|millis| senders.tick(millis)).concat(),
            (1..=hanging).collect::<Vec<_>>()
        );
        senders.add(2000, [1]);
        assert_eq!(senders.start(2000), started);
    }
}

#[test]
fn a_thread_that_is_given_up_keeps_its_message_until_it_returns() {
    let mut senders = Senders::new(limits(2, 100));
    senders.add(0, [1]);
    assert_eq!((senders.start(0), senders.tick(LEASE - 1), senders.ended()), (vec![1], vec![], vec![]));
    assert!(senders.dispatch.is_sending());
    assert_eq!((senders.tick(LEASE), senders.ended()), (vec![], vec![(1, "unavailable")]));
    let state = |senders: &mut Senders| {
        let abandoned = senders.dispatch.health(STORE, 1).abandoned;
        (abandoned, senders.dispatch.under_way().count(), MAX_BYTES - senders.dispatch.room(STORE).bytes)
    };
    assert_eq!(state(&mut senders), (1, 1, BYTES));
    assert!(senders.dispatch.health(STORE, 1).is_down() && !senders.dispatch.is_sending());
    senders.finish(LEASE, 1, &Ok(()));
    assert_eq!((state(&mut senders), senders.ended()), ((0, 0, 0), vec![]));
}

#[test]
fn a_task_that_is_given_up_is_cancelled_and_frees_its_place() {
    let mut senders = Senders::new(limits(1, 100));
    let cancelled = Arc::new(AtomicUsize::new(0));
    let counter = cancelled.clone();
    senders.cancel = Some(Arc::new(move || _ = counter.fetch_add(1, SeqCst)));
    senders.add(0, 1..=5);
    assert_eq!((0..6).flat_map(|seconds| senders.tick(1000 * seconds)).count(), 5);
    assert_eq!((senders.tick(2 * LEASE), senders.ended().len(), cancelled.load(SeqCst)), (vec![], 5, 5));
    assert_eq!((senders.dispatch.under_way().count(), senders.dispatch.room(STORE).bytes), (0, MAX_BYTES));
    senders.add(2 * LEASE, 6..=12);
    assert_eq!((0..9).flat_map(|seconds| senders.tick(2 * LEASE + 1000 * seconds)).count(), 5);
}

#[test]
fn a_send_that_hangs_while_others_get_through_counts_against_its_message() {
    for (millis, outcome) in [(LEASE / 2, "unavailable"), (LEASE / 2 + 1, "refused")] {
        let mut senders = Senders::new(limits(4, 100));
        senders.add(0, [1, 1]);
        senders.start(0);
        senders.finish(millis, 2, &Ok(()));
        senders.tick(LEASE);
        assert_eq!(senders.ended(), [(2, "delivered"), (1, outcome)]);
        assert_eq!(senders.dispatch.take_down(STORE, 1), outcome == "unavailable");
    }
}

#[test]
fn what_has_hung_does_not_get_the_last_threads() {
    // Of 12 threads, half make them scarce, and three quarters leave none for a probe.
    for (hanging, own_lane, is_probe, starts) in [
        (5, true, false, true),
        (6, true, false, false),
        (6, false, false, true),
        (8, false, true, true),
        (9, false, true, false),
        (9, false, false, true),
    ] {
        let mut senders = Senders::new(limits(3, 100));
        senders.add(0, 1..=hanging);
        for millis in [0, 1000, 2000, 3000, 2 * LEASE] {
            senders.tick(millis);
        }
        assert!(senders.dispatch.take_down(STORE, 1));
        senders.ended();
        let mut again = lane(if own_lane { 1 } else { 99 }, senders.at(2 * LEASE), [message(99, 1, 0)]);
        again.claim.is_probe = is_probe;
        senders.dispatch.add(again);
        let outcome = (senders.start(2 * LEASE).len(), senders.ended().len());
        assert_eq!(outcome, (usize::from(starts), usize::from(!starts)), "{hanging} {own_lane} {is_probe}");
    }
}

#[test]
fn a_lane_that_is_under_way_for_half_a_lease_goes_back() {
    for (millis, started, ended) in
        [(LEASE / 2 - 1, vec![2], vec![]), (LEASE / 2, vec![], vec![(1, "returned")])]
    {
        let mut senders = Senders::new(limits(1, 100));
        senders.dispatch.add(lane(1, senders.at(0), [message(1, 1, 0), message(2, 1, 0)]));
        assert_eq!(senders.start(millis), [1]);
        senders.finish(millis, 1, &Ok(()));
        assert_eq!((senders.start(millis), senders.ended()), (started, ended));
    }
    let mut senders = Senders::new(limits(1, 100));
    senders.add(0, [1]);
    assert_eq!(senders.start(LEASE - 1), [1]);
}

#[test]
fn a_message_that_was_refused_goes_alone() {
    let mut senders = Senders::new(Limits { per_send: 3, ..limits(9, 100) });
    for (position, attempts) in (1..).zip([0, 0, 1, 0, 0, 0, 0]) {
        senders.dispatch.add(lane(position, senders.at(0), [message(position, 1, attempts)]));
    }
    assert_eq!(senders.start_calls(0), [vec![1, 2], vec![3], vec![4, 5, 6], vec![7]]);
}

#[test]
fn only_a_fast_destination_takes_of_the_room_for_messages() {
    // A batch needs 60 / (3 × 4) = 5 calls from each sender, so a destination is slow from 200 ms a call.
    for (millis, messages, lanes) in [(200, 60 - 7, None), (201, 60, Some(2 * 3 * 4 - 7))] {
        let mut senders = Senders::new(Limits { per_send: 4, ..limits(3, 60) });
        senders.dispatch.health(STORE, 1).typical_time = Duration::from_millis(millis);
        senders.add(0, [1; 7]);
        let room = senders.dispatch.room(STORE);
        assert_eq!((room.messages, room.bytes), (messages, MAX_BYTES - 7 * BYTES));
        assert_eq!((room.share(1).lanes, room.share(1).bytes), (lanes, 7 * BYTES));
        assert!(senders.dispatch.room(0).shares.is_empty());
    }
}

#[test]
fn the_room_follows_the_messages_that_the_relay_holds() {
    let mut senders = Senders::new(limits(4, 10));
    let room = |senders: &Senders| {
        let room = senders.dispatch.room(STORE);
        (room.messages, room.share(1).lanes, room.shares.len())
    };
    // Until the lane reaches it, the second destination takes no room.
    senders.dispatch.add(lane(1, senders.at(0), [message(1, 1, 0), message(2, 2, 0)]));
    senders.start(0);
    assert_eq!(room(&senders), (9, None, 2));
    senders.tick(1000);
    assert_eq!(room(&senders), (10, Some(7), 2));
    senders.finish(1000, 1, &Ok(()));
    assert_eq!(room(&senders), (9, None, 1));

    // Slow destinations together hold at most 16 batches.
    senders.add(1000, [1; 155]);
    senders.dispatch.health(STORE, 1).typical_time = Duration::from_secs(9);
    assert_eq!(room(&senders), (4, Some(0), 2));
}

#[test]
fn a_destination_without_messages_is_forgotten_after_ten_minutes() {
    let mut senders = Senders::new(Limits { lease: super::senders::HOUR, ..limits(4, 100) });
    senders.add(0, [1, 2]);
    senders.tick(0);
    senders.finish(0, 1, &Err(Undelivered::unavailable("away")));
    senders.dispatch.health(STORE, 2).is_failing = true;
    let known = [540_000, 600_000].map(|millis| {
        senders.tick(millis);
        [1, 2].map(|destination| senders.dispatch.health(STORE, destination).is_failing)
    });
    assert_eq!(known, [[true, true], [false, true]]);
}
