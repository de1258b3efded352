//! What the proxy keeps for each end of an HTTP/2 connection: header compression, the connection's
//! flow control, and the bytes that wait to be sent.

use anyhow::{anyhow, ensure};
use bytes::{Bytes, BytesMut};
use loona_hpack::Decoder;
use loona_hpack::encoder::encode_integer;

use super::frame::{
    self, DEFAULT_WINDOW, END_STREAM, HEADERS, PUSH_PROMISE, RST_STREAM, WINDOW_UPDATE,
};
use crate::worker::http::head::Head;

pub const MAX_HEAD_BYTES: usize = 1 << 20;
/// What a field costs beyond its name and value, as HPACK counts it.
const FIELD_BYTES: usize = 32;
/// The connection window that the proxy gives each peer, once it meters the windows itself.
const OWN_WINDOW: i64 = 256 << 10;
const EMPTY_TABLE: u8 = 0x20;
const NEVER_INDEXED_LITERAL: u8 = 0x10;
/// HTTP/2 forbids these headers, which an edit may have added.
const CONNECTION_HEADERS: [&str; 4] = ["connection", "keep-alive", "transfer-encoding", "upgrade"];

pub struct Peer {
    pub output: BytesMut,
    /// Reads the header blocks that this peer sends.
    decoder: Decoder<'static>,
    has_empty_table: bool,
    /// How many more bytes of DATA this peer accepts on the connection.
    pub window: i64,
    pub initial_stream_window: i64,
    /// How many more bytes of DATA this peer believes that it may send on the connection.
    pub allowance: i64,
}

impl Peer {
    pub fn new() -> Self {
        let mut decoder = Decoder::new();
        decoder.set_max_allowed_table_size(MAX_HEAD_BYTES);
        Self {
            output: BytesMut::new(),
            decoder,
            has_empty_table: false,
            window: DEFAULT_WINDOW,
            initial_stream_window: DEFAULT_WINDOW,
            allowance: DEFAULT_WINDOW,
        }
    }

    pub fn decode(&mut self, block: &[u8]) -> anyhow::Result<Head> {
        let mut head = Head::default();
        let mut size = 0;
        let decoded = self.decoder.decode_with_cb(block, |name, value| {
            size += name.len() + value.len() + FIELD_BYTES;
            if size <= MAX_HEAD_BYTES {
                head.fields
                    .push((name.into_owned().into(), value.into_owned().into()));
            }
        });
        decoded.map_err(|error| anyhow!("{error}"))?;
        ensure!(size <= MAX_HEAD_BYTES, "a head is too large");
        Ok(head)
    }

    /// The block uses no compression table, so blocks can be dropped and reordered freely.
    fn encode(&mut self, head: &Head) -> Vec<u8> {
        let mut block = Vec::new();
        if !std::mem::replace(&mut self.has_empty_table, true) {
            block.push(EMPTY_TABLE);
        }
        for (name, value) in &head.fields {
            block.push(NEVER_INDEXED_LITERAL);
            for text in [name, value] {
                block.extend(encode_integer(text.len(), 7));
                block.extend_from_slice(text);
            }
        }
        block
    }

    pub fn send_head(&mut self, stream: u32, head: &Head, is_last: bool) {
        let block = self.encode(head).into();
        let flags = if is_last { END_STREAM } else { 0 };
        frame::write_block(&mut self.output, HEADERS, flags, stream, block);
    }

    pub fn send_promise(&mut self, stream: u32, promised: u32, head: &Head) {
        let block = Bytes::from([&promised.to_be_bytes()[..], &self.encode(head)].concat());
        frame::write_block(&mut self.output, PUSH_PROMISE, 0, stream, block);
    }

    pub fn send_reset(&mut self, stream: u32, code: u32) {
        frame::write(&mut self.output, RST_STREAM, 0, stream, &code.to_be_bytes());
    }

    /// Renews the connection's window once half of it is used. A server that fills each credit
    /// exactly, as nginx does, would answer small credits with ever smaller frames.
    pub fn top_up(&mut self) {
        if self.allowance <= OWN_WINDOW / 2 {
            self.grant(0, OWN_WINDOW - self.allowance);
            self.allowance = OWN_WINDOW;
        }
    }

    /// Lets this peer send more, on a stream or with 0 on the connection.
    pub fn grant(&mut self, stream: u32, bytes: i64) {
        if let Ok(bytes @ 1..) = i32::try_from(bytes) {
            frame::write(
                &mut self.output,
                WINDOW_UPDATE,
                0,
                stream,
                &bytes.to_be_bytes(),
            );
        }
    }
}

pub fn without_connection_headers(mut head: Head) -> Head {
    for name in CONNECTION_HEADERS {
        head.remove(name);
    }
    head
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credit_comes_in_large_steps_however_small_the_frames_are() {
        let mut sender = Peer::new();
        for _ in 0..10_000 {
            sender.allowance -= 100;
            sender.top_up();
            assert!(sender.allowance > 0);
        }
        let updates = sender.output.len() / (frame::HEADER_BYTES + 4);
        assert!((1..10).contains(&updates), "{updates}");
    }
}
