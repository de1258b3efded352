//! Forwards HTTP requests and responses, over one upstream connection for each client connection.

use std::pin::pin;
use std::sync::Arc;

use anyhow::Context;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn as client;
use hyper::server::conn as server;
use hyper::service::service_fn;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::copy_bidirectional;
use tokio::sync::Mutex;

use super::rule::{Body, HttpRule, full_body};
use super::server::Connect;
use super::sniff::Protocol;
use super::stream::Stream;
use crate::worker::proxy::ProxyContext;

/// The header limits are above what servers allow, so that the proxy refuses no request that a
/// server would accept.
const MAX_HEADERS: usize = 1000;
const MAX_HEADER_BYTES: u32 = 1 << 20;
/// The connection's window is far larger than a stream's, so that delayed streams leave room for
/// the others.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 64 << 20;

enum Upstream {
    /// Nothing has been sent yet. The stream is `None` if there is no connection.
    Fresh(Option<Stream>),
    Http1(client::http1::SendRequest<Body>),
    Http2(client::http2::SendRequest<Body>),
}

struct Connection<S> {
    context: ProxyContext<HttpRule>,
    protocol: Protocol,
    server: S,
    upstream: Mutex<Upstream>,
    /// The client's and the server's ends, once they have agreed on an upgrade or a CONNECT.
    tunnel: parking_lot::Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

/// Runs a hyper connection, and asks it to finish when the fault is recovered.
macro_rules! serve_gracefully {
    ($context:expr, $serving:expr) => {{
        let mut serving = pin!($serving);
        tokio::select! {
            biased;
            result = serving.as_mut() => result,
            () = $context.recovering() => {
                serving.as_mut().graceful_shutdown();
                serving.await
            }
        }
    }};
}

pub async fn serve(
    context: ProxyContext<HttpRule>,
    protocol: Protocol,
    client: Stream,
    server: impl Connect,
    upstream: Option<Stream>,
) -> anyhow::Result<()> {
    let upstream = Upstream::Fresh(upstream).into();
    let connection = Arc::new(Connection {
        context: context.clone(),
        protocol,
        server,
        upstream,
        tunnel: None.into(),
    });
    let handler = connection.clone();
    let client = TokioIo::new(client);
    let service = service_fn(move |request| handler.clone().exchange(request));
    if protocol == Protocol::Http2 {
        let mut builder = server::http2::Builder::new(TokioExecutor::new());
        builder
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        builder
            .auto_date_header(false)
            .max_concurrent_streams(1000)
            .max_header_list_size(MAX_HEADER_BYTES);
        serve_gracefully!(context, builder.serve_connection(client, service))?;
    } else {
        let mut builder = server::http1::Builder::new();
        builder
            .auto_date_header(false)
            .preserve_header_case(true)
            .half_close(true)
            .max_headers(MAX_HEADERS);
        serve_gracefully!(
            context,
            builder.serve_connection(client, service).with_upgrades()
        )?;
    }
    let tunnel = connection.tunnel.lock().take();
    if let Some((client, server)) = tunnel {
        copy_bidirectional(
            &mut TokioIo::new(client.await?),
            &mut TokioIo::new(server.await?),
        )
        .await?;
    }
    Ok(())
}

impl<S: Connect> Connection<S> {
    /// Handles one request. An error closes the connection, or resets the stream, with no reply.
    async fn exchange(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> anyhow::Result<Response<Body>> {
        let client = upgrade::on(&mut request);
        let is_connect = request.method() == Method::CONNECT;
        let mut request = request.map(|body| body.map_err(Into::into).boxed_unsync());
        let rule = self
            .context
            .rule()
            .filter(|rule| rule.matches_request(&request));
        if let Some(rule) = rule.as_ref().filter(|rule| rule.on_response) {
            rule.prepare_for_response(&mut request);
        } else if let Some(rule) = &rule {
            self.abort_or_delay(rule).await?;
            match rule.edit_request(request).await {
                Ok(edited) => request = edited,
                Err(reason) => return Ok(self.cannot_edit(reason)),
            }
        }
        let mut response = match self.send(request).await? {
            Ok(response) => response.map(|body| body.map_err(Into::into).boxed_unsync()),
            Err(unreachable) => {
                return Ok(bad_gateway(&format!(
                    "cannot reach the server: {unreachable:#}"
                )));
            }
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS
            || (is_connect && response.status().is_success())
        {
            *self.tunnel.lock() = Some((client, upgrade::on(&mut response)));
        }
        let Some(rule) =
            rule.filter(|rule| rule.matches_response(&response) && self.context.rule().is_some())
        else {
            return Ok(response);
        };
        self.abort_or_delay(&rule).await?;
        Ok(rule
            .edit_response(response)
            .await
            .unwrap_or_else(|reason| self.cannot_edit(reason)))
    }

    async fn abort_or_delay(&self, rule: &HttpRule) -> anyhow::Result<()> {
        self.context.state.count_match();
        anyhow::ensure!(!rule.abort, "aborted");
        self.context.delay(rule.delay).await
    }

    fn cannot_edit(&self, reason: &'static str) -> Response<Body> {
        self.context.state.add_caveat(reason);
        bad_gateway(reason)
    }

    /// The inner error is a failure to connect. The outer error means that the server broke off the
    /// exchange, and it is passed on so that the client sees the same.
    async fn send(
        &self,
        request: Request<Body>,
    ) -> anyhow::Result<anyhow::Result<Response<Incoming>>> {
        let mut upstream = self.upstream.lock().await;
        let is_open = match &mut *upstream {
            Upstream::Fresh(_) => false,
            Upstream::Http1(sender) => sender.ready().await.is_ok(),
            Upstream::Http2(sender) => sender.ready().await.is_ok(),
        };
        if !is_open && let Err(error) = self.open(&mut upstream).await {
            return Ok(Err(error));
        }
        let response = match &mut *upstream {
            Upstream::Fresh(_) => None,
            Upstream::Http1(sender) => Some(sender.send_request(request).await?),
            Upstream::Http2(sender) => {
                let response = sender.send_request(request);
                drop(upstream);
                Some(response.await?)
            }
        };
        Ok(response.context("there is no connection"))
    }

    async fn open(&self, upstream: &mut Upstream) -> anyhow::Result<()> {
        let stream = TokioIo::new(match std::mem::replace(upstream, Upstream::Fresh(None)) {
            Upstream::Fresh(Some(stream)) => stream,
            _ => self.server.connect().await?,
        });
        if self.protocol == Protocol::Http2 {
            let (sender, driver) = client::http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .max_header_list_size(MAX_HEADER_BYTES)
                .handshake(stream)
                .await?;
            tokio::spawn(driver);
            *upstream = Upstream::Http2(sender);
        } else {
            let (sender, driver) = client::http1::Builder::new()
                .preserve_header_case(true)
                .max_headers(MAX_HEADERS)
                .handshake(stream)
                .await?;
            tokio::spawn(driver.with_upgrades());
            *upstream = Upstream::Http1(sender);
        }
        Ok(())
    }
}

fn bad_gateway(reason: &str) -> Response<Body> {
    let mut response = Response::new(full_body(format!("Faultline: {reason}\n").into()));
    *response.status_mut() = StatusCode::BAD_GATEWAY;
    response
}
