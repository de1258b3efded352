//! What the proxy does with each kind of HTTP/2 frame.
//!
//! A handler returns whether the frame passes on as it is.

use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;

use super::frame::{
    self, CANCEL, CONTINUATION, DATA, END_HEADERS, Frame, GOAWAY, HEADERS, INTERNAL_ERROR,
    PRIORITY, PRIORITY_UPDATE, PUSH_PROMISE, RST_STREAM, SETTINGS, WINDOW_UPDATE,
};
use super::peer::MAX_HEAD_BYTES;
use super::stream::{Body, Content, Stream, signed};
use super::{Connection, Mode};
use crate::worker::http::HttpRule;
use crate::worker::http::head::{Head, METHOD};
use crate::worker::proxy::activity::Side;

/// A header block whose last frame has not come yet.
pub struct PartialBlock {
    kind: u8,
    stream: u32,
    is_last: bool,
    block: Vec<u8>,
    /// The earlier frames, as they came.
    pub frames: Vec<u8>,
}

impl Connection {
    pub(super) fn receive_frame(
        &mut self,
        from: Side,
        frame: &Frame,
        bytes: &[u8],
    ) -> anyhow::Result<bool> {
        let is_in_block = self.blocks[from as usize].is_some();
        ensure!(
            is_in_block == (frame.kind == CONTINUATION),
            "a header block is broken"
        );
        let is_reading = self.mode == Mode::Reading;
        match frame.kind {
            HEADERS | PUSH_PROMISE | CONTINUATION => return self.header_frame(from, frame, bytes),
            DATA => self.data(from, frame)?,
            RST_STREAM => self.reset(from, frame.stream, frame::number(frame.payload)?),
            WINDOW_UPDATE => self.window_update(from, frame.stream, frame::number(frame.payload)?),
            SETTINGS => {
                // The peer must have the settings before any frame that relies on them.
                self.output(from.other()).extend_from_slice(bytes);
                if let Some(size) = frame::initial_window(frame.payload) {
                    self.streams.peer(from).initial_stream_window = size;
                    self.streams.send_waiting();
                }
                return Ok(false);
            }
            GOAWAY if from == Side::Server => {
                let limit = frame::number(frame.payload)?;
                self.streams.server_limit = Some(limit);
                self.streams.refuse_beyond(limit);
                return Ok(true);
            }
            // These name streams by IDs that may no longer be right, and are only hints.
            PRIORITY | PRIORITY_UPDATE => {}
            _ => return Ok(is_reading || frame.stream == 0),
        }
        Ok(is_reading)
    }

    fn header_frame(&mut self, from: Side, frame: &Frame, bytes: &[u8]) -> anyhow::Result<bool> {
        let fragment = if frame.kind == CONTINUATION {
            frame.payload
        } else {
            frame.content()?
        };
        let partial = self.blocks[from as usize].get_or_insert_with(|| PartialBlock {
            kind: frame.kind,
            stream: frame.stream,
            is_last: frame.ends_stream(),
            block: Vec::new(),
            frames: Vec::new(),
        });
        ensure!(partial.stream == frame.stream, "a header block is broken");
        ensure!(
            partial.frames.len() <= MAX_HEAD_BYTES,
            "a head is too large"
        );
        partial.block.extend_from_slice(fragment);
        if frame.flags & END_HEADERS == 0 {
            partial.frames.extend_from_slice(bytes);
            return Ok(false);
        }
        let promised = (partial.kind == PUSH_PROMISE).then(|| frame::number(&partial.block));
        let promised = promised.transpose()?;
        let fields = &partial.block[promised.map_or(0, |_| 4)..];
        let head = self.streams.peer(from).decode(fields)?;
        ensure!(promised.is_none_or(|id| from == Side::Server && id.is_multiple_of(2)));
        let partial = self.blocks[from as usize]
            .take()
            .context("there is no block")?;

        let id = frame.stream;
        if let Some(promised) = promised {
            self.promise(id, promised, &head);
        } else if from == Side::Client && id > self.highest_client_id && !id.is_multiple_of(2) {
            self.highest_client_id = id;
            self.request(id, head, partial.is_last);
        } else {
            self.head(from, id, head, partial.is_last);
        }
        if self.mode == Mode::Reading {
            self.output(from.other()).extend_from_slice(&partial.frames);
        }
        Ok(self.mode == Mode::Reading)
    }

    fn request(&mut self, id: u32, mut head: Head, is_last: bool) {
        let mut stream = Stream::new(self.activity.begin());
        stream.answers_head = head.get(METHOD) == b"HEAD";
        let mut rule = self
            .context
            .rule()
            .filter(|rule| rule.matches_request(&head));
        stream.response_rule = rule.take_if(|rule| rule.on_response);
        let for_response = stream.response_rule.as_ref();
        if rule.is_some()
            || for_response.is_some_and(|rule| rule.edit.prepare_for_response(&mut head))
        {
            self.mode = Mode::Rewriting;
        }
        if self.mode == Mode::Reading {
            stream.server_id = Some(id);
        }
        self.streams.insert(id, stream);
        self.deliver(id, Side::Server, Content::Head(head), is_last, rule);
    }

    /// Takes a response's head, or the trailers of either message.
    fn head(&mut self, from: Side, id: u32, head: Head, is_last: bool) {
        let Some((id, stream)) = self.streams.find(from, id) else {
            return;
        };
        let is_final = from == Side::Server && !head.is_interim();
        let rule = stream.response_rule.take_if(|_| is_final);
        let rule =
            rule.filter(|rule| rule.matches_response(&head) && self.context.rule().is_some());
        if rule.is_some() {
            self.mode = Mode::Rewriting;
        }
        self.deliver(id, from.other(), Content::Head(head), is_last, rule);
    }

    fn promise(&mut self, parent: u32, promised: u32, request: &Head) {
        if self.mode == Mode::Rewriting {
            let Some((parent, _)) = self.streams.find(Side::Server, parent) else {
                return self.streams.peer(Side::Server).send_reset(promised, CANCEL);
            };
            self.streams
                .peer(Side::Client)
                .send_promise(parent, promised, request);
        }
        let mut stream = Stream::new(self.activity.begin());
        stream.server_id = Some(promised);
        let unused = stream.toward(Side::Server);
        unused.has_sender_ended = true;
        unused.has_receiver_got_end = true;
        self.streams.insert(promised, stream);
    }

    fn data(&mut self, from: Side, frame: &Frame) -> anyhow::Result<()> {
        let content = frame.content()?;
        let length = signed(frame.payload.len());
        let is_reading = self.mode == Mode::Reading;
        self.streams.peer(from).allowance -= length;
        if is_reading {
            self.streams.peer(from.other()).window -= length;
        }
        let Some((id, stream)) = self.streams.find(from, frame.stream) else {
            return Ok(());
        };
        let half = stream.toward(from.other());
        let mut data = Bytes::new();
        if is_reading {
            half.credit -= length;
        } else {
            data = Bytes::copy_from_slice(content);
            // The receiver gives no credit for bytes that it never gets.
            let is_passed = matches!(half.body, Body::Passed);
            let unseen = length - if is_passed { signed(content.len()) } else { 0 };
            if !frame.ends_stream() {
                self.streams.peer(from).grant(frame.stream, unseen);
            }
        }
        self.deliver(
            id,
            from.other(),
            Content::Data(data),
            frame.ends_stream(),
            None,
        );
        Ok(())
    }

    /// Records a part of a message. While rewriting, it also sends that part on, through the rule
    /// that it has matched if there is one.
    fn deliver(
        &mut self,
        id: u32,
        to: Side,
        content: Content,
        is_last: bool,
        rule: Option<Arc<HttpRule>>,
    ) {
        let Some((_, stream)) = self.streams.find(Side::Client, id) else {
            return;
        };
        let state = &self.context.state;
        stream.toward(to).has_sender_ended |= is_last;
        match (rule, content) {
            _ if self.mode == Mode::Reading => stream.toward(to).has_receiver_got_end |= is_last,
            (Some(rule), Content::Head(head)) => {
                if stream.apply(state, rule, to, head, is_last).is_err() {
                    self.streams.reset(id, Some(INTERNAL_ERROR), Some(CANCEL));
                }
            }
            (_, content) => stream.take(state, to, content, is_last),
        }
        self.streams.send(id);
    }

    fn reset(&mut self, from: Side, id: u32, code: u32) {
        let Some((id, stream)) = self.streams.find(from, id) else {
            return;
        };
        let response = stream.toward(Side::Client);
        let is_answered = response.queue.back().is_some_and(|part| part.is_last);
        match from {
            _ if self.mode == Mode::Reading => self.streams.reset(id, None, None),
            Side::Client => self.streams.reset(id, None, Some(code)),
            // A server may reset a stream after a whole response, which must still arrive.
            Side::Server if is_answered => {
                response.has_sender_ended = true;
                response.push(Content::Reset(code), true);
                let request = stream.toward(Side::Server);
                request.queue.clear();
                request.body = Body::Discarded;
                request.has_sender_ended = true;
                request.has_receiver_got_end = true;
            }
            Side::Server => self.streams.reset(id, Some(code), None),
        }
    }

    fn window_update(&mut self, from: Side, id: u32, increment: u32) {
        let increment = i64::from(increment);
        let is_rewriting = self.mode == Mode::Rewriting;
        if id == 0 {
            let receiver = self.streams.peer(from);
            let was_closed = receiver.window <= 0;
            receiver.window += increment;
            if !is_rewriting {
                self.streams.peer(from.other()).allowance += increment;
            }
            if was_closed {
                self.streams.send_waiting();
            }
        } else if let Some((id, stream)) = self.streams.find(from, id) {
            let sender_id = if from == Side::Client {
                stream.server_id
            } else {
                Some(id)
            };
            let half = stream.toward(from);
            half.credit += increment;
            let is_passed = is_rewriting && matches!(half.body, Body::Passed);
            if let Some(sender_id) = sender_id.filter(|_| is_passed) {
                self.streams.peer(from.other()).grant(sender_id, increment);
            }
            self.streams.send(id);
        }
    }
}
