//! What a call does next when its claim inserted nothing.

use std::time::{Duration, Instant};

use crate::cause::{Cause, ErrorKind};
use crate::new_record::NewRecord;
use crate::record::{FoundRecord, Stored};

/// Why a claim inserted nothing.
#[derive(Debug, Clone)]
pub enum Obstacle {
    /// A record is there.
    Record(FoundRecord),
    /// Another call holds the key.
    InFlight,
    /// The record was inserted or deleted between two statements of the claim.
    Changed,
    /// A lock timed out, and nothing shows that its holder has the same key.
    LockTimeout,
    /// The claim lost a deadlock or a serialization conflict.
    Serialization,
}

/// What follows a claim that inserted nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    /// Answer with this.
    Replay(Stored),
    /// Claim again, after this pause.
    Retry(Duration),
}

/// Decides whether and when a call claims its key again.
#[derive(Debug, Clone)]
pub struct Retry {
    wait: Duration,
    backoff: Backoff,
    takes_over: bool,
    immediate_retries: u8,
    has_met_obstacle: bool,
}

impl Retry {
    /// Starts the clock of `wait`, and of the busy timeout, which a longer `wait` extends.
    pub fn new(wait: Duration, busy_timeout: Duration) -> Self {
        Self {
            wait,
            backoff: Backoff::new(wait.max(busy_timeout)),
            takes_over: false,
            immediate_retries: 0,
            has_met_obstacle: false,
        }
    }

    /// Whether the next claim replaces an expired record.
    pub fn takes_over(&self) -> bool {
        self.takes_over
    }

    /// How much of `wait` is left.
    pub fn wait_left(&self) -> Duration {
        self.wait.saturating_sub(self.backoff.started.elapsed())
    }

    /// Whether a claim has failed yet.
    pub fn has_met_obstacle(&self) -> bool {
        self.has_met_obstacle
    }

    /// Says what follows the obstacle. `nested` means that the transaction is the caller's, which idem cannot restart.
    pub fn decide(&mut self, obstacle: Obstacle, record: &NewRecord, nested: bool) -> Result<Next, Cause> {
        self.has_met_obstacle = true;
        let was_takeover = std::mem::take(&mut self.takes_over);
        let pause = match obstacle {
            Obstacle::Record(found) => {
                if let Some(stored) = found.into_replay(record.fingerprint, nested)? {
                    return Ok(Next::Replay(stored));
                }
                self.takes_over = true;
                self.retry_now()?
            }
            Obstacle::InFlight => {
                let left = self.wait_left();
                if left.is_zero() {
                    return Err(ErrorKind::InFlight.into());
                }
                self.backoff.next_pause().min(left)
            }
            Obstacle::Changed => self.retry_now()?,
            Obstacle::LockTimeout | Obstacle::Serialization => {
                // On MySQL a plain insert would lock the expired record, so that no rival could delete it.
                self.takes_over = was_takeover;
                self.after_contention(&obstacle, nested)?
            }
        };
        Ok(Next::Retry(pause))
    }

    /// The pause after a lock timeout or a serialization failure, which work without a key can meet too.
    pub fn after_contention(&mut self, obstacle: &Obstacle, nested: bool) -> Result<Duration, Cause> {
        match obstacle {
            Obstacle::Serialization if nested => Err(ErrorKind::Serialization.into()),
            Obstacle::Serialization => self.retry_now(),
            _ if nested => Err(ErrorKind::Busy.into()),
            _ => self.backoff.pause(),
        }
    }

    /// The next attempt should succeed, so the first three of these retries do not pause.
    fn retry_now(&mut self) -> Result<Duration, Cause> {
        if self.immediate_retries < 3 {
            self.immediate_retries += 1;
            return Ok(Duration::ZERO);
        }
        self.backoff.pause()
    }
}

/// Pauses that grow from 1 ms to 50 ms, with jitter, until a timeout has passed.
#[derive(Debug, Clone)]
pub struct Backoff {
    started: Instant,
    timeout: Duration,
    step: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(50);

    /// Starts the clock.
    pub fn new(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout, step: Self::FIRST }
    }

    /// How long to pause before trying again, or `Busy` once the timeout has passed.
    pub fn pause(&mut self) -> Result<Duration, Cause> {
        if self.started.elapsed() >= self.timeout {
            return Err(ErrorKind::Busy.into());
        }
        Ok(self.next_pause())
    }

    fn next_pause(&mut self) -> Duration {
        let half = self.step / 2;
        self.step = (self.step * 2).min(Self::LONGEST);
        half + half * (getrandom::u32().unwrap_or(0) % 1024) / 1024
    }
}
