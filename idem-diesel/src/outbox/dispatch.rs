//! Which claimed message is sent next. This holds no thread, clock or database.
//!
//! Destinations take turns. A send that takes unusually long is *stalled*: it gives its place among the senders to another,
//! up to a bound. After a lease it is given up.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::delivery::Delivery;
use super::health::{Health, blend};
use super::lane::{Ended, Failure, Handled, Lane, Limits};
use super::room::{MAX_BYTES, Room, Share};
use super::undelivered::Undelivered;
use crate::worker::signal::Alarm;

/// A lane goes back to the table once it has waited this long for a destination that cannot start it. A destination is slow
/// if a batch would take it longer.
const MAX_WAIT: Duration = Duration::from_secs(1);
const MIN_STALL: Duration = Duration::from_millis(10);
/// How long the health of a destination without messages is kept.
const MEMORY: Duration = Duration::from_secs(600);

/// Drops an async send.
pub(super) type Cancel = Arc<dyn Fn() + Send + Sync>;

/// The store's number and the destination's.
type Key = (u64, i64);

#[derive(Default)]
struct Destination {
    health: Health,
    queue: VecDeque<Lane>,
    is_ready: bool,
    /// What the relay holds of its messages.
    messages: usize,
    bytes: i64,
    used_at: Option<Instant>,
}

/// One call of the closure, with the first message of each of these lanes.
struct Call {
    key: Key,
    lanes: Vec<Lane>,
    /// Once the call is given up, its lanes have ended, and its thread still has their first messages.
    abandoned: Vec<(i64, Delivery)>,
    started: Instant,
    is_stalled: bool,
    cancel: Option<Cancel>,
}

pub(super) struct Dispatch {
    limits: Limits,
    max_stalled: usize,
    destinations: HashMap<Key, Destination>,
    /// Those whose messages the relay holds.
    active: HashSet<Key>,
    /// Those that may be able to start a lane, in their turn.
    ready: VecDeque<Key>,
    /// By their tickets, and so the oldest first.
    calls: BTreeMap<u64, Call>,
    next_ticket: u64,
    stalled: usize,
    /// Threads or tasks that are in a call which is not stalled, or are about to look for one.
    senders: usize,
    typical_time: Duration,
    /// By their stores.
    ended: HashMap<u64, Vec<Ended>>,
    unrung: Vec<Arc<Alarm>>,
    pruned_at: Option<Instant>,
}

impl Dispatch {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            max_stalled: 4 * limits.concurrency,
            destinations: HashMap::default(),
            active: HashSet::default(),
            ready: VecDeque::new(),
            calls: BTreeMap::new(),
            next_ticket: 0,
            stalled: 0,
            senders: 0,
            typical_time: Duration::ZERO,
            ended: HashMap::default(),
            unrung: Vec::new(),
            pruned_at: None,
        }
    }

    /// For sends that are tasks and no threads, so that many more can hang.
    #[cfg(feature = "tokio")]
    pub(super) fn allow_many_stalled(&mut self) {
        self.max_stalled = 64 * self.limits.concurrency;
    }

    pub(super) fn add(&mut self, lane: Lane) {
        for message in &lane.messages {
            self.hold(lane.origin.number, message, lane.claim.at);
        }
        let is_empty = lane.messages.is_empty();
        self.enqueue(lane);
        if is_empty {
            self.ring();
        }
    }

    /// Whether the caller is to start another sender.
    pub(super) fn add_sender(&mut self) -> bool {
        let is_needed =
            !self.ready.is_empty() && self.senders == self.fresh() && self.senders < self.limits.concurrency;
        self.senders += usize::from(is_needed);
        is_needed
    }

    /// A sender's next call, with its ticket. A sender that gets none has ended.
    pub(super) fn start(&mut self, now: Instant, cancel: Option<&Cancel>) -> Option<(u64, Vec<Delivery>)> {
        while let Some(key) = self.ready.pop_front() {
            let lanes = self.take_lanes(key, now);
            if lanes.is_empty() {
                continue;
            }
            let messages = lanes.iter().filter_map(|lane| lane.messages.front().cloned()).collect();
            let call = Call {
                key,
                lanes,
                abandoned: Vec::new(),
                started: now,
                is_stalled: false,
                cancel: cancel.cloned(),
            };
            self.next_ticket += 1;
            self.calls.insert(self.next_ticket, call);
            self.destination(key).health.note_start();
            self.make_ready(key);
            return Some((self.next_ticket, messages));
        }
        self.senders -= 1;
        self.ring();
        None
    }

    /// Takes a call's results. Returns whether its sender is still one.
    pub(super) fn finish(
        &mut self,
        ticket: u64,
        results: Vec<Result<(), Undelivered>>,
        now: Instant,
    ) -> bool {
        let Some(call) = self.calls.remove(&ticket) else { return false };
        self.stalled -= usize::from(call.is_stalled);
        let time = now.saturating_duration_since(call.started);
        if call.abandoned.is_empty() {
            // The relay is sleeping for the long stall time that holds until a send has ended.
            if let Some(lane) = call.lanes.first().filter(|_| self.typical_time.is_zero()) {
                lane.origin.alarm.ring();
            }
            self.typical_time = blend(self.typical_time, time.min(self.stall_time()));
            let health = &mut self.destination(call.key).health;
            health.running -= 1;
            health.stalled -= usize::from(call.is_stalled);
            health.typical_time = blend(health.typical_time, time);
        } else {
            self.destination(call.key).health.abandoned -= 1;
            call.abandoned.iter().for_each(|(_, message)| self.release(call.key.0, message));
        }
        for (mut lane, result) in call.lanes.into_iter().zip(results) {
            let health = &mut self.destination(call.key).health;
            if let Err(cause) = result {
                health.note_failure(
                    &cause,
                    lane.messages.front().is_some_and(|first| first.envelope().has_failed),
                );
                self.end(lane, Some(cause));
            } else if let Some(message) = lane.messages.pop_front() {
                health.note_delivery(call.started, now, lane.claim.is_probe);
                self.release(call.key.0, &message);
                lane.delivered.push(Handled::from(&message));
                self.enqueue(lane);
            }
        }
        self.make_ready(call.key);
        if call.is_stalled {
            self.ring();
        }
        !call.is_stalled
    }

    /// Notes what time has brought. Returns how long until it may bring more.
    pub(super) fn tick(&mut self, now: Instant) -> Duration {
        let stall_time = self.stall_time();
        let lease = self.limits.lease;
        let mut next = MAX_WAIT.min(lease / 4);
        let mut overdue = Vec::new();
        for (&ticket, call) in &mut self.calls {
            let time = now.saturating_duration_since(call.started);
            if !call.is_stalled && time >= stall_time && self.stalled < self.max_stalled {
                call.is_stalled = true;
                self.stalled += 1;
                self.senders -= 1;
                self.destinations.entry(call.key).or_default().health.stalled +=
                    usize::from(call.abandoned.is_empty());
            }
            let is_over = call
                .lanes
                .first()
                .map(|lane| time >= lease || lane.origin.alarm.signal.time_left().is_zero());
            match is_over {
                Some(true) => overdue.push(ticket),
                Some(false) => next = next.min(lease.saturating_sub(time)),
                None => {}
            }
        }
        for ticket in overdue {
            self.give_up(ticket, now);
        }
        for key in self.active.iter().copied().collect::<Vec<_>>() {
            self.return_waiting(key, now);
            self.make_ready(key);
        }
        self.prune(now);
        self.ring();
        next
    }

    /// How long until a send that starts now, or is under way, may have stalled.
    pub(super) fn until_stall(&self) -> Duration {
        if self.senders > 0 { self.stall_time() / 2 } else { Duration::MAX }
    }

    /// The room for a store's claim.
    pub(super) fn room(&self, store: u64) -> Room {
        let Limits { concurrency, batch_size, per_send, .. } = self.limits;
        let mut room =
            Room { messages: batch_size, bytes: MAX_BYTES, batch_size, shares: HashMap::default() };
        let mut all_messages = 0;
        for (key, destination) in self.active.iter().filter_map(|key| self.destinations.get_key_value(key)) {
            let Destination { health, queue, messages, bytes, .. } = destination;
            let is_blocked = health.is_blocked(concurrency, self.is_scarce());
            let calls_for_batch = u32::try_from(batch_size / (concurrency * per_send)).unwrap_or(u32::MAX);
            let is_slow =
                health.stalled > 0 || health.typical_time.saturating_mul(calls_for_batch) > MAX_WAIT;
            let lanes =
                ((2 * concurrency).saturating_sub(health.running) * per_send).saturating_sub(queue.len());
            if !is_slow && health.running + queue.len() > 0 {
                room.messages = room.messages.saturating_sub(*messages);
            }
            all_messages += messages;
            room.bytes -= bytes;
            if key.0 == store {
                let lanes = is_slow.then_some(if is_blocked { 0 } else { lanes });
                room.shares.insert(key.1, Share { bytes: *bytes, lanes, is_blocked });
            }
        }
        room.messages = room.messages.min((16 * batch_size).saturating_sub(all_messages));
        room
    }

    pub(super) fn take_ended(&mut self, store: u64) -> Option<Vec<Ended>> {
        self.ended.remove(&store)
    }

    /// Whether room will become free without a thread that hangs having to return.
    pub(super) fn is_sending(&self) -> bool {
        !self.ready.is_empty() || self.calls.values().any(|call| !call.lanes.is_empty())
    }

    pub(super) fn health(&mut self, store: u64, destination: i64) -> &mut Health {
        &mut self.destination((store, destination)).health
    }

    /// Gives back the lanes that wait for a destination which is down, and returns whether it is.
    pub(super) fn take_down(&mut self, store: u64, destination: i64) -> bool {
        let is_down = self.health(store, destination).take_down();
        if is_down {
            let queue = std::mem::take(&mut self.destination((store, destination)).queue);
            for lane in queue {
                self.end(lane, None);
            }
            self.ring();
        }
        is_down
    }

    /// The ids of the messages that a closure has.
    pub(super) fn under_way(&self) -> impl Iterator<Item = &str> {
        self.calls.values().flat_map(|call| {
            let abandoned = call.abandoned.iter().map(|(_, message)| message);
            call.lanes.iter().filter_map(|lane| lane.messages.front()).chain(abandoned).map(Delivery::id)
        })
    }

    pub(super) fn stalled_lanes(&self, store: u64) -> impl Iterator<Item = i64> {
        let calls = self.calls.values().filter(move |call| call.is_stalled && call.key.0 == store);
        calls.flat_map(|call| &call.lanes).map(|lane| lane.claim.lane)
    }

    /// The lanes for a destination's next call, if it may start one.
    fn take_lanes(&mut self, key: Key, now: Instant) -> Vec<Lane> {
        let Limits { concurrency, per_send, lease, .. } = self.limits;
        let free = concurrency.saturating_sub(self.fresh());
        let has_neighbours = self.destinations.len() > 1;
        let is_scarce = self.is_scarce();
        let destination = self.destination(key);
        destination.is_ready = false;
        let health = &destination.health;
        // However many destinations are busy, this leaves senders for one more.
        let is_over_share = has_neighbours && health.running - health.stalled >= (2 * free).max(1);
        if is_over_share || health.running >= concurrency || health.is_blocked(concurrency, is_scarce) {
            return Vec::new();
        }
        let mut lanes = Vec::new();
        while lanes.len() < per_send {
            let Destination { queue, health, .. } = self.destination(key);
            // A message that was refused may spoil a whole batch, so it goes alone.
            let goes_alone =
                |lane: &Lane| lane.messages.front().is_some_and(|first| first.envelope().attempts > 0);
            let Some(lane) = queue.front() else { break };
            if (health.is_closed() && !lane.claim.is_probe)
                || lanes.first().is_some_and(|first| goes_alone(first) || goes_alone(lane))
            {
                break;
            }
            let Some(lane) = queue.pop_front() else { break };
            // What is not sent after half a lease goes back, so that any relay can claim it.
            let is_stale =
                !lane.delivered.is_empty() && now.saturating_duration_since(lane.claim.at) >= lease / 2;
            if is_stale || lane.origin.alarm.signal.is_stopped() {
                self.end(lane, None);
            } else if self.would_take_last_threads(key, &lane) {
                self.end(lane, Some(Undelivered::unavailable("earlier sends still hang")));
            } else {
                lanes.push(lane);
            }
        }
        lanes
    }

    /// What has hung before is likely to hang again, and must leave threads for what has not.
    fn would_take_last_threads(&self, key: Key, lane: &Lane) -> bool {
        if !self.is_scarce()
            || self.destinations.get(&key).is_none_or(|destination| destination.health.abandoned == 0)
        {
            return false;
        }
        let still_hangs =
            self.calls.values().flat_map(|call| &call.abandoned).any(|(hung, _)| *hung == lane.claim.lane);
        still_hangs || (lane.claim.is_probe && 4 * self.stalled >= 3 * self.max_stalled)
    }

    fn give_up(&mut self, ticket: u64, now: Instant) {
        let Some(mut call) = self.calls.remove(&ticket) else { return };
        let lease = self.limits.lease;
        let has_hung = now.saturating_duration_since(call.started) >= lease;
        let health = &mut self.destination(call.key).health;
        health.running -= 1;
        health.stalled -= usize::from(call.is_stalled);
        // If others have got through lately, the destination is there and this message is at fault.
        let is_refused = health
            .last_delivery
            .is_some_and(|(_, at)| at.saturating_duration_since(call.started) > lease / 2);
        if has_hung && !is_refused {
            health.note_hang();
        }
        let cause = Undelivered {
            is_refused,
            ..Undelivered::unavailable("the send took longer than the relay's lease")
        };
        let cancel = call.cancel.take().filter(|_| has_hung);
        for lane in std::mem::take(&mut call.lanes) {
            if let Some(message) = lane.messages.front().filter(|_| cancel.is_none()) {
                self.hold(call.key.0, message, now);
                call.abandoned.push((lane.claim.lane, message.clone()));
            }
            self.end(lane, has_hung.then(|| cause.clone()));
        }
        if let Some(cancel) = cancel {
            cancel();
            *(if call.is_stalled { &mut self.stalled } else { &mut self.senders }) -= 1;
        } else {
            self.destination(call.key).health.abandoned += 1;
            self.calls.insert(ticket, call);
        }
    }

    /// Ends the lanes that no sender will get to soon.
    fn return_waiting(&mut self, key: Key, now: Instant) {
        let Limits { concurrency, lease, .. } = self.limits;
        let is_scarce = self.is_scarce();
        let Destination { queue, health, .. } = self.destination(key);
        let cannot_start = health.is_closed() || health.is_blocked(concurrency, is_scarce);
        let patience = if cannot_start { MAX_WAIT.min(lease) } else { lease };
        let goes_back = |lane: &Lane| {
            now.saturating_duration_since(lane.claim.at) >= patience || lane.origin.alarm.signal.is_stopped()
        };
        if queue.iter().any(goes_back) {
            let (returned, kept): (VecDeque<_>, _) = std::mem::take(queue).into_iter().partition(goes_back);
            *queue = kept;
            for lane in returned {
                self.end(lane, None);
            }
        }
    }

    /// Puts the lane in the queue of its next message's destination.
    fn enqueue(&mut self, lane: Lane) {
        let Some(first) = lane.messages.front() else { return self.end(lane, None) };
        let key = (lane.origin.number, first.envelope().destination);
        self.destination(key).queue.push_back(lane);
        self.make_ready(key);
    }

    fn make_ready(&mut self, key: Key) {
        let destination = self.destination(key);
        if !destination.is_ready && !destination.queue.is_empty() {
            destination.is_ready = true;
            self.ready.push_back(key);
        }
    }

    fn end(&mut self, lane: Lane, cause: Option<Undelivered>) {
        let Lane { origin, claim, messages, delivered } = lane;
        for message in &messages {
            self.release(origin.number, message);
        }
        let failure = cause.zip(messages.front()).map(|(cause, message)| Failure {
            cause,
            destination: message.destination().into(),
            attempts: message.envelope().attempts,
            has_failed_before: message.envelope().has_failed,
        });
        let ended = self.ended.entry(origin.number).or_default();
        if ended.is_empty() {
            self.unrung.push(origin.alarm);
        }
        ended.push(Ended { claim, delivered, next: messages.front().map(Handled::from), failure });
    }

    /// A turn for each lane would be a waste, so stores hear of their lanes only once a sender has run out of work.
    fn ring(&mut self) {
        self.unrung.drain(..).for_each(|alarm| alarm.ring());
    }

    fn hold(&mut self, store: u64, message: &Delivery, now: Instant) {
        let key = (store, message.envelope().destination);
        let destination = self.destination(key);
        destination.messages += 1;
        destination.bytes += message.size();
        destination.used_at = Some(now);
        if destination.messages == 1 {
            self.active.insert(key);
        }
    }

    fn release(&mut self, store: u64, message: &Delivery) {
        let key = (store, message.envelope().destination);
        let destination = self.destination(key);
        destination.messages -= 1;
        destination.bytes -= message.size();
        if destination.messages == 0 {
            self.active.remove(&key);
        }
    }

    fn prune(&mut self, now: Instant) {
        let is_old = |at: Instant, age| now.saturating_duration_since(at) >= age;
        if self.pruned_at.is_none_or(|at| is_old(at, MEMORY / 10)) {
            self.pruned_at = Some(now);
            self.destinations
                .retain(|_, it| it.messages > 0 || it.used_at.is_some_and(|at| !is_old(at, MEMORY)));
        }
    }

    fn destination(&mut self, key: Key) -> &mut Destination {
        self.destinations.entry(key).or_default()
    }

    fn fresh(&self) -> usize {
        self.calls.len() - self.stalled
    }

    fn is_scarce(&self) -> bool {
        2 * self.stalled >= self.max_stalled
    }

    fn stall_time(&self) -> Duration {
        let unusual = if self.typical_time.is_zero() { MAX_WAIT } else { 4 * self.typical_time };
        unusual.clamp(MIN_STALL, MAX_WAIT).min(self.limits.lease / 2)
    }
}
