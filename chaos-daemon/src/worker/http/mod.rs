//! A transparent HTTP proxy. `sniff` tells what a connection carries, `exchange` passes HTTP on,
//! `tamper` alters it, and `tls` opens what the fault has a key for. Other bytes pass through.

mod exchange;
mod rule;
mod sniff;
mod tls;

use std::{io::Cursor, net::SocketAddr, time::Duration};

use anyhow::Context;
use faultline_proto::definition::Effect;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, copy_bidirectional},
    net::TcpStream,
    time::timeout,
};

pub use self::rule::HttpRule;
use self::sniff::Protocol;
use super::proxy::{ProxyContext, ProxyRule};

/// How long a client may pause within its first few bytes.
const SNIFF_TIMEOUT: Duration = Duration::from_secs(1);
const OPAQUE_TLS: &str = "some connections use TLS and pass untouched; spec.tls can open them if its certificate stands for their server";

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
type Stream = Box<dyn Io>;

/// The stream with what was read from it put back.
fn prepend(stream: Stream, read: Vec<u8>) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(Cursor::new(read).chain(reader), writer))
}

/// Where a connection was going.
#[derive(Clone)]
struct Server {
    address: SocketAddr,
    tls: Option<tls::UpstreamTls>,
}

impl Server {
    async fn connect(&self, context: &ProxyContext<HttpRule>) -> anyhow::Result<Stream> {
        let stream = Box::new(context.state.connect(self.address).await?);
        match &self.tls {
            Some(tls) => Ok(tls.connect(stream).await?.0),
            None => Ok(stream),
        }
    }
}

impl ProxyRule for HttpRule {
    const HAS_UDP: bool = false;
    const INBOUND: bool = true;

    fn parse(effect: &Effect) -> anyhow::Result<Self> {
        let Effect::Http(fault) = effect else {
            anyhow::bail!("the controller changed the fault's kind")
        };
        Self::new(fault)
    }

    fn port(&self) -> u16 {
        self.port
    }

    async fn serve(
        context: ProxyContext<Self>,
        client: TcpStream,
        address: SocketAddr,
    ) -> anyhow::Result<()> {
        let mut server = Server { address, tls: None };
        let (mut client, mut upstream): (Stream, _) =
            (Box::new(client), server.connect(&context).await.ok());
        loop {
            let protocol;
            (protocol, client, upstream) = tokio::select! {
                biased;
                sniffed = sniff(client, upstream) => sniffed?,
                () = context.recovering() => return Ok(()),
            };
            if matches!(protocol, Protocol::Http1 | Protocol::Http2) {
                return exchange::serve(context, protocol, client, server, upstream).await;
            }
            let mut server_stream = upstream.context("the server cannot be reached")?;
            if let Some(rule) = context
                .rule()
                .filter(|_| protocol == Protocol::Tls && server.tls.is_none())
            {
                if let Some(interceptor) = rule.tls.clone() {
                    (client, server_stream) = interceptor
                        .open(&context, client, &mut server, server_stream)
                        .await?;
                }
                if server.tls.is_some() {
                    upstream = Some(server_stream);
                    continue;
                }
                context.state.set_caveat(OPAQUE_TLS);
            }
            return Ok(copy_bidirectional(&mut client, &mut server_stream)
                .await
                .map(drop)?);
        }
    }
}

/// Reads from whichever end speaks until the protocol is clear.
async fn sniff(
    mut client: Stream,
    mut upstream: Option<Stream>,
) -> anyhow::Result<(Protocol, Stream, Option<Stream>)> {
    let (mut from_client, mut from_server) = (Vec::with_capacity(4096), Vec::with_capacity(256));
    let protocol = loop {
        if let Some(protocol) = sniff::protocol(&from_client, &from_server) {
            break protocol;
        }
        let wait = if from_client.is_empty() && upstream.is_some() {
            Duration::MAX
        } else {
            SNIFF_TIMEOUT
        };
        let read_server = async { Some(upstream.as_mut()?.read_buf(&mut from_server).await) };
        let length = tokio::select! {
            length = timeout(wait, client.read_buf(&mut from_client)) => length.unwrap_or(Ok(0))?,
            Some(length) = read_server => length?,
        };
        if length == 0 {
            break Protocol::Other;
        }
    };
    Ok((
        protocol,
        prepend(client, from_client),
        upstream.map(|upstream| prepend(upstream, from_server)),
    ))
}
