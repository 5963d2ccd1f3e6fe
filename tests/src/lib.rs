//! The suites are in `tests`, and the benchmark in `benches`.

pub mod lone_pool;
#[cfg(all(doctest, feature = "full"))]
mod manual;
#[cfg(feature = "full")]
mod partitions;
pub mod proxy;
pub mod timeout;

pub use self::partitions::partitioned;
