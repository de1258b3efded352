//! A fault with far more rules than usual.
//!
//! The kernel holds a core for up to 200 ms at a time while it checks them, so these tests must not
//! run beside one that measures a delay.

use faultline_proto::{PortRange, Rule};

use crate::matching::with_peers;
use crate::rig::*;

#[test]
fn the_first_and_the_last_of_thousands_of_rules_both_match() {
    let mut rig = Rig::new();
    let to_peer = with_peers(&mut rig, &["10.9.0.2/32", "fd09::2/128"]);
    let rule = |port| Rule {
        protocol: 17,
        peer_ports: Some(PortRange {
            first: port,
            last: port,
        }),
        ..to_peer.clone()
    };
    let ports = [7000].into_iter().chain(1..1000).chain([7001]);
    rig.inject(on(Direction::Out, ports.map(rule).collect(), loss(1.0)));
    for (peer, bystander) in std::iter::zip(PEER, BYSTANDER) {
        assert!(rig.ping(peer).replies.is_empty());
        assert!(rig.ping(&peer.replace("7000", "7001")).replies.is_empty());
        assert!(!rig.ping(bystander).replies.is_empty());
    }
}
