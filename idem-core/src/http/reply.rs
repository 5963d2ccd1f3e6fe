//! A whole HTTP response, and its stored form.

use std::collections::HashSet;
use std::fmt;
use std::time::{Duration, Instant};

use super::bytes::split_once;
use crate::cause::{Cause, ErrorKind};
use crate::limits::Limits;
use crate::value::BoundedBuffer;

/// The name of the response header that marks a replay, as a CORS policy must expose it.
pub const REPLAYED_HEADER: &str = "idempotent-replayed";

const MAX_HEAD_BYTES: usize = 64 << 10;

/// Headers that describe how a body was sent. idem has read the body whole, and sends it in its own way.
const FRAMING: [&str; 2] = ["transfer-encoding", "trailer"];

/// Headers that belong to one connection (RFC 9110, section 7.6.1) or to one moment, and credentials.
const NEVER_REPLAYED: [&str; 14] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "upgrade",
    "date",
    "authentication-info",
    "authorization",
    "cookie",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "set-cookie",
    "set-cookie2",
];

type Header = (String, Vec<u8>);

/// An HTTP response that belongs to no framework, as a format makes of a [`Problem`](crate::Problem).
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Reply {
    status: u16,
    headers: Vec<Header>,
    body: Vec<u8>,
}

impl Reply {
    /// A response without headers.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// Adds a header line.
    pub fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    /// The status.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// Each header line's name, in lower case, and its value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter().map(|(name, value)| (&**name, &**value))
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    pub(super) fn has_header(&self, wanted: &str) -> bool {
        self.headers.iter().any(|(name, _)| name == wanted)
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}

/// The status, the headers and the body.
pub fn into_parts(reply: Reply) -> (u16, Vec<Header>, Vec<u8>) {
    (reply.status, reply.headers, reply.body)
}

/// Whether a header says how the handler's body was framed, and so must not be sent with the collected body.
pub fn is_framing(name: &str) -> bool {
    FRAMING.contains(&name)
}

/// The headers that a replay repeats. Any that `Connection` lists apply to one connection only, and are left out.
fn replayable(headers: &[Header]) -> impl Iterator<Item = &Header> {
    let connection = headers.iter().filter(|(name, _)| name == "connection");
    let named: HashSet<_> = connection
        .flat_map(|(_, value)| value.split(|&byte| byte == b','))
        .map(|name| name.trim_ascii().to_ascii_lowercase())
        .collect();
    headers.iter().filter(move |(name, _)| {
        !is_framing(name) && !NEVER_REPLAYED.contains(&name.as_str()) && !named.contains(name.as_bytes())
    })
}

/// The status, a line for each header that a replay repeats, an empty line, and the body.
pub fn encode(reply: &Reply) -> Result<Vec<u8>, Cause> {
    let mut stored = format!("{}\n", reply.status).into_bytes();
    for (name, value) in replayable(&reply.headers) {
        stored.extend([name.as_bytes(), b": ", value, b"\n"].concat());
    }
    if stored.len() > MAX_HEAD_BYTES {
        return Err(Cause::new(ErrorKind::ResponseTooLarge, "its headers have a fixed limit of 64 KiB"));
    }
    stored.push(b'\n');
    stored.extend_from_slice(&reply.body);
    Ok(stored)
}

/// A stored response, marked as a replay.
pub fn decode(stored: &[u8]) -> Result<Reply, Cause> {
    Ok(decode_unmarked(stored)?.header(REPLAYED_HEADER, "true"))
}

/// A stored response.
pub fn decode_unmarked(stored: &[u8]) -> Result<Reply, Cause> {
    let mut reply = parse(stored)
        .ok_or_else(|| Cause::new(ErrorKind::RecordUndecodable, "it is not an HTTP response"))?;
    // Records of the first release hold every header but `Set-Cookie`.
    reply.headers = replayable(&reply.headers).cloned().collect();
    Ok(reply)
}

fn parse(stored: &[u8]) -> Option<Reply> {
    let (head, body) = split_once(stored, b"\n\n")?;
    let mut lines = head.split(|&byte| byte == b'\n');
    let status =
        str::from_utf8(lines.next()?).ok()?.parse().ok().filter(|status| (100..1000).contains(status))?;
    lines.try_fold(Reply::new(status, body), |reply, line| {
        let (name, value) = split_once(line, b": ")?;
        Some(reply.header(str::from_utf8(name).ok()?, value))
    })
}

/// Gathers a response's body, within the limits on its size and its time.
#[derive(Debug)]
pub struct BodyCollector {
    body: BoundedBuffer,
    started: Instant,
    timeout: Duration,
}

impl BodyCollector {
    /// Starts the clock.
    pub fn start(limits: &Limits) -> Self {
        let body = BoundedBuffer::new(limits.max_stored_bytes);
        Self { body, started: Instant::now(), timeout: limits.body_timeout }
    }

    /// How long the next chunk may take.
    pub fn time_left(&self) -> Result<Duration, Cause> {
        let left = self.timeout.checked_sub(self.started.elapsed());
        left.ok_or_else(|| ErrorKind::ResponseIncomplete.into())
    }

    /// Adds a chunk.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Cause> {
        self.body.push(chunk)
    }

    /// Returns the reply with the status and the headers of `head`, and the collected body.
    pub fn finish(self, head: Reply) -> Reply {
        Reply { body: self.body.bytes, ..head }
    }
}
