//! Answers the queries that match, and passes the rest to the server that they were sent to.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use faultline_proto::{definition::Effect, dns_fault::Answer};
use hickory_proto::{
    op::{Message, MessageType, Metadata, ResponseCode},
    rr::{RData, Record, RecordType},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{TcpStream, UdpSocket},
    time::timeout,
};
use wildmatch::WildMatch;

use super::{
    proxy::{ProxyContext, ProxyRule},
    redirect::UDP,
};

const TTL_SECONDS: u32 = 10;
const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DATAGRAM_BYTES: usize = 65_535;

pub struct DnsRule {
    patterns: Vec<WildMatch>,
    answer: Answer,
}

#[derive(Debug, PartialEq)]
enum Action {
    Reply(Vec<u8>),
    /// After this many nanoseconds.
    Forward(u64),
}

impl DnsRule {
    /// `None` if it does not match, or is no query.
    fn action(&self, query: &[u8]) -> Option<Action> {
        let query = Message::from_vec(query)
            .ok()
            .filter(|query| query.metadata.message_type == MessageType::Query)?;
        let question = query.queries.first()?;
        let name = question.name.to_ascii().to_ascii_lowercase();
        let matches = |pattern: &WildMatch| pattern.matches(name.trim_end_matches('.'));
        (self.patterns.is_empty() || self.patterns.iter().any(matches)).then_some(())?;

        // From ranges that are reserved for tests, so that no stranger gets the traffic.
        let (code, address) = match (self.answer, question.query_type) {
            (Answer::Delay(nanos), _) => return Some(Action::Forward(nanos)),
            (Answer::ResponseCode(code), _) => {
                (ResponseCode::from_low(code.try_into().ok()?), None)
            }
            (Answer::Random(_), RecordType::A) => (
                ResponseCode::NoError,
                Some(RData::A(
                    Ipv4Addr::new(
                        198,
                        fastrand::u8(18..20),
                        fastrand::u8(..),
                        fastrand::u8(1..255),
                    )
                    .into(),
                )),
            ),
            (Answer::Random(_), RecordType::AAAA) => (
                ResponseCode::NoError,
                Some(RData::AAAA(
                    Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(fastrand::u64(1..))).into(),
                )),
            ),
            (Answer::Random(_), _) => (ResponseCode::ServFail, None),
        };
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata = Metadata::response_from_request(&query.metadata);
        (
            reply.metadata.response_code,
            reply.metadata.recursion_available,
        ) = (code, true);
        reply.add_query(question.clone()).add_answers(
            address.map(|data| Record::from_rdata(question.name.clone(), TTL_SECONDS, data)),
        );
        reply.to_vec().ok().map(Action::Reply)
    }
}

/// The reply, if it is ours to give. It returns once any delay is over.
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
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> anyhow::Result<()> {
    Ok(stream
        .write_all(&[&u16::try_from(message.len())?.to_be_bytes(), message].concat())
        .await?)
}

async fn answer_datagram(
    context: &ProxyContext<DnsRule>,
    socket: &UdpSocket,
    peer: SocketAddr,
    query: &[u8],
) -> anyhow::Result<()> {
    let reply = if let Some(reply) = apply_rule(context, query).await? {
        reply
    } else {
        let Some(server) = context.state.destination(UDP, socket.local_addr()?, peer) else {
            return Ok(());
        };
        // A server that refuses must fail the query at once, as it would have without us.
        let failing = DnsRule {
            patterns: Vec::new(),
            answer: Answer::ResponseCode(ResponseCode::ServFail.low().into()),
        };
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
        Ok(Self {
            patterns: fault
                .patterns
                .iter()
                .map(|pattern| WildMatch::new(pattern))
                .collect(),
            answer,
        })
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

    async fn serve_datagrams(context: ProxyContext<Self>, socket: UdpSocket) {
        let (socket, mut buffer) = (Arc::new(socket), vec![0; MAX_DATAGRAM_BYTES]);
        loop {
            let Ok((length, peer)) = socket.recv_from(&mut buffer).await else {
                continue;
            };
            let (permit, context, socket, query) = (
                context.state.acquire_permit().await,
                context.clone(),
                socket.clone(),
                buffer[..length].to_vec(),
            );
            tokio::spawn(async move {
                (
                    answer_datagram(&context, &socket, peer, &query).await.ok(),
                    permit,
                )
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::op::Query;

    use super::*;

    fn query(name: &str) -> Vec<u8> {
        Message::query()
            .add_query(Query::query(name.parse().unwrap(), RecordType::A))
            .to_vec()
            .unwrap()
    }

    #[test]
    fn a_pattern_matches_the_whole_name_in_any_case() {
        for (pattern, name, matches) in [
            ("example.com", "Example.COM.", true),
            ("example.com", "www.example.com.", false),
            ("example.?om", "example.com.", true),
            ("db*", "db-0.shop.svc.cluster.local.", true),
            ("*.cluster.local", "db.shop.svc.cluster.local.", true),
        ] {
            let rule = DnsRule {
                patterns: vec![WildMatch::new(pattern)],
                answer: Answer::Delay(1),
            };
            assert_eq!(
                rule.action(&query(name)),
                matches.then_some(Action::Forward(1)),
                "{pattern} {name}"
            );
        }
    }

    #[test]
    fn a_damaged_query_gets_a_reply_with_its_id_or_is_passed_on() {
        let (rule, mut random) = (
            DnsRule {
                patterns: Vec::new(),
                answer: Answer::Random(true),
            },
            fastrand::Rng::with_seed(1),
        );
        for _ in 0..20_000 {
            let mut bytes = query("www.example.com.");
            for _ in 0..random.usize(..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            bytes.truncate(random.usize(..2 * bytes.len()));
            assert!(rule.action(&bytes).is_none_or(
                |action| matches!(action, Action::Reply(reply) if reply[..2] == bytes[..2])
            ));
        }
    }
}
