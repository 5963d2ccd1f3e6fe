//! How a test's `Check` watches calls, and fails their commits.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use idem_core::cause::{Cause, ErrorKind};

use crate::context::{CallContext, Owner};
use crate::error::Error;

/// The probes that watch a key, wherever in the process its calls run.
static BY_KEY: Mutex<Vec<(String, Weak<Probe>)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub(crate) struct Probe(Mutex<Seen>);

/// What calls have done in one stage of a check.
#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) fails_commits: bool,
    /// The operation of each call that has got as far as its commit.
    pub(crate) commits: Vec<String>,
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
        std::mem::replace(&mut lock(&self.0), Seen { fails_commits, ..Seen::default() })
    }

    pub(crate) fn before_commit(&self, operation: &str) -> Result<(), Error> {
        let mut seen = lock(&self.0);
        seen.commits.push(operation.into());
        if seen.fails_commits {
            return Err(Error::of(Cause::new(ErrorKind::ConnectionLost, "a test made the commit fail")));
        }
        Ok(())
    }

    pub(crate) fn note_end(&self, outcome: &'static str, error: Option<ErrorKind>) {
        lock(&self.0).ends.push((outcome, error));
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
