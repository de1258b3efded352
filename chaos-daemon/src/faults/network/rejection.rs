//! The rules that turn a partition's drops into TCP resets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::interfaces::InterfaceDirection;
use super::ruleset::{HookPoint, POSTROUTING_PRIORITY, PREROUTING_PRIORITY};
use super::stage::Stage;
use crate::kernel::nft::{Expr, Hook, IpFamily};
use crate::kernel::raw::TCP;

/// RST alone, and RST with ACK.
const RESET_FLAGS: [u8; 2] = [0x04, 0x14];

/// Exempts TCP at the hooks that drop, and adds hooks that reset it. A connection needs both
/// directions, so segments are reset in both: otherwise one end would only time out.
pub fn add_to(points: &mut Vec<HookPoint>, interface: &InterfaceDirection, stage: Stage) {
    for dropping in &mut *points {
        dropping
            .exemptions
            .push(vec![Expr::LoadProtocol, Expr::Is(vec![TCP])]);
    }
    let link = interface.link;
    let point = |hook, priority: i32, load_link, mut exemptions: Vec<Vec<Expr>>| {
        exemptions.push(vec![
            load_link,
            Expr::IsNot(link.index.to_ne_bytes().into()),
        ]);
        exemptions.push(vec![Expr::LoadProtocol, Expr::IsNot(vec![TCP])]);
        exemptions.extend(
            RESET_FLAGS.map(|flags| vec![Expr::LoadTransport(13, 1), Expr::Is(vec![flags])]),
        );
        HookPoint {
            hook,
            priority: priority + i32::from(stage.0),
            exemptions,
            statements: vec![Expr::Reset],
        }
    };
    // The output hook still names the link after NAT has turned a packet to a proxy in the pod.
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let stays = link.addresses.iter().chain(&loopbacks).map(addressed_to);
    points.push(point(
        Hook::Output,
        POSTROUTING_PRIORITY,
        Expr::LoadOutputLink,
        stays.collect(),
    ));
    points.push(point(
        Hook::Prerouting,
        PREROUTING_PRIORITY,
        Expr::LoadInputLink,
        Vec::new(),
    ));
}

fn addressed_to(address: &IpAddr) -> Vec<Expr> {
    let (family, octets) = match address {
        IpAddr::V4(v4) => (IpFamily::V4, v4.octets().into()),
        IpAddr::V6(v6) => (IpFamily::V6, v6.octets().into()),
    };
    let (offset, length) = family.destination_address();
    vec![
        Expr::LoadEtherType,
        Expr::Is(family.ether_type()),
        Expr::LoadNetwork(offset, length),
        Expr::Is(octets),
    ]
}
