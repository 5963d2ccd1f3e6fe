//! Looking after the table.

mod deletes;
mod reads;
pub(crate) mod reaper;
mod record;
pub mod records;
pub(crate) mod schema;
mod store_records;
