//! `externalTargets`: addresses, Services by name, and names in DNS.

use std::net::IpAddr;

use faultline_api::network_chaos::Protocol;
use faultline_api::values::{Address, External};
use ipnet::IpNet;

use super::rules::{Port, endpoints};
use crate::cluster::service::{Route, Service};
use crate::cluster::view::View;
use crate::faults::fault::{Needs, Scene};

/// A name in the cluster's DNS.
#[derive(Clone, Copy)]
struct ServiceName<'a> {
    namespace: &'a str,
    name: &'a str,
    /// One pod of a headless Service, such as a StatefulSet's.
    member: Option<&'a str>,
}

/// What a host could mean to a pod in `own`, in the order that its resolver would try.
fn readings<'a>(host: &'a str, own: &'a str) -> Vec<ServiceName<'a>> {
    let reading = |member, name, namespace| ServiceName {
        namespace,
        name,
        member,
    };
    match host.split('.').collect::<Vec<_>>()[..] {
        [name] => vec![reading(None, name, own)],
        [first, second] => vec![
            reading(Some(first), second, own),
            reading(None, first, second),
        ],
        [name, namespace, "svc", ..] => vec![reading(None, name, namespace)],
        [member, name, namespace] | [member, name, namespace, "svc", ..] => {
            vec![reading(Some(member), name, namespace)]
        }
        _ => Vec::new(),
    }
}

enum Meaning<'a> {
    /// Read from the API server, since DNS would keep an address after it had passed to another pod.
    Service(ServiceName<'a>),
    Dns(&'a str),
}

fn meaning<'a>(host: &'a str, own: &'a str, view: &'a View) -> Meaning<'a> {
    let exists = |reading: ServiceName<'a>| match (
        view.services.get(reading.namespace, reading.name)?,
        reading.member,
    ) {
        (
            Service {
                alias_of: Some(alias),
                ..
            },
            None,
        ) => Some(Meaning::Dns(alias)),
        (
            Service {
                alias_of: None,
                addresses,
                ..
            },
            member,
        ) if member.is_none() || addresses.is_empty() => Some(Meaning::Service(reading)),
        _ => None,
    };
    readings(host, own)
        .into_iter()
        .find_map(exists)
        .unwrap_or(Meaning::Dns(host))
}

pub fn needs(externals: &[External], own: &str, view: &View) -> Needs {
    let mut needs = Needs::default();
    for external in externals {
        let Address::Host(host) = &external.address else {
            continue;
        };
        needs.service_namespaces.extend(
            readings(host, own)
                .iter()
                .map(|reading| reading.namespace.to_owned()),
        );
        if let Meaning::Dns(name) = meaning(host, own, view) {
            needs.hosts.insert(name.to_owned());
        }
    }
    needs
}

#[derive(Default)]
pub struct Externals {
    pub endpoints: Vec<(IpNet, Option<Port>)>,
    /// The ports of the Services named.
    pub routes: Vec<Route>,
    pub warnings: Vec<String>,
}

impl Externals {
    pub fn resolve(externals: &[External], scene: &Scene) -> Self {
        let mut found = Self::default();
        for external in externals {
            let port = external.port.map(|port| (Protocol::Tcp, port));
            let host = match &external.address {
                Address::Network(network) => {
                    found.endpoints.push((*network, port));
                    continue;
                }
                Address::Host(host) => host,
            };
            let problem = match meaning(host, scene.namespace, scene.view) {
                Meaning::Service(service) => found.add_service(service, port, scene.view).err(),
                Meaning::Dns(name) => match scene.fetched.hosts.get(name) {
                    Some(Ok(ips)) => {
                        found
                            .endpoints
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
        found
    }

    /// Its backends count too, since a client may reach them directly, as all do where the CNI
    /// picks a backend at connect time.
    fn add_service(
        &mut self,
        service: ServiceName,
        port: Option<Port>,
        view: &View,
    ) -> Result<(), &'static str> {
        let ServiceName {
            namespace,
            name,
            member,
        } = service;
        let before = self.endpoints.len() + self.routes.len();
        if view
            .services
            .get(namespace, name)
            .is_some_and(|service| service.addresses.is_empty())
        {
            let ips: Vec<IpAddr> = view.backends_of(namespace, name, member).collect();
            self.endpoints.extend(endpoints(&ips, port));
        } else {
            let is_meant = |(service, route): &(&str, Route)| {
                *service == name && port.is_none_or(|port| port == route.port)
            };
            for (_, route) in view.routes_in(namespace).filter(is_meant) {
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

    /// Whether all traffic with one of these addresses is meant.
    pub fn covers(&self, ips: &[IpAddr]) -> bool {
        self.endpoints
            .iter()
            .any(|(network, port)| port.is_none() && ips.iter().any(|ip| network.contains(ip)))
    }
}
