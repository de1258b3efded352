//! Services and their EndpointSlices, reduced to where traffic goes.

use std::collections::BTreeSet;
use std::net::IpAddr;

use faultline_api::network_chaos::Protocol;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::discovery::v1::EndpointSlice;

type NamedPort = (String, Protocol, u16);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    /// The cluster, external and load balancer addresses. A headless Service has none.
    pub addresses: Vec<IpAddr>,
    /// The name that an ExternalName Service stands for.
    pub alias_of: Option<String>,
    ports: Vec<NamedPort>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slice {
    pub namespace: String,
    pub service: String,
    /// Each endpoint's address and host name. Unready endpoints are included, because readiness can
    /// change faster than a fault can be updated.
    pub backends: Vec<(IpAddr, Option<String>)>,
    ports: Vec<NamedPort>,
}

/// One port of a Service, with the backends that it forwards to.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    pub addresses: Vec<IpAddr>,
    pub port: (Protocol, u16),
    pub backends: BTreeSet<(IpAddr, u16)>,
}

impl Route {
    pub(crate) fn backend_ports(&self) -> impl Iterator<Item = (Protocol, u16)> {
        self.backends.iter().map(|(_, port)| (self.port.0, *port))
    }
}

impl Service {
    /// Whether any pair of one of its addresses and one of its ports passes the test.
    pub(crate) fn has_endpoint(&self, test: impl Fn(IpAddr, (Protocol, u16)) -> bool) -> bool {
        let mut ports = self.ports.iter();
        ports.any(|(_, protocol, port)| {
            self.addresses
                .iter()
                .any(|ip| test(*ip, (*protocol, *port)))
        })
    }

    pub(crate) fn routes(&self, slices: &[&Slice]) -> Vec<Route> {
        let route = |(name, protocol, port): &NamedPort| {
            let mut backends = BTreeSet::new();
            for slice in slices {
                for (_, _, target) in slice.ports.iter().filter(|(known, ..)| known == name) {
                    backends.extend(slice.backends.iter().map(|(ip, _)| (*ip, *target)));
                }
            }
            Route {
                addresses: self.addresses.clone(),
                port: (*protocol, *port),
                backends,
            }
        };
        self.ports.iter().map(route).collect()
    }
}

fn named_port(name: Option<String>, protocol: Option<&str>, port: i32) -> Option<NamedPort> {
    let protocol = match protocol {
        Some("UDP") => Protocol::Udp,
        Some("SCTP") => Protocol::Sctp,
        _ => Protocol::Tcp,
    };
    Some((name.unwrap_or_default(), protocol, port.try_into().ok()?))
}

impl From<v1::Service> for Service {
    fn from(service: v1::Service) -> Self {
        let spec = service.spec.unwrap_or_default();
        let balancers = service
            .status
            .and_then(|status| status.load_balancer?.ingress)
            .into_iter()
            .flatten();
        let addresses = spec
            .cluster_ips
            .into_iter()
            .chain(spec.external_ips)
            .flatten()
            .chain(balancers.filter_map(|balancer| balancer.ip));
        Self {
            namespace: service.metadata.namespace.unwrap_or_default(),
            addresses: addresses.filter_map(|ip| ip.parse().ok()).collect(),
            alias_of: spec
                .external_name
                .filter(|_| spec.type_.as_deref() == Some("ExternalName")),
            ports: spec
                .ports
                .into_iter()
                .flatten()
                .filter_map(|port| named_port(port.name, port.protocol.as_deref(), port.port))
                .collect(),
        }
    }
}

impl From<EndpointSlice> for Slice {
    fn from(slice: EndpointSlice) -> Self {
        let backends = slice.endpoints.iter().flat_map(|endpoint| {
            endpoint
                .addresses
                .iter()
                .filter_map(|ip| Some((ip.parse().ok()?, endpoint.hostname.clone())))
        });
        Self {
            namespace: slice.metadata.namespace.unwrap_or_default(),
            service: slice
                .metadata
                .labels
                .and_then(|mut labels| labels.remove("kubernetes.io/service-name"))
                .unwrap_or_default(),
            backends: backends.collect(),
            ports: slice
                .ports
                .into_iter()
                .flatten()
                .filter_map(|port| named_port(port.name, port.protocol.as_deref(), port.port?))
                .collect(),
        }
    }
}
