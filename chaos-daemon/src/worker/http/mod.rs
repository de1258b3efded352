//! A transparent HTTP proxy. It forwards bytes as they are, reads along to find the messages that
//! match, and rebuilds only those.
//!
//! `sniff` detects a connection's protocol, `http1` and `http2` relay it, `rule` and `edit` say what
//! becomes of a message, and `tls` decrypts the connections that the fault has a key for.

mod edit;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod head;
mod hello;
mod http1;
mod http2;
mod merge_patch;
mod rule;
mod server;
mod sniff;
mod stream;
#[cfg(test)]
mod testing;
mod tls;

use std::sync::Arc;

use faultline_proto::definition::Effect;

pub use self::rule::HttpRule;
use self::server::{Connect, Upstream};
use self::sniff::{Protocol, Sniffed, sniff};
use self::tls::Interception;
use super::proxy::activity::Activity;
use super::proxy::pipe::{Pipe, Stream};
use super::proxy::{ProxyContext, ProxyRule, Server};

const OPAQUE_TLS: &str = "some connections use TLS and pass untouched; \
    spec.tls lets the proxy decrypt them, if its certificate is valid for their server";
const UNREADABLE: &str = "some connections stopped being readable as HTTP, or had a head over \
    1 MiB, and passed untouched from there on";

impl ProxyRule for HttpRule {
    const HAS_UDP: bool = false;
    const INBOUND: bool = true;
    const COUNTS_EXISTING: bool = true;

    fn parse(effect: &Effect) -> anyhow::Result<Self> {
        let Effect::Http(fault) = effect else {
            anyhow::bail!("the controller changed the fault's kind")
        };
        Self::new(fault)
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn resets_existing(&self) -> bool {
        self.resets_existing
    }

    async fn serve(
        context: ProxyContext<Self>,
        client: Stream,
        upstream: Stream,
        server: Arc<Server>,
    ) -> anyhow::Result<()> {
        let mut server = Upstream { server, tls: None };
        let Some(mut sniffed) = sniff(&context, client, upstream).await? else {
            return Ok(());
        };
        if sniffed.protocol == Protocol::Tls
            && let Some(interceptor) = context.rule().and_then(|rule| rule.tls.clone())
        {
            let address = server.server.route.server.ip();
            // A handshake takes far more memory than the rest of a connection's task.
            let intercept = interceptor.intercept(sniffed.client, sniffed.upstream, address);
            match Box::pin(intercept).await? {
                Interception::Decrypted {
                    client,
                    upstream,
                    tls,
                } => {
                    server.tls = Some(tls);
                    let Some(decrypted) = sniff(&context, client, upstream).await? else {
                        return Ok(());
                    };
                    sniffed = decrypted;
                }
                Interception::PassThrough { client, upstream } => {
                    sniffed.client = client;
                    sniffed.upstream = match upstream {
                        Some(unused) => unused,
                        None => server.connect().await?,
                    };
                }
            }
        }
        relay(context, sniffed, server).await
    }
}

async fn relay(
    context: ProxyContext<HttpRule>,
    sniffed: Sniffed,
    server: impl Connect,
) -> anyhow::Result<()> {
    let Sniffed {
        protocol,
        client,
        upstream,
    } = sniffed;
    match protocol {
        Protocol::Http1 => return http1::relay(context, client, upstream, server).await,
        Protocol::Http2 => return http2::relay(context, client, upstream).await,
        Protocol::Tls => context.state.add_caveat(OPAQUE_TLS),
        Protocol::Other => {}
    }
    let activity = Activity::new();
    activity.set_opaque();
    let [mut forth, mut back] = Pipe::pair(client, upstream, &activity);
    let both = async { Ok(tokio::try_join!(forth.pass_rest(), back.pass_rest()).map(drop)?) };
    context.until_drained(&activity, both).await
}
