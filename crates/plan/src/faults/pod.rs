//! Plans a PodChaos.

use faultline_api::pod_chaos::{Action, PodChaos};
use faultline_proto::definition::Effect;
use faultline_proto::{ContainerKill, Freeze};

use super::fault::{Containers, Fault, Injection, Plan, PlanInput, PodAction, Target};

impl Fault for PodChaos {
    fn containers(&self) -> Containers<'_> {
        match self.action {
            Action::PodFreeze if self.container_names.is_empty() => Containers::All,
            Action::PodFreeze | Action::ContainerKill => Containers::Named(&self.container_names),
            Action::PodKill | Action::PodFailure => Containers::WholePod,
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
        Action::PodFreeze => {
            target.in_container(|container_id| Effect::Freeze(Freeze { container_id }))
        }
        _ if pod.static_uid().is_some() => Injection::Refuse(
            "this is a static pod, which the API server only mirrors; container-kill works on it"
                .into(),
        ),
        Action::PodKill => Injection::Pod(PodAction::Delete {
            grace_seconds: spec.grace_period,
            evict: spec.respect_disruption_budget,
        }),
        Action::PodFailure => match &pod.template.failure_refusal {
            Some(why) => Injection::Refuse(why.to_string()),
            None => Injection::Pod(PodAction::Fail),
        },
    }
}
