//! Telling a program's authors of a mistake that no caller would hear of.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{PoisonError, RwLock};

/// The operations that have been seen in this process, so that each is warned of only once.
pub(crate) struct OncePerOperation(RwLock<BTreeSet<String>>);

impl OncePerOperation {
    pub(crate) const fn new() -> Self {
        Self(RwLock::new(BTreeSet::new()))
    }

    /// Whether nobody has asked about this operation before.
    pub(crate) fn is_first(&self, operation: &str) -> bool {
        let is_known = self.0.read().unwrap_or_else(PoisonError::into_inner).contains(operation);
        !is_known && self.0.write().unwrap_or_else(PoisonError::into_inner).insert(operation.into())
    }
}

/// Prints to standard error, as a program may have no other log.
pub(crate) fn warn(text: &str) {
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "idem", "{text}");
    // `eprintln!` would panic if the stream is closed.
    drop(writeln!(std::io::stderr(), "idem: {text}"));
}
