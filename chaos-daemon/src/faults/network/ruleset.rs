//! The nftables tables of one fault on one pod.

use std::ffi::CString;

use faultline_proto::{PortRange, Rule};

use super::{
    features::{Feature, Features},
    lanes::{Lane, LaneId, Peers, peer_name},
    shaper::earlier_exits,
    stage::{Stage, name},
};
use crate::kernel::{
    links::Link,
    nft::{Chain, Expr, Family, Hook, IpFamily, LIVE, Set, Table},
    tc::filters::Side,
};

/// No link has this index. A packet forwarded to it is lost with no error to its sender, unlike
/// a dropped one, which UDP reports and TCP treats as local congestion.
const NOWHERE: i32 = i32::MAX;
/// After source NAT, so that nothing else changes the mark.
const POSTROUTING: i32 = 1_000;
/// Before reassembly and connection tracking, so that the pod never learns of the packet.
const PREROUTING: i32 = -100_000;
const AFTER_EVERY_STAGE: i32 = 100_000;

/// What becomes of a packet that matches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// With this probability.
    Drop(f64),
    /// In the shaper behind the link with this index.
    Shape(i32),
}

pub struct Plan<'a> {
    pub stage: Stage,
    pub features: Features,
    pub fates: Vec<(&'a Lane<'a>, Fate)>,
    pub peers: &'a Peers,
    /// The links from which this fault's shapers give packets back.
    pub exits: Vec<(LaneId, CString)>,
    pub links: &'a [Link],
}

/// A place where a lane's packets pass.
struct Checkpoint {
    hook: Hook,
    priority: i32,
    /// Each of these tests lets a packet by.
    exemptions: Vec<Vec<Expr>>,
    action: Vec<Expr>,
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
        for &(lane, fate) in &self.fates {
            let checkpoints = match lane.side {
                Side::Egress => self.egress(lane, fate),
                Side::Ingress => vec![self.ingress(lane, fate)],
            };
            for checkpoint in checkpoints {
                let family = checkpoint.hook.family();
                chains.extend(
                    self.chains(chains.len(), lane, fate, checkpoint)
                        .map(|chain| (family, chain)),
                );
            }
        }
        // Incoming packets go back through tc, as all do on a kernel with no netdev tables.
        let outgoing = |(lane, _): &&(LaneId, CString)| {
            lane.side == Side::Egress && self.features.has(Feature::NetdevTables)
        };
        for (lane, exit) in self.exits.iter().filter(outgoing) {
            let hook = Some((Hook::Ingress(exit.clone()), AFTER_EVERY_STAGE));
            let rules = vec![[set_mark(self.stage), forward(lane.link)].concat()];
            chains.push((
                Family::Netdev,
                Chain {
                    name: name(format!("back-{}", chains.len())),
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
                .filter(|(of, _)| *of == family)
                .map(|(_, chain)| chain.clone())
                .collect(),
        };
        [Family::Netdev, Family::Inet]
            .into_iter()
            .filter(|family| chains.iter().any(|(of, _)| of == family))
            .map(table)
            .collect()
    }

    fn egress(&self, lane: &Lane, fate: Fate) -> Vec<Checkpoint> {
        let priority = i32::from(self.stage.0);
        let action = forward(if let Fate::Shape(entry) = fate {
            entry
        } else {
            NOWHERE
        });
        if self.features.has(Feature::EgressHook) {
            let hook = Hook::Egress(lane.link.name.clone());
            return vec![Checkpoint {
                hook,
                priority,
                exemptions: vec![marked_from(self.stage)],
                action,
            }];
        }

        // Here a mark asks a tc filter to act. A drop overrides any other stage's mark.
        let mut postrouting = Checkpoint {
            hook: Hook::Postrouting,
            priority: POSTROUTING + priority,
            exemptions: vec![vec![
                Expr::LoadOutputLink,
                Expr::IsNot(lane.link.index.to_ne_bytes().into()),
            ]],
            action: set_mark(self.stage),
        };
        let Fate::Shape(_) = fate else {
            return vec![postrouting];
        };
        // A packet passes that hook only once, so one that an earlier shaper took is met at its exit.
        postrouting.exemptions.push(marked_from(Stage::FIRST));
        let at_exit = |exit: &Link| Checkpoint {
            hook: Hook::Ingress(exit.name.clone()),
            priority,
            exemptions: Vec::new(),
            action: action.clone(),
        };
        earlier_exits(self.stage, lane.id(), self.links)
            .map(at_exit)
            .chain([postrouting])
            .collect()
    }

    fn ingress(&self, lane: &Lane, fate: Fate) -> Checkpoint {
        let priority = i32::from(self.stage.0);
        let tag = Vec::from(self.stage.source_mac());
        let action = match fate {
            Fate::Drop(_) => vec![Expr::Drop],
            Fate::Shape(entry) => [
                vec![Expr::Load(tag.clone()), Expr::StoreSourceMac],
                forward(entry),
            ]
            .concat(),
        };
        if !self.features.has(Feature::NetdevTables) {
            let other_link = vec![
                Expr::LoadInputLink,
                Expr::IsNot(lane.link.index.to_ne_bytes().into()),
            ];
            return Checkpoint {
                hook: Hook::Prerouting,
                priority: PREROUTING + priority,
                exemptions: vec![other_link],
                action,
            };
        }
        let seen = vec![
            Expr::LoadSourceMac,
            Expr::IsWithin(tag, Stage::LAST.source_mac().into()),
        ];
        let exemptions = lane.link.ethernet.then_some(seen).into_iter().collect();
        Checkpoint {
            hook: Hook::Ingress(lane.link.name.clone()),
            priority,
            exemptions,
            action,
        }
    }

    /// The chain that picks packets, and the one that it sends them to. The exemptions are in the
    /// second, so that other traffic pays for as few tests as possible.
    fn chains(&self, number: usize, lane: &Lane, fate: Fate, checkpoint: Checkpoint) -> [Chain; 2] {
        const ICMPV6: u8 = 58;
        let hit = name(format!("hit-{number}"));
        let icmpv6 = |first: u8, last: u8| {
            vec![
                Expr::LoadProtocol,
                Expr::Is(vec![ICMPV6]),
                Expr::LoadTransport(0, 1),
                Expr::IsWithin(vec![first], vec![last]),
            ]
        };
        // ARP is never live. Without it, or neighbour and multicast discovery, a partition would
        // give "no route to host" instead of a timeout, and would outlast its rules.
        let always = [
            vec![Expr::LoadEtherType, Expr::IsNotIn(LIVE.into())],
            icmpv6(130, 137),
            icmpv6(143, 143),
        ];
        let exemptions = checkpoint
            .exemptions
            .into_iter()
            .chain(always)
            .map(|test| [test, vec![Expr::Accept]].concat());
        let choices = lane.rules.iter().flat_map(|rule| {
            let verdict = if rule.spare {
                Expr::Accept
            } else {
                Expr::Goto(hit.clone())
            };
            self.tests(lane.side, rule)
                .into_iter()
                .map(move |test| [test, vec![verdict.clone()]].concat())
        });
        let rules = choices.collect();

        let dice = match fate {
            Fate::Drop(probability) if probability < 1.0 => {
                vec![
                    Expr::LoadRandom,
                    Expr::IsBelow(super::netem::fraction(probability).to_be_bytes().into()),
                ]
            }
            _ => Vec::new(),
        };
        [
            Chain {
                name: name(format!("pick-{number}")),
                hook: Some((checkpoint.hook, checkpoint.priority)),
                rules,
            },
            Chain {
                name: hit,
                hook: None,
                rules: exemptions
                    .chain([[vec![Expr::Count], dice, checkpoint.action].concat()])
                    .collect(),
            },
        ]
    }

    /// One test for each IP family that the rule's peer has addresses in.
    fn tests(&self, side: Side, rule: &Rule) -> Vec<Vec<Expr>> {
        let mut transport = Vec::new();
        if rule.protocol != 0 {
            transport.extend([
                Expr::LoadProtocol,
                Expr::Is(vec![u8::try_from(rule.protocol).unwrap_or(u8::MAX)]),
            ]);
        }
        let (source, destination) = match side {
            Side::Egress => (rule.local_ports, rule.peer_ports),
            Side::Ingress => (rule.peer_ports, rule.local_ports),
        };
        for (offset, ports) in [(0, source), (2, destination)] {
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
        let test = |family: IpFamily| {
            let address = match (family, side) {
                (IpFamily::V4, Side::Ingress) => Expr::LoadNetwork(12, 4),
                (IpFamily::V4, Side::Egress) => Expr::LoadNetwork(16, 4),
                (IpFamily::V6, Side::Ingress) => Expr::LoadNetwork(8, 16),
                (IpFamily::V6, Side::Egress) => Expr::LoadNetwork(24, 16),
            };
            let network = [
                Expr::LoadEtherType,
                Expr::Is(family.ether_type()),
                address,
                Expr::IsIn(set_name(&peer, family)),
            ];
            [&network[..], &transport].concat()
        };
        let networks = self.peers.get(&peer).map_or(&[][..], Vec::as_slice);
        families(networks).map(test).collect()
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
    name(format!(
        "{peer}-{}",
        if family == IpFamily::V4 { "v4" } else { "v6" }
    ))
}
