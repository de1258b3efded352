//! Decides what a DNS fault does with one query. It does no I/O.

use std::net::{Ipv4Addr, Ipv6Addr};

use faultline_proto::dns_fault::Answer;
use hickory_proto::op::{Message, MessageType, Metadata, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use wildmatch::WildMatch;

const TTL_SECONDS: u32 = 10;

pub struct DnsRule {
    patterns: Vec<WildMatch>,
    answer: Answer,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Reply(Vec<u8>),
    /// The query goes to the real server after this many nanoseconds.
    Forward(u64),
}

impl DnsRule {
    /// With no patterns, the rule matches every name.
    pub fn new(patterns: &[String], answer: Answer) -> Self {
        let patterns = patterns
            .iter()
            .map(|pattern| WildMatch::new(pattern))
            .collect();
        Self { patterns, answer }
    }

    /// Returns `None` if the message is not a query, or if its name does not match.
    pub fn action(&self, query: &[u8]) -> Option<Action> {
        let query = Message::from_vec(query)
            .ok()
            .filter(|query| query.metadata.message_type == MessageType::Query)?;
        let question = query.queries.first()?;
        let name = question.name.to_ascii().to_ascii_lowercase();
        let matches = |pattern: &WildMatch| pattern.matches(name.trim_end_matches('.'));
        if !self.patterns.is_empty() && !self.patterns.iter().any(matches) {
            return None;
        }

        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata = Metadata::response_from_request(&query.metadata);
        reply.metadata.recursion_available = true;
        reply.metadata.response_code = match self.answer {
            Answer::Delay(nanos) => return Some(Action::Forward(nanos)),
            Answer::ResponseCode(code) => ResponseCode::from_low(code.try_into().ok()?),
            Answer::Random(_) => match random_address(question.query_type) {
                Some(address) => {
                    reply.add_answer(Record::from_rdata(
                        question.name.clone(),
                        TTL_SECONDS,
                        address,
                    ));
                    ResponseCode::NoError
                }
                None => ResponseCode::ServFail,
            },
        };
        reply.add_query(question.clone());
        reply.to_vec().ok().map(Action::Reply)
    }
}

/// Draws from ranges that are reserved for tests and documentation, so that no stranger gets the
/// traffic. Returns `None` for a type of record that is not an address.
fn random_address(kind: RecordType) -> Option<RData> {
    match kind {
        RecordType::A => {
            let address = Ipv4Addr::new(
                198,
                fastrand::u8(18..20),
                fastrand::u8(..),
                fastrand::u8(1..255),
            );
            Some(RData::A(address.into()))
        }
        RecordType::AAAA => {
            let address = Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(fastrand::u64(1..)));
            Some(RData::AAAA(address.into()))
        }
        _ => None,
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
        let rule = DnsRule {
            patterns: Vec::new(),
            answer: Answer::Random(true),
        };
        let mut random = fastrand::Rng::with_seed(1);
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
