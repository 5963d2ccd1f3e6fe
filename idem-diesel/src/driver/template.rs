//! A statement's SQL, split at each `$name`.
//!
//! Diesel walks a statement three times for each use, so each text is split only once.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

/// A `$name`, and the SQL that follows it.
pub(super) type Piece = (Placeholder, &'static str);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placeholder {
    /// The first piece has none.
    Start,
    Table,
    TableSchema,
    TableName,
    /// A table beside the table of keys, by its default name.
    Sibling(&'static str),
    Select,
    Statement,
    /// `${` and `}`, around what only tables with a column `tenant` get.
    TenantStart,
    TenantEnd,
    /// A parameter, or a phrase of the dialect.
    Other(&'static str),
}

/// By the text's address and length. Every text is a constant, so this stays small.
static SPLIT: RwLock<BTreeMap<(usize, usize), &'static [Piece]>> = RwLock::new(BTreeMap::new());

pub(super) fn pieces(sql: &'static str) -> &'static [Piece] {
    let place = (sql.as_ptr().addr(), sql.len());
    let known = SPLIT.read().unwrap_or_else(PoisonError::into_inner).get(&place).copied();
    known.unwrap_or_else(|| {
        *SPLIT
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(place)
            .or_insert_with(|| split(sql).leak())
    })
}

fn split(sql: &'static str) -> Vec<Piece> {
    let mut sections = sql.split("${");
    let mut pieces: Vec<_> = split_names(Placeholder::Start, sections.next().unwrap_or_default()).collect();
    for section in sections {
        let (inside, after) = section.split_once('}').unwrap_or((section, ""));
        pieces.extend(split_names(Placeholder::TenantStart, inside));
        pieces.extend(split_names(Placeholder::TenantEnd, after));
    }
    pieces
}

fn split_names(first: Placeholder, sql: &'static str) -> impl Iterator<Item = Piece> {
    let mut parts = sql.split('$');
    parts.next().map(|text| (first, text)).into_iter().chain(parts.map(piece))
}

fn piece(part: &'static str) -> Piece {
    let (name, rest) =
        part.split_at(part.bytes().take_while(|byte| matches!(byte, b'a'..=b'z' | b'_')).count());
    let name = match name {
        "table" => Placeholder::Table,
        "table_schema" => Placeholder::TableSchema,
        "table_name" => Placeholder::TableName,
        "select" => Placeholder::Select,
        "statement" => Placeholder::Statement,
        _ if name.starts_with("idem_") => Placeholder::Sibling(name),
        _ => Placeholder::Other(name),
    };
    (name, rest)
}
