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
    publisher: Publisher,
    concurrency: usize,
    lease: Duration,
}

impl Senders {
    pub(super) fn new(publisher: Publisher, concurrency: usize, lease: Duration) -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), is_halted: false.into(), publisher, concurrency, lease })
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
            // What is not sent by then goes back, so that any relay can claim it.
            if self.is_halted.load(SeqCst) || signal.is_stopped() || lane.is_stale(self.lease) {
                break;
            }
            lock(&lane.progress).sending_since = Some(Instant::now());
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

    /// How far the lane has got. A send that has hung for a whole lease ends it, and its sender no longer counts.
    pub(super) fn progress(&self, lane: &Lane) -> Progress {
        let mut progress = lock(&lane.progress);
        if !progress.has_ended && progress.sending_since.is_some_and(|since| since.elapsed() >= self.lease) {
            progress.failure =
                Some(Undelivered::unavailable("a send has taken longer than the relay's lease"));
            progress.has_ended = true;
            lock(&self.queue).1 -= 1;
        }
        progress.clone()
    }
}

impl Lane {
    fn is_stale(&self, lease: Duration) -> bool {
        lock(&self.progress).delivered > 0 && self.claimed_at.elapsed() >= lease / 2
    }
}
