//! The stored format and the decisions, without a database.

mod decisions;
mod golden;
mod limits;
mod properties;
mod values;
#[cfg(feature = "http")]
mod vectors;
