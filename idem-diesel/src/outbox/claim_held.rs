//! Claiming held lanes: lanes that are due, and lanes in the queues of destinations that are due.

use std::collections::VecDeque;

use foldhash::HashSet;

use super::claim::{Admission, Claiming};
use super::destination::Line;
use super::held::{self, HeldRow, Schedule};
use super::load::Candidate;
use super::locked::Locked;
use super::queues::Queue;
use crate::error::Error;

/// Each queue costs a query or two, so a turn handles only this many.
const MAX_QUEUES: usize = 32;

/// A due message was being sent when a relay died. It must be sent alone, so nothing is claimed after it.
#[derive(PartialEq)]
pub(super) enum Crashed {
    Taken,
    /// Others are still under way.
    Waiting,
}

/// A lane's first held message.
struct First {
    message: Candidate,
    has_next: bool,
    has_crashed: bool,
}

impl First {
    fn message(&mut self) -> &mut Candidate {
        &mut self.message
    }

    fn due(&self, due_at: i64) -> (i64, Schedule) {
        let envelope = &self.message.envelope;
        (
            envelope.position,
            Schedule { attempts: envelope.attempts, due_at: Some(due_at), ..Schedule::default() },
        )
    }
}

impl Claiming<'_, '_, '_> {
    pub(super) async fn claim_due(&mut self) -> Result<Option<Crashed>, Error> {
        let Locked { tx, table, now, due_times, .. } = self.locked;
        if due_times.iter().all(|at| at > now) {
            return Ok(None);
        }
        let limit = self.room.messages + self.busy.len().min(16 * self.room.batch_size);
        let rows = held::due(tx, table, *now, limit).await?;
        // A message that commits late can give its lane a second `due_at`. Only the lane's first message keeps one.
        let strays = rows.iter().filter(|row| !row.is_first());
        let mut schedules: Vec<_> = strays.map(|row| row.rescheduled(None)).collect();
        let mut firsts = self.firsts(rows);
        let destinations = firsts.iter().map(|first| first.message.envelope.destination).collect();
        self.locked.queues.load(self.locked.tx, self.locked.table, destinations).await?;

        let mut crashed = None;
        while let Some(first) = firsts.pop_front() {
            let envelope = &first.message.envelope;
            match self.admit(envelope.destination) {
                Admission::Later => {}
                Admission::Queued => {
                    let line = Line { destination: envelope.destination, has_failed: envelope.has_failed };
                    schedules.push(first.due(line.place(self.locked.now / 1_000_000)));
                    let due_at = self.come_back_at(line.destination);
                    self.locked.queues.keep(line.destination, due_at);
                }
                Admission::Taken if first.has_crashed => {
                    crashed = Some(Crashed::Waiting);
                    // Other stores share the room, and may never leave it empty.
                    let is_store_idle = !self.is_sending && self.chosen.is_empty();
                    if is_store_idle || self.room.messages == self.room.batch_size {
                        crashed = Some(Crashed::Taken);
                        self.take_lane(first, false, &mut firsts).await?;
                    }
                    self.room.messages = 0;
                }
                Admission::Taken => self.take_lane(first, false, &mut firsts).await?,
            }
        }
        self.moved += schedules.len();
        held::schedule(self.locked.tx, self.locked.table, &schedules).await.map(|()| crashed)
    }

    /// `skipped` has the destinations that are not to be probed.
    pub(super) async fn claim_queued(&mut self, skipped: Option<&HashSet<i64>>) -> Result<(), Error> {
        let Locked { tx, table, now, queues, .. } = self.locked;
        let mut due = queues.due(tx, table, *now, MAX_QUEUES + skipped.map_or(0, HashSet::len)).await?;
        due.retain(|queue| !(queue.is_paused && skipped.is_some_and(|skipped| skipped.contains(&queue.id))));
        let mut schedules = Vec::new();
        for (index, queue) in due.iter().enumerate() {
            if self.room.is_full() {
                break;
            }
            let share = self
                .room
                .messages
                .div_ceil(due.len() - index)
                .min(self.room.share(queue.id).lanes.unwrap_or(usize::MAX));
            if share == 0 || !self.room.fits(queue.id, 0, 0) {
                let due_at = self.come_back_at(queue.id);
                self.locked.queues.change(queue.id, due_at).due_at = due_at;
                continue;
            }
            let rows = self.waiting(queue, share).await?;
            self.moved += 1;
            if rows.is_empty() {
                self.locked.queues.remove(queue.id);
                continue;
            }
            // If this relay dies, another takes over after its lease.
            let lease_end = self.locked.after(self.locked.limits.lease);
            let due_at = if queue.is_paused { lease_end } else { self.locked.now };
            self.locked.queues.change(queue.id, due_at).due_at = due_at;
            let left_out = rows.iter().filter(|row| !row.is_first() || self.busy.contains(&row.head.lane));
            schedules.extend(left_out.map(|row| row.rescheduled(row.is_first().then_some(lease_end))));
            let mut firsts = self.firsts(rows);
            while let Some(first) = firsts.pop_front().filter(|_| self.room.fits(queue.id, 0, 0)) {
                schedules.push(first.due(lease_end));
                self.take_lane(first, queue.is_paused, &mut firsts).await?;
            }
        }
        held::schedule(self.locked.tx, self.locked.table, &schedules).await
    }

    /// The lanes that go next from a queue.
    ///
    /// A paused destination gets one lane as a probe: alternately the newest untried lane, and the lane that failed longest
    /// ago. So a few bad messages cannot keep the destination paused.
    async fn waiting(&mut self, queue: &Queue, limit: usize) -> Result<Vec<HeldRow>, Error> {
        let Locked { tx, table, .. } = self.locked;
        let starts_with_failed = queue.is_paused && queue.failures % 2 == 0;
        let limit = if queue.is_paused { 1 } else { limit };
        let mut rows = Vec::new();
        for has_failed in [starts_with_failed, !starts_with_failed] {
            if rows.len() < limit {
                let line = Line { destination: queue.id, has_failed };
                rows.extend(
                    held::in_line(tx, table, line, queue.is_paused && !has_failed, limit - rows.len())
                        .await?,
                );
            }
        }
        Ok(rows)
    }

    fn firsts(&mut self, mut rows: Vec<HeldRow>) -> VecDeque<First> {
        rows.retain(|row| row.is_first() && !self.busy.contains(&row.head.lane));
        let first = |row: HeldRow| First {
            has_next: row.next.is_some(),
            has_crashed: row.has_crashed,
            message: self.candidate(row.head, row.attempts, row.has_failed),
        };
        rows.into_iter().map(first).collect()
    }

    async fn take_lane(
        &mut self,
        first: First,
        is_probe: bool,
        others: &mut VecDeque<First>,
    ) -> Result<(), Error> {
        let Candidate { lane, ref envelope, .. } = first.message;
        // A message that has failed is likely to fail again, so its successors are not loaded.
        let goes_on = first.has_next && !envelope.has_failed && !is_probe;
        let position = envelope.position;
        let destination = envelope.destination;
        let index = self.open_lane(lane, true, is_probe);
        self.take(index, first.message, others.iter_mut().map(First::message)).await?;
        if !goes_on || !self.can_extend(index, destination) {
            return Ok(());
        }
        let limit = (self.room.per_lane() - 1).min(self.room.messages);
        let rows = held::in_lane(self.locked.tx, self.locked.table, lane, position, limit).await?;
        let mut rest: VecDeque<_> =
            rows.into_iter().map(|row| self.candidate(row.head, row.attempts, row.has_failed)).collect();
        let destinations = rest.iter().map(|message| message.envelope.destination).collect();
        self.locked.queues.load(self.locked.tx, self.locked.table, destinations).await?;
        while let Some(message) =
            rest.pop_front().filter(|next| self.can_extend(index, next.envelope.destination))
        {
            self.take(index, message, rest.iter_mut()).await?;
        }
        Ok(())
    }
}
