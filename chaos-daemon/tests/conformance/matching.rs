//! A fault hits the packets that its rules name, once, whatever other faults do.

use std::net::Ipv6Addr;
use std::thread;
use std::time::Duration;

use faultline_probe::Stream;
use faultline_proto::rule::Peer;
use faultline_proto::{NetworkFault, PortRange, Rule};
use ipnet::IpNet;

use crate::rig::*;

pub fn with_peers(rig: &mut Rig, networks: &[&str]) -> Rule {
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
    for direction in DIRECTIONS {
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
    for direction in DIRECTIONS {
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
    for direction in DIRECTIONS {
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
    for direction in DIRECTIONS {
        let mut faults = [
            Some(on(direction, vec![only_v4.clone()], delay(20))),
            Some(on_all(direction, delay(30))),
            Some(on_all(direction, delay(40))),
        ];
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
    for direction in DIRECTIONS {
        rig.inject_all(
            &[loss(0.2), delay(30), loss(0.25)]
                .map(|impairment| Some(on_all(direction, impairment))),
        );
        let lost = rig.send(PEER[0], burst(3800)).loss();
        assert!((lost - 0.4).abs() < 0.04, "{direction:?}: lost {lost}");
        let (out, back) = steal::measure(
            || rig.ping(PEER[1]).network_delays_ms(),
            |(out, back)| out + back - 30.0 >= TOLERANCE_MS,
        );
        assert!(
            (out + back - 30.0).abs() < TOLERANCE_MS,
            "{direction:?}: took {out} + {back} ms"
        );
        rig.inject_all(&[]);
    }
}

#[test]
fn one_fault_shapes_both_ways() {
    let rig = Rig::new();
    rig.inject(NetworkFault {
        ingress: vec![Rule::default()],
        ..on_all(Direction::Out, delay(30))
    });
    for peer in PEER {
        rig.assert_delays(peer, 30, 30);
    }
}

#[test]
fn a_port_is_found_in_a_first_fragment_only() {
    let rig = Rig::new();
    let rule = Rule {
        protocol: 17,
        peer_ports: Some(PortRange {
            first: 9000,
            last: 9000,
        }),
        ..Rule::default()
    };
    rig.inject(on(Direction::Out, vec![rule], loss(1.0)));
    let [named, other] = [9000, 9001].map(|port| rig.peer.bind_udp(&format!("[::]:{port}")));
    // Each pair of bytes reads as the named port, so a later fragment must not pass for a header.
    let payload = 9000_u16.to_be_bytes().repeat(2000);
    for family in 0..2 {
        let sender = rig.pod.bind_udp("[::]:0");
        for port in [9000, 9001] {
            sender.send_to(&payload, proxy::peer(family, port)).unwrap();
        }
        assert_eq!(other.recv(&mut [0; 4096]).unwrap(), payload.len());
    }
    named.set_nonblocking(true).unwrap();
    assert!(named.recv(&mut [0; 4096]).is_err());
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

#[test]
fn each_direction_tells_whether_it_has_matched() {
    let mut rig = Rig::new();
    let [peer, nobody] =
        ["10.9.0.2/32", "192.0.2.1/32"].map(|network| with_peers(&mut rig, &[network]));
    for (outgoing, incoming) in [(true, false), (false, true)] {
        let rules = |matches| vec![if matches { &peer } else { &nobody }.clone()];
        rig.inject(NetworkFault {
            ingress: rules(incoming),
            ..on(Direction::Out, rules(outgoing), delay(1))
        });
        rig.ping(PEER[0]);
        let counts = rig.try_inject(&[])[0].counts.unwrap();
        assert_eq!(
            (counts.has_matched_outgoing, counts.has_matched_incoming),
            (outgoing, incoming)
        );
    }
}

#[test]
fn a_pods_own_tc_filter_hides_nothing_or_is_named() {
    let rig = Rig::new();
    rig.pod.run("tc qdisc add dev ens5 clsact");
    let uses_filters = lacks("netdev-tables") || lacks("egress-hook");
    for (priority, words) in [(1, "skip the fault"), (3, "at priority 3"), (40, "")] {
        let filter = format!("dev ens5 egress prio {priority}");
        rig.pod.run(&format!(
            "tc filter add {filter} protocol ip u32 match ip dst 10.9.0.2/32 classid 1:1"
        ));
        let message = rig
            .try_inject(&[Some(on_all(Direction::Out, loss(1.0)))])
            .remove(0)
            .message;
        if uses_filters && !words.is_empty() {
            assert!(message.contains(words), "{message}");
        } else {
            assert_eq!((&*message, rig.ping(PEER[0]).replies.len()), ("", 0));
        }
        rig.inject_all(&[]);
        rig.pod.run(&format!("tc filter del {filter}"));
    }
}
