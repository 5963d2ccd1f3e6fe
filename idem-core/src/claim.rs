//! What a call does next, given what its claim ran into.

use std::time::{Duration, Instant};

use crate::fault::{ErrorKind, Fault};
use crate::intent::Intent;
use crate::record::{Found, Stored};
use crate::settings;

/// Why a claim inserted nothing.
#[derive(Debug, Clone)]
pub enum Obstacle {
    /// A record is there.
    Record(Found),
    /// Another call holds the key.
    Held,
    /// The record came or went while we looked.
    Moved,
    /// A lock timed out, and nothing shows that its holder has our key.
    Busy,
    /// The claim lost a deadlock or a serialization conflict.
    Aborted,
}

/// What follows a claim that inserted nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    /// Answer with this.
    Replay(Stored),
    /// Claim again, after this pause.
    Retry(Duration),
}

/// One call's progress through its attempts to claim a key.
#[derive(Debug, Clone)]
pub struct Claimant {
    started: Instant,
    wait: Duration,
    backoff: Backoff,
    evicts: bool,
    /// Retries since the last pause.
    hurried: u8,
}

impl Claimant {
    /// Starts the clock of `wait`.
    pub fn new(wait: Duration) -> Self {
        Self { started: Instant::now(), wait, backoff: Backoff::new(wait), evicts: false, hurried: 0 }
    }

    /// Whether the next claim starts by deleting an expired record.
    pub fn evicts(&self) -> bool {
        self.evicts
    }

    /// Decides. `nested` says that the transaction is the caller's, which idem cannot begin again.
    pub fn decide(&mut self, obstacle: Obstacle, intent: &Intent, nested: bool) -> Result<Next, Fault> {
        let evicted = std::mem::take(&mut self.evicts);
        let pause = match obstacle {
            Obstacle::Record(found) => {
                if let Some(stored) = found.judge(intent, nested)? {
                    return Ok(Next::Replay(stored));
                }
                self.evicts = true;
                self.hurry()?
            }
            Obstacle::Held => {
                let left = self.wait.checked_sub(self.started.elapsed()).ok_or(ErrorKind::InFlight)?;
                if left.is_zero() {
                    return Err(ErrorKind::InFlight.into());
                }
                self.backoff.step().min(left)
            }
            Obstacle::Moved => self.hurry()?,
            Obstacle::Busy | Obstacle::Aborted => {
                // Inserting first would take the shared lock again that keeps rival takeovers from deleting.
                self.evicts = evicted;
                self.contended(&obstacle, nested)?
            }
        };
        Ok(Next::Retry(pause))
    }

    /// The pause after `Busy` or `Aborted`, which work without a key can meet too.
    pub fn contended(&mut self, obstacle: &Obstacle, nested: bool) -> Result<Duration, Fault> {
        match obstacle {
            Obstacle::Aborted if nested => Err(ErrorKind::Serialization.into()),
            Obstacle::Aborted => self.hurry(),
            _ if nested => Err(ErrorKind::Busy.into()),
            _ => self.backoff.pause(),
        }
    }

    /// The next attempt should settle it, so only a run of them pauses.
    fn hurry(&mut self) -> Result<Duration, Fault> {
        if self.hurried < 3 {
            self.hurried += 1;
            return Ok(Duration::ZERO);
        }
        self.backoff.pause()
    }
}

/// Pauses that grow from 1 ms to 50 ms, with jitter, until the busy timeout has passed.
#[derive(Debug, Clone)]
pub struct Backoff {
    started: Instant,
    patience: Duration,
    step: Duration,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(50);

    /// Starts the clock, which runs for the busy timeout or for `at_least`, whichever is longer.
    pub fn new(at_least: Duration) -> Self {
        let patience = at_least.max(settings::current().busy_timeout);
        Self { started: Instant::now(), patience, step: Self::FIRST }
    }

    /// How long to pause before trying again, or the error once time is up.
    pub fn pause(&mut self) -> Result<Duration, Fault> {
        if self.started.elapsed() >= self.patience {
            return Err(ErrorKind::Busy.into());
        }
        Ok(self.step())
    }

    fn step(&mut self) -> Duration {
        let half = self.step / 2;
        self.step = (self.step * 2).min(Self::LONGEST);
        half + half * (getrandom::u32().unwrap_or(0) % 1024) / 1024
    }
}
