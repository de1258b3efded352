//! Reads and writes the head of an HTTP/1 message. Reading accepts whatever has the right outline.

use std::io;

use bytes::Bytes;
use http::StatusCode;

use super::Method;
use crate::worker::http::head::{Head, METHOD, STATUS, TARGET};
use crate::worker::proxy::pipe::Pipe;

/// This is the limit of Go's server, which is the highest among the common ones.
const MAX_HEAD_BYTES: usize = (1 << 20) + 4096;
/// Room for a usual head is allocated at once, rather than line by line.
const USUAL_HEAD_BYTES: usize = 1000;
const USUAL_FIELDS: usize = 15;
const VERSION: &str = ":version";

/// A head, with the bytes that it came as.
pub struct RawHead {
    pub head: Head,
    /// These are the bytes that have not been passed on yet.
    pub unsent: Bytes,
    pub is_held: bool,
}

pub enum Read {
    Head(RawHead),
    /// What was read has been passed on. The input has ended, or else it is not HTTP.
    Stopped {
        has_ended: bool,
    },
}

/// Finds the end of a head in bytes that arrive in pieces.
#[derive(Default)]
pub struct HeadReader {
    bytes: Vec<u8>,
    sent: usize,
    line_start: usize,
    /// The first line, once it is whole, and where the headers begin.
    first_line: Option<(Head, usize)>,
}

impl HeadReader {
    /// Reads one head. Its bytes are held back while it is incomplete, unless `must_hold` is false
    /// for its first line. It is safe to cancel, and [`Self::release`] then passes them on.
    pub async fn read(
        &mut self,
        pipe: &mut Pipe,
        must_hold: impl Fn(Option<&Head>) -> bool,
    ) -> io::Result<Read> {
        loop {
            let first_line = self.first_line.as_ref().map(|(line, _)| line);
            let is_passing = self.sent > 0 || !must_hold(first_line);
            if is_passing && pipe.input().is_empty() {
                self.release(pipe);
            }
            let has_input = pipe.fill().await;
            if !matches!(has_input, Ok(true)) || self.bytes.len() > MAX_HEAD_BYTES {
                self.release(pipe);
                pipe.sink.flush().await?;
                return Ok(Read::Stopped {
                    has_ended: !has_input?,
                });
            }
            while !pipe.input().is_empty() {
                if let Some(read) = self.take_line(pipe) {
                    return Ok(read);
                }
            }
        }
    }

    pub fn release(&mut self, pipe: &mut Pipe) {
        pipe.push(&self.bytes[self.sent..]);
        self.sent = self.bytes.len();
    }

    fn take_line(&mut self, pipe: &mut Pipe) -> Option<Read> {
        let input = pipe.input();
        let end = input.iter().position(|byte| *byte == b'\n');
        let length = end.map_or(input.len(), |end| end + 1);
        if self.bytes.is_empty() {
            self.bytes.reserve(input.len().min(USUAL_HEAD_BYTES));
        }
        self.bytes.extend_from_slice(&input[..length]);
        pipe.skip(length);
        end?;
        let line = &self.bytes[self.line_start..];
        self.line_start = self.bytes.len();
        match (self.first_line.take(), line) {
            // Old clients send an empty line after a body.
            (None, b"\n" | b"\r\n") => {
                self.release(pipe);
                *self = Self::default();
            }
            (None, _) => {
                let Some(head) = parse_first_line(line.trim_ascii_end()) else {
                    self.release(pipe);
                    return Some(Read::Stopped { has_ended: false });
                };
                self.first_line = Some((head, self.line_start));
            }
            (Some((mut head, headers_at)), b"\n" | b"\r\n") => {
                let bytes = Bytes::from(std::mem::take(&mut self.bytes));
                parse_headers(&mut head, &bytes.slice(headers_at..));
                return Some(Read::Head(RawHead {
                    head,
                    unsent: bytes.slice(self.sent..),
                    is_held: self.sent == 0,
                }));
            }
            (first_line, _) => self.first_line = first_line,
        }
        None
    }
}

fn parse_first_line(line: &[u8]) -> Option<Head> {
    let is_space = |byte: &u8| *byte == b' ';
    let is_version = |word: &&[u8]| word.starts_with(b"HTTP/1.");
    let (first, rest) = line.split_at(line.iter().position(is_space)?);
    let parts: &[(&'static str, &[u8])] = if is_version(&first) {
        let status = rest.trim_ascii().split(is_space).next()?;
        &[(VERSION, first), (STATUS, status)]
    } else {
        let (target, version) = rest.split_at(rest.iter().rposition(is_space)?);
        let version = Some(version.trim_ascii()).filter(is_version)?;
        &[
            (METHOD, first),
            (TARGET, target.trim_ascii()),
            (VERSION, version),
        ]
    };
    let mut fields = Vec::with_capacity(USUAL_FIELDS);
    fields.extend(
        parts
            .iter()
            .map(|&(name, value)| (name.into(), Bytes::copy_from_slice(value))),
    );
    Some(Head { fields })
}

fn parse_headers(head: &mut Head, lines: &Bytes) {
    // A head of nothing but tiny lines would otherwise take thirty times its size.
    const MAX_FIELDS: usize = 10_000;
    let is_continuation = |line: &[u8]| matches!(line, [b' ' | b'\t', ..]);
    let mut all = lines.split(|byte| *byte == b'\n').peekable();
    while let Some(line) = all.next().filter(|_| head.fields.len() < MAX_FIELDS) {
        let Some(colon @ 1..) = line.iter().position(|byte| *byte == b':') else {
            continue;
        };
        let first = line[colon + 1..].trim_ascii();
        let mut continuations = Vec::new();
        while let Some(more) = all.next_if(|line| is_continuation(line)) {
            continuations.push(more.trim_ascii());
        }
        let value = if continuations.is_empty() {
            lines.slice_ref(first)
        } else {
            continuations.insert(0, first);
            continuations.join(&b' ').into()
        };
        head.fields.push((lines.slice_ref(&line[..colon]), value));
    }
}

pub fn encode(head: &Head) -> Vec<u8> {
    let version = head.all(VERSION).next().unwrap_or(b"HTTP/1.1");
    let status = StatusCode::from_u16(head.status()).ok();
    let reason = status.and_then(|status| status.canonical_reason());
    let first_line = match head.get(STATUS) {
        [] => [head.get(METHOD), head.get(TARGET), version],
        status => [version, status, reason.unwrap_or_default().as_bytes()],
    };
    let mut bytes = first_line.join(&b' ');
    for (name, value) in head
        .fields
        .iter()
        .filter(|(name, _)| !name.starts_with(b":"))
    {
        bytes.extend([b"\r\n", &name[..], b": ", value].concat());
    }
    bytes.extend(b"\r\n\r\n");
    bytes
}

/// Whether one of the field's comma-separated values is this word.
pub fn lists(head: &Head, name: &str, word: &str) -> bool {
    let mut values = head
        .all(name)
        .flat_map(|list| list.split(|byte| *byte == b','));
    values.any(|value| value.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether the client expects the connection to end after this request.
pub fn is_last_request(request: &Head) -> bool {
    request.get(VERSION) == b"HTTP/1.0" || lists(request, "connection", "close")
}

pub fn method(request: &Head) -> Method {
    match request.get(METHOD) {
        b"HEAD" => Method::Head,
        b"CONNECT" => Method::Connect,
        _ => Method::Other,
    }
}
