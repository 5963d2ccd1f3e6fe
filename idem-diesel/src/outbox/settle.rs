//! Writing down what has become of the lanes that a relay has sent. Doing it twice does no harm.

use std::time::Duration;

use foldhash::HashMap;
use idem_core::new_record::capped_micros;

use super::destination::{FIRST_PLACE, Line};
use super::held::{self, Schedule, Sent};
use super::judge::{Judged, Retry, Unsettled, Verdict};
use super::lane::Handled;
use super::locked::Locked;
use crate::error::Error;
use crate::keys::rows::duration;

impl Locked<'_, '_> {
    pub(super) async fn settle(&mut self, unsettled: &Unsettled) -> Result<(), Error> {
        self.delete_delivered(&unsettled.lanes).await?;
        self.schedule_undelivered(&unsettled.lanes).await?;
        self.queues.load(self.tx, self.table, unsettled.destinations.keys().copied().collect()).await?;
        for (&destination, verdict) in &unsettled.destinations {
            self.apply(destination, verdict);
        }
        Ok(())
    }

    async fn delete_delivered(&mut self, lanes: &[Judged]) -> Result<(), Error> {
        let delivered = |is_held| {
            lanes.iter().filter(move |it| it.lane.claim.is_held == is_held).flat_map(|it| &it.lane.delivered)
        };
        let from_outbox: Vec<_> = delivered(false).map(as_sent).collect();
        let mut ids: Vec<_> = delivered(true).map(|message| &*message.id).collect();
        // A lane that crowded others out may have moved to `idem_held` while it was being sent.
        if held::delete_sent(self.tx, self.table, &from_outbox).await? < from_outbox.len() {
            ids.extend(delivered(false).map(|message| &*message.id));
        }
        let rows = held::with_ids(self.tx, self.table, &ids).await?;
        self.due_times.extend(rows.first().map(|_| self.now));
        held::delete(self.tx, self.table, &rows, self.now).await
    }

    async fn schedule_undelivered(&mut self, lanes: &[Judged]) -> Result<(), Error> {
        let mut from_outbox = Vec::new();
        // A lane that was given back unsent has `None` as its schedule.
        let mut maybe_held = HashMap::default();
        for Judged { lane, retry } in lanes {
            let Some(message) = &lane.next else { continue };
            let schedule = retry.map(|(attempts, retry)| Schedule {
                attempts,
                due_at: self.due_at(retry, message.destination),
                is_parked: matches!(retry, Retry::Never),
                last_error: lane.failure.as_ref().map(|failure| failure.cause.reason.clone()),
            });
            self.due_times.extend(schedule.as_ref().map_or(Some(self.now), |schedule| schedule.due_at));
            match schedule {
                Some(schedule) if !lane.claim.is_held => from_outbox.push((as_sent(message), schedule)),
                schedule if self.has_held => drop(maybe_held.insert(&*message.id, schedule)),
                _ => {}
            }
        }
        from_outbox.sort_by_key(|(message, _)| message.position);
        self.has_held |= !from_outbox.is_empty();
        if held::hold(self.tx, self.table, &from_outbox).await? < from_outbox.len() {
            maybe_held.extend(
                from_outbox.into_iter().filter_map(|(message, schedule)| Some((message.id?, Some(schedule)))),
            );
        }

        let mut schedules = Vec::new();
        for row in
            held::with_ids(self.tx, self.table, &maybe_held.keys().copied().collect::<Vec<_>>()).await?
        {
            match maybe_held.remove(&*row.id).flatten() {
                _ if !row.is_first() => {}
                Some(schedule) => schedules.push((row.head.position, schedule)),
                None if row.due_at.is_some_and(|at| at > self.now && at < FIRST_PLACE) => {
                    schedules.push(row.rescheduled(Some(self.now)));
                }
                None => {}
            }
        }
        held::schedule(self.tx, self.table, &schedules).await
    }

    fn due_at(&self, retry: Retry, destination: i64) -> Option<i64> {
        match retry {
            Retry::After(pause) => Some(self.after(pause)),
            Retry::WithDestination => {
                Some(Line { destination, has_failed: true }.place(self.now / 1_000_000))
            }
            Retry::Never => None,
        }
    }

    fn apply(&mut self, destination: i64, verdict: &Verdict) {
        let now = self.now;
        let limits = self.limits;
        let was = self.queues.get(destination);
        let is_paused = was.is_some_and(|row| row.is_paused) && !verdict.has_answered_probe;
        let Some((name, reason)) = &verdict.failure else {
            if !is_paused && was.is_some_and(|row| row.failures > 0) {
                let row = self.queues.change(destination, now);
                (row.is_paused, row.failures, row.due_at) = (false, 0, now);
            }
            return;
        };
        // Unless the destination is down, its lanes keep their own pauses, and the row only informs operators.
        let listed_until = self.after(limits.lease.max(Duration::from_secs(60)));
        let row = self.queues.change(destination, listed_until);
        if row.failures == 0 {
            row.failing_since = now;
        }
        row.destination = name.clone().into();
        row.last_error = reason.clone().into();
        if verdict.is_down {
            row.failures = if is_paused { row.failures + 1 } else { 1 };
            let pause = limits.attempts.pause_in_outage(row.failures, duration(now - row.failing_since));
            // A send from before the pause must not cut a `Retry-After` short.
            let earliest = if is_paused && !verdict.has_failed_probe { row.due_at } else { now };
            row.due_at = earliest.max(now + capped_micros(pause.max(verdict.retry_after)));
            #[cfg(feature = "tracing")]
            tracing::warn!(target: "idem", seconds = pause.max(verdict.retry_after).as_secs_f64(), "destination unavailable");
        } else if !is_paused {
            row.failures += 1;
        }
        row.is_paused = is_paused || verdict.is_down;
    }
}

fn as_sent(message: &Handled) -> Sent<'_> {
    Sent { position: message.position, id: Some(&message.id) }
}
