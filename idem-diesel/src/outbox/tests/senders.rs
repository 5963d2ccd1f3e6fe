//! A `Dispatch` with a clock that the test sets, in milliseconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::retry::Attempts;

use crate::outbox::Undelivered;
use crate::outbox::delivery::{Content, Delivery, Envelope};
use crate::outbox::dispatch::{Cancel, Dispatch};
use crate::outbox::lane::{Claim, Lane, Limits, Origin};
use crate::store::Store;
use crate::worker::signal::Alarm;

pub const HOUR: Duration = Duration::from_secs(3600);
pub const STORE: u64 = u64::MAX;
/// The size of each message.
pub const BYTES: i64 = 10;

pub fn limits(concurrency: usize, batch_size: usize) -> Limits {
    let attempts = Attempts { max: 20, first_pause: HOUR, longest_pause: HOUR };
    Limits { concurrency, attempts, batch_size, lease: Duration::from_secs(30), per_send: 1 }
}

/// A message whose id is its position.
pub fn message(position: i64, destination: i64, attempts: i64) -> Delivery {
    let envelope = Envelope {
        position,
        topic: destination.to_string(),
        destination,
        attempts,
        has_failed: attempts > 0,
    };
    let content = Content {
        created_at: 0,
        id: position.to_string(),
        key: None,
        version: 1,
        bytes: BYTES,
        headers: Some(b"{}".into()),
        payload: Some(Vec::new()),
    };
    Delivery::new(envelope, content, &Store::new())
}

pub fn lane(number: i64, at: Instant, messages: impl IntoIterator<Item = Delivery>) -> Lane {
    Lane {
        origin: Origin { number: STORE, alarm: Alarm::new(Arc::default()) },
        claim: Claim { lane: number, at, is_held: false, is_probe: false },
        messages: messages.into_iter().collect(),
        delivered: Vec::new(),
    }
}

pub struct Senders {
    pub dispatch: Dispatch,
    pub cancel: Option<Cancel>,
    start: Instant,
    lanes: i64,
    /// Senders that have finished a call, and have yet to look for the next.
    idle: usize,
    /// Each call's ticket, and the positions of its messages.
    calls: Vec<(u64, Vec<i64>)>,
}

impl Senders {
    pub fn new(limits: Limits) -> Self {
        let start = Instant::now();
        Self { dispatch: Dispatch::new(limits), cancel: None, start, lanes: 0, idle: 0, calls: Vec::new() }
    }

    pub fn at(&self, millis: u64) -> Instant {
        self.start + Duration::from_millis(millis)
    }

    /// Adds a lane of one message for each destination. Lanes and positions count from 1.
    pub fn add(&mut self, millis: u64, destinations: impl IntoIterator<Item = i64>) {
        for destination in destinations {
            self.lanes += 1;
            self.dispatch.add(lane(self.lanes, self.at(millis), [message(self.lanes, destination, 0)]));
        }
    }

    /// Starts all calls that may start, and returns the positions of each.
    pub fn start_calls(&mut self, millis: u64) -> Vec<Vec<i64>> {
        let before = self.calls.len();
        while self.idle > 0 || self.dispatch.add_sender() {
            self.idle = self.idle.saturating_sub(1);
            if let Some((ticket, messages)) = self.dispatch.start(self.at(millis), self.cancel.as_ref()) {
                self.calls.push((ticket, messages.iter().map(|it| it.envelope().position).collect()));
            }
        }
        self.calls[before..].iter().map(|(_, positions)| positions.clone()).collect()
    }

    pub fn start(&mut self, millis: u64) -> Vec<i64> {
        self.start_calls(millis).concat()
    }

    /// Lets the time come, and starts what may start then.
    pub fn tick(&mut self, millis: u64) -> Vec<i64> {
        self.dispatch.tick(self.at(millis));
        self.start(millis)
    }

    /// Ends the call of this message. Returns whether its sender is still one.
    pub fn finish(&mut self, millis: u64, position: i64, result: &Result<(), Undelivered>) -> bool {
        let index = self.calls.iter().position(|(_, positions)| positions.contains(&position)).unwrap();
        let (ticket, positions) = self.calls.remove(index);
        let goes_on = self.dispatch.finish(ticket, vec![result.clone(); positions.len()], self.at(millis));
        self.idle += usize::from(goes_on);
        goes_on
    }

    /// The lanes that have ended, each with what became of it.
    pub fn ended(&mut self) -> Vec<(i64, &'static str)> {
        let ended = self.dispatch.take_ended(STORE).unwrap_or_default().into_iter();
        let outcome = |lane: crate::outbox::lane::Ended| match (&lane.failure, &lane.next) {
            (Some(failure), _) if failure.cause.is_refused => (lane.claim.lane, "refused"),
            (Some(_), _) => (lane.claim.lane, "unavailable"),
            (None, Some(_)) => (lane.claim.lane, "returned"),
            (None, None) => (lane.claim.lane, "delivered"),
        };
        ended.map(outcome).collect()
    }
}
