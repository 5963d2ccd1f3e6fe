//! The stored format and the decisions, without a database.

mod decisions;
mod golden;
mod imports;
mod limits;
mod properties;
mod values;
#[cfg(feature = "http")]
mod vectors;
