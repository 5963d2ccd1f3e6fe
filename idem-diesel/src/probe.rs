//! How a test's `Check` watches calls, and fails their commits.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use idem_core::cause::{Cause, ErrorKind};

use crate::context::{CallContext, Owner};
use crate::error::Error;
use crate::strike::Point;

/// The probes that watch a key, wherever in the process its calls run.
static BY_KEY: Mutex<Vec<(String, Weak<Probe>)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Probe {
    seen: Mutex<Seen>,
    struck: Mutex<Struck>,
}

/// The first function with steps that the check has met, and how often each of its points has failed.
#[derive(Default)]
struct Struck {
    operation: Option<String>,
    counts: BTreeMap<(String, Point), u8>,
}

/// A failure that the check has caused in a run of steps.
pub(crate) struct Strike {
    pub(crate) operation: String,
    pub(crate) step: String,
    pub(crate) point: Point,
    /// Whether the attempt should have no new effect, as it only repeated earlier work or was rolled back.
    pub(crate) expects_no_effect: bool,
}

/// What calls have done in one stage of a check.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) fails_commits: bool,
    /// The operation of each call that has got as far as its commit.
    pub(crate) commits: Vec<String>,
    pub(crate) strike: Option<Strike>,
    /// Each call's outcome as the metrics name it, and its error.
    pub(crate) ends: Vec<(&'static str, Option<ErrorKind>)>,
}

impl Probe {
    /// The probe that watches a call which starts here, with this canonical key.
    pub(crate) fn find(key: Option<&str>) -> Option<Arc<Self>> {
        let by_context = CallContext::current().find(Owner::CHECK).and_then(|probe| probe.downcast().ok());
        by_context.or_else(|| {
            lock(&BY_KEY)
                .iter()
                .filter(|(watched, _)| Some(&**watched) == key)
                .find_map(|(_, probe)| probe.upgrade())
        })
    }

    pub(crate) fn watch_key(self: &Arc<Self>, key: String) {
        let mut probes = lock(&BY_KEY);
        probes.retain(|(_, probe)| probe.strong_count() > 0);
        probes.push((key, Arc::downgrade(self)));
    }

    /// Starts a stage, and returns what the last one saw.
    pub(crate) fn start_stage(&self, fails_commits: bool) -> Seen {
        std::mem::replace(&mut lock(&self.seen), Seen { fails_commits, ..Seen::default() })
    }

    pub(crate) fn before_commit(&self, operation: &str) -> Result<(), Error> {
        let mut seen = lock(&self.seen);
        seen.commits.push(operation.into());
        if seen.fails_commits && lock(&self.struck).operation.is_none() {
            return Err(injected());
        }
        Ok(())
    }

    pub(crate) fn note_commit(&self, operation: &str) {
        lock(&self.seen).commits.push(operation.into());
    }

    /// Fails a commit once, and any other point twice. The second failure shows whether repeating the work has effects.
    pub(crate) fn strike(&self, operation: &str, step: &str, point: Point) -> Result<(), Error> {
        let mut seen = lock(&self.seen);
        let mut struck = lock(&self.struck);
        if !seen.fails_commits || struck.operation.get_or_insert_with(|| operation.into()) != operation {
            return Ok(());
        }
        let times = if point == Point::Commit { 1 } else { 2 };
        let count = struck.counts.entry((step.into(), point)).or_default();
        if *count == times {
            return Ok(());
        }
        *count += 1;
        let expects_no_effect = *count == times;
        seen.strike =
            Some(Strike { operation: operation.into(), step: step.into(), point, expects_no_effect });
        Err(injected())
    }

    pub(crate) fn note_end(&self, outcome: &'static str, error: Option<ErrorKind>) {
        lock(&self.seen).ends.push((outcome, error));
    }
}

fn injected() -> Error {
    Error::of(Cause::new(ErrorKind::ConnectionLost, "a test made the commit fail"))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
