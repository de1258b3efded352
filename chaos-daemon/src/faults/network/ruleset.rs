//! Builds the nftables tables of one fault on one pod. It does no I/O.

use std::ffi::CString;

use faultline_proto::{PortRange, Rule};

use super::features::{Feature, Features};
use super::interfaces::InterfaceDirection;
use super::peers::{Peers, peer_name};
use super::shaper::earlier_exits;
use super::stage::{InterfaceDirectionId, Stage, c_name};
use super::{netem, rejection};
use crate::kernel::links::Link;
use crate::kernel::nft::{Chain, Expr, Family, Hook, IpFamily, LIVE_SET, Set, Table};
use crate::kernel::tc::filters::Direction;

/// No link has this index. A packet that is forwarded to it is lost with no error to its sender. A
/// dropped packet would differ: UDP reports an error, and TCP treats it as local congestion.
const BLACKHOLE_LINK: i32 = i32::MAX;
/// This comes after source NAT, so that nothing else changes the mark.
pub const POSTROUTING_PRIORITY: i32 = 1_000;
/// This comes before reassembly and connection tracking, so that the pod never learns of the
/// packet.
pub const PREROUTING_PRIORITY: i32 = -100_000;
/// The chain that returns a shaper's packets comes after the chains of every stage.
const RETURN_PRIORITY: i32 = 100_000;
const SOURCE_PORT_OFFSET: u32 = 0;
const DESTINATION_PORT_OFFSET: u32 = 2;

/// What becomes of a packet that matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The packet is dropped with this probability.
    Drop(f64),
    /// A TCP segment is answered with a reset, and any other packet is dropped.
    Reject,
    /// The packet is sent to the shaper whose entry link has this index.
    Shape(i32),
}

pub struct Plan<'a> {
    pub stage: Stage,
    pub features: Features,
    pub actions: Vec<(&'a InterfaceDirection<'a>, Action)>,
    pub peers: &'a Peers,
    /// The links from which this fault's shapers give packets back.
    pub exits: Vec<(InterfaceDirectionId, CString)>,
    pub links: &'a [Link],
}

/// A netfilter hook at which an interface's packets are matched.
pub struct HookPoint {
    pub hook: Hook,
    pub priority: i32,
    /// A packet that meets any of these conditions is left alone.
    pub exemptions: Vec<Vec<Expr>>,
    pub statements: Vec<Expr>,
}

fn forward(link: i32) -> Vec<Expr> {
    vec![Expr::Load(link.to_ne_bytes().into()), Expr::Forward]
}

fn set_mark(stage: Stage) -> Vec<Expr> {
    vec![Expr::Load(stage.mark().into()), Expr::StoreMark]
}

fn marked_from(stage: Stage) -> Vec<Expr> {
    vec![
        Expr::LoadMark,
        Expr::IsWithin(stage.mark().into(), Stage::LAST.mark().into()),
    ]
}

impl Plan<'_> {
    pub fn tables(&self) -> Vec<Table> {
        let mut chains: Vec<(Family, Chain)> = Vec::new();
        for &(interface, action) in &self.actions {
            let mut points = match interface.direction {
                Direction::Egress => self.egress(interface, action),
                Direction::Ingress => vec![self.ingress(interface, action)],
            };
            if action == Action::Reject {
                rejection::add_to(&mut points, interface, self.stage);
            }
            for point in points {
                let family = point.hook.family();
                chains.extend(
                    self.chains(chains.len(), interface, action, point)
                        .map(|chain| (family, chain)),
                );
            }
        }
        // Only outgoing packets are returned by nftables. Incoming packets are returned by a tc
        // filter, as all packets are on a kernel with no netdev tables.
        let outgoing = |(interface, _): &&(InterfaceDirectionId, CString)| {
            interface.direction == Direction::Egress && self.features.has(Feature::NetdevTables)
        };
        for (interface, exit) in self.exits.iter().filter(outgoing) {
            let hook = Some((Hook::Ingress(exit.clone()), RETURN_PRIORITY));
            let rules = vec![[set_mark(self.stage), forward(interface.link)].concat()];
            chains.push((
                Family::Netdev,
                Chain {
                    name: c_name(format!("back-{}", chains.len())),
                    hook,
                    rules,
                },
            ));
        }

        let table = |family| Table {
            family,
            name: self.stage.table(),
            owned: self.features.has(Feature::OwnedTables),
            sets: self.sets(),
            chains: chains
                .iter()
                .filter(|(chain_family, _)| *chain_family == family)
                .map(|(_, chain)| chain.clone())
                .collect(),
        };
        [Family::Netdev, Family::Inet]
            .into_iter()
            .filter(|family| {
                chains
                    .iter()
                    .any(|(chain_family, _)| chain_family == family)
            })
            .map(table)
            .collect()
    }

    fn egress(&self, interface: &InterfaceDirection, action: Action) -> Vec<HookPoint> {
        let priority = i32::from(self.stage.0);
        let statements = forward(if let Action::Shape(entry) = action {
            entry
        } else {
            BLACKHOLE_LINK
        });
        if self.features.has(Feature::EgressHook) {
            let hook = Hook::Egress(interface.link.name.clone());
            return vec![HookPoint {
                hook,
                priority,
                exemptions: vec![marked_from(self.stage)],
                statements,
            }];
        }

        // With no egress hook, the rule marks the packet and a tc filter acts on the mark. The mark
        // of a drop overrides any other stage's mark.
        let mut postrouting = HookPoint {
            hook: Hook::Postrouting,
            priority: POSTROUTING_PRIORITY + priority,
            exemptions: vec![vec![
                Expr::LoadOutputLink,
                Expr::IsNot(interface.link.index.to_ne_bytes().into()),
            ]],
            statements: set_mark(self.stage),
        };
        let Action::Shape(_) = action else {
            return vec![postrouting];
        };
        // A packet passes postrouting only once. If an earlier stage's shaper takes it, this stage
        // must match it at that shaper's exit instead.
        postrouting.exemptions.push(marked_from(Stage::FIRST));
        let at_exit = |exit: &Link| HookPoint {
            hook: Hook::Ingress(exit.name.clone()),
            priority,
            exemptions: Vec::new(),
            statements: statements.clone(),
        };
        earlier_exits(self.stage, interface.id(), self.links)
            .map(at_exit)
            .chain([postrouting])
            .collect()
    }

    fn ingress(&self, interface: &InterfaceDirection, action: Action) -> HookPoint {
        let priority = i32::from(self.stage.0);
        let tag = Vec::from(self.stage.source_mac());
        let statements = match action {
            Action::Drop(_) | Action::Reject => vec![Expr::Drop],
            Action::Shape(entry) => [
                vec![Expr::Load(tag.clone()), Expr::StoreSourceMac],
                forward(entry),
            ]
            .concat(),
        };
        if !self.features.has(Feature::NetdevTables) {
            let other_link = vec![
                Expr::LoadInputLink,
                Expr::IsNot(interface.link.index.to_ne_bytes().into()),
            ];
            return HookPoint {
                hook: Hook::Prerouting,
                priority: PREROUTING_PRIORITY + priority,
                exemptions: vec![other_link],
                statements,
            };
        }
        let seen = vec![
            Expr::LoadSourceMac,
            Expr::IsWithin(tag, Stage::LAST.source_mac().into()),
        ];
        let exemptions = interface
            .link
            .ethernet
            .then_some(seen)
            .into_iter()
            .collect();
        HookPoint {
            hook: Hook::Ingress(interface.link.name.clone()),
            priority,
            exemptions,
            statements,
        }
    }

    /// Returns the chain that selects packets, and the chain that acts on them. The exemptions are
    /// in the second chain, so that other traffic pays for as few tests as possible.
    fn chains(
        &self,
        number: usize,
        interface: &InterfaceDirection,
        action: Action,
        point: HookPoint,
    ) -> [Chain; 2] {
        const ICMPV6: u8 = 58;
        let hit = c_name(format!("hit-{number}"));
        let icmpv6 = |first: u8, last: u8| {
            vec![
                Expr::LoadProtocol,
                Expr::Is(vec![ICMPV6]),
                Expr::LoadTransport(0, 1),
                Expr::IsWithin(vec![first], vec![last]),
            ]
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
        let direction = match point.hook {
            Hook::Output => Direction::Egress,
            Hook::Prerouting => Direction::Ingress,
            _ => interface.direction,
        };
        let selectors = interface.rules.iter().flat_map(|rule| {
            let verdict = if rule.spare {
                Expr::Accept
            } else {
                Expr::Goto(hit.clone())
            };
            self.conditions(direction, rule)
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
        // An eBPF data plane may hand the pod its packets under another MAC address than its own.
        let is_shaped = matches!(action, Action::Shape(_)) && direction == Direction::Ingress;
        let address_to_shaper = is_shaped.then(|| {
            vec![
                Expr::LoadPacketType,
                Expr::Is(vec![0]),
                Expr::Load(self.stage.source_mac().into()),
                Expr::StoreDestinationMac,
            ]
        });
        [
            Chain {
                name: c_name(format!("pick-{number}")),
                hook: Some((point.hook, point.priority)),
                rules,
            },
            Chain {
                name: hit,
                hook: None,
                rules: exemptions
                    .chain(address_to_shaper)
                    .chain([[vec![Expr::Count], sampling, point.statements].concat()])
                    .collect(),
            },
        ]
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
            let bytes = |port: u32| u16::try_from(port).unwrap_or(u16::MAX).to_be_bytes().into();
            transport.extend([
                Expr::LoadTransport(offset, 2),
                Expr::IsWithin(bytes(first), bytes(last)),
            ]);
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

fn set_name(peer: &str, family: IpFamily) -> CString {
    c_name(format!(
        "{peer}-{}",
        if family == IpFamily::V4 { "v4" } else { "v6" }
    ))
}
