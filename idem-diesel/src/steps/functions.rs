//! Which functions a completer resumes, and whether those are all that the program has.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::driver::interface::BoxFuture;
use crate::driver::mode::Mode;
use crate::protocol::name::{self, Name, StepsDeclaration};
use crate::states::States;
use crate::warnings::{OncePerOperation, warn};
use crate::worker::signal::lock;

/// The operations that a completer of this process has had, or that are resumed elsewhere.
static RESUMED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Gives the call of a function with these arguments, or `None` if they do not decode.
type CallWithJson = dyn Fn(&[u8]) -> Option<BoxFuture<'static, ()>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Function {
    pub(super) operation: String,
    pub(super) mode: Mode,
    pub(super) call: Arc<CallWithJson>,
}

#[derive(Clone, Default)]
pub(crate) struct Functions {
    /// Those that were given with a closure, and the length of its tuple.
    given: Vec<(Function, usize)>,
    /// With any, the completer also resumes the program's other functions whose states are here.
    pub(crate) states: Option<States>,
    pub(crate) elsewhere: Vec<String>,
}

impl Functions {
    pub(super) fn add(&mut self, function: Function, arguments: usize) {
        super::renames::note_known(&function.operation);
        self.given.retain(|(other, _)| other.operation != function.operation);
        self.given.push((function, arguments));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    /// All that a completer which starts now is to resume.
    pub(super) fn start(&self) -> Vec<Function> {
        let all = self.all();
        lock(&RESUMED).extend(all.iter().map(|function| function.operation.clone()));
        all
    }

    /// Says why a function of the program would not be resumed, or would be resumed wrongly.
    pub(crate) fn check(&self) -> Result<(), String> {
        lock(&RESUMED).extend(self.elsewhere.iter().cloned());
        for (operation, steps) in declared() {
            let given = self.given.iter().find(|(function, _)| function.operation == operation);
            let problem = match (given, steps.stored_arguments) {
                (Some(&(_, given)), Some(stored)) if given != stored => {
                    Some(format!("it stores {stored} arguments, and the tuple of `resume` has {given}"))
                }
                (Some(_), _) => None,
                (None, _) if self.elsewhere.iter().any(|name| name == operation) => None,
                (None, _) => self.find(operation, steps).err(),
            };
            if let Some(problem) = problem {
                return Err(format!("nothing would resume {operation:?}: {problem}"));
            }
        }
        Ok(())
    }

    fn all(&self) -> Vec<Function> {
        let mut all: Vec<_> = self.given.iter().map(|(function, _)| function.clone()).collect();
        for (operation, steps) in declared() {
            if !all
                .iter()
                .map(|function| &function.operation)
                .chain(&self.elsewhere)
                .any(|it| it == operation)
            {
                all.extend(self.find(operation, steps));
            }
        }
        all
    }

    fn find(&self, operation: &str, steps: StepsDeclaration) -> Result<Function, String> {
        let (Some(resume), Some(states)) = (steps.resume, self.states.clone()) else {
            return Err(
                "idem cannot call a method or a generic function; give `Completer::resume` that name".into(),
            );
        };
        if declared().any(|(name, other)| {
            name == operation && !other.resume.is_some_and(|it| std::ptr::fn_addr_eq(it, resume))
        }) {
            return Err("two functions have that name; choose one with `Completer::resume`".into());
        }
        #[cfg(feature = "tokio")]
        if steps.needs_runtime && tokio::runtime::Handle::try_current().is_err() {
            return Err("it needs tokio, so start the workers inside the runtime".into());
        }
        resume(&mut states.needs(), None)?;
        Ok(Function {
            operation: operation.into(),
            mode: mode_of(steps),
            call: Arc::new(move |json| resume(&mut states.needs(), Some(json)).ok().flatten()),
        })
    }
}

#[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
fn mode_of(steps: StepsDeclaration) -> Mode {
    #[cfg(feature = "tokio")]
    if !steps.blocks {
        return Mode::Async;
    }
    Mode::Sync
}

fn declared() -> impl Iterator<Item = (&'static str, StepsDeclaration)> {
    name::all().filter_map(|declared| Some((&*declared.function().name, declared.steps()?)))
}

/// Tells a program once that it has begun a run which none of its completers would finish.
pub(super) fn warn_unless_resumed(name: &Name) {
    static TOLD: OncePerOperation = OncePerOperation::new();
    if name.declared.is_some() && TOLD.is_first(&name.text) && !lock(&RESUMED).contains(&*name.text) {
        warn(&format!(
            "{}: this function has steps, and no completer in this process resumes it, so a run that its caller leaves \
             stays open. Start `idem_diesel::Workers`, with `resumed_elsewhere` if another process does that.",
            name.text
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::name::tests::PAY;
    use crate::protocol::name::{Declaration, Declared, Registered};
    use crate::states::Resume;

    const fn with_steps(name: &'static str, resume: Option<Resume>) -> Declared {
        let steps =
            StepsDeclaration { stored_arguments: Some(2), resume, blocks: true, needs_runtime: false };
        Declared::new(Declaration { name: Some(name), steps: Some(steps), ..PAY })
    }

    const RESUME: Resume = |_, _| Ok(None);
    static FREE: Declared = with_steps("free", Some(RESUME));
    static METHOD: Declared = with_steps("method", None);
    static TWIN: Declared = with_steps("twin", Some(RESUME));
    static OTHER_TWIN: Declared = with_steps("twin", None);
    inventory::submit!(Registered(&FREE));
    inventory::submit!(Registered(&METHOD));
    inventory::submit!(Registered(&TWIN));
    inventory::submit!(Registered(&OTHER_TWIN));

    fn functions(given: &[(&str, usize)], elsewhere: &[&str]) -> Functions {
        let elsewhere = elsewhere.iter().map(ToString::to_string).collect();
        let mut functions = Functions { given: Vec::new(), states: Some(States::default()), elsewhere };
        for &(operation, arguments) in given {
            functions.add(
                Function { operation: operation.into(), mode: Mode::Sync, call: Arc::new(|_| None) },
                arguments,
            );
        }
        functions
    }

    #[test]
    fn each_function_must_be_found_given_or_resumed_elsewhere() {
        assert_eq!(functions(&[("method", 2)], &["twin"]).check(), Ok(()));
        let problem = |given, elsewhere| functions(given, elsewhere).check().unwrap_err();
        assert!(
            problem(&[("method", 1)], &["twin"])
                .contains("stores 2 arguments, and the tuple of `resume` has 1")
        );
        assert!(problem(&[("metod", 2)], &["twin"]).contains(r#""method": idem cannot call a method"#));
        assert!(
            functions(&[], &[])
                .find("twin", TWIN.steps().unwrap())
                .is_err_and(|why| why.contains("two functions"))
        );
    }

    #[test]
    fn a_function_is_resumed_once_and_not_if_that_is_done_elsewhere() {
        let resumed = |given, elsewhere| {
            let functions = functions(given, elsewhere);
            let all = functions.start();
            assert!(
                all.iter().all(|function| function.mode == Mode::Sync)
                    && all.is_empty() == functions.is_empty()
            );
            all.into_iter().map(|function| function.operation).collect::<Vec<_>>().join(" ")
        };
        let resumed = [resumed(&[("method", 2)], &[]), resumed(&[("free", 2)], &[]), resumed(&[], &["free"])];
        assert_eq!(resumed, ["method free", "free", ""]);
    }
}
