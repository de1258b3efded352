//! Relays HTTP/2 frame by frame, so that settings, pings, flow control and errors stay between the
//! client and the server.
//!
//! Until a message matches, every byte passes as it is. From then on the proxy may hold, drop and
//! add frames, so it encodes the header blocks itself and meters the connection's windows.

mod fault;
mod frame;
mod frames;
mod peer;
mod stream;
mod streams;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::BytesMut;
use tokio::time::Instant;

use self::frame::{Frame, GOAWAY, HEADER_BYTES, MAX_STREAM_ID, NO_ERROR, PREFACE, SETTINGS};
use self::frames::PartialBlock;
use self::streams::Streams;
use super::{HttpRule, UNREADABLE};
use crate::worker::proxy::ProxyContext;
use crate::worker::proxy::activity::{Activity, Side};
use crate::worker::proxy::pipe::Stream;
use crate::worker::proxy::session::{self, Session};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// Frames pass as they are.
    Reading,
    /// A message has matched.
    Rewriting,
    /// The bytes are not HTTP/2, so they pass unread.
    Opaque,
}

struct Connection {
    context: ProxyContext<HttpRule>,
    activity: Arc<Activity>,
    mode: Mode,
    streams: Streams,
    highest_client_id: u32,
    /// What each side is in the middle of sending.
    blocks: [Option<PartialBlock>; 2],
    /// Whether each side has sent its preface. The server's must reach the client before any frame
    /// of the proxy's own.
    has_greeted: [bool; 2],
    has_closed: [bool; 2],
    has_sent_goaway: bool,
}

pub async fn relay(
    context: ProxyContext<HttpRule>,
    client: Stream,
    upstream: Stream,
) -> anyhow::Result<()> {
    let activity = Activity::new();
    let mut connection = Connection {
        context: context.clone(),
        activity: activity.clone(),
        mode: Mode::Reading,
        streams: Streams::new(),
        highest_client_id: 0,
        blocks: [None, None],
        has_greeted: [false; 2],
        has_closed: [false; 2],
        has_sent_goaway: false,
    };
    session::drive(&context, &mut connection, &activity, [client, upstream]).await
}

impl Connection {
    fn output(&mut self, to: Side) -> &mut BytesMut {
        &mut self.streams.peer(to).output
    }

    /// Returns whether the side's preface has passed.
    fn greet(&mut self, from: Side, input: &mut BytesMut) -> anyhow::Result<bool> {
        if self.has_greeted[from as usize] {
            return Ok(true);
        }
        let length = if from == Side::Client {
            let is_preface = input
                .iter()
                .zip(PREFACE)
                .all(|(byte, expected)| byte == expected);
            anyhow::ensure!(is_preface, "the preface is wrong");
            (input.len() >= PREFACE.len()).then_some(PREFACE.len())
        } else {
            let is_settings = input.get(3).is_none_or(|kind| *kind == SETTINGS);
            anyhow::ensure!(is_settings, "the server does not speak HTTP/2");
            let settings = Frame::parse(input).map(|settings| settings.payload);
            if let Some(size) = settings.and_then(frame::initial_window) {
                self.streams.peer(from).initial_stream_window = size;
            }
            settings.map(|settings| HEADER_BYTES + settings.len())
        };
        let Some(length) = length else {
            return Ok(false);
        };
        self.has_greeted[from as usize] = true;
        let output = self.output(from.other());
        let own_frames = std::mem::replace(output, input.split_to(length));
        output.unsplit(own_frames);
        self.streams.send_waiting();
        Ok(true)
    }

    fn receive_frames(&mut self, from: Side, input: &mut BytesMut) -> anyhow::Result<()> {
        if !self.greet(from, input)? {
            return Ok(());
        }
        while let Some(frame) = Frame::parse(input) {
            let length = HEADER_BYTES + frame.payload.len();
            let passes = self.receive_frame(from, &frame, &input[..length])?;
            let bytes = input.split_to(length);
            if passes {
                self.output(from.other()).unsplit(bytes);
            }
        }
        Ok(())
    }

    /// Passes on the header block that a side has begun, and then `input`.
    fn pass_unread(&mut self, from: Side, input: &mut BytesMut) {
        if let Some(block) = self.blocks[from as usize].take() {
            self.output(from.other()).extend_from_slice(&block.frames);
        }
        self.output(from.other()).unsplit(input.split());
    }
}

impl Session for Connection {
    fn receive(&mut self, from: Side, input: &mut BytesMut, is_last: bool) -> anyhow::Result<()> {
        if self.mode != Mode::Opaque
            && let Err(error) = self.receive_frames(from, input)
        {
            anyhow::ensure!(self.mode == Mode::Reading, error);
            self.mode = Mode::Opaque;
            self.streams.clear();
            self.activity.set_opaque();
            self.context.state.add_caveat(UNREADABLE);
        }
        if self.mode == Mode::Opaque || (is_last && self.mode == Mode::Reading) {
            self.pass_unread(from, input);
        }
        self.has_closed[from as usize] = is_last;
        // A sender gets credit for streams that are held, so that they leave room for the others.
        // It gets none while the receiver's own window is closed, which bounds what is queued.
        for side in Side::BOTH {
            if self.mode == Mode::Rewriting && self.streams.peer(side.other()).window > 0 {
                self.streams.peer(side).top_up();
            }
        }
        Ok(())
    }

    fn take_output(&mut self, to: Side) -> BytesMut {
        let server = Side::Server as usize;
        let is_early = to == Side::Client && !self.has_greeted[server] && !self.has_closed[server];
        if is_early && self.mode != Mode::Opaque {
            return BytesMut::new();
        }
        std::mem::take(self.output(to))
    }

    /// A client that has closed opens no window any more, and has no use for its held requests.
    fn holds_output(&self, to: Side) -> bool {
        !self.has_closed[Side::Client as usize] && self.streams.has_queued(to)
    }

    fn wake_at(&self) -> Option<Instant> {
        self.streams.wake_at()
    }

    fn wake(&mut self, is_recovering: bool) {
        for id in self.streams.due((!is_recovering).then(Instant::now)) {
            if let Some((_, stream)) = self.streams.find(Side::Client, id) {
                stream.wake(&self.context.state, is_recovering);
            }
            self.streams.send(id);
        }
        // This moves the client to a direct connection, and lets its open streams finish here.
        let is_told = self.has_sent_goaway || self.streams.server_limit.is_some();
        if is_recovering && !is_told && self.mode != Mode::Opaque {
            self.has_sent_goaway = true;
            let payload = [MAX_STREAM_ID, NO_ERROR].map(u32::to_be_bytes).concat();
            frame::write(self.output(Side::Client), GOAWAY, 0, 0, &payload);
        }
    }
}
