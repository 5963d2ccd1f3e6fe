//! The table of keys: each database's statements, and its way to claim a key without blocking.
//!
//! The layers above call `claims`, `records`, `notes` and `schema`, which pick the database's own module.

pub(crate) mod claims;
pub(crate) mod cluster;
mod mysql;
pub(crate) mod notes;
pub(crate) mod params;
pub(crate) mod postgres;
mod purge;
pub(crate) mod records;
pub(crate) mod rows;
pub(crate) mod schema;
pub(crate) mod sql_file;
mod sqlite;
