//! DNSChaos.

use faultline_proto::{DnsFault, definition::Effect, dns_fault::Answer};

use super::fault::{Fault, Plan, Scene};
use crate::api::dns_chaos::{Action, DnsChaos, ResponseCode};

impl Fault for DnsChaos {
    fn plan(&self, scene: &Scene) -> Plan {
        let effect = Effect::Dns(DnsFault {
            patterns: self
                .patterns
                .iter()
                .map(|pattern| pattern.trim_end_matches('.').to_ascii_lowercase())
                .collect(),
            answer: Some(match self.action {
                Action::Error => {
                    Answer::ResponseCode(self.rcode.unwrap_or(ResponseCode::ServFail) as u32)
                }
                Action::Random => Answer::Random(true),
                Action::Delay => Answer::Delay(self.delay.unwrap_or_default().nanos),
            }),
        });
        Plan {
            steps: scene
                .targets
                .iter()
                .map(|target| target.in_network(&effect))
                .collect(),
            counts_packets: true,
            ..Plan::default()
        }
    }
}
