//! A transparent HTTP proxy. `sniff` detects a connection's protocol, `exchange` forwards HTTP,
//! `rule` matches and edits messages, and `tls` decrypts the connections that the fault has a key
//! for. All other bytes pass through.

mod exchange;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hello;
mod merge_patch;
mod rule;
mod server;
mod sniff;
mod stream;
mod tls;

use std::net::SocketAddr;

use anyhow::Context;
use faultline_proto::definition::Effect;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;

pub use self::rule::HttpRule;
use self::server::{Connect, Server};
use self::sniff::{Protocol, sniff};
use self::stream::Stream;
use self::tls::Interception;
use super::proxy::memory::Limited;
use super::proxy::{ProxyContext, ProxyRule};

const OPAQUE_TLS: &str = "some connections use TLS and pass untouched; \
    spec.tls can open them if its certificate stands for their server";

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
        let mut server = Server {
            state: context.state.clone(),
            address,
            tls: None,
        };
        let mut client: Stream = Box::new(Limited::new(client)?);
        let mut upstream = server.connect().await.ok();
        loop {
            let sniffed = tokio::select! {
                biased;
                sniffed = sniff(client, upstream) => sniffed?,
                () = context.recovering() => return Ok(()),
            };
            let protocol = sniffed.protocol;
            client = sniffed.client;
            upstream = sniffed.upstream;
            if matches!(protocol, Protocol::Http1 | Protocol::Http2) {
                return exchange::serve(context, protocol, client, server, upstream).await;
            }
            let mut server_stream = upstream.context("the server cannot be reached")?;
            if let Some(rule) = context
                .rule()
                .filter(|_| protocol == Protocol::Tls && server.tls.is_none())
            {
                if let Some(interceptor) = rule.tls.clone() {
                    match interceptor
                        .intercept(client, server_stream, address.ip())
                        .await?
                    {
                        Interception::Decrypted {
                            client: plain_client,
                            upstream: plain_upstream,
                            tls,
                        } => {
                            client = plain_client;
                            upstream = Some(plain_upstream);
                            server.tls = Some(tls);
                            continue;
                        }
                        Interception::PassThrough {
                            client: same_client,
                            upstream: unused,
                        } => {
                            client = same_client;
                            server_stream = match unused {
                                Some(stream) => stream,
                                None => server.connect().await?,
                            };
                        }
                    }
                }
                context.state.add_caveat(OPAQUE_TLS);
            }
            return Ok(copy_bidirectional(&mut client, &mut server_stream)
                .await
                .map(drop)?);
        }
    }
}
