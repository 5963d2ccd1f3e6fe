//! The one loop of the reaper, the completer and the relay, and the threads and tasks that it runs on.

#[cfg(any(feature = "steps", feature = "outbox"))]
pub(crate) mod builder;
pub(crate) mod handle;
#[cfg(any(feature = "steps", feature = "outbox"))]
pub(crate) mod jobs;
pub(crate) mod run;
pub(crate) mod signal;
