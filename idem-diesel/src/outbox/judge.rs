//! Decides what each ended lane means for its messages and their destinations. No database is involved.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use idem_core::retry::Attempts;

use super::dispatch::Dispatch;
use super::lane::{Claim, Ended, Failure};

/// Beyond this many failing lanes a relay forgets them all, which only restarts their backoff.
const MAX_FAILING: usize = 100_000;

/// What a [`Relay`](super::Relay) has done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Relayed {
    /// Messages that its closure has accepted.
    pub delivered: u64,
    /// Failed sends that count against their messages.
    pub refused: u64,
    /// Messages that it has parked after their last attempt.
    pub parked: u64,
    /// Sends that found their destination unavailable, or hung. `run_once` does not try those again.
    pub unavailable: u64,
}

/// When a message that has failed is tried again.
#[derive(Clone, Copy)]
pub(super) enum Retry {
    After(Duration),
    /// It waits in its destination's queue.
    WithDestination,
    Never,
}

pub(super) struct Judged {
    pub(super) lane: Ended,
    /// For a failed lane: its next message's count of attempts, and when to retry it.
    pub(super) retry: Option<(i64, Retry)>,
}

/// What a turn's lanes show of one destination.
#[derive(Default)]
pub(super) struct Verdict {
    /// Whether it has accepted or refused a probe.
    pub(super) has_answered_probe: bool,
    pub(super) has_failed_probe: bool,
    /// The destination's name and last error, if it is unavailable.
    pub(super) failure: Option<(String, String)>,
    pub(super) is_down: bool,
    pub(super) retry_after: Duration,
}

/// Outcomes that are not yet written to the database.
#[derive(Default)]
pub(super) struct Unsettled {
    pub(super) lanes: Vec<Judged>,
    pub(super) destinations: HashMap<i64, Verdict>,
}

struct Failing {
    failures: i64,
    first_at: Instant,
    last_at: Instant,
}

pub(super) struct Judge {
    store: u64,
    limits: Attempts,
    /// The lanes whose last send found its destination unavailable.
    failing: HashMap<i64, Failing>,
    /// For `run_once` only: the failing lanes and down destinations that it does not try again.
    pub(super) given_up: Option<GivenUp>,
}

#[derive(Default)]
pub(super) struct GivenUp {
    pub(super) lanes: HashSet<i64>,
    pub(super) destinations: HashSet<i64>,
}

impl Judge {
    pub(super) fn new(store: u64, limits: Attempts, tries_again: bool) -> Self {
        Self { store, limits, failing: HashMap::default(), given_up: (!tries_again).then(GivenUp::default) }
    }

    pub(super) fn judge(
        &mut self,
        ended: Vec<Ended>,
        dispatch: &mut Dispatch,
        unsettled: &mut Unsettled,
    ) -> Relayed {
        let mut counts = Relayed::default();
        for lane in ended {
            counts.delivered += lane.delivered.len() as u64;
            if !lane.delivered.is_empty() && !self.failing.is_empty() {
                self.failing.remove(&lane.claim.lane);
            }
            for (index, message) in lane.delivered.iter().enumerate() {
                let verdict = unsettled.destinations.entry(message.destination).or_default();
                verdict.has_answered_probe |= lane.claim.is_probe && index == 0;
                verdict.failure.take_if(|_| {
                    !verdict.is_down && !dispatch.health(self.store, message.destination).is_failing
                });
            }
            let retry = lane.failure.as_ref().zip(lane.next.as_ref()).map(|(failure, message)| {
                let verdict = unsettled.destinations.entry(message.destination).or_default();
                let is_probe = lane.claim.is_probe && lane.delivered.is_empty();
                let claim = Claim { is_probe, ..lane.claim };
                let (attempts, retry) =
                    self.judge_failure(claim, failure, message.destination, verdict, dispatch);
                let is_counted = attempts > failure.attempts;
                counts.refused += u64::from(is_counted);
                counts.unavailable += u64::from(!is_counted);
                counts.parked += u64::from(matches!(retry, Retry::Never));
                #[cfg(feature = "tracing")]
                if is_counted {
                    let is_parked = matches!(retry, Retry::Never);
                    tracing::warn!(target: "idem", id = message.id, attempts, is_parked, "message refused");
                }
                (attempts, retry)
            });
            unsettled.lanes.push(Judged { lane, retry });
        }
        counts
    }

    fn judge_failure(
        &mut self,
        claim: Claim,
        failure: &Failure,
        destination: i64,
        verdict: &mut Verdict,
        dispatch: &mut Dispatch,
    ) -> (i64, Retry) {
        let retry_after = failure.cause.retry_after.unwrap_or_default();
        if failure.cause.is_refused {
            verdict.has_answered_probe |= claim.is_probe;
            self.failing.remove(&claim.lane);
            return self.count_attempt(failure, retry_after);
        }
        verdict.is_down |= dispatch.take_down(self.store, destination) || claim.is_probe;
        verdict.has_failed_probe |= claim.is_probe;
        verdict.retry_after = verdict.retry_after.max(retry_after);
        let health = dispatch.health(self.store, destination);
        if health.is_failing || verdict.is_down {
            verdict.failure = Some((failure.destination.clone(), failure.cause.reason.clone()));
        }
        if let Some(given_up) = &mut self.given_up {
            given_up.lanes.insert(claim.lane);
            given_up.destinations.extend(verdict.is_down.then_some(destination));
        }

        if self.failing.len() >= MAX_FAILING {
            self.failing.clear();
        }
        let now = Instant::now();
        let failing = self.failing.entry(claim.lane).or_insert(Failing {
            failures: 0,
            first_at: now,
            last_at: claim.at,
        });
        let have_others_passed = health.last_delivery.is_some_and(|(started, _)| started > failing.last_at);
        failing.failures += 1;
        failing.last_at = now;
        // A destination that asks for a pause has said that the message is not at fault.
        if failure.has_failed_before && have_others_passed && failure.cause.retry_after.is_none() {
            return self.count_attempt(failure, Duration::ZERO);
        }
        let pause =
            self.limits.pause_in_outage(failing.failures, failing.first_at.elapsed()).max(retry_after);
        (failure.attempts, if verdict.is_down { Retry::WithDestination } else { Retry::After(pause) })
    }

    fn count_attempt(&self, failure: &Failure, least_pause: Duration) -> (i64, Retry) {
        let attempts = failure.attempts + 1;
        let pause = self.limits.pause_after(attempts).max(least_pause);
        (attempts, if self.limits.are_used_up(attempts) { Retry::Never } else { Retry::After(pause) })
    }
}
