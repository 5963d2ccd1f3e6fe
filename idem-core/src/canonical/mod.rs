//! The canonical form: deterministic, JSON-like text for any `Serialize` value.
//!
//! It is a stored format, which `docs/format.md` specifies and golden vectors pin.

mod compound;
mod json;
mod json_tree;
pub(crate) mod outline;
mod serializer;
mod writer;

use serde::Serialize;

pub use self::json::RawBody;
use self::outline::{Names, Outline};
use self::writer::{Shape, WriteError, Writer};
use crate::cause::ErrorKind;

const MAX_KEY_BYTES: usize = 1024;
const MAX_SCOPE_BYTES: usize = 255;

/// The text of any value.
pub fn text<T: Serialize + ?Sized>(value: &T) -> Result<String, ErrorKind> {
    let mut writer = Writer::lenient();
    value.serialize(&mut writer)?;
    Ok(writer.out)
}

/// The names of a value's structs, and of the fields that `skip_serializing_if` has left out.
pub(crate) fn names<T: Serialize + ?Sized>(value: &T) -> Option<Names> {
    let mut writer = Writer::empty();
    writer.outline = Some(Outline { names: Some(Names::default()), ..Outline::default() });
    value.serialize(&mut writer).ok()?;
    writer.outline?.names
}

/// The text of a request, or `None` for `()`, which is never compared.
pub fn request<T: Serialize + ?Sized>(value: &T) -> Result<Option<String>, ErrorKind> {
    if is_unit::<T>() { Ok(None) } else { text(value).map(Some) }
}

/// The text of a key, or `None` where the key as a whole is `None`.
pub fn key<T: Serialize + ?Sized>(value: &T) -> Result<Option<String>, ErrorKind> {
    match identifier(value, MAX_KEY_BYTES) {
        Ok((Shape::Filled, text)) => Ok(Some(text)),
        Ok((Shape::None, _)) => Ok(None),
        Ok(_) | Err(WriteError::Empty) => Err(ErrorKind::EmptyKey),
        Err(WriteError::TooLong) => Err(ErrorKind::KeyTooLong),
        Err(WriteError::Float) => Err(ErrorKind::FloatInKey),
        Err(other) => Err(other.into()),
    }
}

/// The text of a scope.
pub fn scope<T: Serialize + ?Sized>(value: &T) -> Result<String, ErrorKind> {
    match identifier(value, MAX_SCOPE_BYTES) {
        Ok((shape, text)) if shape == Shape::Filled || is_unit::<T>() => Ok(text),
        Ok(_) | Err(WriteError::Empty) => Err(ErrorKind::EmptyScope),
        Err(WriteError::TooLong) => Err(ErrorKind::ScopeTooLong),
        Err(WriteError::Float) => Err(ErrorKind::FloatInScope),
        Err(other) => Err(other.into()),
    }
}

/// The text of a string.
pub fn string(value: &str) -> String {
    let mut out = String::with_capacity(value.len() + 2);
    writer::quote(&mut out, value);
    out
}

/// Canonical text as other systems expect it: a string without its quotes, unless it needs an escape.
pub fn unquoted(text: &str) -> &str {
    let bare = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    bare.filter(|bare| !bare.contains('\\')).unwrap_or(text)
}

/// Checks the type and not the value, as a JSON `null` also serializes as a unit, and may stand for missing data.
fn is_unit<T: ?Sized>() -> bool {
    std::any::type_name::<T>().trim_start_matches('&') == "()"
}

fn identifier<T: Serialize + ?Sized>(value: &T, limit: usize) -> Result<(Shape, String), WriteError> {
    let mut writer = Writer::strict(limit);
    let shape = value.serialize(&mut writer)?;
    writer.reserve(0)?;
    Ok((shape, writer.out))
}

/// A function's arguments as one list, without the `None`s at its end.
#[derive(Debug, Clone)]
pub struct Arguments {
    writer: Writer,
    /// Where the last argument that is not `None` ends.
    end: usize,
}

impl Default for Arguments {
    fn default() -> Self {
        Self { writer: Writer::empty(), end: 0 }
    }
}

impl Arguments {
    /// Appends one argument, and returns the layouts of its structs.
    pub fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<Vec<u64>, ErrorKind> {
        self.writer.outline = Some(Outline::default());
        let out = &mut self.writer.out;
        out.reserve(writer::USUAL_BYTES.saturating_sub(out.len()));
        out.push(if out.is_empty() { '[' } else { ',' });
        if value.serialize(&mut self.writer)? != Shape::None {
            self.end = self.writer.out.len();
        }
        Ok(self.writer.outline.take().unwrap_or_default().layouts)
    }

    /// The list's text.
    pub fn finish(self) -> String {
        let mut out = self.writer.out;
        out.truncate(self.end);
        out.push_str(if self.end == 0 { "[]" } else { "]" });
        out
    }
}
