//! Says where a fault between two groups of pods cannot be exact.

use std::collections::BTreeSet;

use super::services::ServicePort;
use crate::cluster::pod::Pod;
use crate::text::abbreviate;

/// No plan can tell whether this holds. The controller shows it only while a pod has no match.
pub const MAY_BE_MASQUERADED: &str = "if the cluster masquerades a Service's clients, as kube-proxy \
    does with --masquerade-all, the replies through that Service are missed";

pub fn of_services(receiving: &[&ServicePort], limits_senders: bool) -> Vec<String> {
    let partial: BTreeSet<&str> = receiving
        .iter()
        .filter(|service_port| !service_port.is_exclusive)
        .map(|service_port| &*service_port.service)
        .collect();
    let missed = if limits_senders {
        "is not limited"
    } else {
        "is missed wherever the cluster rewrites its source address"
    };
    let warning = |service| {
        format!(
            "Service {service} also has backends that were not chosen, \
             so traffic through it {missed}"
        )
    };
    partial.into_iter().map(warning).collect()
}

/// Each group knows the other's pods only by the addresses in their status.
pub fn of_groups(pods: &[&Pod]) -> Vec<String> {
    let mut warnings = Vec::new();
    if pods.iter().any(|pod| pod.template.host_network) {
        warnings.push(
            "a chosen pod uses hostNetwork, so the other end's fault covers all traffic with its \
             node"
                .into(),
        );
    }
    let with_two: BTreeSet<String> = pods
        .iter()
        .filter(|pod| pod.has_second_network)
        .map(|pod| format!("{}/{}", pod.namespace, pod.name))
        .collect();
    if !with_two.is_empty() {
        warnings.push(format!(
            "spec.target does not cover the second network of {}; put those addresses in \
             spec.externalTargets",
            abbreviate(with_two)
        ));
    }
    warnings
}
