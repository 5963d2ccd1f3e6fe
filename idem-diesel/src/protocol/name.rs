//! Operations' names, the program's list of functions, and the check that their default names do not clash.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{OnceLock, PoisonError, RwLock};

use idem_core::address::short_hash;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::deploys::Function;

use crate::driver::table::Table;
use crate::states::Resume;

/// The name under which an operation's records are stored. Any `&'static str` or `String` converts to one.
#[derive(Debug, Clone)]
pub struct Name {
    pub(crate) text: Cow<'static, str>,
    /// `None` without the attribute.
    pub(crate) declared: Option<&'static Declared>,
}

impl From<&'static str> for Name {
    fn from(text: &'static str) -> Self {
        Self { text: text.into(), declared: None }
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self { text: text.into(), declared: None }
    }
}

/// What the attribute knows of its function.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Declaration {
    pub module: &'static str,
    pub function: &'static str,
    /// The file and the line.
    pub location: &'static str,
    /// The option `name`.
    pub name: Option<&'static str>,
    /// The text of the key, the scope and the arguments' names.
    pub signature: &'static str,
    /// `None` without steps.
    pub steps: Option<StepsDeclaration>,
    pub gives_downstream_keys: bool,
    /// Whether another attribute registers the function twice.
    pub is_copied: bool,
}

/// What a completer needs to know of a function with steps.
#[derive(Debug, Clone, Copy)]
pub struct StepsDeclaration {
    /// How many arguments a run stores, unless that depends on a `#[cfg]`.
    pub stored_arguments: Option<usize>,
    /// `None` for a method or a generic function, which nothing outside it can call by its name alone.
    pub resume: Option<Resume>,
    /// Whether the call that `resume` gives blocks its thread.
    pub blocks: bool,
    /// Whether it needs tokio.
    pub needs_runtime: bool,
}

/// A function with the attribute, and what this process has found out about it.
#[derive(Debug)]
pub struct Declared {
    pub(super) declaration: Declaration,
    resolved: OnceLock<(Function, Option<Cause>)>,
    /// The tables against which it has passed the check for renames.
    checked: RwLock<BTreeSet<Table>>,
}

/// A function in the program's list of them.
#[derive(Debug)]
pub struct Registered(pub &'static Declared);

inventory::collect!(Registered);

impl Declared {
    /// For the function's static.
    pub const fn new(declaration: Declaration) -> Self {
        Self { declaration, resolved: OnceLock::new(), checked: RwLock::new(BTreeSet::new()) }
    }

    /// The option `name`, or else `crate::function`, which survives a move between modules.
    pub fn name(&'static self) -> Name {
        Name { text: (&*self.function().name).into(), declared: Some(self) }
    }

    pub(crate) fn steps(&self) -> Option<StepsDeclaration> {
        self.declaration.steps
    }

    pub(crate) fn function(&self) -> &Function {
        &self.resolved().0
    }

    /// Why the function cannot run, if another has the same default name.
    pub(super) fn clash(&self) -> Option<&Cause> {
        self.resolved().1.as_ref()
    }

    pub(super) fn is_checked_in(&self, table: &Table) -> bool {
        self.checked.read().unwrap_or_else(PoisonError::into_inner).contains(table)
    }

    pub(super) fn set_checked_in(&self, table: &Table) {
        self.checked.write().unwrap_or_else(PoisonError::into_inner).insert(table.clone());
    }

    fn resolved(&self) -> &(Function, Option<Cause>) {
        self.resolved.get_or_init(|| {
            let Declaration { module, function, name, signature, steps, .. } = self.declaration;
            let path = format!("{}::{function}", module.trim_start_matches("r#"));
            let is_named = name.is_some();
            let name = name.map_or_else(|| format!("{}::{function}", self.krate()), String::from);
            let other = all().find(|other| self.clashes_with(other));
            let both = other.map(|other| format!("{} and {}", self.describe(), other.describe()));
            let function = Function {
                path,
                name,
                signature: format!("{:016x}", short_hash(signature)),
                is_named,
                has_steps: steps.is_some(),
            };
            (function, both.map(|both| Cause::new(ErrorKind::NameClash, both)))
        })
    }

    fn clashes_with(&self, other: &Self) -> bool {
        let ours = &self.declaration;
        let theirs = &other.declaration;
        let is_same_function = std::ptr::eq(self, other)
            || (ours.is_copied && (ours.module, ours.location) == (theirs.module, theirs.location));
        ours.name.or(theirs.name).is_none()
            && !is_same_function
            && (self.krate(), self.doctest(), ours.function)
                == (other.krate(), other.doctest(), theirs.function)
    }

    fn krate(&self) -> &str {
        self.declaration.module.split("::").next().unwrap_or_default().trim_start_matches("r#")
    }

    /// rustdoc links doctests together, and each is a program of its own.
    fn doctest(&self) -> Option<&str> {
        self.declaration.module.split("::").nth(1).filter(|module| module.starts_with("__doctest_"))
    }

    fn describe(&self) -> String {
        let Declaration { module, function, location, .. } = self.declaration;
        format!("`{module}::{function}` at {location}")
    }
}

/// The program's functions.
pub(crate) fn all() -> impl Iterator<Item = &'static Declared> {
    inventory::iter::<Registered>.into_iter().map(|registered| registered.0)
}

/// Fails if any two functions in the program have the same default name.
pub(crate) fn check_all() -> Result<(), Cause> {
    all().find_map(Declared::clash).cloned().map_or(Ok(()), Err)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) const PAY: Declaration = Declaration {
        module: "shop::orders",
        function: "pay",
        location: "orders.rs:7",
        name: None,
        signature: "",
        steps: None,
        gives_downstream_keys: false,
        is_copied: false,
    };

    #[test]
    fn default_names_clash_within_a_crate_or_a_doctest() {
        let copied = || Declaration { is_copied: true, ..PAY };
        let within = |module| Declaration { module, ..PAY };
        for (ours, theirs, clashes) in [
            (PAY, PAY, true),
            (PAY, within("r#shop::carts"), true),
            (PAY, within("bank::orders"), false),
            (PAY, Declaration { function: "ship", ..PAY }, false),
            (PAY, Declaration { name: Some("pay"), ..PAY }, false),
            (copied(), PAY, false),
            (copied(), within("shop::carts"), true),
            (within("shop::__doctest_1"), within("shop::__doctest_2"), false),
            (within("shop::__doctest_1"), within("shop::__doctest_1::inner"), true),
        ] {
            let [ours, theirs] = [ours, theirs].map(Declared::new);
            assert_eq!(
                (ours.clashes_with(&theirs), ours.clashes_with(&ours)),
                (clashes, false),
                "{ours:?} {theirs:?}"
            );
        }
        assert_eq!(Declared::new(PAY).describe(), "`shop::orders::pay` at orders.rs:7");
    }
}
