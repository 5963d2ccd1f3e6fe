//! A whole HTTP response, and its stored form.

use std::fmt;
use std::time::{Duration, Instant};

use crate::fault::{ErrorKind, Fault};
use crate::settings;
use crate::value::Bounded;

const MAX_HEAD_BYTES: usize = 64 << 10;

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

/// The status, a line for each header but `Set-Cookie`, an empty line, and the body.
pub fn encode(reply: &Reply) -> Result<Vec<u8>, Fault> {
    let mut stored = format!("{}\n", reply.status).into_bytes();
    for (name, value) in reply.headers.iter().filter(|(name, _)| name != "set-cookie") {
        stored.extend([name.as_bytes(), b": ", value, b"\n"].concat());
    }
    if stored.len() > MAX_HEAD_BYTES {
        return Err(Fault::new(ErrorKind::ResponseTooLarge, "its headers have a fixed limit of 64 KiB"));
    }
    stored.push(b'\n');
    stored.extend_from_slice(&reply.body);
    Ok(stored)
}

/// A stored response, marked as a replay.
pub fn decode(stored: &[u8]) -> Result<Reply, Fault> {
    let reply = parse(stored)
        .ok_or_else(|| Fault::new(ErrorKind::RecordUndecodable, "it is not an HTTP response"))?;
    Ok(reply.header("idempotent-replayed", "true"))
}

fn parse(stored: &[u8]) -> Option<Reply> {
    let (head, body) = split(stored, b"\n\n")?;
    let mut lines = head.split(|&byte| byte == b'\n');
    let status =
        str::from_utf8(lines.next()?).ok()?.parse().ok().filter(|status| (100..1000).contains(status))?;
    lines.try_fold(Reply::new(status, body), |reply, line| {
        let (name, value) = split(line, b": ")?;
        Some(reply.header(str::from_utf8(name).ok()?, value))
    })
}

fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator)?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}

/// Gathers a response's body, within the limits on its size and its time.
#[derive(Debug)]
pub struct Collector {
    body: Bounded,
    started: Instant,
}

impl Collector {
    /// Starts the clock.
    pub fn start() -> Self {
        Self { body: Bounded::new(), started: Instant::now() }
    }

    /// How long the next chunk may take.
    pub fn time_left(&self) -> Result<Duration, Fault> {
        let left = settings::current().body_timeout.checked_sub(self.started.elapsed());
        left.ok_or_else(|| ErrorKind::ResponseIncomplete.into())
    }

    /// Adds a chunk.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Fault> {
        self.body.push(chunk)
    }

    /// Puts the body under `head`.
    pub fn finish(self, head: Reply) -> Reply {
        Reply { body: self.body.bytes, ..head }
    }
}
