//! Applies a fault to the messages of one HTTP/2 stream. It only fills the stream's queues.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::peer::without_connection_headers;
use super::stream::{Body, Collected, Content, Stream};
use crate::worker::http::HttpRule;
use crate::worker::http::edit::{BODY_TIMEOUT, BodyEdit, MAX_PATCHED_BYTES, TOO_LARGE};
use crate::worker::http::head::{Head, METHOD, Reply, has_body};
use crate::worker::proxy::ProxyState;
use crate::worker::proxy::activity::Side;

impl Stream {
    /// Takes the head of a message that has matched. An error means that the stream must be reset.
    pub fn apply(
        &mut self,
        state: &ProxyState,
        rule: Arc<HttpRule>,
        to: Side,
        mut head: Head,
        is_last: bool,
    ) -> anyhow::Result<()> {
        state.count_match();
        anyhow::ensure!(!rule.abort, "aborted");
        let delay = (rule.delay > 0)
            .then(|| state.begin_delay(rule.delay))
            .transpose()?;
        if let Some(reply) = &rule.respond {
            self.reply(reply);
            self.toward(Side::Client).delay = delay;
            return Ok(());
        }
        self.toward(to).delay = delay;

        rule.edit.apply_to_first_line(&mut head);
        self.is_head_changed =
            to == Side::Server && self.answers_head != (head.get(METHOD) == b"HEAD");
        let may_have_body = to == Side::Server || has_body(head.status(), self.answers_head);
        match rule.edit.of_body(!is_last) {
            _ if !may_have_body => {
                if !self.answers_head {
                    head.remove("content-length");
                }
                rule.edit.apply_to_headers(&mut head);
                let half = self.toward(to);
                half.push(Content::Head(without_connection_headers(head)), true);
                half.body = Body::Discarded;
            }
            BodyEdit::Keep => {
                rule.edit.apply_to_headers(&mut head);
                self.toward(to)
                    .push(Content::Head(without_connection_headers(head)), is_last);
            }
            BodyEdit::Replace => {
                // gRPC has its status in the trailers, so the old body is read to its end for them.
                let has_more = head.is_grpc() && !is_last;
                self.toward(to).body = if has_more {
                    Body::TrailersOnly
                } else {
                    Body::Discarded
                };
                self.send_new_body(state, &rule, to, head, Bytes::new(), !has_more);
            }
            BodyEdit::Patch => {
                self.toward(to).body = Body::Collected(Box::new(Collected {
                    rule,
                    head,
                    data: Vec::new(),
                    deadline: Instant::now() + BODY_TIMEOUT,
                }));
            }
        }
        Ok(())
    }

    /// Takes any part of a message but a head that has matched.
    pub fn take(&mut self, state: &ProxyState, to: Side, content: Content, is_last: bool) {
        let is_response =
            to == Side::Client && matches!(&content, Content::Head(head) if !head.is_interim());
        // One of the two ends takes the request for HEAD, so no body can pass.
        let has_no_body = is_response && std::mem::take(&mut self.is_head_changed);
        let answers_head = self.answers_head;
        let half = self.toward(to);
        match (&mut half.body, content) {
            (Body::Passed, Content::Head(mut head)) if has_no_body => {
                if !answers_head {
                    head.remove("content-length");
                }
                half.push(Content::Head(head), true);
                half.body = Body::Discarded;
            }
            (Body::Passed, content) | (Body::TrailersOnly, content @ Content::Head(_)) => {
                half.push(content, is_last);
            }
            (Body::TrailersOnly, _) if is_last => half.push(Content::Data(Bytes::new()), true),
            (Body::Discarded | Body::TrailersOnly, _) => {}
            (Body::Collected(collected), Content::Data(data)) => {
                collected.data.extend_from_slice(&data);
                if collected.data.len() > MAX_PATCHED_BYTES {
                    self.fail(state, TOO_LARGE);
                } else if is_last {
                    self.patch(state, to, None);
                }
            }
            (Body::Collected(_), trailers) => self.patch(state, to, Some(trailers)),
        }
    }

    /// Ends the delays that are over, and gives up on a body that is late.
    pub fn wake(&mut self, state: &ProxyState, is_recovering: bool) {
        let now = Instant::now();
        for side in Side::BOTH {
            let half = self.toward(side);
            half.delay
                .take_if(|delay| is_recovering || delay.until <= now);
            if matches!(&half.body, Body::Collected(collected) if collected.deadline <= now) {
                self.fail(state, TOO_LARGE);
            }
        }
    }

    fn patch(&mut self, state: &ProxyState, to: Side, trailers: Option<Content>) {
        let Body::Collected(old) = std::mem::replace(&mut self.toward(to).body, Body::Discarded)
        else {
            return;
        };
        let is_last = trailers.is_none();
        let is_sent = self.send_new_body(state, &old.rule, to, old.head, old.data.into(), is_last);
        if let Some(trailers) = trailers.filter(|_| is_sent) {
            self.toward(to).push(trailers, true);
        }
    }

    /// Returns false if the exchange has failed instead.
    fn send_new_body(
        &mut self,
        state: &ProxyState,
        rule: &HttpRule,
        to: Side,
        mut head: Head,
        old_body: Bytes,
        is_last: bool,
    ) -> bool {
        // A message that ends with an empty frame has no body to patch.
        let body = match rule.edit.of_body(!old_body.is_empty()) {
            BodyEdit::Keep => Ok(old_body),
            _ => rule.edit.new_body(old_body),
        };
        let Ok(body) = body.inspect_err(|reason| self.fail(state, reason)) else {
            return false;
        };
        head.set_body_length(body.len());
        rule.edit.apply_to_headers(&mut head);
        let half = self.toward(to);
        half.push(Content::Head(without_connection_headers(head)), false);
        half.push(Content::Data(body), is_last);
        true
    }

    fn fail(&mut self, state: &ProxyState, reason: &'static str) {
        state.add_caveat(reason);
        self.reply(&Reply::bad_gateway(reason));
    }

    /// Answers in place of the server, which gets nothing more.
    fn reply(&mut self, reply: &Reply) {
        for half in &mut self.halves {
            half.queue.clear();
            half.body = Body::Discarded;
        }
        let body = reply.body_for(self.answers_head);
        let head = without_connection_headers(reply.head.clone());
        let to_client = self.toward(Side::Client);
        to_client.push(Content::Head(head), body.is_empty());
        if !body.is_empty() {
            to_client.push(Content::Data(body), true);
        }
    }
}
