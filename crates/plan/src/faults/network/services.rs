//! Finds the Services in front of a group of pods.
//!
//! A client sees only the Service's address, in both directions. The Service's backends see the
//! client's own address.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use super::rules::{Port, Range, Traffic, endpoints};
use crate::cluster::pod::Pod;
use crate::cluster::service::Route;
use crate::cluster::state::ClusterState;

/// One port of a Service that sends traffic to the group.
pub struct ServicePort {
    /// The Service's name, as namespace/name.
    pub service: String,
    pub route: Route,
    /// Whether every backend of this port is in the group.
    pub is_exclusive: bool,
}

pub fn service_ports(pods: &[&Pod], cluster: &ClusterState) -> Vec<ServicePort> {
    let ips: HashSet<IpAddr> = pods.iter().flat_map(|pod| &pod.ips).copied().collect();
    let namespaces: BTreeSet<&str> = pods.iter().map(|pod| &*pod.namespace).collect();
    let mut service_ports = Vec::new();
    for namespace in namespaces {
        // A headless Service has no address of its own, so the pods' addresses cover it.
        for (name, route) in cluster
            .routes_in(namespace)
            .filter(|(_, route)| !route.addresses.is_empty())
        {
            let members = route
                .backends
                .iter()
                .filter(|(ip, _)| ips.contains(ip))
                .count();
            if members > 0 {
                service_ports.push(ServicePort {
                    service: format!("{namespace}/{name}"),
                    is_exclusive: members == route.backends.len(),
                    route,
                });
            }
        }
    }
    service_ports
}

/// Returns the ports at which only the receiving pod can tell whether a packet is for the group.
pub fn ambiguous_ports(service_ports: &[&ServicePort]) -> BTreeSet<Port> {
    let mut ports = BTreeSet::new();
    loop {
        // A named target port can differ between pods, and one end must handle all of a Service's
        // port. So one ambiguous backend port makes the others ambiguous too.
        let is_ambiguous = |service_port: &&&ServicePort| {
            !service_port.is_exclusive
                || service_port
                    .route
                    .backend_ports()
                    .any(|port| ports.contains(&port))
        };
        let found: BTreeSet<Port> = service_ports
            .iter()
            .filter(is_ambiguous)
            .flat_map(|service_port| service_port.route.backend_ports())
            .collect();
        if found == ports {
            return ports;
        }
        ports = found;
    }
}

/// Returns the traffic with the Services' own addresses, limited to `ports` as the backends see
/// them.
pub fn traffic<'a>(routes: impl Iterator<Item = &'a Route>, ports: &[Range]) -> Vec<Traffic> {
    let in_ports = |port| ports.iter().any(|range| range.contains(port));
    let (named, others): (Vec<&Route>, Vec<&Route>) =
        routes.partition(|route| route.backend_ports().any(in_ports));
    let grouped = |routes: Vec<&Route>| {
        Traffic::grouped(
            routes
                .into_iter()
                .flat_map(|route| endpoints(&route.addresses, Some(route.port))),
        )
    };
    grouped(others)
        .into_iter()
        .flat_map(|traffic| traffic.limited_to(ports))
        .chain(grouped(named))
        .collect()
}
