//! Applies a fault to TCP between the application and Istio's ztunnel.
//!
//! On the interface, ztunnel's traffic is all for port 15008 of a backend, so a rule for a port or
//! a Service cannot match there. The application's own segments still show both.
//!
//! - What the application sends is taken at the output hook, before the mesh's NAT. It travels
//!   untracked to the interface, and from there to the shaper. So its next hop must answer ARP, as
//!   a gateway does.
//! - What ztunnel sends to the application is taken on the loopback link, after that NAT.
//!
//! The shaper sends each segment again through a raw socket, marked with its stage.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use faultline_proto::Rule;
use faultline_proto::rule::Peer;
use ipnet::IpNet;

use super::hooks::{self, Action, EARLY_PRIORITY, HookPoint, LATE_PRIORITY};
use super::interfaces::InterfaceDirection;
use super::peers::Peers;
use super::rejection;
use super::ruleset::{Plan, set_name};
use super::stage::Stage;
use crate::faults::pod_network::AMBIENT_PROBES;
use crate::kernel::links::{LOOPBACK, Link};
use crate::kernel::nft::conditions::{
    OPENING_FLAGS, has_tcp_flags, is_not_link, is_not_tcp, is_tcp, marked, stays_in_pod,
};
use crate::kernel::nft::{Chain, Expr, Hook, IpFamily};
use crate::kernel::raw::TCP;
use crate::kernel::tc::filters::Direction;

const OWN: &str = "own";
const PROBES: &str = "probes";
/// The marks of later stages, of taken segments and of the daemon's proxies all lie below this.
const LAST_OWN_MARK: [u8; 4] = [0xf2, 0xff, 0xff, 0xff];

/// Whether the rule needs a port that a mesh may hide. The kubelet's probes bypass the mesh.
pub fn is_hidden(rule: &Rule) -> bool {
    rule.protocol == u32::from(TCP) && !matches!(rule.peer, Some(Peer::Node(_)))
}

/// Adds the address sets that the hooks here refer to.
pub fn add_peers(peers: &mut Peers, links: &[Link]) {
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let addresses = links
        .iter()
        .flat_map(|link| &link.addresses)
        .chain(&loopbacks);
    peers.insert(OWN.into(), addresses.copied().map(IpNet::from).collect());
    peers.insert(PROBES.into(), AMBIENT_PROBES.map(IpNet::from).into());
}

fn source_test(set: &str, test: fn(std::ffi::CString) -> Expr) -> [Vec<Expr>; 2] {
    IpFamily::BOTH.map(|family| {
        let (offset, length) = family.source_address();
        vec![
            Expr::LoadEtherType,
            Expr::Is(family.ether_type()),
            Expr::LoadNetwork(offset, length),
            test(set_name(set, family)),
        ]
    })
}

/// The packets that the interface must then spare, or they would be hit twice.
pub fn covered(direction: Direction) -> Vec<Vec<Expr>> {
    match direction {
        Direction::Egress => vec![is_tcp()],
        Direction::Ingress => source_test(PROBES, Expr::IsNotIn)
            .map(|is_no_probe| [is_tcp(), is_no_probe].concat())
            .into(),
    }
}

/// Adds the chains for one interface's rules. `mesh_mark` is on ztunnel's own sockets.
pub fn add(
    plan: &mut Plan,
    interface: &InterfaceDirection,
    action: Action,
    stage: Stage,
    mesh_mark: u32,
) {
    let link = interface.link;
    let early = EARLY_PRIORITY + i32::from(stage.0);
    let mesh_mark = mesh_mark.to_ne_bytes();
    let not_from_application = [
        marked(mesh_mark, mesh_mark),
        marked(stage.mark(), LAST_OWN_MARK),
    ];
    let not_from_ztunnel = source_test(OWN, Expr::IsIn);

    if action == Action::Reject {
        // The reset finds its way to ztunnel only once the mesh's rules have seen the connection.
        let late = LATE_PRIORITY + i32::from(stage.0);
        for point in [
            rejection::reset_at(Direction::Egress, early, link.index).except(not_from_application),
            rejection::reset_at(Direction::Ingress, late, LOOPBACK).except(not_from_ztunnel),
        ] {
            plan.add(interface, action, point);
        }
    } else if interface.direction == Direction::Egress {
        let take = [vec![Expr::NoTrack], hooks::set_mark(stage.taken_mark())].concat();
        let point = HookPoint::new(Hook::Output, early, Direction::Egress, take)
            .except([is_not_tcp(), is_not_link(Expr::LoadOutputLink, link.index)])
            .except(not_from_application);
        plan.add(interface, action, point);
        let is_taken = marked(stage.taken_mark(), stage.taken_mark());
        plan.add_chain(Chain {
            name: c"taken".into(),
            hook: Some((Hook::Egress(link.name.clone()), 0)),
            rules: vec![[is_taken, action.at_egress()].concat()],
        });
    } else {
        // The mesh routes the application's replies by the mark on ztunnel's SYN, which a shaper
        // would lose.
        let openings = OPENING_FLAGS.map(has_tcp_flags).into_iter();
        let point = hooks::egress(c"lo", Direction::Ingress, action, stage)
            .except([is_not_tcp()])
            .except(not_from_ztunnel)
            .except(openings.filter(|_| matches!(action, Action::Shape(_))));
        plan.add(interface, action, point);
        // These segments have been through NAT already, and would not be recognised.
        let is_back = [marked(stage.mark(), stage.mark()), stays_in_pod()];
        plan.add_chain(Chain {
            name: c"resent".into(),
            hook: Some((Hook::Output, early)),
            rules: vec![[is_back.concat(), vec![Expr::NoTrack]].concat()],
        });
    }
}
