//! Steps and runs, for `tracing` and `metrics`. A step's name may hold users' data, so it stays out.

#![cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]

use super::rows::ParkReason;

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

pub(super) fn parked(operation: &str, run: &str, reason: ParkReason) {
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "idem", operation, run, reason = reason.word(), "parked run");
    #[cfg(feature = "metrics")]
    metrics::counter!("idem_runs_parked_total", "operation" => operation.to_owned(), "reason" => reason.word()).increment(1);
}
