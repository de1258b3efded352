//! NetworkChaos: the rules that each pod needs so that every packet meant is hit exactly once.

mod externals;
mod flows;
mod impairment;
mod rules;
mod services;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use faultline_api::network_chaos::NetworkChaos;
use faultline_api::selector::{SOURCE, TARGET};
use faultline_proto::NetworkFault;
use faultline_proto::definition::Effect;

use self::flows::{Flows, Role};
use super::fault::{Fault, HOST_NETWORK, NO_ADDRESS, Needs, NodeEffect, Plan, Scene, Step};
use crate::cluster::pod::Pod;
use crate::cluster::view::View;

impl Fault for NetworkChaos {
    fn needs(&self, namespace: &str, view: &View) -> Needs {
        Needs {
            services: true,
            ..externals::needs(&self.external_targets, namespace, view)
        }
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
            .map(|target| step(self, &flows, target.pod, &roles[&*target.pod.uid]))
            .collect();
        Plan {
            steps,
            warnings: flows.warnings,
            counts_packets: true,
        }
    }
}

fn step(spec: &NetworkChaos, flows: &Flows, pod: &Pod, roles: &BTreeSet<Role>) -> Step {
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
        impairment: Some(impairment::of(spec)),
    };
    NodeEffect::step(pod, Effect::Network(fault), sets)
}
