//! NetworkChaos: the rules that each pod needs so that every packet meant is hit exactly once.

mod externals;
mod flows;
mod impairment;
mod rules;
mod services;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use faultline_proto::{NetworkFault, definition::Effect};

use self::flows::{Flows, Role};
use super::{Fault, HOST_NETWORK, NO_ADDRESS, Needs, NodeEffect, Plan, SOURCE, Scene, Step};
use crate::{
    api::{network_chaos::NetworkChaos, selector::Group},
    cluster::{pod::Pod, view::View},
};

const TARGET: &str = ".Target";

impl Fault for NetworkChaos {
    fn second_group(&self) -> Option<(&'static str, &Group)> {
        self.target.as_ref().map(|target| (TARGET, target))
    }

    fn needs(&self, namespace: &str, view: &View) -> Needs {
        Needs {
            services: true,
            ..externals::needs(&self.external_targets, namespace, view)
        }
    }

    fn warnings(&self) -> Vec<String> {
        let unused = self.blocks().filter(|block| !self.uses(block));
        let mut warnings: Vec<String> = unused
            .map(|block| format!("spec.{block} has no effect with this action"))
            .collect();
        match &self.target {
            Some(target) => warnings.extend(target.warnings("spec.target")),
            None if !self.target_device.name().is_empty() => {
                warnings.push("spec.targetDevice has no effect without a target".into())
            }
            None => {}
        }
        warnings.extend(impairment::warnings(self));
        warnings
    }

    fn plan(&self, scene: &Scene) -> Plan {
        let group = |key| {
            scene
                .targets
                .iter()
                .filter(|target| target.key == key)
                .map(|target| target.pod)
                .collect::<Vec<_>>()
        };
        let (sources, targets) = (group(SOURCE), group(TARGET));
        let flows = Flows::new(self, &sources, &targets, scene);

        let mut roles: BTreeMap<&str, BTreeSet<Role>> = BTreeMap::new();
        for target in scene.targets {
            roles
                .entry(&target.pod.uid)
                .or_default()
                .insert(if target.key == SOURCE {
                    Role::Source
                } else {
                    Role::Target
                });
        }
        let steps = scene
            .targets
            .iter()
            .map(|target| self.step(&flows, target.pod, &roles[&*target.pod.uid]))
            .collect();
        Plan {
            steps,
            warnings: flows.warnings,
            counts_packets: true,
        }
    }
}

impl NetworkChaos {
    fn step(&self, flows: &Flows, pod: &Pod, roles: &BTreeSet<Role>) -> Step {
        if pod.ips.is_empty() {
            return Step::Refuse(NO_ADDRESS.into());
        }
        let (egress, ingress) = flows.rules(pod, roles);
        if !egress.hits_anything() && !ingress.hits_anything() {
            return if flows.has_both_ends() {
                Step::Nothing
            } else {
                Step::Refuse("nothing at the other end has an address".into())
            };
        }
        if pod.host_network {
            return Step::Refuse(HOST_NETWORK.into());
        }
        let mut sets = BTreeMap::new();
        let fault = NetworkFault {
            egress: egress.encode(&mut sets),
            ingress: ingress.encode(&mut sets),
            impairment: Some(impairment::of(self)),
        };
        NodeEffect::step(pod, Effect::Network(fault), sets)
    }
}
