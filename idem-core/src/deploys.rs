//! The functions that each deploy of a program had, and which current functions may have been renamed.
//!
//! Records are found by their operation's name. If one name vanishes and another appears, the function may have been
//! renamed, and would then run its old keys again.

use std::collections::BTreeSet;

use crate::cause::{Cause, ErrorKind};

/// A function with the attribute.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    /// `crate::module::function`
    pub path: String,
    /// The name of its operation.
    pub name: String,
    /// A hash of its key, its scope and its arguments' names.
    pub signature: String,
    /// Whether it has the option `name`.
    pub is_named: bool,
    /// Whether it has steps.
    pub has_steps: bool,
}

impl Function {
    /// The crate that it is in.
    pub fn krate(&self) -> &str {
        self.path.split("::").next().unwrap_or_default()
    }

    fn identifier(&self) -> &str {
        last_part(&self.path)
    }

    fn has_default_name(&self) -> bool {
        self.name.split_once("::") == Some((self.krate(), self.identifier()))
    }
}

fn last_part(path: &str) -> &str {
    path.rsplit("::").next().unwrap_or_default()
}

/// The functions that one crate had in one deploy.
pub type Deploy = BTreeSet<Function>;

/// A deploy as the table has it.
pub fn encode(deploy: &Deploy) -> Vec<u8> {
    let row = |it: &Function| serde_json::json!([it.path, it.name, it.signature, it.is_named, it.has_steps]);
    deploy.iter().map(row).collect::<serde_json::Value>().to_string().into()
}

/// `None` if a later release wrote it.
pub fn decode(json: &[u8]) -> Option<Deploy> {
    let rows: Vec<(String, String, String, bool, bool)> = serde_json::from_slice(json).ok()?;
    let function = |(path, name, signature, is_named, has_steps)| Function {
        path,
        name,
        signature,
        is_named,
        has_steps,
    };
    Some(rows.into_iter().map(function).collect())
}

/// A name that a function may have had before.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FormerName {
    /// The name.
    pub name: String,
    /// Whether only an open run under this name is a sign of a rename. Otherwise any live record is.
    pub needs_open_run: bool,
}

/// The running program's functions, beside the deploys that its table has seen.
#[derive(Debug)]
pub struct History<'a> {
    /// The program's functions, of all crates.
    pub program: &'a Deploy,
    /// The oldest first.
    pub deploys: &'a [Deploy],
}

impl History<'_> {
    /// A deploy to record for each crate whose functions differ from the table's current deploys.
    pub fn unrecorded(&self) -> Vec<Deploy> {
        let crates: BTreeSet<_> = self.program.iter().map(Function::krate).collect();
        let of = |krate| self.program.iter().filter(|it| it.krate() == krate).cloned().collect();
        let current = self.current_deploys();
        crates.into_iter().map(of).filter(|deploy| !current.contains(&deploy)).collect()
    }

    /// The names that have vanished, and that this function may have had.
    pub fn former_names(&self, new: &Function) -> Vec<FormerName> {
        if self.has_seen(&new.name) {
            return Vec::new();
        }
        let current: Vec<_> = self.current_deploys().into_iter().flatten().collect();
        let mut names = Vec::new();
        for old in current.iter().filter(|old| !self.has_now(&old.name)) {
            let is_same_crate = old.krate() == new.krate();
            let is_same_identifier = old.identifier() == new.identifier();
            let is_renamed = if !new.is_named {
                is_same_crate || (is_same_identifier && self.has_moved(&current, old.krate(), new.krate()))
            } else if new.has_default_name() {
                // Writing the default name in `name` declares that the function is new.
                false
            } else {
                old.path == new.path || (is_same_crate && is_same_identifier && !old.is_named)
            };
            if is_renamed || (is_same_crate && old.has_steps && new.has_steps) {
                let former = FormerName { name: old.name.clone(), needs_open_run: !is_renamed };
                names.extend(Some(former).filter(|former| !names.contains(former)));
            }
        }
        names
    }

    /// Whether a rename must be detected from records, as the function has no `name` and its crate no recorded deploy.
    pub fn needs_records(&self, new: &Function) -> bool {
        !new.is_named && !self.deploys.iter().flatten().any(|old| old.krate() == new.krate())
    }

    /// Like [`former_names`](Self::former_names), if `needs_records`. `used` lists the operations that have records, the
    /// most recently used last.
    ///
    /// Functions that were removed long ago leave records too. So only the latest call counts: if the program lacks its
    /// name, an earlier version of the program made that call.
    pub fn former_names_by_records(&self, new: &Function, used: &[String]) -> Vec<FormerName> {
        let is_of_crate = |name: &str| name.split_once("::").is_some_and(|(krate, _)| krate == new.krate());
        let mut unrecorded = used.iter().filter(|name| !self.has_seen(name));
        let former = match used.iter().rfind(|name| is_of_crate(name) || self.has_now(name)) {
            _ if used.contains(&new.name) => None,
            Some(last) => Some(last).filter(|last| !self.has_now(last)),
            None => unrecorded.rfind(|name| name.contains("::") && last_part(name) == new.identifier()),
        };
        former.map(|name| FormerName { name: name.clone(), needs_open_run: false }).into_iter().collect()
    }

    fn has_seen(&self, name: &str) -> bool {
        self.deploys.iter().flatten().any(|old| old.name == name)
    }

    fn has_now(&self, name: &str) -> bool {
        self.program.iter().any(|function| function.name == name)
    }

    /// Each crate's newest deploy, and any older deploys that have run again since, as after a rollback.
    fn current_deploys(&self) -> Vec<&Deploy> {
        let mut seen = BTreeSet::new();
        let mut current = Vec::<&Deploy>::new();
        for deploy in self.deploys {
            if seen.insert(deploy) {
                current.retain(|older| {
                    older.first().map(Function::krate) != deploy.first().map(Function::krate)
                });
            }
            current.push(deploy);
        }
        current
    }

    /// Whether functions have moved between the crates. If not, `from` is another service that shares the table.
    fn has_moved(&self, current: &[&Function], from: &str, to: &str) -> bool {
        let is_twin = |old: &Function, new: &Function| {
            (old.krate(), new.krate()) == (from, to)
                && (old.identifier(), &old.signature) == (new.identifier(), &new.signature)
        };
        self.program.iter().any(|new| new.krate() == from || current.iter().any(|old| is_twin(old, new)))
    }
}

/// The error for a function that may have had one of these names.
pub fn refusal(function: &Function, formers: &[FormerName]) -> Cause {
    let lines: Vec<_> = formers.iter().map(|former| format!("`name = {:?}`", former.name)).collect();
    let otherwise = if !function.is_named {
        format!("write `name = {:?}`", function.name)
    } else if formers.iter().all(|former| former.needs_open_run) {
        "first let the old name's open runs finish, or give them up".into()
    } else {
        "give the function itself another name too".into()
    };
    let Function { path, .. } = function;
    let detail = format!(
        "if `{path}` was renamed, write {}; if it is a new operation, {otherwise}",
        lines.join(" or ")
    );
    Cause::new(ErrorKind::Renamed, detail)
}
