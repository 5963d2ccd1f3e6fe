//! Finding a field that a type reads and does not write, as under `#[serde(skip_serializing)]`.
//!
//! The fingerprint is what an argument writes, so such a field would never be compared. To find it, the type deserializes
//! its own output, and so shows which fields it asks for. This is slow, so it runs once for each struct layout.

mod reader;
mod search;

use std::collections::BTreeSet;
use std::sync::{PoisonError, RwLock};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::reader::Reader;
use self::search::{Search, Stop};
use crate::canonical;
use crate::canonical::outline::Names;

/// Deserializes an argument's type from the reader, and drops the value.
pub type Read = fn(Reader<'_>) -> Result<(), Stop>;

/// The `Read` of a type.
pub fn read<'de, T: Deserialize<'de>>(reader: Reader<'_>) -> Result<(), Stop> {
    T::deserialize(reader).map(drop)
}

/// The layouts of each type that are known to write every field. Capped, as a type may make up names at run time.
static COMPLETE: RwLock<BTreeSet<(usize, u64)>> = RwLock::new(BTreeSet::new());
const MAX_COMPLETE: usize = 100_000;

/// The name of a field that `read` asks for, and that the value does not write.
pub(crate) fn find<T: Serialize + ?Sized>(value: &T, read: Read, layouts: &[u64]) -> Option<&'static str> {
    if are_complete(read, layouts) {
        return None;
    }
    let field = match (serde_json::to_value(value), canonical::names(value)) {
        (Ok(written), Some(names)) => search(&written, &names, read).err().flatten(),
        _ => None,
    };
    if field.is_none() {
        note_complete(read, layouts);
    }
    field
}

/// `Ok` if all of the value reads back. The error has the field that is not written, if that is the cause.
fn search(written: &Value, names: &Names, read: Read) -> Result<(), Option<&'static str>> {
    const MAX_KEYS: usize = 100;
    let result = read_back(written, &Search::new(names.clone()), read);
    let Err(Some(field)) = result else { return result };
    // The field may be written under another name, which the type then ignores when it reads.
    for (pointer, key) in keys(written, "").into_iter().take(MAX_KEYS) {
        let mut renamed = written.clone();
        if let Some(Value::Object(object)) = renamed.pointer_mut(&pointer)
            && !object.contains_key(field)
            && let Some(value) = object.insert(key, json!([[{ "": [] }]]))
        {
            object.insert(field.into(), value);
            match read_back(&renamed, &Search::new(names.clone()), read) {
                Ok(()) => return Ok(()),
                Err(Some(next)) if next != field => return search(&renamed, names, read),
                Err(_) => {}
            }
        }
    }
    result
}

/// Deserializes repeatedly. Each pass stops at its first error, and leaves what it learned in `search` for the next.
fn read_back(written: &Value, search: &Search, read: Read) -> Result<(), Option<&'static str>> {
    const MAX_READINGS: usize = 1000;
    for _ in 0..MAX_READINGS {
        let result = search.explain(written, read(Reader::new(written, search)));
        if search.found().is_some() || !search.take_progress() {
            let is_whole = result.is_ok() && search.found().is_none() && !search.has_left_out_any();
            return if is_whole { Ok(()) } else { Err(search.found()) };
        }
    }
    Err(None)
}

/// Each key in the value, with the JSON pointer of its object. A list's first item stands for all.
fn keys(value: &Value, pointer: &str) -> Vec<(String, String)> {
    match value {
        Value::Object(object) => {
            let own = object.keys().map(|key| (pointer.to_owned(), key.clone()));
            own.chain(object.iter().flat_map(|(key, value)| keys(value, &format!("{pointer}/{key}"))))
                .collect()
        }
        Value::Array(items) => {
            items.first().map(|item| keys(item, &format!("{pointer}/0"))).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn are_complete(read: Read, layouts: &[u64]) -> bool {
    let complete = || COMPLETE.read().unwrap_or_else(PoisonError::into_inner);
    layouts.iter().all(|&layout| complete().contains(&(read as usize, layout)))
}

fn note_complete(read: Read, layouts: &[u64]) {
    let mut complete = COMPLETE.write().unwrap_or_else(PoisonError::into_inner);
    if complete.len() < MAX_COMPLETE {
        complete.extend(layouts.iter().map(|&layout| (read as usize, layout)));
    }
}
