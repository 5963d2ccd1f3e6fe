//! How the completer gives a run that it has taken to the user's function, and hears what came of it.
//!
//! It travels in the context, as the function has no argument for it. A function that finds one resumes that run or
//! does nothing, so it can never start a run.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use idem_core::address::Address;
use idem_core::record::FoundRecord;

use super::release::Release;
use super::take::Taken;
use crate::context::{CallContext, Owner};
use crate::store::Store;
use crate::worker::signal::lock;

pub(super) struct Handover {
    pub(super) store: Store,
    pub(super) address: Address,
    /// The run's record in the table of keys.
    pub(super) record: FoundRecord,
    stage: Mutex<Stage>,
    started: Instant,
    /// When the attempt last recorded a step.
    saved_at: Mutex<Option<Instant>>,
}

pub(super) enum Stage {
    Offered(Taken),
    Running,
    Finished,
    /// The completer is to give the lease up.
    Unfinished(Release),
    /// The completer has read how it ended.
    Closed,
}

impl Handover {
    pub(super) fn new(store: Store, address: Address, record: FoundRecord, taken: Taken) -> Arc<Self> {
        Arc::new(Self {
            store,
            address,
            record,
            stage: Mutex::new(Stage::Offered(taken)),
            started: Instant::now(),
            saved_at: Mutex::default(),
        })
    }

    pub(super) fn note_saved(&self) {
        *lock(&self.saved_at) = Some(Instant::now());
    }

    pub(super) fn has_saved(&self) -> bool {
        lock(&self.saved_at).is_some()
    }

    pub(super) fn time_in_step(&self) -> Duration {
        lock(&self.saved_at).unwrap_or(self.started).elapsed()
    }

    pub(super) fn context(self: &Arc<Self>) -> CallContext {
        CallContext::default().with(Owner::COMPLETER, self.clone())
    }

    /// The handover that binds a function which is called here. One that the resumed function calls is free.
    pub(super) fn current() -> Option<Arc<Self>> {
        let handover = CallContext::current().find(Owner::COMPLETER)?.downcast::<Self>().ok()?;
        let is_running = matches!(*lock(&handover.stage), Stage::Running);
        (!is_running).then_some(handover)
    }

    /// Gives the run, once.
    pub(super) fn accept(&self) -> Option<Taken> {
        let mut stage = lock(&self.stage);
        match std::mem::replace(&mut *stage, Stage::Running) {
            Stage::Offered(taken) => Some(taken),
            other => {
                *stage = other;
                None
            }
        }
    }

    /// Sets the stage, and returns the one before.
    pub(super) fn replace(&self, stage: Stage) -> Stage {
        std::mem::replace(&mut lock(&self.stage), stage)
    }
}
