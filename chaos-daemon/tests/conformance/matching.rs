//! A fault hits the packets that its rules name, once, whatever other faults do.

use std::net::Ipv6Addr;
use std::thread;
use std::time::Duration;

use faultline_probe::Stream;
use faultline_proto::fault_report::State;
use faultline_proto::rule::Peer;
use faultline_proto::{NetworkFault, PortRange, Rule};
use ipnet::IpNet;

use crate::rig::*;

fn with_peers(rig: &mut Rig, networks: &[&str]) -> Rule {
    let set = rig
        .daemon
        .add_set(networks.iter().map(|network| network.parse().unwrap()));
    Rule {
        peer: Some(Peer::AddressSet(set)),
        ..Rule::default()
    }
}

#[test]
fn only_the_peers_named_are_hit_among_thousands() {
    let mut rig = Rig::new();
    let many = (0..10_000).map(|n| {
        IpNet::from(std::net::IpAddr::from(Ipv6Addr::new(
            0xfd77,
            0,
            0,
            0,
            0,
            0,
            0,
            2 * n,
        )))
    });
    let ours = ["10.9.0.2/32", "10.9.0.0/31", "10.9.0.4/30", "fd09::2/128"]
        .map(|network| network.parse().unwrap());
    let rule = Rule {
        peer: Some(Peer::AddressSet(rig.daemon.add_set(many.chain(ours)))),
        ..Rule::default()
    };
    for direction in [Direction::Out, Direction::In] {
        rig.inject(on(direction, vec![rule.clone()], loss(1.0)));
        for (peer, bystander) in std::iter::zip(PEER, BYSTANDER) {
            // Replies come from the peer's first address unless the route says otherwise.
            let source = |address: &str| address.parse::<std::net::SocketAddr>().unwrap().ip();
            let reply_from = |address| {
                rig.peer.run(&format!(
                    "ip route replace {} dev ens5 src {}",
                    source(&peer.replace("2]", "1]").replace(".2:", ".1:")),
                    source(address)
                ))
            };
            reply_from(peer);
            assert!(rig.ping(peer).replies.is_empty(), "{direction:?} {peer}");
            reply_from(bystander);
            rig.assert_delays(bystander, 0, 0);
        }
    }
}

#[test]
fn ports_protocols_and_exceptions_narrow_a_fault() {
    let rig = Rig::new();
    let port = |protocol, first, last| Rule {
        protocol,
        peer_ports: Some(PortRange { first, last }),
        ..Rule::default()
    };
    for direction in [Direction::Out, Direction::In] {
        for rules in [
            vec![port(17, 6990, 7000), port(6, 7001, 7001)],
            vec![
                Rule {
                    spare: true,
                    ..port(17, 7001, 7001)
                },
                Rule::default(),
            ],
        ] {
            rig.inject(on(direction, rules, loss(1.0)));
            for peer in PEER {
                assert!(rig.ping(peer).replies.is_empty(), "{direction:?} {peer}");
                rig.assert_delays(&peer.replace("7000", "7001"), 0, 0);
            }
        }
    }
}

#[test]
fn a_fault_covers_every_interface_unless_it_names_one() {
    let rig = Rig::new();
    rig.pod.join(&rig.peer, "net1", 8);
    // This MTU is above what a TAP accepts, as on some desktop clusters.
    rig.pod.run("ip link set net1 mtu 65535");
    for direction in shaped_directions() {
        for (device, first, second) in [("net1", 0, 30), ("", 30, 30), ("ens5", 30, 0)] {
            rig.inject(on(
                direction,
                vec![Rule {
                    device: device.into(),
                    ..Rule::default()
                }],
                delay(30),
            ));
            rig.assert_delay(PEER[0], direction, first);
            rig.assert_delay("10.8.0.2:7000", direction, second);
        }
    }
}

#[test]
fn delays_add_on_overlapping_peers_and_end_in_any_order() {
    let mut rig = Rig::new();
    let only_v4 = with_peers(&mut rig, &["10.9.0.0/24"]);
    for direction in shaped_directions() {
        let mut faults = [
            Some(on(direction, vec![only_v4.clone()], delay(20))),
            Some(on_all(direction, delay(30))),
            Some(on_all(direction, delay(40))),
        ];
        if lacks("netdev-tables") {
            let reports = rig.try_inject(&faults);
            assert_eq!(
                (reports[0].state(), reports[1].state()),
                (State::Held, State::Failed)
            );
            assert!(reports[1].message.starts_with(
                "cannot add to another experiment's shaping: the kernel lacks netdev tables"
            ));
            continue;
        }
        for (ended, v4, v6) in [
            (None, 90, 70),
            (Some(1), 60, 40),
            (Some(0), 40, 40),
            (Some(2), 0, 0),
        ] {
            ended.and_then(|index: usize| faults[index].take());
            rig.inject_all(&faults);
            rig.assert_delay(PEER[0], direction, v4);
            rig.assert_delay(PEER[1], direction, v6);
        }
    }
}

#[test]
fn losses_compound_and_apply_once_on_either_side_of_a_delay() {
    let rig = Rig::new();
    for direction in shaped_directions() {
        rig.inject_all(
            &[loss(0.2), delay(30), loss(0.25)]
                .map(|impairment| Some(on_all(direction, impairment))),
        );
        let lost = rig.send(PEER[0], burst(3800)).loss();
        assert!((lost - 0.4).abs() < 0.04, "{direction:?}: lost {lost}");
        let (out, back) = rig.ping(PEER[1]).delays_ms();
        assert!(
            (out + back - 30.0).abs() < 5.0,
            "{direction:?}: took {out} + {back} ms"
        );
        rig.inject_all(&[]);
    }
}

#[test]
fn one_fault_shapes_both_ways_or_says_what_the_kernel_lacks() {
    let rig = Rig::new();
    let before = rig.pod.state();
    let reports = rig.try_inject(&[Some(NetworkFault {
        ingress: vec![Rule::default()],
        ..on_all(Direction::Out, delay(30))
    })]);
    if lacks("netdev-tables") {
        assert!(
            reports[0]
                .message
                .starts_with("cannot shape incoming packets: the kernel lacks netdev tables"),
            "{reports:?}"
        );
        assert_eq!(rig.pod.state(), before, "part of it was applied");
    } else {
        for peer in PEER {
            rig.assert_delays(peer, 30, 30);
        }
    }
}

#[test]
fn edits_and_renewals_let_no_packet_by() {
    let mut rig = Rig::new();
    let peers = [
        with_peers(&mut rig, &["10.9.0.2/32"]),
        with_peers(&mut rig, &["10.9.0.0/24"]),
    ];
    rig.inject(on(Direction::Out, vec![peers[0].clone()], delay(50)));
    let echoes = thread::scope(|scope| {
        let sender = scope.spawn(|| rig.send(PEER[0], Stream::of(1000, 500)));
        for edit in (0..2).cycle().take_while(|_| !sender.is_finished()) {
            thread::sleep(Duration::from_millis(200));
            rig.inject(on(
                Direction::Out,
                vec![peers[edit].clone()],
                delay([150, 50][edit]),
            ));
        }
        sender.join().unwrap()
    });
    assert_eq!(echoes.replies.len(), 1000);
    assert!(
        echoes.replies.iter().all(|echo| echo.out_ms >= 50.0)
            && echoes.replies.iter().any(|echo| echo.out_ms >= 150.0)
    );
    // The packets that pass while the rules are being replaced are hit but not counted.
    let matched = rig.try_inject(&[])[0].counts.unwrap().matched_packets;
    assert!((800..=1000).contains(&matched), "{matched}");
}

#[test]
fn the_count_is_of_the_packets_matched() {
    let mut rig = Rig::new();
    let rule = with_peers(&mut rig, &["10.9.0.2/32"]);
    for impairment in [loss(0.5), delay(10)] {
        rig.inject(on(Direction::Out, vec![rule.clone()], impairment));
        let sent = [PEER[0], BYSTANDER[0]].map(|to| rig.ping(to).sent);
        assert_eq!(
            rig.try_inject(&[])[0].counts.unwrap().matched_packets,
            u64::from(sent[0])
        );
    }
}
