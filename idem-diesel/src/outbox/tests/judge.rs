use std::time::{Duration, Instant};

use super::senders::{HOUR, STORE, limits, message};
use crate::outbox::Undelivered;
use crate::outbox::dispatch::Dispatch;
use crate::outbox::judge::{Judge, Retry, Unsettled};
use crate::outbox::lane::{Claim, Ended, Failure, Handled};

const DESTINATION: i64 = 7;

struct Court {
    judge: Judge,
    dispatch: Dispatch,
    unsettled: Unsettled,
}

impl Court {
    fn new() -> Self {
        let mut limits = limits(4, 100);
        limits.attempts.first_pause = Duration::from_millis(1);
        let judge = Judge::new(STORE, limits.attempts, true);
        Self { judge, dispatch: Dispatch::new(limits), unsettled: Unsettled::default() }
    }

    /// Judges a lane that has delivered so many messages, and has then failed or ended. Gives its attempts and its retry.
    fn hear(&mut self, is_probe: bool, delivered: i64, cause: Option<Undelivered>) -> Option<(i64, Retry)> {
        let handled = |position| Handled::from(&message(position, DESTINATION, 0));
        let failure =
            |cause| Failure { cause, destination: "seven".into(), attempts: 3, has_failed_before: true };
        let lane = Ended {
            claim: Claim { lane: 1, at: Instant::now(), is_held: true, is_probe },
            delivered: (0..delivered).map(handled).collect(),
            next: cause.is_some().then(|| handled(delivered)),
            failure: cause.map(failure),
        };
        self.judge.judge(vec![lane], &mut self.dispatch, &mut self.unsettled);
        self.unsettled.lanes.pop().unwrap().retry
    }

    /// Whether the destination has answered a probe, has failed one, is down, and is listed as failing.
    fn verdict(&self) -> [bool; 4] {
        let verdict = &self.unsettled.destinations[&DESTINATION];
        [verdict.has_answered_probe, verdict.has_failed_probe, verdict.is_down, verdict.failure.is_some()]
    }
}

#[expect(clippy::unnecessary_wraps, reason = "it is an argument of `hear`")]
fn away() -> Option<Undelivered> {
    Some(Undelivered::unavailable("away"))
}

#[test]
fn only_the_first_message_of_a_probe_speaks_for_its_destination() {
    for (is_probe, delivered, cause, verdict) in [
        (false, 1, None, [false; 4]),
        (false, 0, away(), [false; 4]),
        (true, 1, None, [true, false, false, false]),
        (true, 1, away(), [true, false, false, false]),
        (true, 0, Some(Undelivered::refused("no")), [true, false, false, false]),
        (true, 0, away(), [false, true, true, true]),
    ] {
        let mut court = Court::new();
        court.hear(is_probe, delivered, cause);
        assert_eq!(court.verdict(), verdict);
    }
}

#[test]
fn a_delivery_clears_a_failure_unless_the_destination_is_down_or_has_failed_since() {
    for (is_probe, is_failing, is_listed) in [(false, false, false), (false, true, true), (true, false, true)]
    {
        let mut court = Court::new();
        court.dispatch.health(STORE, DESTINATION).is_failing = true;
        court.hear(is_probe, 0, away());
        court.dispatch.health(STORE, DESTINATION).is_failing = is_failing;
        court.hear(false, 1, None);
        assert_eq!(court.verdict()[3], is_listed);
    }
}

#[test]
fn the_pause_of_a_lane_grows_until_it_delivers() {
    let mut court = Court::new();
    let is_long =
        |retry| matches!(retry, Some((3, Retry::After(pause))) if pause > Duration::from_millis(100));
    let pauses: Vec<_> = (0..12).map(|_| is_long(court.hear(false, 0, away()))).collect();
    assert_eq!((pauses[0], pauses[11]), (false, true));
    assert!(!is_long(court.hear(false, 1, away())));
}

#[test]
fn a_failure_counts_once_others_have_got_through_since_the_last() {
    let mut court = Court::new();
    let attempts = |court: &mut Court, cause| court.hear(false, 0, cause).unwrap().0;
    assert_eq!(attempts(&mut court, away()), 3);
    let later = Instant::now() + HOUR;
    court.dispatch.health(STORE, DESTINATION).note_delivery(later, later, false);
    assert_eq!(attempts(&mut court, away()), 4);
    assert_eq!(attempts(&mut court, away().map(|cause| cause.retry_after(HOUR))), 3);
}
