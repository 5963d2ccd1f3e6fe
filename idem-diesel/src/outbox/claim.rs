//! What a relay takes in one turn. `claim_held.rs` and `claim_sent.rs` offer it the lanes of each table.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::delivery::Envelope;
use super::destination::Ids;
use super::held::Head;
use super::lane::Claim;
use super::load::{Candidate, Chosen, Sizes};
use super::locked::Locked;
use super::room::Room;
use crate::error::Error;

pub(super) struct Claiming<'a, 'l, 't> {
    pub(super) locked: &'a mut Locked<'l, 't>,
    pub(super) room: Room,
    /// The lanes that any relay is sending, or that this relay has given up on.
    pub(super) busy: HashSet<i64>,
    pub(super) is_spawned: bool,
    /// Whether this relay has messages of this store under way.
    pub(super) is_sending: bool,
    pub(super) sizes: Sizes,
    pub(super) ids: Ids,
    pub(super) started: Instant,
    pub(super) chosen: Vec<Chosen>,
    /// How many rows the turn has moved or changed. If any, another turn may find more.
    pub(super) moved: usize,
}

/// What becomes of a lane that is offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    Taken,
    /// It stays where it is.
    Later,
    /// It joins its destination's queue, as the destination is paused, or is slow and has used up its share.
    Queued,
}

impl Claiming<'_, '_, '_> {
    pub(super) fn candidate(&mut self, head: Head, attempts: i64, has_failed: bool) -> Candidate {
        let destination = self.ids.of(&head.topic, head.named.as_deref());
        let envelope =
            Envelope { position: head.position, topic: head.topic, destination, attempts, has_failed };
        Candidate { lane: head.lane, envelope, bytes: None, content: None }
    }

    pub(super) fn admit(&self, destination: i64) -> Admission {
        if self.locked.queues.is_paused(destination) {
            Admission::Queued
        } else if self.room.fits(destination, 0, 0) {
            Admission::Taken
        } else if self.room.share(destination).lanes.is_some() && !self.room.is_full() {
            Admission::Queued
        } else {
            Admission::Later
        }
    }

    /// Whether the lane at this index of `chosen` may take one more message.
    pub(super) fn can_extend(&self, index: usize, destination: i64) -> bool {
        let lane = &self.chosen[index];
        self.room.fits(destination, lane.messages.len(), lane.bytes)
            && !self.locked.queues.is_paused(destination)
    }

    /// Starts a lane, and returns its index.
    pub(super) fn open_lane(&mut self, lane: i64, is_held: bool, is_probe: bool) -> usize {
        self.busy.insert(lane);
        let claim = Claim { lane, at: self.started, is_held, is_probe };
        self.chosen.push(Chosen { claim, messages: Vec::new(), bytes: 0 });
        self.chosen.len() - 1
    }

    /// Adds a message to a lane. If its size must be queried, the same query covers some of `following`.
    pub(super) async fn take(
        &mut self,
        index: usize,
        mut message: Candidate,
        following: impl Iterator<Item = &mut Candidate> + Send,
    ) -> Result<(), Error> {
        let is_held = self.chosen[index].claim.is_held;
        message.bytes = message.bytes.or(self.sizes.assumed().filter(|_| !is_held));
        if message.bytes.is_none() {
            let mut page = vec![&mut message];
            page.extend(following.take(500).map(|other| &mut *other));
            let Locked { tx, table, .. } = self.locked;
            self.sizes.measure(tx, table, is_held, page, self.room.bytes / 4).await?;
        }
        let lane = &mut self.chosen[index];
        let bytes = message.bytes.unwrap_or(0);
        self.room.take(message.envelope.destination, bytes, lane.messages.is_empty());
        lane.bytes += bytes;
        lane.messages.push(message);
        Ok(())
    }

    /// When a relay should look at this destination's queue again.
    pub(super) fn come_back_at(&self, destination: i64) -> i64 {
        let is_blocked = self.room.share(destination).is_blocked;
        let pause = Duration::from_millis(if is_blocked { 1000 } else { 50 });
        // `run_once` does not wait, so it must find the queue due at once.
        self.locked.after(if self.is_spawned { pause } else { Duration::ZERO })
    }
}
