//! A table's name, checked so that it can stand in SQL.

use std::fmt;
use std::sync::Arc;

const DEFAULT_NAME: &str = "idem_keys";
/// PostgreSQL cuts an identifier after 63 bytes, and the names of indexes start with the table's.
const MAX_NAME_BYTES: usize = 48;
const MAX_SCHEMA_BYTES: usize = 63;

/// `None` is the default table.
#[derive(Clone)]
pub(crate) struct Table(Option<Arc<Parts>>);

struct Parts {
    /// Empty for the connection's own schema.
    schema: String,
    name: String,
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
        Ok(Self(Some(Arc::new(Parts { schema: schema.into(), name: name.into() }))))
    }

    pub(crate) fn name(&self) -> &str {
        self.0.as_ref().map_or(DEFAULT_NAME, |parts| &parts.name)
    }

    /// Empty for the connection's own schema.
    pub(crate) fn schema(&self) -> &str {
        self.0.as_ref().map_or("", |parts| &parts.schema)
    }

    /// The pieces of the name as SQL spells it, with `quote` around each part.
    pub(crate) fn quoted<'a>(&'a self, quote: &'a str) -> [&'a str; 9] {
        self.quote_parts(quote, [self.name(), "", ""])
    }

    /// Like `quoted`, for the table beside this one whose default name is `sibling`, such as `idem_runs`.
    pub(crate) fn quoted_sibling<'a>(&'a self, quote: &'a str, sibling: &'a str) -> [&'a str; 9] {
        self.quote_parts(quote, self.sibling_name(sibling))
    }

    /// The table beside this one whose default name is `sibling`.
    pub(crate) fn sibling(&self, sibling: &str) -> Self {
        Self(Some(Arc::new(Parts {
            schema: self.schema().into(),
            name: self.sibling_name(sibling).concat(),
        })))
    }

    fn sibling_name<'a>(&'a self, sibling: &'a str) -> [&'a str; 3] {
        if self.name() == DEFAULT_NAME { [sibling, "", ""] } else { [sibling, "_", self.name()] }
    }

    fn quote_parts<'a>(&'a self, quote: &'a str, [a, b, c]: [&'a str; 3]) -> [&'a str; 9] {
        match &self.0 {
            None => ["", "", "", "", "", a, b, c, ""],
            Some(parts) if parts.schema.is_empty() => ["", "", "", "", quote, a, b, c, quote],
            Some(parts) => [quote, &parts.schema, quote, ".", quote, a, b, c, quote],
        }
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.quoted("").concat().fmt(f)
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
