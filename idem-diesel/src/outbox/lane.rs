//! The messages of one key while a relay has them, and what has become of them afterwards.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use idem_core::retry::Attempts;

use super::delivery::Delivery;
use super::undelivered::Undelivered;
use crate::worker::signal::Alarm;

/// A relay's settings, which hold for all of its stores together.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub(super) concurrency: usize,
    pub(super) attempts: Attempts,
    pub(super) batch_size: usize,
    pub(super) lease: Duration,
    /// How many messages the closure takes at once.
    pub(super) per_send: usize,
}

/// The store that a lane came from.
#[derive(Clone)]
pub(super) struct Origin {
    /// Unique among the relay's stores.
    pub(super) number: u64,
    pub(super) alarm: Arc<Alarm>,
}

pub(super) struct Lane {
    pub(super) origin: Origin,
    pub(super) claim: Claim,
    /// Those that are still to be delivered, in order.
    pub(super) messages: VecDeque<Delivery>,
    pub(super) delivered: Vec<Handled>,
}

#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) lane: i64,
    pub(super) at: Instant,
    /// Whether its messages came from `idem_held`.
    pub(super) is_held: bool,
    /// Whether it is sent to find out if a paused destination is back.
    pub(super) is_probe: bool,
}

/// A message without its content.
pub(super) struct Handled {
    pub(super) position: i64,
    pub(super) id: String,
    pub(super) destination: i64,
}

impl From<&Delivery> for Handled {
    fn from(message: &Delivery) -> Self {
        let envelope = message.envelope();
        Self { position: envelope.position, id: message.id().into(), destination: envelope.destination }
    }
}

/// A lane that the senders have finished with.
pub(super) struct Ended {
    pub(super) claim: Claim,
    pub(super) delivered: Vec<Handled>,
    /// The first undelivered message, if any.
    pub(super) next: Option<Handled>,
    /// Why `next` was not delivered, if it was tried.
    pub(super) failure: Option<Failure>,
}

pub(super) struct Failure {
    pub(super) cause: Undelivered,
    pub(super) destination: String,
    pub(super) attempts: i64,
    pub(super) has_failed_before: bool,
}
