//! One stream of an HTTP/2 connection: what each end has sent, and what waits to be sent to it.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::frame::{self, DATA, END_STREAM, MAX_PAYLOAD_BYTES};
use super::peer::Peer;
use crate::worker::http::HttpRule;
use crate::worker::http::head::Head;
use crate::worker::proxy::Delay;
use crate::worker::proxy::activity::{Side, Unfinished};

pub struct Stream {
    /// The stream's ID toward the server, once it is open there. IDs must rise, so a request that
    /// was overtaken gets a new one, and so do those after it.
    pub server_id: Option<u32>,
    /// The two directions, by the side that they lead to.
    pub halves: [Half; 2],
    pub answers_head: bool,
    /// Whether an edit has changed the method to or from HEAD, and the response is yet to come.
    pub is_head_changed: bool,
    /// The rule, if the request matched one that applies to responses.
    pub response_rule: Option<Arc<HttpRule>>,
    /// When the stream was last scheduled to be woken.
    pub wake_at: Option<Instant>,
    _unfinished: Unfinished,
}

#[derive(Default)]
pub struct Half {
    pub queue: VecDeque<Part>,
    pub delay: Option<Delay>,
    pub body: Body,
    /// The receiver's window for this stream, less its initial size.
    pub credit: i64,
    pub has_sender_ended: bool,
    pub has_receiver_got_end: bool,
}

pub struct Part {
    pub content: Content,
    pub is_last: bool,
}

pub enum Content {
    Head(Head),
    Data(Bytes),
    /// The sender reset the stream after it had ended its message.
    Reset(u32),
}

/// What becomes of the rest of a message.
#[derive(Default)]
pub enum Body {
    #[default]
    Passed,
    Discarded,
    /// Its data is discarded, and its trailers are passed on.
    TrailersOnly,
    Collected(Box<Collected>),
}

/// A message whose body is being read, to be patched.
pub struct Collected {
    pub rule: Arc<HttpRule>,
    pub head: Head,
    pub data: Vec<u8>,
    pub deadline: Instant,
}

impl Stream {
    pub fn new(unfinished: Unfinished) -> Self {
        Self {
            server_id: None,
            halves: Default::default(),
            answers_head: false,
            is_head_changed: false,
            response_rule: None,
            wake_at: None,
            _unfinished: unfinished,
        }
    }

    pub fn toward(&mut self, side: Side) -> &mut Half {
        &mut self.halves[side as usize]
    }

    pub fn next_wake(&self) -> Option<Instant> {
        let times = self.halves.iter().flat_map(|half| {
            let deadline = match &half.body {
                Body::Collected(collected) => Some(collected.deadline),
                _ => None,
            };
            [half.delay.as_ref().map(|delay| delay.until), deadline]
        });
        times.flatten().min()
    }
}

impl Half {
    pub fn push(&mut self, content: Content, is_last: bool) {
        self.queue.push_back(Part { content, is_last });
    }

    /// Sends what the delay and the receiver's windows allow.
    pub fn send(&mut self, receiver: &mut Peer, id: u32) {
        while self.delay.is_none()
            && let Some(Part { content, is_last }) = self.queue.front_mut()
        {
            match content {
                Content::Head(head) => receiver.send_head(id, head, *is_last),
                Content::Reset(code) => receiver.send_reset(id, *code),
                Content::Data(data) => {
                    let window = receiver
                        .window
                        .min(receiver.initial_stream_window + self.credit);
                    let room = usize::try_from(window).unwrap_or(0).min(MAX_PAYLOAD_BYTES);
                    if room == 0 && !data.is_empty() {
                        return;
                    }
                    let part = data.split_to(room.min(data.len()));
                    let flags = if *is_last && data.is_empty() {
                        END_STREAM
                    } else {
                        0
                    };
                    frame::write(&mut receiver.output, DATA, flags, id, &part);
                    let length = signed(part.len());
                    receiver.window -= length;
                    self.credit -= length;
                    if !data.is_empty() {
                        continue;
                    }
                }
            }
            self.has_receiver_got_end |= *is_last;
            self.queue.pop_front();
        }
    }
}

/// Converts the length of a frame's payload, which has 24 bits.
pub fn signed(length: usize) -> i64 {
    i64::try_from(length).unwrap_or(i64::MAX)
}
