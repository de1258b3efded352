//! A transparent DNS proxy. It answers or delays the queries that match, and sends the rest on as
//! they are.

pub mod rule;
mod tcp;

use std::sync::Arc;

use anyhow::bail;
use faultline_proto::definition::Effect;

use self::rule::Action;
pub use self::rule::DnsRule;
use self::tcp::TcpSession;
use super::proxy::activity::Activity;
use super::proxy::pipe::Stream;
use super::proxy::{Datagrams, ProxyContext, ProxyRule, Server, memory, session};

const MAX_DATAGRAM_BYTES: usize = 65_535;

/// Returns what the fault does with a query, or `None` if the query does not match.
fn apply_rule(context: &ProxyContext<DnsRule>, query: &[u8]) -> Option<Action> {
    let action = context.rule()?.action(query);
    action.inspect(|_| context.state.count_match())
}

impl ProxyRule for DnsRule {
    const HAS_UDP: bool = true;
    const INBOUND: bool = false;
    const COUNTS_EXISTING: bool = false;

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
        client: Stream,
        upstream: Stream,
        _: Arc<Server>,
    ) -> anyhow::Result<()> {
        let activity = Activity::new();
        let mut session = TcpSession::new(context.clone(), activity.clone());
        session::drive(&context, &mut session, &activity, [client, upstream]).await
    }

    async fn serve_datagrams(context: ProxyContext<Self>, datagrams: Datagrams) {
        let datagrams = Arc::new(datagrams);
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            let Ok((addresses, length)) = datagrams.receive(&mut buffer).await else {
                continue;
            };
            let query = &buffer[..length];
            match apply_rule(&context, query) {
                None => datagrams.send(addresses, query),
                Some(Action::Reply(reply)) => datagrams.send(addresses.reversed(), &reply),
                Some(Action::Forward(nanos)) => {
                    let (Ok(()), Ok(delay)) = (memory::check(), context.state.begin_delay(nanos))
                    else {
                        continue;
                    };
                    let context = context.clone();
                    let datagrams = datagrams.clone();
                    let query = query.to_vec();
                    tokio::spawn(async move {
                        context.wait_out(&delay).await;
                        datagrams.send(addresses, &query);
                    });
                }
            }
        }
    }
}
