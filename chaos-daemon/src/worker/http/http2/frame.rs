//! Reads and writes the frames of HTTP/2 (RFC 9113).

use anyhow::Context;
use bytes::{BufMut, Bytes, BytesMut};

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HEADER_BYTES: usize = 9;
/// Every peer accepts a payload of this size.
pub const MAX_PAYLOAD_BYTES: usize = 16 << 10;
pub const MAX_STREAM_ID: u32 = 0x7fff_ffff;
pub const DEFAULT_WINDOW: i64 = 65_535;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PUSH_PROMISE: u8 = 5;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
pub const PRIORITY_UPDATE: u8 = 16;

pub const END_STREAM: u8 = 0x01;
pub const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const HAS_PRIORITY: u8 = 0x20;

pub const NO_ERROR: u32 = 0;
pub const INTERNAL_ERROR: u32 = 2;
pub const REFUSED_STREAM: u32 = 7;
pub const CANCEL: u32 = 8;

pub struct Frame<'a> {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Returns the first frame of the input, once all of it is there.
    pub fn parse(input: &'a [u8]) -> Option<Self> {
        let ([a, b, c, kind, flags, stream @ ..], rest) =
            input.split_first_chunk::<HEADER_BYTES>()?;
        Some(Self {
            kind: *kind,
            flags: *flags,
            stream: u32::from_be_bytes(*stream) & MAX_STREAM_ID,
            payload: rest.get(..u32::from_be_bytes([0, *a, *b, *c]) as usize)?,
        })
    }

    pub fn ends_stream(&self) -> bool {
        matches!(self.kind, DATA | HEADERS) && self.flags & END_STREAM != 0
    }

    /// Returns the payload of DATA, HEADERS or PUSH_PROMISE, without any padding and priority.
    pub fn content(&self) -> anyhow::Result<&'a [u8]> {
        let is_padded = self.flags & PADDED != 0;
        let padding = self
            .payload
            .first()
            .filter(|_| is_padded)
            .copied()
            .unwrap_or(0);
        let has_priority = self.kind == HEADERS && self.flags & HAS_PRIORITY != 0;
        let start = usize::from(is_padded) + 5 * usize::from(has_priority);
        let end = self.payload.len().checked_sub(padding.into());
        end.and_then(|end| self.payload.get(start..end))
            .context("a frame is too short")
    }
}

/// Reads a stream ID or a window's increment.
pub fn number(bytes: &[u8]) -> anyhow::Result<u32> {
    let bytes = bytes.first_chunk().context("a frame is too short")?;
    Ok(u32::from_be_bytes(*bytes) & MAX_STREAM_ID)
}

/// Returns the last initial window size in the payload of a SETTINGS frame.
pub fn initial_window(settings: &[u8]) -> Option<i64> {
    let mut settings = settings.as_chunks::<6>().0.iter();
    let [_, _, size @ ..] = settings.rfind(|setting| setting[..2] == [0, 4])?;
    Some(u32::from_be_bytes(*size).into())
}

pub fn write(output: &mut BytesMut, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.put_uint(payload.len() as u64, 3);
    output.put_slice(&[kind, flags]);
    output.put_u32(stream);
    output.put_slice(payload);
}

/// Writes HEADERS or PUSH_PROMISE, and as many CONTINUATION frames as the block needs.
pub fn write_block(
    output: &mut BytesMut,
    mut kind: u8,
    mut flags: u8,
    stream: u32,
    mut block: Bytes,
) {
    loop {
        let part = block.split_to(block.len().min(MAX_PAYLOAD_BYTES));
        if block.is_empty() {
            return write(output, kind, flags | END_HEADERS, stream, &part);
        }
        write(output, kind, flags, stream, &part);
        kind = CONTINUATION;
        flags = 0;
    }
}
