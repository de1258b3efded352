//! Resolves the peers that a fault's rules name to IP networks.

use std::collections::BTreeMap;

use faultline_ledger::{AddressSets, Error};
use faultline_proto::rule::Peer;
use faultline_proto::{Network, NetworkFault};
use ipnet::IpNet;

/// The networks of each peer that a rule names, by `peer_name`.
pub type Peers = BTreeMap<String, Vec<IpNet>>;

pub fn peer_name(peer: &Peer) -> String {
    match peer {
        Peer::AddressSet(id) => format!("peers-{id:x}"),
        Peer::Node(_) => "node".into(),
    }
}

pub fn resolve(
    fault: &NetworkFault,
    sets: &AddressSets,
    node_addresses: impl Fn() -> Result<Vec<IpNet>, Error>,
) -> Result<Peers, Error> {
    let mut peers = Peers::new();
    for peer in fault
        .egress
        .iter()
        .chain(&fault.ingress)
        .filter_map(|rule| rule.peer.as_ref())
    {
        let name = peer_name(peer);
        if peers.contains_key(&name) {
            continue;
        }
        let networks = match peer {
            Peer::Node(_) => node_addresses()?,
            Peer::AddressSet(id) => sets
                .get(id)
                .and_then(|set| set.networks.iter().map(Network::parse).collect())
                .ok_or(Error::Malformed("address set"))?,
        };
        peers.insert(name, networks);
    }
    Ok(peers)
}
