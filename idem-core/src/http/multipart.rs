//! Splits a multipart body that is all in memory. A parser for streams would add up to ten crates to a web service's build.
//!
//! It gives up on anything unusual, which a framework might read differently. Such a body is compared byte by byte.

use memchr::memmem;

use super::bytes::split_once;

pub(super) struct Part<'a> {
    pub(super) name: Option<&'a [u8]>,
    pub(super) file_name: Option<&'a [u8]>,
    /// With names in lower case. `Content-Disposition` is kept only if it has more than `name` and `filename`.
    pub(super) headers: Vec<(String, &'a [u8])>,
    pub(super) content: &'a [u8],
}

pub(super) fn parts<'a>(boundary: &str, body: &'a [u8]) -> Option<Vec<Part<'a>>> {
    let (preamble, mut rest) = split_once(body, format!("--{boundary}").as_bytes())?;
    let delimiter = format!("\r\n--{boundary}");
    let mut parts = Vec::new();
    while !rest.starts_with(b"--") {
        let text;
        (text, rest) = split_once(rest, delimiter.as_bytes())?;
        parts.push(part(text)?);
    }
    let is_on_own_lines = (preamble.is_empty() || preamble.ends_with(b"\r\n"))
        && rest[2..memmem::find(rest, b"\r\n").unwrap_or(rest.len())].trim_ascii().is_empty();
    is_on_own_lines.then_some(parts)
}

/// `text` starts with the rest of the boundary's line.
fn part(text: &[u8]) -> Option<Part<'_>> {
    let (head, content) = split_once(text, b"\r\n\r\n")?;
    let mut lines = head.split(|&byte| byte == b'\n');
    lines.next().filter(|padding| padding.trim_ascii().is_empty())?;

    let mut part = Part { name: None, file_name: None, headers: Vec::new(), content };
    for line in lines {
        let (name, value) = split_once(line, b":")?;
        let name =
            str::from_utf8(name).ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))?;
        let name = name.to_ascii_lowercase();
        let value = value.trim_ascii();
        if name != "content-disposition" || part.read_names(value)? {
            part.headers.push((name, value));
        }
    }
    Some(part)
}

impl<'a> Part<'a> {
    /// Reads `name` and `filename`. Returns whether the header has anything else, such as `filename*`.
    fn read_names(&mut self, disposition: &'a [u8]) -> Option<bool> {
        let (kind, mut rest) = until_semicolon(disposition);
        let mut says_more = !kind.eq_ignore_ascii_case(b"form-data");
        while !rest.is_empty() {
            let (name, value);
            (name, rest) = split_once(rest, b"=")?;
            (value, rest) = parameter_value(rest.trim_ascii_start())?;
            match &name.trim_ascii().to_ascii_lowercase()[..] {
                b"name" if self.name.is_none() => self.name = Some(value),
                b"filename" if self.file_name.is_none() => self.file_name = Some(value),
                _ => says_more = true,
            }
        }
        Some(says_more)
    }
}

/// A value without its quotes, and the parameters after it. Escapes stay as they are.
fn parameter_value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    if !text.starts_with(b"\"") {
        return Some(until_semicolon(text));
    }
    let end = 1 + text.windows(2).position(|pair| pair[0] != b'\\' && pair[1] == b'"')?;
    let (between, rest) = until_semicolon(&text[end + 1..]);
    between.is_empty().then_some((&text[1..end], rest))
}

fn until_semicolon(text: &[u8]) -> (&[u8], &[u8]) {
    let (before, after) = split_once(text, b";").unwrap_or((text, b""));
    (before.trim_ascii(), after)
}
