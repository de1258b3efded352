//! Plans a DNSChaos.

use faultline_api::dns_chaos::{Action, DnsChaos, ResponseCode};
use faultline_proto::DnsFault;
use faultline_proto::definition::Effect;
use faultline_proto::dns_fault::Answer;

use super::fault::{AddressSets, Fault, Plan, PlanInput, SharedEffect};

impl Fault for DnsChaos {
    fn plan(&self, input: &PlanInput) -> Plan {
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
        let effect = SharedEffect::new(effect);
        Plan {
            injections: input
                .targets
                .iter()
                .map(|target| target.in_network(&effect, &AddressSets::new()))
                .collect(),
            counts_packets: true,
            ..Plan::default()
        }
    }
}
