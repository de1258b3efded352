//! Resolves `externalTargets`, which may be addresses, names of Services, or names in DNS.

use std::collections::BTreeSet;
use std::net::IpAddr;

use faultline_api::network_chaos::{NetworkChaos, Protocol};
use faultline_api::schema_errors::nearest;
use faultline_api::values::{Address, External};
use ipnet::IpNet;

use super::rules::{Port, Range, endpoints};
use crate::cluster::service::{Route, Service};
use crate::cluster::state::ClusterState;
use crate::faults::fault::{Dependencies, PlanInput};

/// The parts of a Service's name in the cluster's DNS.
#[derive(Clone, Copy)]
struct ServiceName<'a> {
    namespace: &'a str,
    name: &'a str,
    /// The host name of one pod of a headless Service, such as a StatefulSet's pod.
    member: Option<&'a str>,
}

/// Returns the Services that a host name could refer to from a pod in namespace `own`, in the order
/// that the pod's resolver would try them.
fn possible_services<'a>(host: &'a str, own: &'a str) -> Vec<ServiceName<'a>> {
    let service = |member, name, namespace| ServiceName {
        namespace,
        name,
        member,
    };
    match host.split('.').collect::<Vec<_>>()[..] {
        [name] => vec![service(None, name, own)],
        [first, second] => vec![
            service(Some(first), second, own),
            service(None, first, second),
        ],
        [name, namespace, "svc", ..] => vec![service(None, name, namespace)],
        [member, name, namespace] | [member, name, namespace, "svc", ..] => {
            vec![service(Some(member), name, namespace)]
        }
        _ => Vec::new(),
    }
}

enum Resolution<'a> {
    /// A Service's addresses are read from the API server, because DNS would keep returning an
    /// address after it had passed to another pod.
    Service(ServiceName<'a>),
    Dns(&'a str),
}

fn resolve_host<'a>(host: &'a str, own: &'a str, cluster: &'a ClusterState) -> Resolution<'a> {
    let exists = |service: ServiceName<'a>| match (
        cluster.services.get(service.namespace, service.name)?,
        service.member,
    ) {
        (
            Service {
                alias_of: Some(alias),
                ..
            },
            None,
        ) => Some(Resolution::Dns(alias)),
        (
            Service {
                alias_of: None,
                addresses,
                ..
            },
            member,
        ) if member.is_none() || addresses.is_empty() => Some(Resolution::Service(service)),
        _ => None,
    };
    possible_services(host, own)
        .into_iter()
        .find_map(exists)
        .unwrap_or(Resolution::Dns(host))
}

pub fn dependencies(externals: &[External], own: &str, cluster: &ClusterState) -> Dependencies {
    let mut dependencies = Dependencies::default();
    for external in externals {
        let Address::Host(host) = &external.address else {
            continue;
        };
        dependencies.service_namespaces.extend(
            possible_services(host, own)
                .iter()
                .map(|service| service.namespace.to_owned()),
        );
        if let Resolution::Dns(name) = resolve_host(host, own, cluster) {
            dependencies.hosts.insert(name.to_owned());
        }
    }
    dependencies
}

/// What an external target stands for, as far as the cluster's Services tell.
pub enum ExternalMeaning {
    Address,
    /// A Service's namespace and name, with how many of its backends are covered or why none is.
    Service(String, Result<usize, &'static str>),
    /// A name to look up in DNS. If that fails, this is the Service that may have been meant.
    Dns(String, Option<String>),
}

pub fn meaning(external: &External, own: &str, cluster: &ClusterState) -> ExternalMeaning {
    let Address::Host(host) = &external.address else {
        return ExternalMeaning::Address;
    };
    match resolve_host(host, own, cluster) {
        Resolution::Service(service) => {
            let mut found = Externals::default();
            let added = found.add_service(service, tcp_port(external), cluster);
            let backends: BTreeSet<_> = found.endpoints.iter().map(|(ip, _)| ip).collect();
            let name = format!("{}/{}", service.namespace, service.name);
            ExternalMeaning::Service(name, added.map(|()| backends.len()))
        }
        Resolution::Dns(name) => {
            ExternalMeaning::Dns(name.into(), similar_service(name, own, cluster))
        }
    }
}

/// Searches only the experiment's own namespace, since its author may know no other.
fn similar_service(host: &str, own: &str, cluster: &ClusterState) -> Option<String> {
    let services = cluster.services.within(own).map(|(name, _)| name);
    let similar = nearest(host.split('.').next()?, services)?;
    (similar != host).then(|| similar.into())
}

/// Returns the external targets that are written as addresses.
pub fn literals(externals: &[External]) -> Vec<(IpNet, Option<Port>)> {
    let literal = |external: &External| match external.address {
        Address::Network(network) => Some((network, tcp_port(external))),
        Address::Host(_) => None,
    };
    externals.iter().filter_map(literal).collect()
}

fn tcp_port(external: &External) -> Option<Port> {
    external.port.map(|port| (Protocol::Tcp, port))
}

/// Returns a test for the destinations that the spec covers with no regard to pods or Services:
/// those among `addresses`, or all if it names no other end.
pub fn coverage(
    spec: &NetworkChaos,
    addresses: &[(IpNet, Option<Port>)],
) -> impl Fn(IpAddr, Port) -> bool {
    let ports: Vec<Range> = spec.ports.iter().copied().flat_map(Range::all_of).collect();
    // With no ports either, the fault covers every backend as it is.
    let has_any_address =
        spec.target.is_none() && spec.external_targets.is_empty() && !ports.is_empty();
    move |ip, port| {
        let is_named = |(network, only): &(IpNet, Option<Port>)| {
            network.contains(&ip) && only.is_none_or(|only| only == port)
        };
        (ports.is_empty() || ports.iter().any(|range| range.contains(port)))
            && (has_any_address || addresses.iter().any(is_named))
    }
}

#[derive(Default)]
pub struct Externals {
    pub endpoints: Vec<(IpNet, Option<Port>)>,
    /// The endpoints that were written as addresses or found in DNS. A Service may be among them.
    pub addresses: Vec<(IpNet, Option<Port>)>,
    /// The ports of the Services that the external targets name.
    pub routes: Vec<Route>,
    pub warnings: Vec<String>,
}

impl Externals {
    pub fn resolve(externals: &[External], input: &PlanInput) -> Self {
        let mut found = Self {
            addresses: literals(externals),
            ..Self::default()
        };
        for external in externals {
            let port = tcp_port(external);
            let Address::Host(host) = &external.address else {
                continue;
            };
            let problem = match resolve_host(host, input.namespace, input.cluster) {
                Resolution::Service(service) => {
                    found.add_service(service, port, input.cluster).err()
                }
                Resolution::Dns(name) => match input.fetched.hosts.get(name) {
                    Some(Ok(ips)) => {
                        found
                            .addresses
                            .extend(ips.iter().map(|ip| (IpNet::from(*ip), port)));
                        None
                    }
                    Some(Err(error)) => Some(error.as_str()),
                    None => Some("it has not been looked up yet"),
                },
            };
            found.warnings.extend(
                problem.map(|problem| format!("external target {host} is not covered: {problem}")),
            );
        }
        found.endpoints.extend(&found.addresses);
        found
    }

    /// Adds a Service and its backends. A client may reach the backends directly, and every client
    /// does where the CNI picks a backend at connect time.
    fn add_service(
        &mut self,
        service: ServiceName,
        port: Option<Port>,
        cluster: &ClusterState,
    ) -> Result<(), &'static str> {
        let ServiceName {
            namespace,
            name,
            member,
        } = service;
        let before = self.endpoints.len() + self.routes.len();
        if cluster
            .services
            .get(namespace, name)
            .is_some_and(|service| service.addresses.is_empty())
        {
            let ips: Vec<IpAddr> = cluster.backends_of(namespace, name, member).collect();
            self.endpoints.extend(endpoints(&ips, port));
        } else {
            let is_covered = |(service, route): &(&str, Route)| {
                *service == name && port.is_none_or(|port| port == route.port)
            };
            for (_, route) in cluster.routes_in(namespace).filter(is_covered) {
                self.endpoints.extend(
                    route
                        .backends
                        .iter()
                        .map(|(ip, port)| (IpNet::from(*ip), Some((route.port.0, *port)))),
                );
                self.routes.push(route);
            }
        }
        if self.endpoints.len() + self.routes.len() > before {
            Ok(())
        } else {
            Err("the Service has no such port, or no address")
        }
    }

    /// Whether the external targets include all traffic with at least one of these addresses.
    pub fn covers(&self, ips: &[IpAddr]) -> bool {
        self.endpoints
            .iter()
            .any(|(network, port)| port.is_none() && ips.iter().any(|ip| network.contains(ip)))
    }
}
