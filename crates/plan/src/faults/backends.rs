//! Finds the backends of the Services that a fault names only by an address or a port.
//!
//! Under socket-level load balancing, and behind a sidecar, no packet shows the Service. The daemon
//! uses these backends in such pods alone, so that elsewhere direct calls to them are spared.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::network::Port;
use crate::cluster::state::ClusterState;

/// Returns the namespaces that have a Service whose address and port the fault covers.
pub fn namespaces(
    cluster: &ClusterState,
    covers: impl Fn(IpAddr, Port) -> bool,
) -> BTreeSet<String> {
    let services = cluster.services.all();
    services
        .filter(|service| service.has_endpoint(&covers))
        .map(|service| service.namespace.clone())
        .collect()
}

/// Returns the backends of those Services, except any that the fault covers as it is.
pub fn find(
    cluster: &ClusterState,
    covers: impl Fn(IpAddr, Port) -> bool,
) -> Vec<(IpNet, Option<Port>)> {
    let mut found = Vec::new();
    for namespace in namespaces(cluster, &covers) {
        for (_, route) in cluster.routes_in(&namespace) {
            if route.addresses.iter().any(|ip| covers(*ip, route.port)) {
                let backends = route.backends.iter();
                found.extend(
                    backends
                        .map(|(ip, port)| (*ip, (route.port.0, *port)))
                        .filter(|(ip, port)| !covers(*ip, *port))
                        .map(|(ip, port)| (ip.into(), Some(port))),
                );
            }
        }
    }
    found
}
