//! Faults on a port or a Service, where a mesh or socket-level load balancing keeps that port and
//! address off the pod's interface.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use faultline_probe::ebpf;
use faultline_probe::mesh::{Mesh, Mode};
use faultline_probe::survey::{self, Outcome, Route, WEB_PORTS};
use faultline_proto::definition::Effect;
use faultline_proto::rule::Peer;
use faultline_proto::{Backends, HttpFault, NetworkFault, PortRange, Rule};
use nix::sys::signal::Signal;

use crate::rig::proxy::*;
use crate::rig::*;

const SERVICE: [&str; 2] = ["10.96.0.9:80", "[fd96::9]:80"];
const DELAY_MS: u64 = 100;

fn service(family: usize) -> SocketAddr {
    SERVICE[family].parse().unwrap()
}

/// Returns a rig whose pods are both in the mesh, with a Service for the second's first web port.
fn meshed(mode: Mode) -> Rig {
    let rig = Rig::new();
    rig.peer.inside(|| survey::serve("peer")).unwrap();
    for family in 0..2 {
        rig.pod.run(&format!(
            "ip route add default via {}",
            peer(family, 0).ip()
        ));
    }
    for pod in [&rig.pod, &rig.peer] {
        let mut routes = HashMap::new();
        for family in 0..2 {
            let [first, second] = WEB_PORTS.map(|port| peer(family, port));
            routes.extend(
                [(service(family), first), (first, first), (second, second)]
                    .map(|(from, to)| (from, vec![to])),
            );
        }
        pod.inside(|| {
            Mesh {
                mode,
                routes,
                dns_server: None,
            }
            .start()
        })
        .unwrap();
    }
    rig
}

/// Describes what becomes of a request to each address: its status and how often it was delayed.
fn outcomes(rig: &Rig, addresses: &[SocketAddr]) -> String {
    let routes: Vec<Route> = addresses.iter().copied().map(Route::Http).collect();
    let describe = |outcome: &Outcome| match outcome {
        Outcome::Answered { text, ms } => {
            let delays = Duration::from_secs_f64(ms / 1000.0).as_millis() / u128::from(DELAY_MS);
            format!("{}+{delays}", &text[..3])
        }
        other => format!("{other:?}"),
    };
    let outcomes = rig.pod.inside(|| survey::run(&routes));
    outcomes.iter().map(describe).collect::<Vec<_>>().join(" ")
}

/// Asserts the outcomes through the Service, at its backend, and at the backend's other port.
#[track_caller]
fn assert_outcomes(rig: &Rig, expected: &str) {
    let addresses = [0, 1].map(|family| {
        [
            service(family),
            peer(family, WEB_PORTS[0]),
            peer(family, WEB_PORTS[1]),
        ]
    });
    assert_eq!(
        outcomes(rig, addresses.as_flattened()),
        format!("{expected} {expected}")
    );
}

fn tcp(local: Option<u16>, remote: Option<u16>) -> Rule {
    let range = |port: u16| PortRange {
        first: port.into(),
        last: port.into(),
    };
    Rule {
        protocol: 6,
        local_ports: local.map(range),
        peer_ports: remote.map(range),
        ..Rule::default()
    }
}

fn shaped(direction: Direction, rule: &Rule) -> Effect {
    Effect::Network(on(direction, vec![rule.clone()], delay(DELAY_MS)))
}

#[test]
fn under_ambient_a_port_is_hit_at_either_end_or_the_kernel_is_named() {
    let rig = meshed(Mode::Ambient);
    let on_client = (&rig.pod, tcp(None, Some(80)), "1 0");
    if lacks("owned-tables") {
        let report = rig
            .inject_effects(&rig.pod, &[shaped(Direction::Out, &on_client.1)])
            .remove(0);
        assert!(
            report
                .message
                .contains("ambient mode: the kernel lacks owned"),
            "{report:?}"
        );
        return assert_outcomes(&rig, "204+0 204+0 204+0");
    }
    let on_server = (&rig.peer, tcp(Some(WEB_PORTS[0]), None), "1 1");
    for (pod, rule, pattern) in [on_client, on_server] {
        let before = pod.state();
        let expect = |hit: &str| {
            let hits = pattern
                .split(' ')
                .map(|is_hit| if is_hit == "1" { hit } else { "204+0" });
            assert_outcomes(&rig, &hits.chain(["204+0"]).collect::<Vec<_>>().join(" "));
        };
        for direction in DIRECTIONS {
            rig.inject_effects(pod, &[shaped(direction, &rule), shaped(direction, &rule)]);
            expect("204+2");
            rig.inject_effects(pod, &[]);
        }
        for (direction, reject, hit) in [
            (Direction::Out, false, "Silent"),
            (Direction::In, false, "Silent"),
            (Direction::Out, true, "Failed"),
        ] {
            let cut = NetworkFault {
                reject,
                ..on(direction, vec![rule.clone()], loss(1.0))
            };
            rig.inject_effects(pod, &[Effect::Network(cut)]);
            expect(hit);
            rig.inject_effects(pod, &[]);
        }
        expect("204+0");
        assert_eq!(pod.state(), before);
    }
}

#[test]
fn under_ambient_a_delayed_transfer_is_whole_and_a_killed_daemon_leaves_no_fault() {
    let mut rig = meshed(Mode::Ambient);
    // The second rule would match the same bytes again on the interface.
    let rules = vec![tcp(None, Some(80)), Rule::default()];
    let both = NetworkFault {
        ingress: rules.clone(),
        ..on(Direction::Out, rules, delay(DELAY_MS))
    };
    rig.inject(both);
    assert_outcomes(&rig, "204+2 204+2 204+2");
    let transfer = || faultline_probe::transfer(peer(0, 7000), Duration::from_millis(500));
    assert!(rig.pod.inside(transfer).unwrap().intact);
    rig.daemon.end(Signal::SIGKILL);
    if lacks("owned-tables") {
        rig.daemon = Daemon::start(&[]);
    }
    assert_outcomes(&rig, "204+0 204+0 204+0");
}

#[test]
fn in_a_mesh_http_is_hit_on_a_client_by_the_services_port_and_on_a_server() {
    for mode in [Mode::Sidecar, Mode::Ambient] {
        let rig = meshed(mode);
        let on_port = |port: u16, path| {
            Effect::Http(HttpFault {
                port: port.into(),
                ..teapot(path)
            })
        };
        for (pod, port, expected) in [
            (&rig.pod, 80, "418+0 204+0 204+0"),
            (&rig.peer, WEB_PORTS[0], "418+0 418+0 204+0"),
        ] {
            rig.inject_effects(pod, &[on_port(port, "/other"), on_port(port, "/other")]);
            assert_outcomes(&rig, "204+0 204+0 204+0");
            rig.inject_effects(pod, &[on_port(port, "/other"), on_port(port, "/")]);
            assert_outcomes(&rig, expected);
            rig.inject_effects(pod, &[]);
        }
    }
}

#[test]
fn a_services_backends_are_hit_only_where_the_pod_dials_them_in_its_place() {
    for plane in ["plain", "sidecar", "socket"] {
        let mut rig = if plane == "sidecar" {
            meshed(Mode::Sidecar)
        } else {
            Rig::new()
        };
        if plane != "sidecar" {
            rig.peer.inside(|| survey::serve("peer")).unwrap();
        }
        let backend = peer(0, WEB_PORTS[0]);
        // The test's own sockets are in another cgroup, so it dials the backend itself.
        let services = HashMap::from([(service(0), vec![backend])]);
        let _balancer = (plane == "socket")
            .then(|| ebpf::balance_at_socket(rig.pod.cgroup.parent().unwrap(), &services).unwrap());
        let address_set = rig.daemon.add_set([backend.ip().into()]);
        let behind = Rule {
            peer: Some(Peer::AddressSet(address_set)),
            is_behind_service: true,
            ..tcp(None, Some(backend.port()))
        };
        let routes = [backend, peer(0, WEB_PORTS[1])];

        rig.inject(on(
            Direction::Out,
            vec![tcp(None, Some(80)), behind],
            delay(DELAY_MS),
        ));
        let delays = u8::from(plane != "plain");
        assert_eq!(
            outcomes(&rig, &routes),
            format!("204+{delays} 204+0"),
            "{plane}"
        );
        rig.inject_all(&[]);

        let service_backends = vec![Backends {
            address_set,
            port: backend.port().into(),
        }];
        rig.inject_effects(
            &rig.pod,
            &[Effect::Http(HttpFault {
                service_backends,
                ..teapot("/")
            })],
        );
        let status = if plane == "socket" { 418 } else { 204 };
        assert_eq!(
            outcomes(&rig, &routes),
            format!("{status}+0 204+0"),
            "{plane}"
        );
    }
}
