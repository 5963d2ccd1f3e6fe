//! Reports each call's outcome and duration to `tracing`, `metrics` and `on_call`. Only `on_call` gets the key and scope.

use std::panic::{AssertUnwindSafe, catch_unwind};
#[cfg(feature = "testing")]
use std::sync::Arc;
use std::time::Instant;

use idem_core::cause::{Conflict, ErrorKind};
use idem_core::{Identity, identity};

use crate::error::Error;
#[cfg(feature = "testing")]
use crate::probe::Probe;
use crate::protocol::call::Spec;
use crate::report::{CallOutcome, CallReport};

/// Reports when it is dropped, so that a panic or a dropped future counts too.
pub(crate) struct Observer<'a> {
    spec: &'a Spec,
    scope_and_key: (Option<String>, Option<String>),
    started: Instant,
    outcome: CallOutcome,
    error: Option<ErrorKind>,
    #[cfg(feature = "testing")]
    probe: Option<Arc<Probe>>,
}

impl<'a> Observer<'a> {
    pub(crate) fn start(spec: &'a Spec, identity: &Identity) -> Self {
        Self {
            spec,
            scope_and_key: spec
                .store
                .on_call
                .as_ref()
                .map(|_| identity::scope_and_key(identity))
                .unwrap_or_default(),
            started: Instant::now(),
            outcome: CallOutcome::Abandoned,
            error: None,
            #[cfg(feature = "testing")]
            probe: None,
        }
    }

    #[cfg(feature = "testing")]
    pub(crate) fn report_to(&mut self, probe: Option<Arc<Probe>>) {
        self.probe = probe;
    }

    pub(crate) fn note_run(&mut self, failed: bool) {
        self.outcome = if failed { CallOutcome::Failed } else { CallOutcome::Executed };
    }

    pub(crate) fn note_replay(&mut self) {
        self.outcome = CallOutcome::Replayed;
    }

    /// Notes one of idem's own errors, and puts the operation's name in it.
    pub(crate) fn note_error(&mut self, error: Error) -> Error {
        self.error = Some(error.kind());
        self.outcome = match error.conflict() {
            Some(Conflict::InFlight) => CallOutcome::InFlight,
            Some(Conflict::Mismatch) => CallOutcome::Mismatch,
            Some(Conflict::Duplicate) => CallOutcome::Duplicate,
            _ if error.kind() == ErrorKind::RunWaiting => CallOutcome::Waiting,
            _ => CallOutcome::Error,
        };
        error.during(&self.spec.name.text)
    }
}

impl Drop for Observer<'_> {
    #[cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]
    fn drop(&mut self) {
        let operation = &self.spec.name.text;
        let outcome = self.outcome.name();
        let error = self.error;
        let duration = self.started.elapsed();
        let seconds = duration.as_secs_f64();

        if let Some(on_call) = &self.spec.store.on_call {
            let scope = self.scope_and_key.0.as_deref();
            let key = self.scope_and_key.1.as_deref();
            let report = CallReport { operation, scope, key, outcome: self.outcome, error, duration };
            // Ignore a panic: the call may have committed, so its caller must still get the result.
            drop(catch_unwind(AssertUnwindSafe(|| on_call(&report))));
        }
        #[cfg(feature = "testing")]
        if let Some(probe) = &self.probe {
            probe.note_end(outcome, error);
        }
        #[cfg(feature = "tracing")]
        {
            let operation = &**operation;
            let error = error.map(tracing::field::debug);
            if self.outcome == CallOutcome::Error {
                tracing::warn!(target: "idem", operation, outcome, seconds, error, "idempotent call");
            } else {
                tracing::info!(target: "idem", operation, outcome, seconds, "idempotent call");
            }
        }
        #[cfg(feature = "metrics")]
        {
            let labels = [("operation", operation.clone()), ("outcome", outcome.into())];
            metrics::counter!("idem_calls_total", &labels).increment(1);
            metrics::histogram!("idem_call_duration_seconds", &labels).record(seconds);
        }
    }
}
