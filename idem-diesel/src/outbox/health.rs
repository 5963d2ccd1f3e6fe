//! What a relay has lately seen of one destination, and which sends it may therefore start.

use std::time::{Duration, Instant};

use super::undelivered::Undelivered;

/// After this many new messages in a row have failed, the destination counts as down.
const FIRST_PATIENCE: u32 = 8;
const MAX_PATIENCE: u32 = 1024;
/// While a send hangs, at most this many sends may start before the destination answers one.
const MAX_UNANSWERED: usize = 8;

#[derive(Default)]
pub(super) struct Health {
    /// How many sends the relay still waits for. `stalled` counts those that take unusually long.
    pub(super) running: usize,
    pub(super) stalled: usize,
    /// Sends that the relay has given up, and whose threads have not returned.
    pub(super) abandoned: usize,
    unanswered: usize,
    /// Messages in a row that have failed at their first send.
    streak: u32,
    /// How many probes were delivered. Each doubles the streak that it takes to count as down.
    recoveries: u32,
    has_asked_for_pause: bool,
    /// Whether the last send that ended found it unavailable.
    pub(super) is_failing: bool,
    /// When the latest delivery began, and when it ended.
    pub(super) last_delivery: Option<(Instant, Instant)>,
    pub(super) typical_time: Duration,
}

impl Health {
    /// Whether only a probe may start.
    pub(super) fn is_closed(&self) -> bool {
        self.has_asked_for_pause || self.streak >= (FIRST_PATIENCE << self.recoveries).min(MAX_PATIENCE)
    }

    /// Whether it is closed, and no send that could open it again is about to end.
    pub(super) fn is_down(&self) -> bool {
        self.is_closed() && (self.has_asked_for_pause || self.running == self.stalled)
    }

    /// Whether hanging sends block a new one. `is_scarce` means that many sends hang in the whole relay.
    pub(super) fn is_blocked(&self, concurrency: usize, is_scarce: bool) -> bool {
        let allowed = if is_scarce { 1 } else { MAX_UNANSWERED };
        self.stalled >= concurrency || (self.stalled > 0 && self.unanswered >= allowed)
    }

    pub(super) fn note_start(&mut self) {
        self.running += 1;
        self.unanswered += 1;
    }

    pub(super) fn note_delivery(&mut self, started: Instant, now: Instant, is_probe: bool) {
        self.note_answer();
        self.recoveries = (self.recoveries + u32::from(is_probe)).min(MAX_PATIENCE.ilog2());
        self.last_delivery = self.last_delivery.max(Some((started, now)));
    }

    /// A message that has failed before says little of its destination.
    pub(super) fn note_failure(&mut self, cause: &Undelivered, has_failed_before: bool) {
        if cause.is_refused {
            return self.note_answer();
        }
        self.is_failing = true;
        self.streak = self.streak.saturating_add((!has_failed_before).into());
        self.has_asked_for_pause |= cause.retry_after.is_some();
    }

    /// One hang closes the destination at once, as a streak of hangs would cost a whole lease each.
    pub(super) fn note_hang(&mut self) {
        self.is_failing = true;
        self.streak = MAX_PATIENCE;
    }

    /// Returns whether it is down, and if so resets that. Its row in `idem_queues` then tells all relays.
    pub(super) fn take_down(&mut self) -> bool {
        let is_down = self.is_down();
        if is_down {
            self.streak = 0;
            self.has_asked_for_pause = false;
        }
        is_down
    }

    fn note_answer(&mut self) {
        self.is_failing = false;
        self.streak = 0;
        self.unanswered = 0;
    }
}

/// A moving average, which starts at the first `time`.
pub(super) fn blend(typical: Duration, time: Duration) -> Duration {
    if typical.is_zero() { time } else { (typical * 7 + time) / 8 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail(health: &mut Health, times: u32, has_failed_before: bool) -> bool {
        (0..times).for_each(|_| health.note_failure(&Undelivered::unavailable(""), has_failed_before));
        health.take_down()
    }

    #[test]
    fn only_a_streak_of_new_messages_takes_a_destination_down() {
        let mut health = Health::default();
        let now = Instant::now();
        assert!(!fail(&mut health, 7, false) && !fail(&mut health, 100, true));
        health.note_delivery(now, now, false);
        assert!(!fail(&mut health, 7, false) && fail(&mut health, 1, false));
        health.note_delivery(now, now, true);
        assert!(!fail(&mut health, 15, false) && fail(&mut health, 1, false));
    }

    #[test]
    fn a_new_time_counts_an_eighth() {
        let blended =
            [0, 16].map(|typical| blend(Duration::from_secs(typical), Duration::from_secs(8)).as_secs());
        assert_eq!(blended, [8, 15]);
    }

    #[test]
    fn a_send_that_is_about_to_end_can_still_open_it() {
        let mut health = Health::default();
        health.note_start();
        assert!(!fail(&mut health, 8, false) && health.is_closed());
        health.note_failure(&Undelivered::unavailable("").retry_after(Duration::ZERO), true);
        assert!(health.take_down() && !health.is_closed());
    }
}
