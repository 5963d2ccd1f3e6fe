//! Steps and runs, for `tracing` and `metrics`. A step's name may hold users' data, so it stays out.

#![cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]

use idem_core::{ErrorKind, Identity};

use super::rows::ParkReason;
use crate::operation::observe::Observer;
use crate::protocol::call::Spec;

/// Observes a whole attempt as one call.
pub(super) fn start<'a>(spec: &'a Spec, identity: &Identity) -> Observer<'a> {
    #[allow(unused_mut)]
    let mut observer = Observer::start(spec, identity);
    #[cfg(feature = "testing")]
    observer.report_to(crate::probe::Probe::find(idem_core::identity::scope_and_key(identity).1.as_deref()));
    observer
}

/// `outcome` is `executed`, `replayed` or `failed`.
pub(super) fn step(operation: &str, outcome: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_steps_total", "operation" => operation.to_owned(), "outcome" => outcome)
        .increment(1);
}

pub(super) fn resumed(operation: &str, outcome: &'static str) {
    #[cfg(feature = "tracing")]
    tracing::info!(target: "idem", operation, outcome, "resumed run");
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_runs_resumed_total", "operation" => operation.to_owned(), "outcome" => outcome)
        .increment(1);
}

pub(super) fn not_released(operation: &str, run: &str, error: ErrorKind) {
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "idem", operation, run, ?error, "run not released");
}

pub(super) fn parked(operation: &str, run: &str, reason: ParkReason) {
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "idem", operation, run, reason = reason.word(), "parked run");
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_runs_parked_total", "operation" => operation.to_owned(), "reason" => reason.word()).increment(1);
}
