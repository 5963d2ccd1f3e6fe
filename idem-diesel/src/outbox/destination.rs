//! A message's destination: how it is stored, and how a held lane waits in its queue.

use std::collections::BTreeMap;

use foldhash::HashMap;
use idem_core::address::short_hash;
use idem_core::cause::{Cause, ErrorKind};
use idem_core::value;

/// A message that names a destination has it as its first header, where SQL can find it without reading the others.
pub(super) const HEADER: &str = ":destination";

/// The headers' JSON.
pub(super) fn encode_headers(
    headers: &BTreeMap<String, String>,
    destination: Option<&str>,
    limit: usize,
) -> Result<Vec<u8>, Cause> {
    let json = value::encode(headers, limit)?;
    let Some(name) = destination else { return Ok(json) };
    let separator: &[u8] = if headers.is_empty() { b"" } else { b"," };
    Ok([format!(r#"{{"{HEADER}":"#).as_bytes(), &value::encode(&name, limit)?, separator, &json[1..]]
        .concat())
}

/// The number that stands for a destination. It has 40 bits, so that it fits in a `due_at`.
pub(super) fn id(name: &str) -> i64 {
    short_hash(name) & ((1 << 40) - 1)
}

/// Caches `id` by name, to save a hash for each message.
#[derive(Default)]
pub(super) struct Ids(HashMap<String, i64>);

impl Ids {
    /// `named` is the headers' JSON from the destination's value on, if the message names one.
    pub(super) fn of(&mut self, topic: &str, named: Option<&[u8]>) -> i64 {
        let named: Option<String> =
            named.and_then(|json| value::decode_first(json, ErrorKind::RecordUndecodable).ok());
        let name = named.as_deref().unwrap_or(topic);
        self.0.get(name).copied().unwrap_or_else(|| *self.0.entry(name.into()).or_insert(id(name)))
    }
}

/// From here up, a `due_at` is a place in a destination's queue and not a time. So the index on `due_at` finds one
/// destination's lanes, and a search for what is due never meets them.
pub(super) const FIRST_PLACE: i64 = 1 << 62;
const PLACES: i64 = 1 << 21;

/// One of the two halves of a destination's queue.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub(super) destination: i64,
    /// Whether its lanes have failed before. They may be at fault themselves, so untried lanes go first.
    pub(super) has_failed: bool,
}

impl Line {
    pub(super) fn first(self) -> i64 {
        FIRST_PLACE + (2 * self.destination + i64::from(self.has_failed)) * PLACES
    }

    pub(super) fn last(self) -> i64 {
        self.first() + (PLACES - 1)
    }

    /// `rank` grows with time. It may wrap around, which only changes which lane goes next.
    pub(super) fn place(self, rank: i64) -> i64 {
        self.first() + rank.rem_euclid(PLACES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_destination_comes_first_and_is_found_in_a_part_of_the_headers() {
        let headers = BTreeMap::from([("1".to_owned(), "é".to_owned())]);
        let json = encode_headers(&headers, Some(r#"a"b"#), 99).unwrap();
        assert_eq!(json, r#"{":destination":"a\"b","1":"é"}"#.as_bytes());
        assert_eq!(Ids::default().of("topic", Some(&json[16..json.len() - 3])), id(r#"a"b"#));
        assert_eq!(Ids::default().of("topic", None), id("topic"));
    }

    #[test]
    fn lines_do_not_overlap_and_the_last_one_fits() {
        let line = |destination, has_failed| Line { destination, has_failed };
        assert_eq!(line(7, false).last() + 1, line(7, true).first());
        assert_eq!(line(7, true).place(-1) + 1, line(8, false).first());
        assert_eq!(line((1 << 40) - 1, true).last(), i64::MAX);
    }
}
