//! The attempts that a completer has under way, on all of its stores, and which further one may start.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::handover::Handover;
use super::writes::Ownership;
use crate::worker::signal::lock;

/// An operation may have this many times the concurrency in attempts that hang. Its other runs then wait.
const MAX_HUNG_FACTOR: usize = 8;

pub(super) struct Job {
    pub(super) handover: Arc<Handover>,
    pub(super) ownership: Ownership,
    pub(super) attempts: i64,
    pub(super) lease: Duration,
    /// A run that crashes its process must not use up the attempts of those beside it.
    pub(super) is_alone: bool,
    pub(super) has_ended: AtomicBool,
}

impl Job {
    /// Whether its current step has outlasted the lease.
    fn hangs(&self) -> bool {
        self.handover.time_in_step() >= self.lease
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Place {
    Free,
    NotForOperation,
    NotForAny,
}

#[derive(Default)]
pub(super) struct Jobs(Mutex<Vec<Arc<Job>>>);

impl Jobs {
    pub(super) fn add(&self, job: Arc<Job>) {
        lock(&self.0).push(job);
    }

    pub(super) fn end(&self, job: &Arc<Job>) {
        lock(&self.0).retain(|other| !Arc::ptr_eq(other, job));
        job.has_ended.store(true, SeqCst);
    }

    /// `starting` counts the attempts that have a place, and are not added yet.
    pub(super) fn place(
        &self,
        operation: &str,
        is_alone: bool,
        starting: usize,
        concurrency: usize,
    ) -> Place {
        let jobs = lock(&self.0);
        let (hung, active): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.hangs());
        if active.len() + starting >= concurrency || active.iter().any(|job| job.is_alone || is_alone) {
            return Place::NotForAny;
        }
        let hung = hung.iter().filter(|job| job.handover.address.operation == operation).count();
        if hung < MAX_HUNG_FACTOR * concurrency { Place::Free } else { Place::NotForOperation }
    }

    pub(super) fn run_ids(&self) -> Vec<String> {
        lock(&self.0).iter().map(|job| job.ownership.run.clone()).collect()
    }
}
