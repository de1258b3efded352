//! Ordered lists of packet rules. The first rule that matches a packet decides whether the fault
//! applies to it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use faultline_api::network_chaos::{Ports, Protocol};
use faultline_proto::{AddressSet, Node, PortRange, Rule, rule};
use ipnet::IpNet;

use crate::faults::fault::AddressSets;
use crate::hash;

pub type Port = (Protocol, u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Range {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

impl Range {
    pub fn contains(self, (protocol, port): Port) -> bool {
        self.protocol == protocol && (self.first..=self.last).contains(&port)
    }

    pub fn all_of(ports: Ports) -> impl Iterator<Item = Self> {
        let protocols = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].into_iter();
        let wanted =
            protocols.filter(move |protocol| ports.protocol.is_none_or(|only| only == *protocol));
        wanted.map(move |protocol| Self {
            protocol,
            first: ports.port,
            last: ports.end_port.unwrap_or(ports.port),
        })
    }
}

impl From<Port> for Range {
    fn from((protocol, port): Port) -> Self {
        Self {
            protocol,
            first: port,
            last: port,
        }
    }
}

/// The other end of a pod's traffic.
#[derive(Clone, Debug)]
pub enum Peer {
    Any,
    Node,
    /// A set of addresses and the hash of its contents. Every pod that needs the set shares it.
    Set(u64, Arc<AddressSet>),
}

impl Peer {
    pub fn of(networks: impl IntoIterator<Item = impl Into<IpNet>>) -> Self {
        let networks: BTreeSet<IpNet> = networks.into_iter().map(Into::into).collect();
        Self::Set(
            hash::of(&networks),
            Arc::new(AddressSet {
                networks: networks.into_iter().map(Into::into).collect(),
            }),
        )
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Set(_, set) if set.networks.is_empty())
    }
}

/// A subset of a pod's traffic, in either direction.
#[derive(Clone, Debug)]
pub struct Traffic {
    pub peer: Peer,
    pub local: Option<Range>,
    pub remote: Option<Range>,
    /// Whether the peers are backends that count only where no packet shows their Service.
    pub is_behind_service: bool,
}

impl Traffic {
    pub fn with(peer: &Peer) -> Self {
        Self {
            peer: peer.clone(),
            local: None,
            remote: None,
            is_behind_service: false,
        }
    }

    pub fn to_port(peer: &Peer, port: Port) -> Self {
        Self {
            remote: Some(port.into()),
            ..Self::with(peer)
        }
    }

    pub fn on_port(peer: &Peer, port: Port) -> Self {
        Self {
            local: Some(port.into()),
            ..Self::with(peer)
        }
    }

    /// Groups endpoints into one entry for each port, however many addresses have that port.
    pub fn grouped(endpoints: impl IntoIterator<Item = (IpNet, Option<Port>)>) -> Vec<Self> {
        let mut by_port: BTreeMap<Option<Port>, Vec<IpNet>> = BTreeMap::new();
        for (network, port) in endpoints {
            by_port.entry(port).or_default().push(network);
        }
        by_port
            .into_iter()
            .map(|(port, networks)| Self {
                remote: port.map(Into::into),
                ..Self::with(&Peer::of(networks))
            })
            .collect()
    }

    /// Returns the part of this traffic that has one of `ports` at either end. An empty list means
    /// all of it.
    pub fn limited_to(self, ports: &[Range]) -> Vec<Self> {
        // Any range that is already set holds a single port, so its first port stands for it.
        let fixed = self
            .local
            .or(self.remote)
            .map(|range| (range.protocol, range.first));
        if ports.is_empty()
            || fixed.is_some_and(|port| ports.iter().any(|range| range.contains(port)))
        {
            return vec![self];
        }
        let usable = ports
            .iter()
            .filter(|range| fixed.is_none_or(|(protocol, _)| protocol == range.protocol));
        let at_either_end = |range: &Range| {
            let local = self.local.is_none().then(|| Self {
                local: Some(*range),
                ..self.clone()
            });
            let remote = self.remote.is_none().then(|| Self {
                remote: Some(*range),
                ..self.clone()
            });
            local.into_iter().chain(remote)
        };
        usable.flat_map(at_either_end).collect()
    }
}

pub fn endpoints(
    ips: &[IpAddr],
    port: Option<Port>,
) -> impl Iterator<Item = (IpNet, Option<Port>)> {
    ips.iter().map(move |ip| (IpNet::from(*ip), port))
}

#[derive(Default)]
pub struct Rules<'a>(Vec<(&'a str, Traffic, bool)>);

impl<'a> Rules<'a> {
    pub fn hit(&mut self, device: &'a str, traffic: &[Traffic]) {
        self.add(device, traffic, false);
    }

    pub fn spare(&mut self, device: &'a str, traffic: &[Traffic]) {
        self.add(device, traffic, true);
    }

    fn add(&mut self, device: &'a str, traffic: &[Traffic], spare: bool) {
        let real = traffic.iter().filter(|traffic| !traffic.peer.is_empty());
        self.0
            .extend(real.map(|traffic| (device, traffic.clone(), spare)));
    }

    pub fn hits_anything(&self) -> bool {
        self.0.iter().any(|(_, _, spare)| !spare)
    }

    /// Encodes the rules for the daemon, and adds the address sets that they refer to to `sets`.
    pub fn encode(mut self, sets: &mut AddressSets) -> Vec<Rule> {
        // Exemptions after the last rule that applies the fault are dropped, because a packet that
        // matches no rule is exempt anyway.
        self.0.truncate(
            self.0
                .iter()
                .rposition(|(_, _, spare)| !spare)
                .map_or(0, |last| last + 1),
        );
        let ports = |range: Range| PortRange {
            first: range.first.into(),
            last: range.last.into(),
        };
        let encode = |(device, traffic, spare): (&str, Traffic, bool)| Rule {
            device: device.into(),
            peer: match traffic.peer {
                Peer::Any => None,
                Peer::Node => Some(rule::Peer::Node(Node {})),
                Peer::Set(id, set) => {
                    sets.insert(id, set);
                    Some(rule::Peer::AddressSet(id))
                }
            },
            protocol: traffic
                .local
                .or(traffic.remote)
                .map_or(0, |range| range.protocol as u32),
            local_ports: traffic.local.map(ports),
            peer_ports: traffic.remote.map(ports),
            spare,
            is_behind_service: traffic.is_behind_service,
        };
        self.0.into_iter().map(encode).collect()
    }
}
