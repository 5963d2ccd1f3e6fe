//! A table's name, checked so that it can stand in SQL.

use std::fmt;
use std::sync::Arc;

const DEFAULT_NAME: &str = "idem_keys";
/// PostgreSQL cuts an identifier after 63 bytes, and the names of indexes start with the table's.
const MAX_NAME_BYTES: usize = 48;
const MAX_SCHEMA_BYTES: usize = 63;

/// `None` is the default table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Table(Option<Arc<Parts>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Parts {
    /// Empty for the connection's own schema.
    schema: String,
    name: String,
    /// The table by whose tenants this one is distributed.
    colocated_with: Option<Table>,
}

impl Table {
    pub(crate) const DEFAULT: Self = Self(None);

    /// Reads `name` or `schema.name`, whose parts may be in quotes. The error says what is wrong.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let (schema, name) = match text.split('.').collect::<Vec<_>>()[..] {
            [name] => ("", identifier(name)?),
            [schema, name] => (identifier(schema)?, identifier(name)?),
            _ => return Err("it has more than one dot"),
        };
        if name.len() > MAX_NAME_BYTES || schema.len() > MAX_SCHEMA_BYTES {
            return Err("a table may have 48 characters, and a schema 63");
        }
        Ok(Self(Some(Arc::new(Parts { schema: schema.into(), name: name.into(), colocated_with: None }))))
    }

    pub(crate) fn with_colocation(&self, colocated_with: Option<Self>) -> Self {
        Self(Some(Arc::new(Parts { schema: self.schema().into(), name: self.name().into(), colocated_with })))
    }

    pub(crate) fn colocated_with(&self) -> Option<&Self> {
        self.0.as_ref()?.colocated_with.as_ref()
    }

    pub(crate) fn name(&self) -> &str {
        self.0.as_ref().map_or(DEFAULT_NAME, |parts| &parts.name)
    }

    /// Empty for the connection's own schema.
    pub(crate) fn schema(&self) -> &str {
        self.0.as_ref().map_or("", |parts| &parts.schema)
    }

    /// The name as SQL spells it, with `quote` around each part.
    pub(crate) fn quoted(&self, quote: &str) -> String {
        let mut text = String::new();
        self.push_quoted(quote, |part| text.push_str(part));
        text
    }

    /// Gives `push` the pieces of `quoted`.
    pub(super) fn push_quoted(&self, quote: &str, push: impl FnMut(&str)) {
        self.push_parts(quote, &[self.name()], push);
    }

    /// Like `push_quoted`, for the table beside this one whose default name is `sibling`, such as `idem_runs`.
    pub(super) fn push_quoted_sibling(&self, quote: &str, sibling: &str, push: impl FnMut(&str)) {
        self.push_parts(quote, &self.sibling_name(sibling), push);
    }

    /// The table beside this one whose default name is `sibling`.
    pub(crate) fn sibling(&self, sibling: &str) -> Self {
        Self(Some(Arc::new(Parts {
            schema: self.schema().into(),
            name: self.sibling_name(sibling).concat(),
            colocated_with: None,
        })))
    }

    fn sibling_name<'a>(&'a self, sibling: &'a str) -> [&'a str; 3] {
        if self.name() == DEFAULT_NAME { [sibling, "", ""] } else { [sibling, "_", self.name()] }
    }

    fn push_parts(&self, quote: &str, name: &[&str], mut push: impl FnMut(&str)) {
        let Some(parts) = &self.0 else { return name.iter().copied().for_each(push) };
        if !parts.schema.is_empty() {
            [quote, &parts.schema, quote, "."].into_iter().for_each(&mut push);
        }
        [quote].iter().chain(name).chain([&quote]).copied().for_each(push);
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.quoted("").fmt(f)
    }
}

/// No character that passes can end an identifier or a string, in any database or character set.
fn identifier(part: &str) -> Result<&str, &'static str> {
    let part = part.trim();
    let bare =
        ['"', '`'].iter().find_map(|&quote| part.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(part);
    if bare.is_empty() {
        return Err("a part of it is empty");
    }
    if !bare.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')) {
        return Err("it may hold only ASCII letters, digits, `_` and `-`");
    }
    Ok(bare)
}
