//! Reads a client's requests, passes them on, and applies the fault to those that match.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::io::split;
use tokio::sync::mpsc::Sender;

use super::body::Body;
use super::head::{self, HeadReader, RawHead, Read};
use super::{Connection, End, Exchange, Expected, Method};
use crate::worker::http::HttpRule;
use crate::worker::http::edit::BodyEdit;
use crate::worker::http::head::{Head, Reply};
use crate::worker::http::server::Connect;
use crate::worker::proxy::pipe::Pipe;

struct Requests<'a, S> {
    connection: &'a Connection,
    pipe: &'a mut Pipe,
    expect: Sender<Expected>,
    server: &'a S,
}

/// Each step returns `None` to go on with the next request.
type Step = anyhow::Result<Option<End>>;

pub async fn relay(
    connection: &Connection,
    pipe: &mut Pipe,
    expect: Sender<Expected>,
    server: &impl Connect,
) -> anyhow::Result<End> {
    let mut requests = Requests {
        connection,
        pipe,
        expect,
        server,
    };
    loop {
        if let Some(end) = requests.next().await? {
            return Ok(end);
        }
    }
}

impl<S: Connect> Requests<'_, S> {
    async fn next(&mut self) -> Step {
        let connection = self.connection;
        let mut reader = HeadReader::default();
        let mut _unfinished = None;
        let must_hold = |first_line: Option<&Head>| {
            let rule = connection.context.rule();
            rule.is_some_and(|rule| first_line.is_none_or(|line| rule.may_match(line)))
        };
        let read = async {
            self.pipe.fill().await?;
            _unfinished = Some(connection.activity.begin());
            reader.read(self.pipe, must_hold).await
        };
        let read = tokio::select! {
            biased;
            () = connection.tunnel.notified() => None,
            read = read => Some(read?),
        };
        let mut request = match read {
            Some(Read::Head(request)) => request,
            Some(Read::Stopped { has_ended }) => return Ok(Some(connection.give_up(has_ended))),
            None => {
                reader.release(self.pipe);
                return Ok(Some(End::PassRest));
            }
        };

        let mut exchange = Exchange {
            asked: head::method(&request.head),
            sent: head::method(&request.head),
            rule: None,
            _unfinished: connection.activity.begin(),
        };
        let body = Body::of(&request.head, Body::NONE);
        let rule = connection.context.rule();
        match rule.filter(|rule| request.is_held && rule.matches_request(&request.head)) {
            Some(rule) if rule.on_response => {
                if rule.edit.prepare_for_response(&mut request.head) {
                    request.unsent = head::encode(&request.head).into();
                }
                exchange.rule = Some(rule);
            }
            Some(rule) => return Box::pin(self.apply(&rule, request, body, exchange)).await,
            None => {}
        }
        self.send(exchange, &request.unsent).await?;
        self.pass_body(body).await
    }

    async fn apply(
        &mut self,
        rule: &HttpRule,
        request: RawHead,
        mut body: Body,
        mut exchange: Exchange,
    ) -> Step {
        let context = &self.connection.context;
        context.state.count_match();
        self.pipe.sink.flush().await?;
        let delay = (rule.delay > 0 && !rule.abort).then(|| context.state.begin_delay(rule.delay));
        let (false, Ok(delay)) = (rule.abort, delay.transpose()) else {
            // The responses to earlier requests go first.
            self.expect(Expected::Abort).await?;
            anyhow::ensure!(!self.expect.is_closed(), "aborted");
            return Ok(Some(End::Close));
        };
        self.connection.is_holding.store(true, Relaxed);
        if let Some(delay) = delay {
            context.wait_out(&delay).await;
        }
        let RawHead {
            mut head, unsent, ..
        } = request;
        if let Some(reply) = &rule.respond {
            return self.reply(reply.clone(), &head, body).await;
        }

        let awaits_continue = head::lists(&head, "expect", "100-continue");
        let new_body = match rule.edit.of_body(body != Body::NONE) {
            BodyEdit::Keep => None,
            kind => {
                if awaits_continue {
                    head.remove("expect");
                    self.expect(Expected::Continue).await?;
                }
                let old = match kind {
                    BodyEdit::Patch => body.collect(self.pipe).await?,
                    _ => Ok(Bytes::new()),
                };
                match old.and_then(|old| rule.edit.new_body(old)) {
                    Ok(new) => Some(new),
                    Err(reason) => {
                        context.state.add_caveat(reason);
                        head.set("connection", "close");
                        return self.reply(Reply::bad_gateway(reason), &head, body).await;
                    }
                }
            }
        };
        rule.edit.apply_to_first_line(&mut head);
        if let Some(new) = &new_body {
            head.set_body_length(new.len());
        }
        rule.edit.apply_to_headers(&mut head);
        exchange.sent = head::method(&head);
        let encoded = if rule.edit.is_empty {
            unsent
        } else {
            head::encode(&head).into()
        };

        self.stop_holding().await?;
        self.send(exchange, &encoded).await?;
        let Some(new_body) = new_body else {
            return self.pass_body(body).await;
        };
        self.pipe.push(&new_body);
        Ok((!body.discard(self.pipe).await?).then_some(End::PassRest))
    }

    /// Answers in place of the server, which gets nothing of the request.
    async fn reply(&mut self, reply: Reply, request: &Head, mut body: Body) -> Step {
        // After a final response, a client that was waiting to send its body may or may not.
        let closes = head::is_last_request(request)
            || head::lists(request, "expect", "100-continue")
            || head::lists(&reply.head, "connection", "close")
            || !body.discard(self.pipe).await?;
        self.expect(Expected::Reply {
            reply,
            answers_head: head::method(request) == Method::Head,
            closes,
        })
        .await?;
        if closes {
            self.pipe.sink.finish().await?;
            return Ok(Some(End::Close));
        }
        self.stop_holding().await.map(|()| None)
    }

    /// A server closes a connection that is silent for some seconds. If that was the fault's doing,
    /// the client must get a late response and not an error, so the proxy connects again.
    async fn stop_holding(&mut self) -> anyhow::Result<()> {
        self.connection.is_holding.store(false, Relaxed);
        if self.connection.was_abandoned.swap(false, Relaxed) {
            self.pipe.sink.writer = None;
            let (reader, writer) = split(self.server.connect().await?);
            self.pipe.sink.writer = Some(writer);
            self.expect(Expected::Reconnected(Box::new(reader))).await?;
        }
        Ok(())
    }

    async fn send(&mut self, exchange: Exchange, head: &[u8]) -> anyhow::Result<()> {
        self.expect(Expected::FromServer(exchange)).await?;
        self.pipe.push(head);
        Ok(())
    }

    async fn pass_body(&mut self, mut body: Body) -> Step {
        let is_whole = body.pass(self.pipe).await?;
        Ok((!is_whole).then(|| self.connection.give_up(body != Body::Malformed)))
    }

    async fn expect(&mut self, expected: Expected) -> anyhow::Result<()> {
        if self.expect.capacity() == 0 {
            self.pipe.sink.flush().await?;
        }
        // This fails once responses are no longer read as HTTP. Requests must still pass then.
        _ = self.expect.send(expected).await;
        Ok(())
    }
}
