//! The fuzz bodies for control frames and DNS queries.

use anyhow::ensure;
use faultline_proto::definition::Effect;
use faultline_proto::dns_fault::Answer;
use hickory_proto::op::{Message, MessageType};

use super::control::{self, WorkerReport, WorkerRequest};
use super::dns::DnsRule;
use super::dns::rule::Action;
use super::http::HttpRule;
use super::proxy::ProxyRule;

/// A client that does not use EDNS accepts no larger datagram.
const MAX_REPLY_BYTES: usize = 512;

/// The input is what a control socket delivers. It is read as each end would read it.
pub fn control_frame(input: &[u8]) -> anyhow::Result<()> {
    read_frames::<WorkerReport>(input)?;
    let requests = read_frames::<WorkerRequest>(input)?;
    for effect in requests.iter().filter_map(WorkerRequest::effect) {
        match effect {
            Effect::Dns(_) => drop(DnsRule::parse(effect)),
            _ => drop(HttpRule::parse(effect)),
        }
    }
    Ok(())
}

/// Reads messages up to the first invalid one, and checks that each survives being sent on.
fn read_frames<M: prost::Message + Default>(mut input: &[u8]) -> anyhow::Result<Vec<M>> {
    let mut messages = Vec::new();
    while let Ok(message) = control::receive::<M>(&mut input) {
        let mut frame = Vec::new();
        control::send(&mut frame, &message)?;
        let mut unread = &frame[..];
        let again: M = control::receive(&mut unread)?;
        ensure!(unread.is_empty(), "a frame was not read to its end");
        ensure!(
            again.encode_to_vec() == message.encode_to_vec(),
            "a message changed on its way"
        );
        messages.push(message);
    }
    Ok(messages)
}

/// The input is one DNS message. Any reply must be one that the client would accept.
pub fn dns(input: &[u8]) -> anyhow::Result<()> {
    let patterns = ["*.example.?om".to_owned(), "db*".to_owned()];
    for rule in [
        DnsRule::new(&[], Answer::Random(true)),
        DnsRule::new(&[], Answer::ResponseCode(2)),
        DnsRule::new(&patterns, Answer::Delay(1)),
    ] {
        let Some(Action::Reply(bytes)) = rule.action(input) else {
            continue;
        };
        ensure!(bytes.len() <= MAX_REPLY_BYTES, "the reply is too long");
        let query = Message::from_vec(input)?;
        let reply = Message::from_vec(&bytes)?;
        ensure!(reply.metadata.message_type == MessageType::Response);
        ensure!(reply.metadata.id == query.metadata.id);
        ensure!(reply.queries.first() == query.queries.first());
    }
    Ok(())
}
