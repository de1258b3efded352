//! A partition that rejects: what TCP and UDP get, at both ends.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use faultline_proto::rule::Peer;
use faultline_proto::{NetworkFault, Rule};

use crate::rig::proxy::{patient, peer};
use crate::rig::*;

fn assert_reset(mut end: &TcpStream) {
    let error = end.write_all(b"x").and_then(|()| end.read_exact(&mut [0]));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn tcp_is_reset_at_both_ends_and_udp_is_dropped() {
    let mut rig = Rig::new();
    let named = ["10.9.0.2/32", "fd09::2/128"].map(|network| network.parse().unwrap());
    let rules = vec![Rule {
        peer: Some(Peer::AddressSet(rig.daemon.add_set(named))),
        ..Rule::default()
    }];
    let before = rig.pod.state();
    let listener = rig.peer.listen(80);
    for directions in [[true, false], [false, true], [true, true]] {
        let open = [0, 1].map(|family| {
            let client = rig.pod.connect(peer(family, 80)).unwrap();
            [client, patient(listener.accept().unwrap().0)]
        });
        let [egress, ingress] =
            directions.map(|is_hit| if is_hit { rules.clone() } else { Vec::new() });
        rig.inject(NetworkFault {
            egress,
            ingress,
            impairment: Some(loss(1.0)),
            reject: true,
        });
        open.iter().flatten().for_each(assert_reset);
        for family in [0, 1] {
            let error = rig.pod.connect(peer(family, 80)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
            rig.pod.connect(BYSTANDER[family].parse().unwrap()).unwrap();
        }
        assert!(rig.ping(PEER[0]).replies.is_empty());
        rig.inject_all(&[]);
        assert_eq!(rig.pod.state(), before);
    }
}
