//! The stored format and the decisions, without a database.

mod decisions;
mod golden;
#[cfg(feature = "http")]
mod http_requests;
mod imports;
mod limits;
mod properties;
mod values;
#[cfg(feature = "http")]
mod vectors;
