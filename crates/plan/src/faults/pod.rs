//! Plans a PodChaos.

use faultline_api::pod_chaos::{Action, PodChaos};
use faultline_proto::ContainerKill;
use faultline_proto::definition::Effect;

use super::fault::{Containers, Fault, Injection, Plan, PlanInput, PodAction, Target};

impl Fault for PodChaos {
    fn containers(&self) -> Containers<'_> {
        if self.action == Action::ContainerKill {
            Containers::Named(&self.container_names)
        } else {
            Containers::WholePod
        }
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        Plan {
            injections: input
                .targets
                .iter()
                .map(|target| injection(self, target))
                .collect(),
            ..Plan::default()
        }
    }
}

fn injection(spec: &PodChaos, target @ Target { pod, .. }: &Target) -> Injection {
    match spec.action {
        Action::ContainerKill => target
            .in_container(|container_id| Effect::ContainerKill(ContainerKill { container_id })),
        _ if pod.static_uid.is_some() => Injection::Refuse(
            "this is a static pod, which the API server only mirrors; container-kill works on it"
                .into(),
        ),
        Action::PodKill => Injection::Pod(PodAction::Delete {
            grace_seconds: spec.grace_period,
            evict: spec.respect_disruption_budget,
        }),
        Action::PodFailure => match &pod.failure_refusal {
            Some(why) => Injection::Refuse(why.to_string()),
            None => Injection::Pod(PodAction::Fail),
        },
    }
}
