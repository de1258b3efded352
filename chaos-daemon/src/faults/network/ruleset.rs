//! Builds the tables of one fault on one pod. It does no I/O.

use std::ffi::{CStr, CString};

use faultline_proto::{PortRange, Rule};

use super::features::{Feature, Features};
use super::hooks::{Action, HookPoint};
use super::interfaces::InterfaceDirection;
use super::netem;
use super::peers::{Peers, peer_name};
use super::stage::{Stage, c_name};
use crate::kernel::nft::conditions::has_transport_field;
use crate::kernel::nft::{Chain, Expr, Family, Hook, IpFamily, LIVE_SET, Set, Table};
use crate::kernel::tc::filters::Direction;

const SOURCE_PORT_OFFSET: u32 = 0;
const DESTINATION_PORT_OFFSET: u32 = 2;
const INCOMING_PREFIX: &str = "incoming-";

#[derive(Default, PartialEq)]
pub struct Ruleset {
    /// There is always a table, since its name reserves the stage.
    pub tables: Vec<Table>,
    /// The chains whose hooks nftables lacks on this kernel.
    pub programs: Option<Table>,
}

/// Returns the direction whose matches a chain counts.
pub fn direction_of(chain: &CStr) -> Direction {
    if chain.to_bytes().starts_with(INCOMING_PREFIX.as_bytes()) {
        Direction::Ingress
    } else {
        Direction::Egress
    }
}

pub struct Plan<'a> {
    stage: Stage,
    features: Features,
    peers: &'a Peers,
    /// Each chain, with its table's family. A chain for eBPF has none.
    chains: Vec<(Option<Family>, Chain)>,
}

impl<'a> Plan<'a> {
    pub fn new(stage: Stage, features: Features, peers: &'a Peers) -> Self {
        Self {
            stage,
            features,
            peers,
            chains: Vec::new(),
        }
    }

    pub fn finish(self) -> Ruleset {
        let table = |family: Option<Family>| {
            let chains = self.chains.iter().filter(|(known, _)| *known == family);
            let chains: Vec<Chain> = chains.map(|(_, chain)| chain.clone()).collect();
            (!chains.is_empty()).then(|| Table {
                sets: self.sets(),
                chains,
                ..self.empty_table(family.unwrap_or(Family::Netdev))
            })
        };
        let mut tables: Vec<Table> = [Family::Netdev, Family::Inet]
            .into_iter()
            .filter_map(|family| table(Some(family)))
            .collect();
        if tables.is_empty() {
            tables.push(self.empty_table(Family::Inet));
        }
        Ruleset {
            tables,
            programs: table(None),
        }
    }

    fn empty_table(&self, family: Family) -> Table {
        Table {
            family,
            name: self.stage.table(),
            owned: self.features.has(Feature::OwnedTables),
            sets: Vec::new(),
            chains: Vec::new(),
        }
    }

    fn family(&self, hook: &Hook) -> Option<Family> {
        let is_in_nftables = match hook {
            Hook::Ingress(_) => self.features.has(Feature::NetdevTables),
            Hook::Egress(_) => self.features.has(Feature::EgressHook),
            _ => true,
        };
        is_in_nftables.then(|| hook.family())
    }

    pub fn add_chain(&mut self, chain: Chain) {
        let family = chain.hook.as_ref().and_then(|(hook, _)| self.family(hook));
        self.chains.push((family, chain));
    }

    /// Adds a chain that selects packets, and a chain that acts on them. The exemptions are in the
    /// second chain, so that other traffic pays for as few tests as possible.
    pub fn add(&mut self, interface: &InterfaceDirection, action: Action, point: HookPoint) {
        const ICMPV6: u8 = 58;
        let number = self.chains.len();
        let hit = c_name(match interface.direction {
            Direction::Egress => format!("outgoing-{number}"),
            Direction::Ingress => format!("{INCOMING_PREFIX}{number}"),
        });
        let icmpv6 = |first: u8, last: u8| {
            let protocol = vec![Expr::LoadProtocol, Expr::Is(vec![ICMPV6])];
            [protocol, has_transport_field(0, [first], [last])].concat()
        };
        // ARP is exempt because its EtherType is never in the live set. Neighbour and multicast
        // discovery are exempt too. Otherwise a partition would give "no route to host" instead of
        // a timeout, and would outlast its rules.
        let always = [
            vec![Expr::LoadEtherType, Expr::IsNotIn(LIVE_SET.into())],
            icmpv6(130, 137),
            icmpv6(143, 143),
        ];
        let exemptions = point
            .exemptions
            .into_iter()
            .chain(always)
            .map(|condition| [condition, vec![Expr::Accept]].concat());
        let selectors = interface.rules.iter().flat_map(|rule| {
            let verdict = if rule.spare {
                Expr::Accept
            } else {
                Expr::Goto(hit.clone())
            };
            self.conditions(point.direction, rule)
                .into_iter()
                .map(move |condition| [condition, vec![verdict.clone()]].concat())
        });
        let rules = selectors.collect();

        let sampling = match action {
            Action::Drop(probability) if probability < 1.0 => {
                vec![
                    Expr::LoadRandom,
                    Expr::IsBelow(netem::fraction(probability).to_be_bytes().into()),
                ]
            }
            _ => Vec::new(),
        };
        let family = self.family(&point.hook);
        let chains = [
            Chain {
                name: c_name(format!("pick-{number}")),
                hook: Some((point.hook, point.priority)),
                rules,
            },
            Chain {
                name: hit,
                hook: None,
                rules: exemptions
                    .chain(point.preparations)
                    .chain([[vec![Expr::Count], sampling, point.statements].concat()])
                    .collect(),
            },
        ];
        self.chains.extend(chains.map(|chain| (family, chain)));
    }

    /// Returns one condition for each IP family in which the rule's peer has addresses.
    fn conditions(&self, direction: Direction, rule: &Rule) -> Vec<Vec<Expr>> {
        let mut transport = Vec::new();
        if rule.protocol != 0 {
            transport.extend([
                Expr::LoadProtocol,
                Expr::Is(vec![u8::try_from(rule.protocol).unwrap_or(u8::MAX)]),
            ]);
        }
        let by_offset = match direction {
            Direction::Egress => [
                (SOURCE_PORT_OFFSET, rule.local_ports),
                (DESTINATION_PORT_OFFSET, rule.peer_ports),
            ],
            Direction::Ingress => [
                (SOURCE_PORT_OFFSET, rule.peer_ports),
                (DESTINATION_PORT_OFFSET, rule.local_ports),
            ],
        };
        for (offset, ports) in by_offset {
            let Some(PortRange { first, last }) = ports else {
                continue;
            };
            let bytes = |port: u32| u16::try_from(port).unwrap_or(u16::MAX).to_be_bytes();
            transport.extend(has_transport_field(offset, bytes(first), bytes(last)));
        }

        let Some(peer) = rule.peer.as_ref().map(peer_name) else {
            return vec![transport];
        };
        let condition = |family: IpFamily| {
            let (offset, length) = match direction {
                Direction::Ingress => family.source_address(),
                Direction::Egress => family.destination_address(),
            };
            let network = [
                Expr::LoadEtherType,
                Expr::Is(family.ether_type()),
                Expr::LoadNetwork(offset, length),
                Expr::IsIn(set_name(&peer, family)),
            ];
            [&network[..], &transport].concat()
        };
        let networks = self.peers.get(&peer).map_or(&[][..], Vec::as_slice);
        families(networks).map(condition).collect()
    }

    fn sets(&self) -> Vec<Set> {
        let mut sets = Vec::new();
        for (peer, networks) in self.peers {
            sets.extend(families(networks).map(|family| {
                Set {
                    name: set_name(peer, family),
                    family,
                    networks: networks
                        .iter()
                        .filter(|network| IpFamily::of(network) == family)
                        .copied()
                        .collect(),
                }
            }));
        }
        sets
    }
}

fn families(networks: &[ipnet::IpNet]) -> impl Iterator<Item = IpFamily> {
    IpFamily::BOTH.into_iter().filter(|family| {
        networks
            .iter()
            .any(|network| IpFamily::of(network) == *family)
    })
}

pub fn set_name(peer: &str, family: IpFamily) -> CString {
    c_name(format!(
        "{peer}-{}",
        if family == IpFamily::V4 { "v4" } else { "v6" }
    ))
}
