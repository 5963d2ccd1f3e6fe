//! The canonical text of an HTTP request: what a retry must repeat, however it is spelt.
//!
//! It is a stored format, which `docs/format.md` specifies and golden vectors pin.

use std::convert::Infallible;
use std::fmt::Write;

use futures_util::{FutureExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Request};
use mime::Mime;
use percent_encoding::percent_decode;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::canonical::{self, RawBody};
use crate::cause::ErrorKind;

/// `added` is the canonical text of what else the application compares.
pub(crate) fn text(request: &Request<impl AsRef<[u8]>>, added: Option<&str>) -> Result<String, ErrorKind> {
    let (uri, mut text) = (request.uri(), String::from("{"));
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

/// A body that is not what its type says counts by its bytes.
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
        Some(media) if let Some(parts) = parts(&media, body) => ("parts", canonical::text(&parts)?),
        _ => ("sha256", canonical::string(&digest(body))),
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
/// Parsers of forms replace bytes that are not UTF-8, which would make different requests equal.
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
type Part = (Option<String>, Option<String>, Vec<(String, Text)>, String);

/// The parts of a multipart body, sorted as a form's fields are.
fn parts(media: &Mime, body: &[u8]) -> Option<Vec<Part>> {
    let boundary = media.get_param(mime::BOUNDARY).filter(|_| media.type_() == mime::MULTIPART)?;
    let mut multipart =
        multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body.to_vec())]), boundary.as_str());
    let mut parts = Vec::new();
    // The whole body is there, so nothing waits.
    while let Some(field) = multipart.next_field().now_or_never()?.ok()? {
        // The parser takes the content of a part without headers for its headers, and loses it.
        if field.headers().is_empty() {
            return None;
        }
        let (name, file_name) = (field.name().map(String::from), field.file_name().map(String::from));
        let headers = part_headers(&field);
        parts.push((name, file_name, headers, digest(&field.bytes().now_or_never()?.ok()?)));
    }
    parts.sort_by(|a, b| a.0.cmp(&b.0));
    Some(parts)
}

fn part_headers(field: &multer::Field<'_>) -> Vec<(String, Text)> {
    let known_parameters = usize::from(field.name().is_some()) + usize::from(field.file_name().is_some());
    let mut headers = Vec::new();
    for (name, value) in field.headers() {
        let value = match *name {
            CONTENT_LENGTH => continue,
            // It counts as it was written only if it may say more than the two names, as with `filename*`.
            CONTENT_DISPOSITION
                if value.as_bytes().split(|&byte| byte == b'=').count() == known_parameters + 1 =>
            {
                continue;
            }
            CONTENT_TYPE => {
                value.as_bytes().to_ascii_lowercase().into_iter().filter(|&byte| byte != b' ').collect()
            }
            _ => value.as_bytes().to_vec(),
        };
        headers.push((name.to_string(), Text(value)));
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
