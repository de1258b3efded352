//! Whatever a client and a server observe without a DNS or HTTP fault, they observe with it, unless
//! a rule matched. Each test plays the same seeded exchanges both ways, and compares both ends.

mod dns;
mod http1;
mod http2;
mod script;

use std::net::TcpStream;
use std::time::Duration;

use fastrand::Rng;
use faultline_proto::HttpFault;
use faultline_proto::definition::Effect;

use self::script::Step;
use crate::rig::proxy::{bad_name, peer, teapot};
use crate::rig::{Pod, Rig};

/// The slower emulated machine plays fewer.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("PACKETS_PER_SECOND").map_or(156, |_| 13)
}

fn assert_unchanged(rig: &Rig, faults: &[(&Pod, Vec<Effect>)], play: impl Fn(u64) -> Vec<String>) {
    let direct: Vec<_> = seeds().map(&play).collect();
    for (placement, (pod, effects)) in faults.iter().enumerate() {
        rig.inject_effects(pod, effects);
        for (seed, direct) in seeds().zip(&direct) {
            assert!(!direct.concat().contains("WouldBlock"), "{direct:#?}");
            let proxied = play(seed);
            assert!(
                proxied == *direct,
                "seed {seed}, placement {placement}: {proxied:#?}, not {direct:#?}"
            );
        }
        for report in rig.inject_effects(pod, &[]) {
            assert_eq!(report.counts.unwrap().matched_packets, 0);
        }
    }
}

fn assert_connections_unchanged(
    rig: &Rig,
    port: u16,
    faults: &[(&Pod, Vec<Effect>)],
    script: fn(u64, &mut Rng) -> Vec<Step>,
) {
    let listener = rig.peer.listen(port);
    assert_unchanged(rig, faults, |seed| {
        let mut random = Rng::with_seed(seed);
        let server = peer(random.usize(..2), port);
        let steps = script(seed, &mut random);
        script::play(&rig.pod, &listener, server, &steps, &mut random)
    });
}

/// A fault in the client's pod, one in the server's, and two in the server's of which one has to
/// read each response before it knows that it does not match.
fn http_faults(rig: &Rig) -> [(&Pod, Vec<Effect>); 3] {
    let on_request = Effect::Http(teapot("/hit"));
    let mut on_response = HttpFault {
        on_response: true,
        abort: true,
        respond: None,
        ..teapot("*")
    };
    on_response.when.as_mut().unwrap().code = 599;
    [
        (&rig.pod, vec![on_request.clone()]),
        (&rig.peer, vec![on_request.clone()]),
        (&rig.peer, vec![Effect::Http(on_response), on_request]),
    ]
}

#[test]
fn http1_that_no_rule_matches_is_unchanged() {
    let rig = Rig::new();
    assert_connections_unchanged(&rig, 80, &http_faults(&rig), http1::script);
}

#[test]
fn http2_that_no_rule_matches_is_unchanged() {
    let rig = Rig::new();
    assert_connections_unchanged(&rig, 80, &http_faults(&rig), http2::script);
}

#[test]
fn dns_that_no_rule_matches_is_unchanged() {
    let rig = Rig::new();
    // Otherwise the kernel would refuse only one query a second.
    for setting in ["ipv4/icmp_ratemask", "ipv6/icmp/ratelimit"] {
        rig.peer
            .inside(|| std::fs::write(format!("/proc/sys/net/{setting}"), "0").unwrap());
    }
    let faults = [1, 2].map(|count| (&rig.pod, vec![bad_name(); count]));
    assert_connections_unchanged(&rig, 53, &faults, dns::tcp_script);
    assert_unchanged(&rig, &faults, |seed| dns::play_udp(&rig, seed));
}

#[test]
fn a_closed_port_refuses_and_a_silent_one_does_not_answer() {
    let rig = Rig::new();
    let attempts = |expected| {
        for (pod, effects) in http_faults(&rig) {
            rig.inject_effects(pod, &effects);
            for family in [0, 1] {
                let connect =
                    || TcpStream::connect_timeout(&peer(family, 80), Duration::from_millis(500));
                assert_eq!(rig.pod.inside(connect).unwrap_err().kind(), expected);
            }
        }
    };
    attempts(std::io::ErrorKind::ConnectionRefused);
    rig.peer.run("nft add table inet wall { chain in { type filter hook input priority 0 ; tcp dport 80 drop ; } ; }");
    attempts(std::io::ErrorKind::TimedOut);
}
