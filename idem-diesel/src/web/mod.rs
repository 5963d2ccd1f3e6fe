//! The web frameworks, and what they share.

#[cfg(feature = "actix")]
pub mod actix;
mod answer;
#[cfg(feature = "axum")]
pub mod axum;
mod detach;
mod key;
pub(crate) mod probe;
