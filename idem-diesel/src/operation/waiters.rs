//! Duplicates in one process take turns, so that any number of them costs the pool one connection and one poll.
//!
//! This only reduces load. Each call still gets its answer from its own claim, and skips the queue if it waits too long. So
//! it does no harm that equal keys of two databases share a queue.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;

use crate::driver::mode::Mode;
use crate::protocol::rounds::Rounds;

/// By the hash of the key's address.
static QUEUES: Mutex<BTreeMap<i64, Queue>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Queue {
    members: usize,
    turns: Turns,
}

#[derive(Default, Clone)]
struct Turns {
    /// Held by the one call that keeps asking whether the key is free.
    to_poll: Arc<tokio::sync::Mutex<()>>,
    /// Held while a call gets a connection and claims.
    to_claim: Arc<tokio::sync::Mutex<()>>,
}

/// One call's place in its key's queue.
#[derive(Default)]
pub(crate) struct Waiter {
    queue: Option<(i64, Turns)>,
    polling: Option<OwnedMutexGuard<()>>,
    claiming: Option<OwnedMutexGuard<()>>,
}

impl Waiter {
    /// Waits until the next claim is due. `pause` is what the protocol asks for.
    pub(super) async fn wait_for_turn(&mut self, rounds: &mut Rounds<'_>, mut pause: Duration) {
        self.end_claim();
        let Some((hash, wait_left)) = rounds.waiter() else { return Mode::Async.pause(pause).await };
        let turns = self.queue.get_or_insert_with(|| (hash, join(hash))).1.clone();
        if !pause.is_zero() && self.polling.is_none() {
            let started = std::time::Instant::now();
            self.polling = lock_within(turns.to_poll, wait_left).await;
            pause = pause.saturating_sub(started.elapsed());
        }
        Mode::Async.pause(pause).await;
        self.claiming = lock_within(turns.to_claim, rounds.spec().options.wait).await;
    }

    /// Lets the next call claim.
    pub(super) fn end_claim(&mut self) {
        self.claiming = None;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let Some((hash, _)) = self.queue else { return };
        let mut queues = queues();
        let members = queues.get_mut(&hash).map(|queue| {
            queue.members -= 1;
            queue.members
        });
        if members == Some(0) {
            queues.remove(&hash);
        }
    }
}

fn join(hash: i64) -> Turns {
    let mut queues = queues();
    let queue = queues.entry(hash).or_default();
    queue.members += 1;
    queue.turns.clone()
}

fn queues() -> MutexGuard<'static, BTreeMap<i64, Queue>> {
    QUEUES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tries the lock first, so that an uncontended call sets no timer.
async fn lock_within(turn: Arc<tokio::sync::Mutex<()>>, limit: Duration) -> Option<OwnedMutexGuard<()>> {
    match turn.clone().try_lock_owned() {
        Ok(guard) => Some(guard),
        Err(_) => tokio::time::timeout(limit, turn.lock_owned()).await.ok(),
    }
}
