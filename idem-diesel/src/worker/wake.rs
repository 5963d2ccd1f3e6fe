//! How a write, such as a `send`, wakes the workers of its own process.
//!
//! Nothing tells idem when a caller's transaction commits. So after a write the worker polls, first after a millisecond and
//! then less often, until it has found every write.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::signal::{Alarm, lock};
use crate::driver::table::Table;

/// A write that is not found within this time was presumably rolled back, or taken by another process.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// By a hash of the worker and the table, and then by address.
static WATCHES: RwLock<BTreeMap<(u64, usize), Arc<Writes>>> = RwLock::new(BTreeMap::new());

struct Writes {
    alarm: Arc<Alarm>,
    /// How many writes the worker has not found yet, and the time of the latest.
    unfound: Mutex<(usize, Option<Instant>)>,
}

/// One worker's view of this process's writes to one store.
pub(crate) struct Watch {
    key: (u64, usize),
    writes: Arc<Writes>,
}

impl Watch {
    pub(crate) fn start(worker: &str, table: &Table, alarm: Arc<Alarm>) -> Self {
        let writes = Arc::new(Writes { alarm, unfound: Mutex::default() });
        let key = (hash(worker, table), Arc::as_ptr(&writes).addr());
        WATCHES.write().unwrap_or_else(PoisonError::into_inner).insert(key, writes.clone());
        Self { key, writes }
    }

    /// The longest pause before the next look, after a turn that has found this many.
    pub(crate) fn pause(&self, found: usize) -> Option<Duration> {
        let (unfound, written_at) = &mut *lock(&self.writes.unfound);
        let elapsed = (*written_at)?.elapsed();
        *unfound = if elapsed < GIVE_UP_AFTER { unfound.saturating_sub(found) } else { 0 };
        if *unfound > 0 {
            return Some((elapsed / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)));
        }
        // Keep polling, ever more slowly, as the writes that were found may have been other processes'.
        Some(elapsed.max(Duration::from_millis(20)))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        WATCHES.write().unwrap_or_else(PoisonError::into_inner).remove(&self.key);
    }
}

pub(crate) fn note_write(worker: &str, table: &Table) {
    let hash = hash(worker, table);
    let watches = WATCHES.read().unwrap_or_else(PoisonError::into_inner);
    for (_, writes) in watches.range((hash, 0)..=(hash, usize::MAX)) {
        let mut unfound = lock(&writes.unfound);
        *unfound = (unfound.0 + 1, Some(Instant::now()));
        writes.alarm.ring();
    }
}

fn hash(worker: &str, table: &Table) -> u64 {
    let mut hasher = DefaultHasher::new();
    (worker, table.schema(), table.name()).hash(&mut hasher);
    hasher.finish()
}
