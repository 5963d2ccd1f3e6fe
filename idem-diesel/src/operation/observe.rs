//! Each call's outcome and duration, for `tracing` and `metrics`. No key, scope or payload leaves through here.

#[cfg(feature = "testing")]
use std::sync::Arc;
use std::time::Instant;

use idem_core::cause::{Conflict, ErrorKind};

use crate::error::Error;
#[cfg(feature = "testing")]
use crate::probe::Probe;
use crate::protocol::name::Name;

/// Reports when it is dropped, so that a panic or a dropped future counts too.
pub(super) struct Observer<'a> {
    name: &'a Name,
    started: Instant,
    outcome: &'static str,
    error: Option<ErrorKind>,
    #[cfg(feature = "testing")]
    probe: Option<Arc<Probe>>,
}

impl<'a> Observer<'a> {
    pub(super) fn start(name: &'a Name) -> Self {
        Self {
            name,
            started: Instant::now(),
            outcome: "abandoned",
            error: None,
            #[cfg(feature = "testing")]
            probe: None,
        }
    }

    #[cfg(feature = "testing")]
    pub(super) fn report_to(&mut self, probe: Option<Arc<Probe>>) {
        self.probe = probe;
    }

    pub(super) fn note_run(&mut self, failed: bool) {
        self.outcome = if failed { "failed" } else { "executed" };
    }

    pub(super) fn note_replay(&mut self) {
        self.outcome = "replayed";
    }

    /// Notes one of idem's own errors, and puts the operation's name in it.
    pub(super) fn note_error(&mut self, error: Error) -> Error {
        self.error = Some(error.kind());
        self.outcome = match error.conflict() {
            Some(Conflict::InFlight) => "in_flight",
            Some(Conflict::Mismatch) => "mismatch",
            Some(Conflict::Duplicate) => "duplicate",
            _ => "error",
        };
        error.during(&self.name.text)
    }
}

impl Drop for Observer<'_> {
    #[cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]
    fn drop(&mut self) {
        let (operation, outcome, error) = (&self.name.text, self.outcome, self.error);
        let seconds = self.started.elapsed().as_secs_f64();

        #[cfg(feature = "testing")]
        if let Some(probe) = &self.probe {
            probe.note_end(outcome, error);
        }
        #[cfg(feature = "tracing")]
        {
            let (operation, error) = (&**operation, error.map(tracing::field::debug));
            if outcome == "error" {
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
