//! Looking after the table.

pub(crate) mod counts;
mod deletes;
mod distribute;
mod engine;
mod placement;
mod reads;
pub(crate) mod reaper;
mod record;
pub mod records;
pub(crate) mod rewrite;
pub(crate) mod schema;
mod signals;
pub(crate) mod state;

/// The id of a run or of a message as it is stored, however an operator has pasted it.
#[cfg(any(feature = "steps", feature = "outbox"))]
pub(crate) fn clean_id(id: &str) -> String {
    idem_core::canonical::unquoted(id.trim()).replace('\0', " ").to_lowercase()
}
