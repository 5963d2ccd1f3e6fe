//! Sending claimed lanes side by side, each in its order. No database is involved.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::claim::ClaimedLane;
use super::delivery::{Delivery, Undelivered};
use crate::driver::interface::BoxFuture;
use crate::driver::mode::Mode;
use crate::worker::jobs;
use crate::worker::signal::{Signal, lock};

/// The user's closure.
#[derive(Clone)]
pub(super) struct Publisher {
    pub(super) mode: Mode,
    pub(super) publish: Arc<dyn Fn(Delivery) -> BoxFuture<'static, Result<(), Undelivered>> + Send + Sync>,
}

/// A claimed lane, which the relay and one sender share.
pub(super) struct Lane {
    pub(super) claimed: ClaimedLane,
    pub(super) claimed_at: Instant,
    progress: Mutex<Progress>,
}

#[derive(Default, Clone)]
pub(super) struct Progress {
    pub(super) delivered: usize,
    pub(super) failure: Option<Undelivered>,
    pub(super) has_ended: bool,
    /// When the send that is under way began.
    pub(super) sending_since: Option<Instant>,
}

/// The lanes that wait for a sender, and how many senders there are. Each takes lane after lane.
pub(super) struct Senders {
    queue: Mutex<(VecDeque<Arc<Lane>>, usize)>,
    /// Set once the broker is unavailable. No further send starts then.
    pub(super) is_halted: AtomicBool,
    last_delivery: Mutex<Option<Instant>>,
    publisher: Publisher,
    concurrency: usize,
    lease: Duration,
}

impl Senders {
    pub(super) fn new(publisher: Publisher, concurrency: usize, lease: Duration) -> Arc<Self> {
        Arc::new(Self {
            queue: Mutex::default(),
            is_halted: false.into(),
            last_delivery: Mutex::default(),
            publisher,
            concurrency,
            lease,
        })
    }

    /// Queues the lanes, and starts as many senders as they need.
    pub(super) fn add(
        self: &Arc<Self>,
        claimed: Vec<ClaimedLane>,
        mode: Mode,
        signal: &Arc<Signal>,
    ) -> Vec<Arc<Lane>> {
        let claimed_at = Instant::now();
        let lane = |claimed| Arc::new(Lane { claimed, claimed_at, progress: Mutex::default() });
        let lanes: Vec<_> = claimed.into_iter().map(lane).collect();
        lock(&self.queue).0.extend(lanes.iter().cloned());
        self.start_sender(mode, signal);
        lanes
    }

    /// Each sender starts the next, so a broker that answers at once needs only a few.
    fn start_sender(self: &Arc<Self>, mode: Mode, signal: &Arc<Signal>) {
        {
            let (queue, senders) = &mut *lock(&self.queue);
            if queue.is_empty() || *senders >= self.concurrency {
                return;
            }
            *senders += 1;
        }
        jobs::spawn(mode, self.publisher.mode, self.clone().send_lanes(mode, signal.clone()));
    }

    fn send_lanes(self: Arc<Self>, mode: Mode, signal: Arc<Signal>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let mut is_first = true;
            while let Some(lane) = self.next_lane() {
                if std::mem::take(&mut is_first) {
                    self.start_sender(mode, &signal);
                }
                if !self.send_lane(&lane, &signal).await {
                    return;
                }
            }
            signal.wake();
        })
    }

    /// A sender that gets none has ended.
    fn next_lane(&self) -> Option<Arc<Lane>> {
        let (queue, senders) = &mut *lock(&self.queue);
        let lane = queue.pop_front();
        *senders -= usize::from(lane.is_none());
        lane
    }

    /// Returns `false` if the relay has written this sender off meanwhile.
    async fn send_lane(&self, lane: &Lane, signal: &Signal) -> bool {
        for message in &lane.claimed.messages {
            {
                // What is not sent after half a lease goes back, so that any relay can claim it.
                let mut progress = lock(&lane.progress);
                let is_stale = progress.delivered > 0 && lane.claimed_at.elapsed() >= self.lease / 2;
                if progress.has_ended || is_stale || self.is_halted.load(SeqCst) || signal.is_stopped() {
                    break;
                }
                progress.sending_since = Some(Instant::now());
            }
            let sent = self.publish(message).await;
            let mut progress = lock(&lane.progress);
            if progress.has_ended {
                return false;
            }
            progress.sending_since = None;
            if let Err(failure) = sent {
                self.is_halted.fetch_or(!failure.is_refused, SeqCst);
                progress.failure = Some(failure);
                break;
            }
            progress.delivered += 1;
            *lock(&self.last_delivery) = Some(Instant::now());
        }
        lock(&lane.progress).has_ended = true;
        true
    }

    async fn publish(&self, message: &Delivery) -> Result<(), Undelivered> {
        if let Some(error) = message.unreadable() {
            return Err(Undelivered::refused(error));
        }
        let send = jobs::unless_panic((self.publisher.publish)(message.clone()));
        send.await.unwrap_or_else(|| Err(Undelivered::refused("the relay's closure panicked")))
    }

    /// How far the lane has got. This ends one that has waited too long for a sender, or whose send has hung for a lease.
    pub(super) fn progress(&self, lane: &Lane) -> Progress {
        let mut progress = lock(&lane.progress);
        match progress.sending_since {
            _ if progress.has_ended => {}
            Some(since) if since.elapsed() >= self.lease => {
                // If others have got through meanwhile, the broker is there and this message is at fault.
                let is_refused = lock(&self.last_delivery).is_some_and(|at| at > since + self.lease / 2);
                self.is_halted.fetch_or(!is_refused, SeqCst);
                let reason = "the send took longer than the relay's lease".into();
                (progress.failure, progress.has_ended) = (Some(Undelivered { is_refused, reason }), true);
                lock(&self.queue).1 -= 1;
            }
            Some(_) => {}
            None => {
                progress.has_ended = self.is_halted.load(SeqCst) || lane.claimed_at.elapsed() >= self.lease;
            }
        }
        progress.clone()
    }
}
