//! What the passes of deserializing have shown so far, and which field they prove to be unwritten.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::{Map, Value};

use crate::canonical::outline::Names;

pub(super) type Fields = &'static [&'static str];

pub(super) struct Search {
    written: Names,
    /// For each struct and name, an id of the field that the name stands for, which its aliases share. `None` if the
    /// struct's `Deserialize` is not derived.
    field_ids: RefCell<BTreeMap<(Fields, &'static str), Option<u64>>>,
    /// The keys whose values did not read back. Later readings leave them out, to get further.
    unreadable: RefCell<BTreeSet<String>>,
    has_progress: Cell<bool>,
    found: Cell<Option<&'static str>>,
}

/// What to do with a struct.
pub(super) enum Verdict {
    Read,
    /// First ask the struct which field this name stands for.
    Ask(&'static str),
    Found,
}

impl Search {
    pub(super) fn new(written: Names) -> Self {
        Self {
            written,
            field_ids: RefCell::default(),
            unreadable: RefCell::default(),
            has_progress: false.into(),
            found: None.into(),
        }
    }

    pub(super) fn found(&self) -> Option<&'static str> {
        self.found.get()
    }

    pub(super) fn take_progress(&self) -> bool {
        self.has_progress.take()
    }

    /// Compares the names that a struct asks for with the names that it has written.
    pub(super) fn judge(&self, name: &str, fields: Fields, object: &Map<String, Value>) -> Verdict {
        let is_written = |field: &&str| object.contains_key(*field) || self.written.skipped.contains(field);
        // A type may deserialize as another type and convert that, as under `#[serde(from)]`.
        if fields.iter().all(is_written) || !self.written.types.contains(name) {
            return Verdict::Read;
        }
        let ids = self.field_ids.borrow();
        if let Some(field) = fields.iter().find(|&&field| !ids.contains_key(&(fields, field))) {
            return Verdict::Ask(field);
        }
        let id = |field| ids.get(&(fields, field)).copied().flatten();
        let mut unwritten: BTreeMap<_, _> =
            fields.iter().filter_map(|&field| Some((id(field)?, field))).collect();
        // A field may be written under a different name, so each unknown written name excuses one unwritten field.
        let mut other_names = 0;
        let skipped = fields.iter().copied().filter(|field| self.written.skipped.contains(field));
        for name in object.keys().map(String::as_str).chain(skipped) {
            let same = fields.iter().find(|field| **field == name);
            match same.or_else(|| fields.iter().find(|field| is_spelt_like(field, name))) {
                Some(field) => unwritten.retain(|&other, _| Some(other) != id(field)),
                None => other_names += 1,
            }
        }
        match unwritten.into_values().nth(other_names) {
            Some(field) => {
                self.found.set(Some(field));
                Verdict::Found
            }
            None => Verdict::Read,
        }
    }

    pub(super) fn note_field_id(&self, fields: Fields, name: &'static str, id: Option<u64>) {
        self.field_ids.borrow_mut().insert((fields, name), id);
        self.has_progress.set(true);
    }

    /// Checks the result of reading `value`. A flattened struct or a tagged enum lists no fields, so only a "missing field"
    /// error shows that one is unwritten.
    pub(super) fn explain<T>(&self, value: &Value, result: Result<T, Stop>) -> Result<T, Stop> {
        let Err(Stop::Missing(field)) = result else { return result };
        if !self.written.skipped.contains(field) && !has_key(value, field) {
            self.found.set(Some(field));
        }
        Err(Stop::Other)
    }

    pub(super) fn has_left_out_any(&self) -> bool {
        !self.unreadable.borrow().is_empty()
    }

    pub(super) fn is_unreadable(&self, key: &str) -> bool {
        self.unreadable.borrow().contains(key)
    }

    /// Blames a failure on this key, unless the reading has learned something else already.
    pub(super) fn note_unreadable(&self, key: &str) {
        if !self.has_progress.replace(true) {
            self.unreadable.borrow_mut().insert(key.into());
        }
    }
}

fn has_key(value: &Value, name: &str) -> bool {
    let has = |(key, value): (&String, _)| is_spelt_like(key, name) || has_key(value, name);
    match value {
        Value::Object(object) => object.iter().any(has),
        Value::Array(items) => items.iter().any(|item| has_key(item, name)),
        _ => false,
    }
}

/// Whether `rename_all` could turn one name into the other.
fn is_spelt_like(one: &str, other: &str) -> bool {
    let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    letters(one) == letters(other)
}

/// Why a reading has ended. serde's message may quote the payload, so it is dropped.
#[derive(Debug)]
pub enum Stop {
    /// The type needs the field with this name.
    Missing(&'static str),
    /// Any other cause.
    Other,
}

impl serde::de::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self::Other
    }

    fn missing_field(field: &'static str) -> Self {
        Self::Missing(field)
    }
}

impl std::error::Error for Stop {}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
