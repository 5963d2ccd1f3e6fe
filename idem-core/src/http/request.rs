//! The canonical text of an HTTP request: what a retry must repeat, however it is spelt.
//!
//! It is a stored format, which `docs/format.md` specifies and golden vectors pin.

use std::fmt::Write;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request};
use mime::Mime;
use percent_encoding::percent_decode;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::multipart;
use crate::canonical::{self, RawBody};
use crate::cause::ErrorKind;

/// `added` is the canonical text of anything else that the application compares.
pub(crate) fn text(request: &Request<impl AsRef<[u8]>>, added: Option<&str>) -> Result<String, ErrorKind> {
    let uri = request.uri();
    let mut text = String::from("{");
    if let Some(body) = body(request.headers(), request.body().as_ref())? {
        text.extend([r#""body":"#, &body, ","]);
    }
    let segments: Vec<_> = uri
        .path()
        .split('/')
        .skip(1)
        .map(|segment| Text(percent_decode(segment.as_bytes()).collect()))
        .collect();
    _ = write!(
        text,
        r#""method":{},"path":{},"query":{}"#,
        canonical::string(request.method().as_str()),
        canonical::text(&segments)?,
        canonical::text(&pairs(uri.query().unwrap_or_default().as_bytes()))?,
    );
    text.extend(added.into_iter().flat_map(|added| [r#","request":"#, added]));
    Ok(text + "}")
}

/// A body that does not parse as its `Content-Type` is compared byte by byte.
fn body(headers: &HeaderMap, body: &[u8]) -> Result<Option<String>, ErrorKind> {
    if body.is_empty() {
        return Ok(None);
    }
    let (kind, content) = match media_type(headers) {
        Some(media) if is_json(&media) && RawBody::new(body).is_json() => {
            ("json", canonical::text(&RawBody::new(body))?)
        }
        Some(media) if media.essence_str() == "application/x-www-form-urlencoded" => {
            ("form", canonical::text(&pairs(body))?)
        }
        media => match media.and_then(|media| parts(&media, body)) {
            Some(parts) => ("parts", canonical::text(&parts)?),
            None => ("sha256", canonical::string(&digest(body))),
        },
    };
    Ok(Some(format!(r#"{{"{kind}":{content}}}"#)))
}

fn media_type(headers: &HeaderMap) -> Option<Mime> {
    // The parser refuses the spaces that HTTP allows before a semicolon.
    let pieces: Vec<_> = headers.get(CONTENT_TYPE)?.to_str().ok()?.split(';').map(str::trim).collect();
    pieces.join(";").parse().ok()
}

fn is_json(media: &Mime) -> bool {
    media.subtype() == mime::JSON || media.suffix() == Some(mime::JSON)
}

/// The names and values of a query or a form, sorted by name. Repeated names keep their order.
///
/// Form parsers replace invalid UTF-8, which would make different requests equal, so this uses none.
fn pairs(encoded: &[u8]) -> Vec<(Text, Text)> {
    let decode = |text: &[u8]| {
        let spaced: Vec<_> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        Text(percent_decode(&spaced).collect())
    };
    let mut pairs = Vec::new();
    for pair in encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()) {
        let mut halves = pair.splitn(2, |&byte| byte == b'=');
        pairs.push((decode(halves.next().unwrap_or_default()), decode(halves.next().unwrap_or_default())));
    }
    pairs.sort_by(|a, b| a.0.0.cmp(&b.0.0));
    pairs
}

/// A part's name, its file's name, its other headers, and the digest of its content.
type Part = (Option<Text>, Option<Text>, Vec<(String, Text)>, String);

/// The parts of a multipart body, sorted as a form's fields are.
fn parts(media: &Mime, body: &[u8]) -> Option<Vec<Part>> {
    let boundary = media.get_param(mime::BOUNDARY).filter(|_| media.type_() == mime::MULTIPART)?;
    let mut parts = multipart::parts(boundary.as_str(), body)?;
    parts.sort_by_key(|part| part.name);
    let text = |name: Option<&[u8]>| name.map(|name| Text(name.into()));
    let canonical = |part: multipart::Part| {
        (text(part.name), text(part.file_name), part_headers(part.headers), digest(part.content))
    };
    Some(parts.into_iter().map(canonical).collect())
}

fn part_headers(sent: Vec<(String, &[u8])>) -> Vec<(String, Text)> {
    let mut headers = Vec::new();
    for (name, value) in sent {
        let value = match &*name {
            "content-length" => continue,
            "content-type" => value.to_ascii_lowercase().into_iter().filter(|&byte| byte != b' ').collect(),
            _ => value.to_vec(),
        };
        headers.push((name, Text(value)));
    }
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A string if it is UTF-8, and bytes otherwise.
struct Text(Vec<u8>);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(&self.0),
        }
    }
}
