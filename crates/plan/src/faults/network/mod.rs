//! Plans a NetworkChaos. Each pod gets rules such that the fault applies exactly once to every
//! packet that the spec covers.

mod externals;
mod flows;
mod impairment;
mod rules;
mod services;
#[cfg(test)]
mod tests;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use faultline_api::network_chaos::NetworkChaos;
use faultline_api::selector::{SOURCE, TARGET};
use faultline_proto::NetworkFault;
use faultline_proto::definition::Effect;

pub use self::externals::{ExternalMeaning, meaning as external_meaning};
use self::flows::{Flows, Role};
pub(super) use self::rules::{Peer, Port, Traffic};
pub use self::warnings::MAY_BE_MASQUERADED;
use super::backends;
use super::fault::{
    Dependencies, Fault, HOST_NETWORK, Injection, NO_ADDRESS, NodeEffect, Plan, PlanInput,
    SharedEffect,
};
use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;

impl Fault for NetworkChaos {
    fn dependencies(&self, namespace: &str, cluster: &ClusterState) -> Dependencies {
        let mut dependencies = externals::dependencies(&self.external_targets, namespace, cluster);
        let literals = externals::literals(&self.external_targets);
        let namespaces = backends::namespaces(cluster, externals::coverage(self, &literals));
        dependencies.service_namespaces.extend(namespaces);
        dependencies
    }

    fn reads_services(&self) -> bool {
        true
    }

    fn plan(&self, input: &PlanInput) -> Plan {
        let group = |key| {
            input
                .targets
                .iter()
                .filter(|target| target.key == key)
                .map(|target| target.pod)
                .collect::<Vec<_>>()
        };
        let sources = group(SOURCE);
        let targets = group(TARGET);
        let flows = Flows::new(self, &sources, &targets, input);

        let mut roles: BTreeMap<&str, BTreeSet<Role>> = BTreeMap::new();
        for target in input.targets {
            roles
                .entry(&target.pod.uid)
                .or_default()
                .insert(if target.key == SOURCE {
                    Role::Source
                } else {
                    Role::Target
                });
        }
        let injections = input
            .targets
            .iter()
            .map(|target| injection(self, &flows, target.pod, &roles[&*target.pod.uid]))
            .collect();
        Plan {
            injections,
            warnings: flows.warnings,
            counts_packets: true,
            ..Plan::default()
        }
    }
}

fn injection(spec: &NetworkChaos, flows: &Flows, pod: &Pod, roles: &BTreeSet<Role>) -> Injection {
    if pod.ips.is_empty() {
        return Injection::Refuse(NO_ADDRESS.into());
    }
    let (egress, ingress) = flows.rules(pod, roles);
    if !egress.hits_anything() && !ingress.hits_anything() {
        return if flows.has_both_ends() {
            Injection::Nothing
        } else {
            Injection::Refuse("nothing at the other end has an address".into())
        };
    }
    if pod.template.host_network {
        return Injection::Refuse(HOST_NETWORK.into());
    }
    let expected = flows.expected(pod, roles, &egress);
    let mut sets = BTreeMap::new();
    let fault = NetworkFault {
        egress: egress.encode(&mut sets),
        ingress: ingress.encode(&mut sets),
        impairment: Some(impairment::of(spec)),
        reject: spec.rejects(),
    };
    NodeEffect::injection(
        pod,
        SharedEffect::new(Effect::Network(fault)),
        sets,
        expected,
    )
}
