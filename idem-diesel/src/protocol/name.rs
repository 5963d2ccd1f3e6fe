//! Operations' names, and the check that default ones do not clash.

use std::borrow::Cow;
use std::sync::OnceLock;

use idem_core::cause::{Cause, ErrorKind};

/// The name under which an operation's records are stored. Any `&'static str` or `String` converts to one.
#[derive(Debug, Clone)]
pub struct Name {
    pub(crate) text: Cow<'static, str>,
    pub(crate) clash: Option<&'static Cause>,
}

impl From<&'static str> for Name {
    fn from(text: &'static str) -> Self {
        Self { text: text.into(), clash: None }
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self { text: text.into(), clash: None }
    }
}

/// A function that goes by its default name.
#[derive(Debug)]
pub struct DefaultName {
    module: &'static str,
    function: &'static str,
    location: &'static str,
    is_copied: bool,
    resolved: OnceLock<(String, Option<Cause>)>,
}

/// A [`DefaultName`] in the program's list of them.
#[derive(Debug)]
pub struct Registered(pub &'static DefaultName);

inventory::collect!(Registered);

impl DefaultName {
    /// `location` is the file and the line. `is_copied` means that another attribute registers the function twice.
    pub const fn new(
        module: &'static str,
        function: &'static str,
        location: &'static str,
        is_copied: bool,
    ) -> Self {
        Self { module, function, location, is_copied, resolved: OnceLock::new() }
    }

    /// `crate::function`, which survives a move between modules.
    pub fn name(&'static self) -> Name {
        let (text, clash) = self.resolved.get_or_init(|| {
            let (krate, _, function) = self.parts();
            let other =
                default_names().find(|other| !self.is_same_function(other) && other.parts() == self.parts());
            let both = other.map(|other| format!("{} and {}", self.describe(), other.describe()));
            (format!("{krate}::{function}"), both.map(|both| Cause::new(ErrorKind::NameClash, both)))
        });
        Name { text: text.into(), clash: clash.as_ref() }
    }

    fn is_same_function(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (self.is_copied && (self.module, self.location) == (other.module, other.location))
    }

    /// The crate, the doctest and the function. rustdoc links doctests together, and each is a program of its own.
    fn parts(&self) -> (&str, Option<&str>, &str) {
        let mut modules = self.module.split("::");
        let krate = modules.next().unwrap_or_default().trim_start_matches("r#");
        (krate, modules.next().filter(|module| module.starts_with("__doctest_")), self.function)
    }

    fn describe(&self) -> String {
        format!("`{}::{}` at {}", self.module, self.function, self.location)
    }
}

fn default_names() -> impl Iterator<Item = &'static DefaultName> {
    inventory::iter::<Registered>.into_iter().map(|registered| registered.0)
}

/// Fails if any two functions in the program have the same default name.
pub(crate) fn check_all() -> Result<(), Cause> {
    default_names().find_map(|name| name.name().clash).cloned().map_or(Ok(()), Err)
}
