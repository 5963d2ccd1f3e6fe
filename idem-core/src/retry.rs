//! What a call does next when its claim inserted nothing.

use std::time::{Duration, Instant};

use crate::cause::{Cause, ErrorKind};
use crate::new_record::NewRecord;
use crate::random;
use crate::record::{FoundRecord, RecordKind, Stored};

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
    started: Instant,
    wait: Duration,
    backoff: Backoff,
    replaces: Option<i64>,
    immediate_retries: u8,
    has_met_obstacle: bool,
    has_rival: bool,
}

impl Retry {
    /// Starts the clock of `wait`, and of the busy timeout, which a longer `wait` extends.
    pub fn new(wait: Duration, busy_timeout: Duration) -> Self {
        let backoff = Backoff::new(wait.max(busy_timeout));
        Self {
            started: backoff.started,
            wait,
            backoff,
            replaces: None,
            immediate_retries: 0,
            has_met_obstacle: false,
            has_rival: false,
        }
    }

    /// The `created_at` of the expired record that the next claim replaces, if any.
    pub fn replaces(&self) -> Option<i64> {
        self.replaces
    }

    /// How much of `wait` is left.
    pub fn wait_left(&self) -> Duration {
        self.wait.saturating_sub(self.started.elapsed())
    }

    /// Counts `wait` from an earlier moment, and restarts the busy timeout.
    pub fn started_at(&mut self, started: Instant) {
        self.started = started;
        self.backoff.started = Instant::now();
    }

    /// Whether the last claim found another call with the key.
    pub fn has_rival(&self) -> bool {
        self.has_rival
    }

    /// Whether a claim has failed yet.
    pub fn has_met_obstacle(&self) -> bool {
        self.has_met_obstacle
    }

    /// Says what follows the obstacle. `nested` means that the transaction is the caller's, which idem cannot restart.
    pub fn decide(&mut self, obstacle: Obstacle, record: &NewRecord, nested: bool) -> Result<Next, Cause> {
        (self.has_met_obstacle, self.has_rival) = (true, false);
        let replaced = self.replaces.take();
        let pause = match obstacle {
            Obstacle::Record(found @ FoundRecord { created_at, .. }) => match record.replay(found, nested)? {
                Some(Stored { kind: RecordKind::Steps, .. }) if !record.has_steps => self.wait_for_rival()?,
                Some(stored) => return Ok(Next::Replay(stored)),
                None => {
                    self.replaces = Some(created_at);
                    self.retry_now()?
                }
            },
            Obstacle::InFlight => self.wait_for_rival()?,
            Obstacle::Changed => self.retry_now()?,
            Obstacle::LockTimeout | Obstacle::Serialization => {
                // Keep replacing: on MySQL a plain insert would lock the expired record, so no call could delete it.
                self.replaces = replaced;
                self.after_contention(&obstacle, nested)?
            }
        };
        Ok(Next::Retry(pause))
    }

    /// The pause while another call has the key, or `InFlight` once `wait` has passed.
    pub fn wait_for_rival(&mut self) -> Result<Duration, Cause> {
        self.has_rival = true;
        let left = self.wait_left();
        if left.is_zero() {
            return Err(ErrorKind::InFlight.into());
        }
        Ok(self.backoff.next_pause().min(left))
    }

    /// The pause after a lock timeout or a serialization failure. Calls without a key use this too.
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

    /// How long to pause before trying again, ignoring the timeout.
    pub fn next_pause(&mut self) -> Duration {
        let pause = random::jitter(self.step);
        self.step = (self.step * 2).min(Self::LONGEST);
        pause
    }
}

/// The longest pause that another system's `Retry-After` can ask for.
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How often background work tries a run or a message, and how long it pauses in between.
#[derive(Debug, Clone, Copy)]
pub struct Attempts {
    /// After this many attempts, the run or the message is parked.
    pub max: u32,
    /// The pause after the first failure. Each further one doubles it.
    pub first_pause: Duration,
    /// The pause grows no further.
    pub longest_pause: Duration,
}

impl Attempts {
    /// About six hours in all.
    pub const DEFAULT: Self =
        Self { max: 20, first_pause: Duration::from_secs(1), longest_pause: Duration::from_secs(3600) };

    /// Whether `made` attempts have reached the limit.
    pub fn are_used_up(&self, made: i64) -> bool {
        made >= i64::from(self.max)
    }

    /// The pause after this many failures in a row, with jitter.
    pub fn pause_after(&self, failures: i64) -> Duration {
        let doublings = (failures - 1).clamp(0, 31);
        random::jitter(self.first_pause.saturating_mul(1 << doublings).min(self.longest_pause))
    }

    /// Like `pause_after`, but capped at 10 s or a tenth of the outage, whichever is longer, so that a recovery is soon
    /// noticed.
    pub fn pause_in_outage(&self, failures: i64, outage: Duration) -> Duration {
        self.pause_after(failures).min(random::jitter(Duration::from_secs(10).max(outage / 10)))
    }
}
