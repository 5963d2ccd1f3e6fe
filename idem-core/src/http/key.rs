//! The `Idempotency-Key` header.

use super::problem::Problem;

/// The name of the request header that holds the key, as a CORS policy must allow it.
pub const KEY_HEADER: &str = "idempotency-key";

const MAX_CHARS: usize = 255;

/// Reads the header from all of its lines. `abc` and `"abc"` are the same key.
pub fn parse_key<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> Result<Option<String>, Problem> {
    let mut lines = lines.into_iter();
    let Some(line) = lines.next().map(<[u8]>::trim_ascii) else { return Ok(None) };
    if lines.next().is_some() {
        return Err(REPEATED);
    }
    let key = if line.starts_with(b"\"") { quoted(line)? } else { bare(line)? };
    match key.len() {
        0 => Err(EMPTY),
        1..=MAX_CHARS => Ok(Some(key)),
        _ => Err(TOO_LONG),
    }
}

/// Refuses a request that has no key.
pub fn require_key(key: Option<String>) -> Result<String, Problem> {
    key.ok_or(MISSING)
}

/// Reads the header of this name from its lines. The problem names that header.
pub fn read_key<'a>(
    name: &str,
    lines: impl IntoIterator<Item = &'a [u8]>,
    is_required: bool,
) -> Result<Option<String>, Problem> {
    let key = parse_key(lines).and_then(|key| if is_required { require_key(key).map(Some) } else { Ok(key) });
    key.map_err(|problem| problem.about_header(name))
}

/// Every way in which the header can be bad.
pub fn key_problems(name: &str) -> [Problem; 5] {
    [MISSING, EMPTY, TOO_LONG, REPEATED, MALFORMED].map(|problem| problem.about_header(name))
}

/// A structured-field string (RFC 9651), as the IETF draft asks for.
fn quoted(line: &[u8]) -> Result<String, Problem> {
    let items = sfv::Parser::new(line).parse::<sfv::List>().map_err(|_| MALFORMED)?;
    match &items[..] {
        [sfv::ListEntry::Item(item)] => item.bare_item.as_string().map(ToString::to_string).ok_or(MALFORMED),
        _ => Err(REPEATED),
    }
}

/// A key without quotes, as most clients send it.
fn bare(line: &[u8]) -> Result<String, Problem> {
    // A proxy joins repeated lines with a comma.
    if line.contains(&b',') {
        return Err(REPEATED);
    }
    let plain = |&byte: &u8| (matches!(byte, b' '..=b'~') && byte != b'"').then_some(char::from(byte));
    line.iter().map(plain).collect::<Option<_>>().ok_or(MALFORMED)
}

const MISSING: Problem =
    Problem::bad_request("key_missing", "Send an Idempotency-Key header with this request.");
const EMPTY: Problem =
    Problem::bad_request("key_empty", "The Idempotency-Key header is empty. Send a unique value.");
const TOO_LONG: Problem =
    Problem::bad_request("key_too_long", "The Idempotency-Key header is longer than 255 characters.");
const REPEATED: Problem = Problem::bad_request(
    "key_repeated",
    "The Idempotency-Key header has several values. Send one, in quotes if it holds a comma.",
);
const MALFORMED: Problem = Problem::bad_request(
    "key_malformed",
    "The Idempotency-Key header is malformed. Send printable ASCII, either bare or in one pair of double quotes.",
);
