//! A statement's SQL, split at each `$name`.
//!
//! Diesel walks a statement three times for each use, so each text is split only once.

use std::collections::BTreeMap;
use std::sync::{PoisonError, RwLock};

/// A name, which is empty for the first piece, and the SQL that follows it.
pub(super) type Piece = (&'static str, &'static str);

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
    let mut parts = sql.split('$');
    let first = parts.next().map(|text| ("", text));
    let name_length = |part: &str| part.bytes().take_while(|byte| matches!(byte, b'a'..=b'z' | b'_')).count();
    first.into_iter().chain(parts.map(|part| part.split_at(name_length(part)))).collect()
}
