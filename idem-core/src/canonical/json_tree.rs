//! Splits valid JSON into a tree, in one pass.
//!
//! `serde_json`'s own tree rounds numbers, and its `RawValue` reads the text again for each level of nesting.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::writer::{MAX_LEVELS, quote};

pub(super) enum Node<'a> {
    /// A string, a number, a boolean or null, as it was written.
    Scalar(&'a str),
    List(Vec<Node<'a>>),
    /// Sorted by the names' canonical text. If a name repeats, its last value wins.
    Object(BTreeMap<String, Node<'a>>),
    /// An object that counts as it was written, as a name in it holds half a surrogate pair.
    Verbatim(&'a str),
    /// An error only once it is written, as a later member with the same name may replace it.
    TooDeep,
}

/// Returns `None` for text that is not JSON.
pub(super) fn parse(mut json: &str) -> Option<Node<'_>> {
    node(&mut json, 0)
}

fn node<'a>(rest: &mut &'a str, level: usize) -> Option<Node<'a>> {
    let start = rest.trim_ascii_start();
    if level > MAX_LEVELS {
        return take_value(rest).map(|_| Node::TooDeep);
    }
    if take(rest, '[') {
        let mut items = Vec::new();
        while !take(rest, ']') {
            items.push(node(rest, level + 1)?);
            take(rest, ',');
        }
        return Some(Node::List(items));
    }
    if !take(rest, '{') {
        return take_value(rest).map(Node::Scalar);
    }
    let mut members = BTreeMap::new();
    let mut has_invalid_name = false;
    while !take(rest, '}') {
        let mut quoted_name = String::new();
        match serde_json::from_str::<String>(take_value(rest)?) {
            Ok(name) => quote(&mut quoted_name, &name),
            Err(_) => has_invalid_name = true,
        }
        take(rest, ':');
        members.insert(quoted_name, node(rest, level + 1)?);
        take(rest, ',');
    }
    if has_invalid_name {
        return start.get(..start.len() - rest.len()).map(Node::Verbatim);
    }
    Some(Node::Object(members))
}

/// Skips white space, and then `symbol` if that comes next.
fn take(rest: &mut &str, symbol: char) -> bool {
    *rest = rest.trim_ascii_start();
    rest.strip_prefix(symbol).map(|after| *rest = after).is_some()
}

/// Skips one whole value, and returns its text.
fn take_value<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let (value, after) = rest.split_at_checked(values.byte_offset())?;
    *rest = after;
    Some(value.trim_ascii_start())
}
