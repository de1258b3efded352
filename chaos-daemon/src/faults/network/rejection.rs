//! The rules that turn a partition's drops into TCP resets.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::hooks::{EARLY_PRIORITY, HookPoint, LATE_PRIORITY};
use super::stage::Stage;
use crate::kernel::links::Link;
use crate::kernel::nft::conditions::{has_tcp_flags, is_not_link, is_not_tcp};
use crate::kernel::nft::{Expr, Hook, IpFamily};
use crate::kernel::tc::filters::Direction;

/// RST alone, and RST with ACK.
const RESET_FLAGS: [u8; 2] = [0x04, 0x14];

/// A hook that resets the TCP segments which leave or arrive by this link.
pub fn reset_at(direction: Direction, priority: i32, link: i32) -> HookPoint {
    let (hook, load_link) = match direction {
        Direction::Egress => (Hook::Output, Expr::LoadOutputLink),
        Direction::Ingress => (Hook::Prerouting, Expr::LoadInputLink),
    };
    HookPoint::new(hook, priority, direction, vec![Expr::Reset])
        .except([is_not_link(load_link, link), is_not_tcp()])
        .except(RESET_FLAGS.map(has_tcp_flags))
}

/// A connection needs both directions, so segments are reset in both: otherwise one end would only
/// time out.
pub fn on_interface(link: &Link, stage: Stage) -> [HookPoint; 2] {
    let stage = i32::from(stage.0);
    // The output hook still names the link after NAT has turned a packet to a proxy in the pod.
    let loopbacks: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    let stays = link.addresses.iter().chain(&loopbacks).map(addressed_to);
    [
        reset_at(Direction::Egress, LATE_PRIORITY + stage, link.index).except(stays),
        reset_at(Direction::Ingress, EARLY_PRIORITY + stage, link.index),
    ]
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
