//! Claiming from the front of the outbox, and moving what cannot go on out of the way.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt, HashSet};

use super::claim::{Admission, Claiming};
use super::delivery::Content;
use super::destination::Line;
use super::held::{self, Head, Schedule, Sent};
use super::load::{Candidate, Sizes};
use super::locked::Locked;
use super::room::MAX_BYTES;
use super::tables::{SHARED, count};
use crate::driver::row::{FromRow, Row};
use crate::driver::statement::Statement;
use crate::error::Error;

/// How long the front of the outbox may stand still, before the lanes that block it are moved.
pub(super) const MAX_STANDSTILL: Duration = Duration::from_secs(1);
/// Reading past fewer messages than this costs less than moving them.
const FEW: usize = 64;

/// The positions that a relay reads for a while, so that it need not step over deleted rows at every turn.
///
/// Unlike a cursor, this loses nothing: the next pass finds a message that commits late, before `first`. Order is safe too,
/// as any message that must follow the late one was sent after this pass began, and so lies beyond `last`.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    pub(super) first: i64,
    pub(super) last: i64,
    pub(super) started: Instant,
}

/// The first position in the outbox, and since when it has been first.
pub(super) type Front = Option<(i64, Instant)>;

/// What a relay is to read of the outbox.
pub(super) struct Window<'a> {
    pub(super) pass: Pass,
    pub(super) front: Front,
    /// How many messages all relays are sending, apart from those of `stalled`.
    pub(super) in_flight: usize,
    /// This relay's lanes, and whether each has been under way for `MAX_STANDSTILL`.
    pub(super) own: &'a HashMap<i64, bool>,
    /// Those of this relay's lanes whose sends take unusually long.
    pub(super) stalled: &'a HashSet<i64>,
    pub(super) may_have_content: bool,
}

/// What the relay has found in a `Window`.
#[derive(Default, Clone, Copy)]
pub(super) struct Seen {
    pub(super) front: Front,
    /// Whether the pass has more messages than were read.
    pub(super) is_full: bool,
}

struct WindowRow {
    head: Head,
    is_lane_held: bool,
    content: Option<Content>,
}

impl FromRow for WindowRow {
    fn from_row(row: &mut Row) -> Option<Self> {
        Some(Self { head: row.take()?, is_lane_held: row.take()?, content: row.take() })
    }
}

/// What becomes of a lane's next message in the window.
#[derive(Clone, Copy)]
enum Fate {
    /// It joins the lane at this index of `chosen`.
    Taken(usize),
    Stays,
    /// It moves to `idem_held`, and is due at this time if it is the lane's first.
    Moves(Option<i64>),
}

impl Claiming<'_, '_, '_> {
    pub(super) async fn claim_sent(&mut self, window: Window<'_>) -> Result<Seen, Error> {
        let limit = self.room.batch_size + window.in_flight.min(16 * self.room.batch_size);
        let rows = self.read(&window, limit).await?;
        let is_same = |(was, _): &(i64, Instant)| rows.first().is_some_and(|row| row.head.position == *was);
        let front =
            window.front.filter(is_same).or(rows.first().map(|row| (row.head.position, self.started)));
        let seen = Seen { front, is_full: rows.len() == limit };
        let mut fates = self.lanes_to_move(&rows, seen, &window);

        let mut messages = VecDeque::with_capacity(rows.len());
        for WindowRow { head, content, .. } in rows {
            let bytes = content.as_ref().map(|content| content.bytes);
            let content = content.filter(|content| content.payload.is_some());
            messages.push_back(Candidate { bytes, content, ..self.candidate(head, 0, false) });
        }
        let destinations = messages.iter().map(|message| message.envelope.destination).collect();
        self.locked.queues.load(self.locked.tx, self.locked.table, destinations).await?;

        let mut moves = VecDeque::new();
        while let Some(message) = messages.pop_front() {
            let lane = message.lane;
            let destination = message.envelope.destination;
            let fate = match fates.get(&lane) {
                None => self.fate_of_first(&message, seen.is_full),
                Some(&Fate::Taken(index)) if !self.can_extend(index, destination) => Fate::Stays,
                Some(&fate) => fate,
            };
            fates.insert(lane, if matches!(fate, Fate::Moves(_)) { Fate::Moves(None) } else { fate });
            match fate {
                Fate::Taken(index) => self.take(index, message, messages.iter_mut()).await?,
                Fate::Moves(due_at) => moves.push_back((message, due_at)),
                Fate::Stays => {}
            }
        }
        self.move_some(moves).await.map(|()| seen)
    }

    async fn read(&mut self, window: &Window<'_>, limit: usize) -> Result<Vec<WindowRow>, Error> {
        let has_content =
            window.may_have_content && window.in_flight < FEW && self.sizes.assumed() == Some(Sizes::TINY);
        let Locked { tx, table, has_held, .. } = self.locked;
        let query = Statement::on(table, if has_content { const { SHARED.get("content") } } else { "" })
            .within(const { SHARED.get("window") })
            .bool("has_held", *has_held)
            .int("max_bytes", Sizes::TINY)
            .int("first", window.pass.first)
            .int("last", window.pass.last);
        tx.load(query.int("limit", count(limit))).await
    }

    /// The lanes that are held already, and the lanes that fill the window and so hide others.
    fn lanes_to_move(&self, rows: &[WindowRow], seen: Seen, window: &Window<'_>) -> HashMap<i64, Fate> {
        let Window { own, stalled, .. } = window;
        let mut fates = HashMap::with_capacity(rows.len());
        let mut counts = HashMap::with_capacity(rows.len());
        for row in rows {
            if row.is_lane_held {
                fates.insert(row.head.lane, Fate::Moves(None));
            } else {
                *counts.entry(row.head.lane).or_insert(0) += 1;
            }
        }
        // `run_once` would end before `MAX_STANDSTILL` had passed.
        let stands_still = seen.front.is_some_and(|(_, since)| since.elapsed() >= MAX_STANDSTILL)
            || (!self.is_spawned && own.is_empty());
        let is_stuck = |lane: &i64| stands_still && self.busy.contains(lane) && own.get(lane) != Some(&false);
        let mut stuck: HashSet<_> = counts.keys().copied().filter(is_stuck).collect();
        if !seen.is_full && (stuck.len() < FEW || !self.is_spawned) {
            stuck.clear();
        }
        // Any send may stall now and then, so such lanes move only once they take much of the window.
        let stalled_rows: usize = stalled.iter().filter_map(|lane| counts.get(lane)).sum();
        if seen.is_full && stalled_rows >= self.room.per_lane() {
            stuck.extend(*stalled);
        }
        for (lane, count) in counts {
            if stuck.contains(&lane) || (seen.is_full && count > self.room.per_lane()) {
                // This relay's own lane is scheduled again when it ends.
                let pause = if own.contains_key(&lane) { self.locked.limits.lease } else { Duration::ZERO };
                fates.insert(lane, Fate::Moves(Some(self.locked.after(pause))));
            }
        }
        fates
    }

    fn fate_of_first(&mut self, message: &Candidate, is_window_full: bool) -> Fate {
        let destination = message.envelope.destination;
        match self.admit(destination) {
            _ if self.busy.contains(&message.lane) => Fate::Stays,
            Admission::Taken => Fate::Taken(self.open_lane(message.lane, false, false)),
            Admission::Queued
                if is_window_full
                    || self.locked.queues.is_paused(destination)
                    || self.room.share(destination).is_blocked =>
            {
                let due_at = self.come_back_at(destination);
                self.locked.queues.keep(destination, due_at);
                Fate::Moves(Some(Line { destination, has_failed: false }.place(message.envelope.position)))
            }
            Admission::Queued | Admission::Later => Fate::Stays,
        }
    }

    /// Moves messages to `idem_held`, up to `MAX_BYTES`. A later turn finds the rest again.
    async fn move_some(&mut self, mut moves: VecDeque<(Candidate, Option<i64>)>) -> Result<(), Error> {
        let Locked { tx, table, has_held, due_times, .. } = self.locked;
        let mut rows = Vec::new();
        let mut bytes = MAX_BYTES;
        let mut sizes = self.sizes;
        while let Some((first, _)) = moves.front().filter(|_| bytes > 0) {
            if first.bytes.is_none() {
                sizes
                    .measure(tx, table, false, moves.iter_mut().map(|(message, _)| message).collect(), bytes)
                    .await?;
            }
            let Some((message, due_at)) = moves.pop_front() else { break };
            bytes -= message.bytes.unwrap_or(0);
            due_times.extend(due_at);
            rows.push((
                Sent { position: message.envelope.position, id: None },
                Schedule { due_at, ..Schedule::default() },
            ));
        }
        *has_held |= !rows.is_empty();
        self.moved += rows.len();
        held::hold(tx, table, &rows).await.map(drop)
    }
}
