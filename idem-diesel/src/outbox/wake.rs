//! How a `send` wakes the relays of its own process.
//!
//! Nothing tells idem when a caller's transaction commits. So a relay that has heard of a send looks again and again, at
//! first after a millisecond and then less often, until it has claimed as many messages as were sent.

use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};
use std::time::{Duration, Instant};

use crate::driver::table::Table;
use crate::worker::signal::{Signal, lock};

/// A send that has not shown by then is taken to be rolled back, or claimed by another relay.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

static WATCHES: RwLock<Vec<Weak<Watch>>> = RwLock::new(Vec::new());

/// One relay's view of this process's sends.
pub(super) struct Watch {
    table: Table,
    signal: Arc<Signal>,
    /// How many sends it has not claimed yet, and the time of the last.
    sends: Mutex<(usize, Option<Instant>)>,
}

impl Watch {
    pub(super) fn start(table: &Table, signal: &Arc<Signal>) -> Arc<Self> {
        let watch = Arc::new(Self { table: table.clone(), signal: signal.clone(), sends: Mutex::default() });
        let mut watches = WATCHES.write().unwrap_or_else(PoisonError::into_inner);
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        watch
    }

    /// The longest pause before the next look, after a turn that has claimed this many messages.
    pub(super) fn pause(&self, claimed: usize) -> Duration {
        let (unclaimed, Some(sent_at)) = &mut *lock(&self.sends) else { return Duration::MAX };
        let elapsed = sent_at.elapsed();
        *unclaimed = if elapsed < GIVE_UP_AFTER { unclaimed.saturating_sub(claimed) } else { 0 };
        if *unclaimed > 0 {
            return (elapsed / 4).clamp(Duration::from_millis(1), Duration::from_millis(50));
        }
        // What was claimed may have come from other processes.
        elapsed.max(Duration::from_millis(20))
    }
}

pub(super) fn note_send(table: &Table) {
    let watches = WATCHES.read().unwrap_or_else(PoisonError::into_inner);
    for watch in watches.iter().filter_map(Weak::upgrade) {
        if watch.table.name() == table.name() && watch.table.schema() == table.schema() {
            let mut sends = lock(&watch.sends);
            *sends = (sends.0 + 1, Some(Instant::now()));
            watch.signal.wake();
        }
    }
}
