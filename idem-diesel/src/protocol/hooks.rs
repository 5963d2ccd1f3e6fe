//! Running what bodies left for after their commit.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use idem_core::call::Hook;

/// Holds back the first panic of a hook until `finish`, so that other hooks and later rounds still run.
#[derive(Default)]
#[must_use]
pub(crate) struct Hooks {
    due: Vec<Hook>,
    first_panic: Option<Box<dyn Any + Send>>,
}

impl Hooks {
    pub(super) fn add(&mut self, hooks: impl Iterator<Item = Hook>) {
        self.due.extend(hooks);
    }

    pub(super) fn run_due(&mut self) {
        for hook in self.due.drain(..) {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(hook)) {
                self.first_panic.get_or_insert(panic);
            }
        }
    }

    pub(crate) fn finish(mut self) {
        self.run_due();
        if let Some(panic) = self.first_panic.take() {
            resume_unwind(panic);
        }
    }
}

/// Runs the hooks even without `finish`, as for a call that is cancelled after its commit.
impl Drop for Hooks {
    fn drop(&mut self) {
        self.run_due();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_is_dropped_after_its_commit_still_runs_its_hooks() {
        let (sender, ran) = std::sync::mpsc::channel();
        let mut hooks = Hooks::default();
        hooks.add(std::iter::once::<Hook>(Box::new(move || sender.send(()).unwrap())));
        drop(hooks);
        assert_eq!(ran.try_iter().count(), 1);
    }
}
