//! The fuzz bodies for HTTP and the TLS hello. Their streams are in memory, and time is simulated.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use faultline_proto::{HttpEdit, HttpFault, HttpMatch, HttpResponse, Pair};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy, duplex, sink, split};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::hello::read_hello;
use super::relay;
use super::rule::HttpRule;
use super::server::Connect;
use super::sniff::{Protocol, protocol, sniff};
use crate::worker::proxy::pipe::Stream;
use crate::worker::proxy::{ProxyContext, ProxyState};

const SEPARATOR: &[u8] = b"<server>";
const BUFFER_BYTES: usize = 64 << 10;

/// The input is a byte that chooses the fault, what the client sends, `SEPARATOR`, and what the
/// server sends. The proxy must finish once both have closed their connections.
pub fn http(input: &[u8]) -> anyhow::Result<()> {
    let Some((&choice, input)) = input.split_first() else {
        return Ok(());
    };
    let separator = input
        .windows(SEPARATOR.len())
        .position(|window| window == SEPARATOR);
    let request = &input[..separator.unwrap_or(input.len())];
    let response = separator.map_or(&[][..], |at| &input[at + SEPARATOR.len()..]);

    let whole = protocol(request, &[]);
    for length in 0..request.len().min(64) {
        let early = protocol(&request[..length], &[]);
        ensure!(
            early.is_none() || early == whole,
            "the protocol is {early:?} after {length} bytes, but {whole:?} after all"
        );
    }

    let (_rules, rule) = watch::channel(Some(Arc::new(HttpRule::new(&fault(choice))?)));
    let context = ProxyContext {
        state: Arc::new(ProxyState::new()),
        rule,
    };
    let server = ScriptedServer(response.into());
    let proxy = async {
        let (client, far_end) = duplex(BUFFER_BYTES);
        tokio::spawn(play(far_end, request.into(), Duration::from_secs(30)));
        let sniffed = sniff(&context, Box::new(client), server.connect().await?).await?;
        let mut sniffed = sniffed.context("the connection was taken for drained")?;
        if let Protocol::Http1 | Protocol::Http2 = sniffed.protocol {
            // An error resets the connection, as an abort must.
            _ = relay(context, sniffed, server).await;
        } else {
            let mut passed = Vec::new();
            sniffed.client.read_to_end(&mut passed).await?;
            ensure!(passed == request, "sniffing changed the client's bytes");
        }
        Ok(())
    };
    runtime()?
        .block_on(async { timeout(Duration::from_hours(1), proxy).await })
        .context("the proxy outlived both ends of the connection")?
}

/// Each bit of `choice` turns on one part of the fault.
fn fault(choice: u8) -> HttpFault {
    let has = |bit: u8| choice & (1 << bit) != 0;
    let pairs = |name: &str| {
        vec![Pair {
            name: name.into(),
            value: "a".into(),
        }]
    };
    let mut when = HttpMatch {
        probability: 1.0,
        ..HttpMatch::default()
    };
    let mut edit = HttpEdit::default();
    if has(1) {
        edit.body_patch = r#"{"a":{"b":1},"c":null}"#.into();
    }
    if has(2) {
        edit.set_queries = pairs("x");
        edit.append_queries = pairs("y");
        edit.set_headers = pairs("x-set");
        edit.append_headers = pairs("x-append");
    }
    if has(3) {
        edit.body = Some(b"{}".into());
    }
    if has(4) {
        edit.path = "/edited".into();
        edit.method = "PUT".into();
        edit.code = 503;
    }
    if has(5) {
        when.path = "/a*".into();
        when.request_headers = pairs("host");
        when.response_headers = pairs("server");
    }
    HttpFault {
        on_response: has(0),
        delay: has(6).into(),
        abort: has(7) && !has(3),
        respond: (has(7) && has(3) && !has(0)).then(|| HttpResponse {
            code: 503,
            headers: pairs("x-fault"),
            body: b"down".into(),
        }),
        when: Some(when),
        edit: Some(edit),
        ..HttpFault::default()
    }
}

/// Sends the same bytes on every connection, shortly after the proxy's first byte.
struct ScriptedServer(Arc<[u8]>);

impl Connect for ScriptedServer {
    async fn connect(&self) -> anyhow::Result<Stream> {
        let (stream, mut far_end) = duplex(BUFFER_BYTES);
        let response = self.0.clone();
        tokio::spawn(async move {
            _ = far_end.read_u8().await;
            sleep(Duration::from_millis(10)).await;
            play(far_end, response, Duration::from_secs(1)).await;
        });
        Ok(Box::new(stream))
    }
}

/// Sends `bytes`, discards what arrives, and closes the stream after `lifetime` at the latest.
async fn play(stream: DuplexStream, bytes: Arc<[u8]>, lifetime: Duration) {
    let (mut reader, mut writer) = split(stream);
    let mut discarded = sink();
    let both = async { tokio::join!(writer.write_all(&bytes), copy(&mut reader, &mut discarded)) };
    _ = timeout(lifetime, both).await;
}

/// The input is what a client sends. No byte may be lost, and the hello must not depend on how the
/// bytes are split into segments.
pub fn tls_hello(input: &[u8]) -> anyhow::Result<()> {
    let read = async |segment_bytes| {
        let (client, mut far_end) = duplex(segment_bytes);
        let sent = input.to_vec();
        tokio::spawn(async move { far_end.write_all(&sent).await });
        let mut client: Stream = Box::new(client);
        let (mut bytes, hello) = read_hello(&mut client).await?;
        client.read_to_end(&mut bytes).await?;
        ensure!(bytes == input, "reading the hello changed the bytes");
        Ok(hello.map(|hello| (hello.server_name, hello.alpn_protocols)))
    };
    runtime()?.block_on(async {
        let whole = read(BUFFER_BYTES).await?;
        let in_pieces = read(7).await?;
        ensure!(whole == in_pieces, "{whole:?} became {in_pieces:?}");
        Ok(())
    })
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
}
