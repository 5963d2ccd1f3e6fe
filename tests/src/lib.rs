//! The suites are in `tests`, and the benchmark in `benches`.

pub mod lone_pool;
#[cfg(all(doctest, feature = "full"))]
mod manual;
mod partitions;
#[cfg(feature = "full")]
pub mod proxy;
mod suite;
pub mod timeout;

pub use self::partitions::partitioned;
pub use self::suite::Suite;
