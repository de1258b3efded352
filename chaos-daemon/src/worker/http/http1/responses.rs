//! Reads a server's responses, passes them on, and applies the fault to those that match.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{bail, ensure};
use bytes::Bytes;
use tokio::sync::mpsc::Receiver;

use super::body::Body;
use super::head::{self, HeadReader, RawHead, Read};
use super::{Connection, End, Exchange, Expected, Method};
use crate::worker::http::HttpRule;
use crate::worker::http::edit::BodyEdit;
use crate::worker::http::head::{Head, Reply, has_body};
use crate::worker::proxy::pipe::Pipe;

struct Responses<'a> {
    connection: &'a Connection,
    pipe: &'a mut Pipe,
    expected: Receiver<Expected>,
}

/// Each step returns `None` to go on with the next response.
type Step = anyhow::Result<Option<End>>;

pub async fn relay(
    connection: &Connection,
    pipe: &mut Pipe,
    expected: Receiver<Expected>,
) -> anyhow::Result<End> {
    let mut responses = Responses {
        connection,
        pipe,
        expected,
    };
    loop {
        if let Some(end) = responses.next().await? {
            return Ok(end);
        }
    }
}

impl Responses<'_> {
    async fn next(&mut self) -> Step {
        match self.next_expected().await? {
            None => {
                let has_ended = !self.pipe.fill().await?;
                if !has_ended {
                    self.connection.activity.set_opaque();
                }
                return Ok(Some(End::PassRest));
            }
            Some(Expected::FromServer(exchange)) => return self.forward(&exchange).await,
            Some(Expected::Reply {
                reply,
                answers_head,
                closes,
            }) => {
                return Ok(self.reply(reply, answers_head, closes));
            }
            Some(Expected::Continue) => self.pipe.push(b"HTTP/1.1 100 Continue\r\n\r\n"),
            Some(Expected::Reconnected(reader)) => self.pipe.source.reader = reader,
            Some(Expected::Abort) => bail!("aborted"),
        }
        Ok(None)
    }

    /// Returns `None` if no request is left to answer, or if the server sends or closes unasked.
    async fn next_expected(&mut self) -> anyhow::Result<Option<Expected>> {
        self.pipe.sink.flush().await?;
        if !self.connection.was_abandoned.load(Relaxed) {
            let filled = tokio::select! {
                biased;
                expected = self.expected.recv() => return Ok(expected),
                filled = self.pipe.fill() => filled,
            };
            if !self.connection.is_holding.load(Relaxed) {
                return Ok(filled.map(|_| None)?);
            }
            // Anything that the server says now is about its timeout.
            self.pipe.source.input.clear();
            self.pipe.source.reader = Box::new(tokio::io::empty());
            self.connection.was_abandoned.store(true, Relaxed);
        }
        Ok(self.expected.recv().await)
    }

    fn reply(&mut self, mut reply: Reply, answers_head: bool, closes: bool) -> Option<End> {
        if closes {
            reply.head.set("connection", "close");
        }
        self.pipe.push(&head::encode(&reply.head));
        self.pipe.push(&reply.body_for(answers_head));
        closes.then_some(End::Close)
    }

    async fn forward(&mut self, exchange: &Exchange) -> Step {
        let connection = self.connection;
        let mut response = loop {
            let mut reader = HeadReader::default();
            match reader.read(self.pipe, |_| exchange.rule.is_some()).await? {
                Read::Head(interim) if interim.head.is_interim() => self.pipe.push(&interim.unsent),
                Read::Head(response) => break response,
                Read::Stopped { has_ended } => return Ok(Some(connection.give_up(has_ended))),
            }
        };
        let status = response.head.status();
        let is_tunnel = status == 101 || (exchange.sent == Method::Connect && status / 100 == 2);
        let body = if is_tunnel {
            connection.activity.set_opaque();
            connection.tunnel.notify_one();
            Body::UntilClose
        } else if has_body(status, exchange.sent == Method::Head) {
            Body::of(&response.head, Body::UntilClose)
        } else {
            Body::NONE
        };

        let is_recovering = connection.context.rule().is_none();
        let rule = exchange.rule.as_ref().filter(|_| !is_recovering);
        if let Some(rule) = rule.filter(|rule| rule.matches_response(&response.head)) {
            return Box::pin(self.apply(rule, response, body, exchange)).await;
        }
        if exchange.asked != exchange.sent {
            return self.rebuild(response.head, body, None, exchange).await;
        }
        // This moves a busy client to a direct connection without failing any of its requests.
        if is_recovering && response.is_held && !is_tunnel && self.expected.is_empty() {
            response.head.set("connection", "close");
            response.unsent = head::encode(&response.head).into();
        }
        self.pipe.push(&response.unsent);
        self.pass_body(body, is_tunnel).await
    }

    async fn apply(
        &mut self,
        rule: &HttpRule,
        response: RawHead,
        mut body: Body,
        exchange: &Exchange,
    ) -> Step {
        let context = &self.connection.context;
        context.state.count_match();
        self.pipe.sink.flush().await?;
        ensure!(!rule.abort, "aborted");
        if rule.delay > 0 {
            context
                .wait_out(&context.state.begin_delay(rule.delay)?)
                .await;
        }
        let RawHead {
            mut head, unsent, ..
        } = response;
        let old_status = head.status();
        if rule.edit.is_empty {
            self.pipe.push(&unsent);
            return self.pass_body(body, old_status == 101).await;
        }

        rule.edit.apply_to_first_line(&mut head);
        let old = match rule.edit.of_body(body != Body::NONE && old_status != 101) {
            // An upgrade that is turned into an error must not leak the new protocol's bytes.
            BodyEdit::Keep if old_status == 101 && head.status() != 101 => {
                rule.edit.apply_to_headers(&mut head);
                return Ok(self.reply(Reply::new(head, Bytes::new()), false, true));
            }
            BodyEdit::Keep => None,
            BodyEdit::Replace => Some(Ok(Bytes::new())),
            BodyEdit::Patch => Some(body.collect(self.pipe).await?),
        };
        let new_body = match old.map(|old| rule.edit.new_body(old?)).transpose() {
            Ok(new_body) => new_body,
            Err(reason) => {
                context.state.add_caveat(reason);
                let answers_head = exchange.asked == Method::Head;
                return Ok(self.reply(Reply::bad_gateway(reason), answers_head, true));
            }
        };
        if let Some(new) = &new_body {
            head.set_body_length(new.len());
        }
        rule.edit.apply_to_headers(&mut head);
        if head.status() == 101 {
            self.pipe.push(&head::encode(&head));
            return self.pass_body(body, true).await;
        }
        self.rebuild(head, body, new_body, exchange).await
    }

    /// Sends an edited response. Its new status, or the request's new method, may have changed
    /// whether it has a body.
    async fn rebuild(
        &mut self,
        mut head: Head,
        mut old_body: Body,
        new_body: Option<Bytes>,
        exchange: &Exchange,
    ) -> Step {
        let answers_head = exchange.asked == Method::Head;
        if has_body(head.status(), answers_head) && new_body.is_none() {
            if old_body == Body::NONE {
                head.set_body_length(0);
            }
            self.pipe.push(&head::encode(&head));
            return self.pass_body(old_body, false).await;
        }
        if !has_body(head.status(), false) {
            head.remove("content-length");
            head.remove("transfer-encoding");
        }
        // A body of unknown length may never end, so the next response cannot wait behind it.
        let closes = !matches!(old_body, Body::Length(_));
        let body = new_body.unwrap_or_default();
        let end = self.reply(Reply { head, body }, answers_head, closes);
        let is_open = end.is_none() && old_body.discard(self.pipe).await?;
        Ok((!is_open).then_some(End::Close))
    }

    async fn pass_body(&mut self, mut body: Body, is_tunnel: bool) -> Step {
        // A tunnel is no exchange that a recovery should wait for.
        if is_tunnel {
            return Ok(Some(End::PassRest));
        }
        let is_whole = body.pass(self.pipe).await?;
        Ok((!is_whole).then(|| self.connection.give_up(body != Body::Malformed)))
    }
}
