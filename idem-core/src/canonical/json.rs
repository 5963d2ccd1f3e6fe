//! JSON text as input: its order and spacing leave no trace, and its numbers stay exact.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::json_tree::{self, Node};
use super::writer::{Shape, WriteError, Writer};

/// A request body that nothing has parsed yet.
///
/// If it is JSON, its field order and spacing do not count toward the fingerprint. Other bytes count exactly.
///
/// ```
/// # use idem_core as idem_diesel;
/// # use idem_core::canonical::text as canonical_form;
/// use idem_diesel::RawBody;
///
/// let (first, retry) = (RawBody::new(br#"{"a": 1, "b": 2}"#), RawBody::new(br#"{"b":2,"a":1}"#));
/// assert_eq!(canonical_form(&first).unwrap(), canonical_form(&retry).unwrap());
/// ```
#[derive(Clone, Copy)]
pub struct RawBody<'a>(&'a [u8]);

impl<'a> RawBody<'a> {
    /// Wraps the bytes as they arrived.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[cfg(feature = "http")]
    pub(crate) fn is_json(self) -> bool {
        self.json().is_some()
    }

    fn json(self) -> Option<&'a RawValue> {
        serde_json::from_slice(self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(self.0)).ok()
    }
}

impl Serialize for RawBody<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.json() {
            Some(json) => json.serialize(serializer),
            None => serializer.serialize_bytes(self.0),
        }
    }
}

impl fmt::Debug for RawBody<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBody({} bytes)", self.0.len())
    }
}

impl Writer {
    /// Writes one valid JSON value.
    pub(super) fn json(&mut self, json: &str) -> Result<Shape, WriteError> {
        self.json_node(&json_tree::parse(json).ok_or(WriteError::Custom)?)
    }

    fn json_node(&mut self, node: &Node<'_>) -> Result<Shape, WriteError> {
        match node {
            Node::Scalar(text) => self.json_scalar(text),
            Node::Verbatim(text) => self.word(text),
            Node::TooDeep => Err(WriteError::TooDeep),
            Node::List(items) => self.json_members(['[', ']'], items.iter().map(|item| (None, item))),
            Node::Object(members) => self
                .json_members(['{', '}'], members.iter().map(|(name, value)| (Some(name.as_str()), value))),
        }
    }

    fn json_members<'n>(
        &mut self,
        [opening, closing]: [char; 2],
        members: impl ExactSizeIterator<Item = (Option<&'n str>, &'n Node<'n>)>,
    ) -> Result<Shape, WriteError> {
        let shape = Shape::of_length(members.len());
        self.open(opening)?;
        for (index, (quoted_name, value)) in members.enumerate() {
            if index > 0 {
                self.out.push(',');
            }
            if let Some(quoted_name) = quoted_name {
                self.reserve(quoted_name.len())?;
                self.out.extend([quoted_name, ":"]);
                self.part(if quoted_name == "\"\"" { Shape::Empty } else { Shape::Filled })?;
            }
            let shape = self.json_node(value)?;
            self.part(shape)?;
        }
        self.close(closing);
        Ok(shape)
    }

    fn json_scalar(&mut self, json: &str) -> Result<Shape, WriteError> {
        match json.bytes().next() {
            Some(b'"') => match serde_json::from_str::<String>(json) {
                Ok(string) => self.string(&string),
                // Half a surrogate pair is valid JSON and no Rust string, so it counts as it was written.
                Err(_) => self.word(json),
            },
            Some(b'n') => Ok(self.null(Shape::Unit)),
            Some(b't' | b'f') => self.word(json),
            _ if json.contains(['.', 'e', 'E']) => self.float(scientific(json).as_deref().unwrap_or(json)),
            _ => self.word(if json == "-0" { "0" } else { json }),
        }
    }
}

/// Respells a decimal as `{:e}` spells a float, without rounding it. `None` if the exponent overflows.
fn scientific(decimal: &str) -> Option<String> {
    let (sign, decimal) = decimal.strip_prefix('-').map_or(("", decimal), |rest| ("-", rest));
    let (mantissa, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = [whole, fraction].concat();
    let digits = digits.trim_start_matches('0');
    let Some((first, rest)) = digits.split_at_checked(1) else { return Some("0e0".into()) };
    let shift = i64::try_from(rest.len()).ok()? - i64::try_from(fraction.len()).ok()?;
    let exponent = exponent.parse::<i64>().ok()?.checked_add(shift)?;
    let rest = rest.trim_end_matches('0');
    let point = if rest.is_empty() { "" } else { "." };
    Some(format!("{sign}{first}{point}{rest}e{exponent}"))
}
