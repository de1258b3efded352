//! A transparent HTTP proxy. `sniff` tells what a connection carries, `exchange` passes HTTP on,
//! `tamper` alters it, and `tls` opens what the fault has a key for. Other bytes pass through.

mod exchange;
mod sniff;
mod tamper;
mod tls;

use std::{io::Cursor, net::SocketAddr, time::Duration};

use anyhow::Context;
use faultline_proto::definition::Effect;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, copy_bidirectional},
    net::TcpStream,
    time::timeout,
};

use self::sniff::Protocol;
pub use self::tamper::Tamperer;
use super::proxy::{Rule, Shared};

/// How long a client may pause within its first few bytes.
const SNIFF_TIMEOUT: Duration = Duration::from_secs(1);
const OPAQUE_TLS: &str = "some connections use TLS and pass untouched; spec.tls can open them if its certificate stands for their server";

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
type Stream = Box<dyn Io>;

/// The stream with what was read from it put back.
fn rewound(stream: Stream, read: Vec<u8>) -> Stream {
    let (reader, writer) = tokio::io::split(stream);
    Box::new(tokio::io::join(Cursor::new(read).chain(reader), writer))
}

/// Where a connection was going.
#[derive(Clone)]
struct Server {
    address: SocketAddr,
    tls: Option<tls::Onward>,
}

impl Server {
    async fn connect(&self, shared: &Shared<Tamperer>) -> anyhow::Result<Stream> {
        let stream = Box::new(shared.wire.connect(self.address).await?);
        match &self.tls {
            Some(tls) => Ok(tls.connect(stream).await?.0),
            None => Ok(stream),
        }
    }
}

impl Rule for Tamperer {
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
        shared: Shared<Self>,
        client: TcpStream,
        address: SocketAddr,
    ) -> anyhow::Result<()> {
        let mut server = Server { address, tls: None };
        let (mut client, mut upstream): (Stream, _) =
            (Box::new(client), server.connect(&shared).await.ok());
        loop {
            let protocol;
            (protocol, client, upstream) = tokio::select! {
                biased;
                sniffed = sniff(client, upstream) => sniffed?,
                () = shared.recovering() => return Ok(()),
            };
            if matches!(protocol, Protocol::Http1 | Protocol::Http2) {
                return exchange::serve(shared, protocol, client, server, upstream).await;
            }
            let mut onward = upstream.context("the server cannot be reached")?;
            if let Some(rule) = shared
                .rule()
                .filter(|_| protocol == Protocol::Tls && server.tls.is_none())
            {
                if let Some(keys) = rule.tls.clone() {
                    (client, onward) = keys.open(&shared, client, &mut server, onward).await?;
                }
                if server.tls.is_some() {
                    upstream = Some(onward);
                    continue;
                }
                shared.wire.warn(OPAQUE_TLS);
            }
            return Ok(copy_bidirectional(&mut client, &mut onward)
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
    let (mut said, mut heard) = (Vec::with_capacity(4096), Vec::with_capacity(256));
    let protocol = loop {
        if let Some(protocol) = sniff::protocol(&said, &heard) {
            break protocol;
        }
        let patience = if said.is_empty() && upstream.is_some() {
            Duration::MAX
        } else {
            SNIFF_TIMEOUT
        };
        let from_server = async { Some(upstream.as_mut()?.read_buf(&mut heard).await) };
        let length = tokio::select! {
            length = timeout(patience, client.read_buf(&mut said)) => length.unwrap_or(Ok(0))?,
            Some(length) = from_server => length?,
        };
        if length == 0 {
            break Protocol::Other;
        }
    };
    Ok((
        protocol,
        rewound(client, said),
        upstream.map(|upstream| rewound(upstream, heard)),
    ))
}
