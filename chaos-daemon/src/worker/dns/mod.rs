//! A transparent DNS proxy. It answers the queries that match, and passes the rest to the server
//! that they were sent to.

pub mod rule;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use faultline_proto::definition::Effect;
use faultline_proto::dns_fault::Answer;
use hickory_proto::op::ResponseCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::timeout;

use self::rule::Action;
pub use self::rule::DnsRule;
use super::proxy::{Destinations, ProxyContext, ProxyRule, memory};
use super::redirect::UDP;

const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DATAGRAM_BYTES: usize = 65_535;

/// Returns the fault's own reply, or `None` if the query must be forwarded. Any delay is over by
/// then.
async fn apply_rule(
    context: &ProxyContext<DnsRule>,
    query: &[u8],
) -> anyhow::Result<Option<Vec<u8>>> {
    let Some(action) = context.rule().and_then(|rule| rule.action(query)) else {
        return Ok(None);
    };
    context.state.count_match();
    match action {
        Action::Reply(reply) => Ok(Some(reply)),
        Action::Forward(delay) => context.delay(delay).await.map(|()| None),
    }
}

async fn forward_datagram(
    context: &ProxyContext<DnsRule>,
    server: SocketAddr,
    query: &[u8],
) -> std::io::Result<Vec<u8>> {
    let upstream = context.state.connect_udp(server).await?;
    upstream.send(query).await?;
    upstream.ready(Interest::READABLE | Interest::ERROR).await?;
    upstream.take_error()?.map_or(Ok(()), Err)?;
    let mut reply = Vec::with_capacity(MAX_DATAGRAM_BYTES);
    upstream.recv_buf(&mut reply).await.map(|_| reply)
}

async fn read_message(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    memory::check()?;
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> anyhow::Result<()> {
    Ok(stream
        .write_all(&[&u16::try_from(message.len())?.to_be_bytes(), message].concat())
        .await?)
}

async fn answer_datagram(
    context: &ProxyContext<DnsRule>,
    destinations: &Destinations,
    socket: &UdpSocket,
    peer: SocketAddr,
    query: &[u8],
) -> anyhow::Result<()> {
    let reply = if let Some(reply) = apply_rule(context, query).await? {
        reply
    } else {
        let Some(server) = destinations.find(UDP, socket.local_addr()?, peer) else {
            return Ok(());
        };
        // If the server refuses, the query must fail at once, as it would without the proxy.
        let failing = DnsRule::new(
            &[],
            Answer::ResponseCode(ResponseCode::ServFail.low().into()),
        );
        match timeout(SERVER_TIMEOUT, forward_datagram(context, server, query))
            .await?
            .map_err(|_| failing.action(query))
        {
            Ok(reply) | Err(Some(Action::Reply(reply))) => reply,
            Err(_) => return Ok(()),
        }
    };
    Ok(socket.send_to(&reply, peer).await.map(drop)?)
}

impl ProxyRule for DnsRule {
    const HAS_UDP: bool = true;
    const INBOUND: bool = false;

    fn parse(effect: &Effect) -> anyhow::Result<Self> {
        let Effect::Dns(fault) = effect else {
            bail!("the controller changed the fault's kind")
        };
        let Some(answer) = fault.answer else {
            bail!("the controller sent no answer")
        };
        Ok(Self::new(&fault.patterns, answer))
    }

    fn port(&self) -> u16 {
        53
    }

    async fn serve(
        context: ProxyContext<Self>,
        mut client: TcpStream,
        server: SocketAddr,
    ) -> anyhow::Result<()> {
        loop {
            let query = tokio::select! {
                biased;
                query = read_message(&mut client) => query.ok(),
                () = context.recovering() => None,
            };
            let Some(query) = query else { return Ok(()) };
            let forward = async {
                let mut upstream = context.state.connect(server).await?;
                write_message(&mut upstream, &query).await?;
                anyhow::Ok(read_message(&mut upstream).await?)
            };
            let reply = match apply_rule(&context, &query).await? {
                Some(reply) => reply,
                None => timeout(SERVER_TIMEOUT, forward).await??,
            };
            write_message(&mut client, &reply).await?;
        }
    }

    async fn serve_datagrams(
        context: ProxyContext<Self>,
        socket: UdpSocket,
        destinations: Arc<Destinations>,
    ) {
        let socket = Arc::new(socket);
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
                continue;
            };
            if memory::check().is_err() {
                continue;
            }
            let permit = context.state.acquire_permit().await;
            let context = context.clone();
            let destinations = destinations.clone();
            let socket = socket.clone();
            let query = buffer[..length].to_vec();
            tokio::spawn(async move {
                _ = answer_datagram(&context, &destinations, &socket, peer, &query).await;
                drop(permit);
            });
        }
    }
}
