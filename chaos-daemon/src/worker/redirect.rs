//! The nftables table that sends one port's traffic to a proxy, while its live set has elements.
//!
//! The proxies on one pod form a chain, in the order of their slots. Each marks its own packets,
//! and only later slots take those. Other NAT in the pod comes before the first proxy, and never
//! sees the packets that proxies send.
//!
//! A service mesh that the daemon has recognised is the exception. It encrypts what leaves the pod,
//! and sends it to another address and port. So the proxies take such connections before the mesh,
//! and the mesh then takes theirs.
//!
//! TCP is redirected by NAT. A proxy reaches a server in the same pod over a *mirrored* connection:
//! it connects to the client's address and port, and NAT turns that destination into the source.
//! So the server sees the true client, and no route has to be added for its replies.
//!
//! UDP is diverted with no state, by swapping each datagram's addresses. So it works in any
//! conntrack zone, and no tracked flow can outlive the rule.

use std::ffi::CStr;

use super::capture::Capture;
use super::slot::Slot;
use crate::kernel::links::LOOPBACK;
use crate::kernel::nft::conditions::{
    OPENING_FLAGS, has_tcp_flags, is_not_link, marked, stays_in_pod,
};
use crate::kernel::nft::{Chain, Expr, Family, Hook, IpFamily, LIVE_SET, Table};
use crate::kernel::raw::{TCP, UDP};

/// A chain's priority is one of these plus its slot. Connection tracking is at -200, and other
/// programs' NAT at -100.
const BEFORE_OTHER_NAT: i32 = -190;
const AFTER_OTHER_NAT: i32 = -90;

type Rule = Vec<Expr>;

/// One socket on which the proxy listens.
#[derive(Clone, Copy)]
pub struct Listener {
    pub family: IpFamily,
    pub protocol: u8,
    pub port: u16,
}

pub struct Redirect {
    pub slot: Slot,
    pub port: u16,
    pub listeners: Vec<Listener>,
    /// Whether connections to the pod are redirected, as well as those from it.
    pub inbound: bool,
    pub owned: bool,
    /// Whether rules may read connection tracking, as mirrored connections and the counter do.
    pub reads_conntrack: bool,
    pub capture: Capture,
}

/// The mark on a proxy's mirrored connections. It holds the server's port, which they do not show.
pub fn mirror_mark(slot: Slot, port: u16) -> [u8; 4] {
    let [high, low] = port.to_be_bytes();
    [0xf2, high, low, slot.0]
}

fn skip(test: Rule) -> Rule {
    [test, vec![Expr::Accept]].concat()
}

fn port_bytes(port: u16) -> Vec<u8> {
    port.to_be_bytes().into()
}

fn of_kind(listener: Listener) -> Rule {
    vec![
        Expr::LoadEtherType,
        Expr::Is(listener.family.ether_type()),
        Expr::LoadProtocol,
        Expr::Is(vec![listener.protocol]),
    ]
}

fn to_port(listener: Listener, port: u16) -> Rule {
    let has_port = vec![Expr::LoadTransport(2, 2), Expr::Is(port_bytes(port))];
    [of_kind(listener), has_port].concat()
}

/// The rules that send the first segments of this traffic to the listener. Redirecting a later
/// segment would reset its connection.
fn openings(listener: Listener, traffic: &[Expr], action: Expr) -> [Rule; 2] {
    let action = [Expr::Load(port_bytes(listener.port)), action];
    OPENING_FLAGS.map(|flags| [traffic, &has_tcp_flags(flags), &action].concat())
}

/// Sends a mirrored connection to this port at its own source address, which is the server's.
fn turn_back(family: IpFamily, port: u16) -> Rule {
    let (offset, length) = family.source_address();
    vec![
        Expr::LoadNetwork(offset, length),
        Expr::LoadPort(port),
        Expr::TranslateDestination(family),
    ]
}

impl Redirect {
    /// The table's only counter counts the datagrams that other NAT took before the proxy.
    pub fn table(&self) -> Table {
        let slot = i32::from(self.slot.0);
        let chain = |name: &CStr, hook, priority, rules: Vec<Rule>| {
            (!rules.is_empty()).then(|| Chain {
                name: name.into(),
                hook: Some((hook, priority)),
                rules,
            })
        };
        let after_proxies = BEFORE_OTHER_NAT + 1 + i32::from(Slot::LAST.0);
        let before = BEFORE_OTHER_NAT + slot;
        let after = AFTER_OTHER_NAT + slot;
        let chains = [
            chain(c"chained", Hook::NatOutput, before, self.chained()),
            chain(c"before-mesh", Hook::NatOutput, before, self.before_mesh()),
            chain(c"onward", Hook::NatOutput, after_proxies, self.onward()),
            chain(c"source", Hook::NatPostrouting, before, self.source()),
            chain(c"out", Hook::NatOutput, after, self.outgoing()),
            chain(c"in", Hook::NatPrerouting, after, self.incoming()),
            chain(c"divert", Hook::RouteOutput, after, self.divert()),
        ];
        Table {
            family: Family::Inet,
            name: self.slot.table(),
            owned: self.owned,
            sets: self.capture.sets().map(|(_, set)| set).collect(),
            chains: chains.into_iter().flatten().collect(),
        }
    }

    /// Takes the connections of earlier proxies.
    fn chained(&self) -> Vec<Rule> {
        let earlier = Slot(self.slot.0.saturating_sub(1));
        let direct = self
            .local_redirects()
            .map(|rule| [marked(Slot::FIRST.mark(), earlier.mark()), rule].concat());
        let first_mark = mirror_mark(Slot::FIRST, self.port);
        let mirrored = self.mirroring().map(|listener| {
            let from_earlier = marked(first_mark, mirror_mark(earlier, self.port));
            let turn = turn_back(listener.family, listener.port);
            [of_kind(listener), from_earlier, turn].concat()
        });
        self.guarded(direct.chain(mirrored))
    }

    /// Takes the application's connections out of the pod before a mesh does.
    fn before_mesh(&self) -> Vec<Rule> {
        let Some(is_from_mesh) = self.capture.is_from_mesh() else {
            return Vec::new();
        };
        let mirrored = marked(
            mirror_mark(Slot::FIRST, 0),
            mirror_mark(Slot::LAST, u16::MAX),
        );
        let spared = [is_from_mesh, stays_in_pod(), mirrored].map(skip);
        self.guarded(spared.into_iter().chain(self.local_redirects()))
    }

    /// Sends the proxy's own flows to the server, if no later proxy has taken them.
    fn onward(&self) -> Vec<Rule> {
        // Translating a port to itself fixes the flow's NAT, so that a service mesh does not
        // redirect the flow back to itself. A known mesh must take the flows that leave the pod.
        let scope = self
            .capture
            .is_from_mesh()
            .map(|_| stays_in_pod())
            .unwrap_or_default();
        let direct = self.listeners.iter().map(|&listener| {
            let pin = vec![
                Expr::Load(port_bytes(self.port)),
                Expr::TranslatePort(listener.family),
            ];
            let ours = marked(self.slot.mark(), self.slot.mark());
            [ours, scope.clone(), self.traffic(listener), pin].concat()
        });
        let mirrored = self.mirroring().map(|listener| {
            let turn = turn_back(listener.family, self.port);
            [self.own_mirrored(listener), turn].concat()
        });
        direct.chain(mirrored).collect()
    }

    /// Gives a mirrored connection the client's address. Its mark lets the proxy delete the flow.
    fn source(&self) -> Vec<Rule> {
        let rule = |listener: Listener| {
            let translate = vec![
                Expr::LoadMark,
                Expr::StoreFlowMark,
                Expr::LoadOriginalDestination(listener.family),
                Expr::LoadOriginalPort,
                Expr::TranslateSource(listener.family),
            ];
            [self.own_mirrored(listener), translate].concat()
        };
        self.mirroring().map(rule).collect()
    }

    fn outgoing(&self) -> Vec<Rule> {
        // What a known mesh sends out of the pod has passed the proxy already.
        let leaves = is_not_link(Expr::LoadOutputLink, LOOPBACK);
        let relayed = self
            .capture
            .is_from_mesh()
            .map(|is_from_mesh| skip([is_from_mesh, leaves].concat()));
        self.guarded(relayed.into_iter().chain(self.local_redirects()))
    }

    fn incoming(&self) -> Vec<Rule> {
        let listeners = self.of_protocol(TCP).filter(|_| self.inbound);
        self.guarded(
            listeners
                .flat_map(|listener| openings(listener, &self.traffic(listener), Expr::Redirect)),
        )
    }

    /// Hands a datagram to the listener as if it came from the server, from the client's port.
    fn divert(&self) -> Vec<Rule> {
        let swaps = self.of_protocol(UDP).map(|listener| {
            let (offset, length) = listener.family.source_address();
            let swap = vec![
                Expr::LoadNetwork(offset, 2 * length),
                Expr::StoreNetwork(offset, length, length),
                Expr::StoreNetwork(offset + length, length, 0),
                Expr::Load(port_bytes(listener.port)),
                Expr::StoreDestinationPort,
                Expr::Load(self.slot.mark().into()),
                Expr::StoreMark,
                Expr::Accept,
            ];
            [self.traffic(listener), swap].concat()
        });
        let counted = self.of_protocol(UDP).filter(|_| self.reads_conntrack);
        let counters = counted.flat_map(|listener| {
            let taken = vec![
                Expr::LoadDirection,
                Expr::Is(vec![0]),
                Expr::LoadOriginalPort,
                Expr::PortIs(self.port),
                Expr::Count,
            ];
            [
                skip(
                    [
                        of_kind(listener),
                        marked(Slot::FIRST.mark(), Slot::LAST.mark()),
                    ]
                    .concat(),
                ),
                [of_kind(listener), taken].concat(),
            ]
        });
        self.guarded(swaps.chain(counters))
    }

    /// The rules that redirect connections which start in the pod.
    fn local_redirects(&self) -> impl Iterator<Item = Rule> {
        self.of_protocol(TCP).flat_map(|listener| {
            let sets = self
                .capture
                .sets()
                .filter(move |(_, set)| set.family == listener.family);
            let to_backends = sets.map(move |(port, set)| {
                let (offset, length) = listener.family.destination_address();
                let in_set = vec![Expr::LoadNetwork(offset, length), Expr::IsIn(set.name)];
                [to_port(listener, port), in_set].concat()
            });
            to_backends
                .chain([self.traffic(listener)])
                .flat_map(move |traffic| {
                    // A connection to the pod itself keeps its address. Its source may be another
                    // host's, as behind Istio's ztunnel, and a reply to that from 127.0.0.1 would have
                    // no route.
                    let to_self = [traffic.clone(), stays_in_pod()].concat();
                    openings(listener, &to_self, Expr::TranslatePort(listener.family))
                        .into_iter()
                        .chain(openings(listener, &traffic, Expr::Redirect))
                })
        })
    }

    /// Puts the rules behind the deadline, and spares the packets of this proxy and later ones.
    fn guarded(&self, rules: impl Iterator<Item = Rule>) -> Vec<Rule> {
        let mut rules = rules.peekable();
        if rules.peek().is_none() {
            return Vec::new();
        }
        let guards = [
            skip(vec![Expr::LoadEtherType, Expr::IsNotIn(LIVE_SET.into())]),
            skip(marked(self.slot.mark(), Slot::LAST.mark())),
        ];
        guards.into_iter().chain(rules).collect()
    }

    fn of_protocol(&self, protocol: u8) -> impl Iterator<Item = Listener> {
        let listeners = self.listeners.iter().copied();
        listeners.filter(move |listener| listener.protocol == protocol)
    }

    fn mirroring(&self) -> impl Iterator<Item = Listener> {
        self.of_protocol(TCP).filter(|_| self.reads_conntrack)
    }

    fn own_mirrored(&self, listener: Listener) -> Rule {
        let mark = mirror_mark(self.slot, self.port);
        [of_kind(listener), marked(mark, mark)].concat()
    }

    fn traffic(&self, listener: Listener) -> Rule {
        to_port(listener, self.port)
    }
}
