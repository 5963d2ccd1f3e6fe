//! A client that sends whatever bytes it is given, as no library's would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::service::PATIENCE;

#[derive(Clone)]
pub struct Request {
    address: SocketAddr,
    method: &'static str,
    target: String,
    user: &'static str,
    lines: Vec<u8>,
    content_type: &'static str,
    body: Vec<u8>,
}

impl Request {
    pub fn new(address: SocketAddr, target: &str) -> Self {
        let body = br#"{"id":"o1","cents":500}"#.into();
        Self {
            address,
            method: "POST",
            target: target.into(),
            user: "1",
            lines: Vec::new(),
            content_type: "application/json",
            body,
        }
    }

    pub fn key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.lines.extend([b"Idempotency-Key:", key.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn line(mut self, line: &str) -> Self {
        self.lines.extend(format!("{line}\r\n").bytes());
        self
    }

    pub fn user(self, user: &'static str) -> Self {
        Self { user, ..self }
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn method(self, method: &'static str) -> Self {
        Self { method, ..self }
    }

    pub fn content_type(self, content_type: &'static str) -> Self {
        Self { content_type, ..self }
    }

    pub fn form(self, body: &str) -> Self {
        Self { content_type: "application/x-www-form-urlencoded", ..self.body(body) }
    }

    /// Sends the request. Dropping what this gives hangs up.
    pub fn start(&self) -> Sent {
        let Self { method, target, user, content_type, .. } = self;
        let head = format!(
            "{method} {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nUser: {user}\r\n\
             Content-Type: {content_type}\r\nContent-Length: {}\r\n",
            self.body.len()
        );
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // A server that refuses a large body may stop reading it.
        _ = stream.write_all(&[head.as_bytes(), &self.lines, b"\r\n", &self.body].concat());
        Sent(stream)
    }

    pub fn send(&self) -> Response {
        self.start().finish().expect("the server answers")
    }
}

pub struct Sent(pub TcpStream);

impl Sent {
    /// `None` if the server closed the connection without an answer.
    pub fn finish(mut self) -> Option<Response> {
        let mut bytes = Vec::new();
        // A server that answers before it has read the whole request may reset the connection afterwards.
        let _ = self.0.read_to_end(&mut bytes);
        let body = bytes.split_off(bytes.windows(4).position(|window| window == b"\r\n\r\n")? + 4);
        let head = String::from_utf8(bytes).unwrap();
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        let mut headers: Vec<_> = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();
        headers.retain(|(name, _)| name != "date");
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        Some(Response { status: head[9..12].parse().unwrap(), headers, body })
    }
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, wanted: &str) -> Vec<&str> {
        self.headers.iter().filter(|(name, _)| name == wanted).map(|(_, value)| &**value).collect()
    }

    /// The status, then `replayed` for a replay, or the code of one of idem's own answers.
    pub fn gist(&self) -> String {
        if self.header("idempotent-replayed") == ["true"] {
            return format!("{} replayed", self.status);
        }
        if self.header("content-type") != ["application/problem+json"] {
            return self.status.to_string();
        }
        let problem: serde_json::Value = serde_json::from_slice(&self.body).unwrap();
        assert_eq!(problem["status"], self.status);
        format!("{} {}", self.status, problem["code"].as_str().unwrap())
    }
}
