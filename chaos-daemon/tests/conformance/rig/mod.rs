//! Two pods joined by a veth pair, and a daemon that is asked for faults on the first.

mod daemon;
mod pod;
pub mod proxy;
pub mod steal;
pub mod subject;

use std::env;
use std::net::SocketAddr;
use std::time::Duration;

use faultline_probe::{Echoes, Stream};
use faultline_proto::definition::Effect;
use faultline_proto::fault_report::State;
use faultline_proto::{
    Chance, Definition, Delay, Fault, FaultReport, Impairment, NetworkFault, Rule,
};

pub use self::daemon::{Client, Daemon};
pub use self::pod::Pod;

/// The second pod's IPv4 and IPv6 addresses.
pub const PEER: [&str; 2] = ["10.9.0.2:7000", "[fd09::2]:7000"];
/// Two more addresses of the second pod, for traffic that a fault does not name.
pub const BYSTANDER: [&str; 2] = ["10.9.0.3:7000", "[fd09::3]:7000"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Out,
    In,
}

/// Whether the daemon was told to do without this kernel feature.
pub fn lacks(feature: &str) -> bool {
    env::var("WITHOUT")
        .unwrap_or_default()
        .split(',')
        .any(|lacking| lacking == feature)
}

/// How far a median delay may be from the one asked for.
pub const TOLERANCE_MS: f64 = 5.0;

pub const DIRECTIONS: [Direction; 2] = [Direction::Out, Direction::In];

/// A stream that is as fast as this machine can echo without losing packets.
pub fn burst(count: u32) -> Stream {
    let per_second = env::var("PACKETS_PER_SECOND").map_or(10_000, |rate| rate.parse().unwrap());
    Stream {
        patience: Duration::from_millis(400),
        ..Stream::of(count, per_second)
    }
}

pub fn chance(probability: f64, correlation: f64) -> Chance {
    Chance {
        probability,
        correlation,
    }
}

pub fn delay(milliseconds: u64) -> Impairment {
    Impairment {
        delay: Some(Delay {
            latency: milliseconds * 1_000_000,
            ..Delay::default()
        }),
        ..Impairment::default()
    }
}

pub fn loss(probability: f64) -> Impairment {
    Impairment {
        loss: Some(chance(probability, 0.0)),
        ..Impairment::default()
    }
}

pub fn on(direction: Direction, rules: Vec<Rule>, impairment: Impairment) -> NetworkFault {
    let mut fault = NetworkFault {
        impairment: Some(impairment),
        ..NetworkFault::default()
    };
    match direction {
        Direction::Out => fault.egress = rules,
        Direction::In => fault.ingress = rules,
    }
    fault
}

pub fn on_all(direction: Direction, impairment: Impairment) -> NetworkFault {
    on(direction, vec![Rule::default()], impairment)
}

pub struct Rig {
    pub daemon: Daemon,
    pub pod: Pod,
    pub peer: Pod,
}

impl Rig {
    pub fn new() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let pod = Pod::start();
        let peer = Pod::start();
        pod.join(&peer, "ens5", 9);
        peer.inside(|| faultline_probe::serve().unwrap());
        let rig = Self {
            daemon: Daemon::start(flags),
            pod,
            peer,
        };
        // One echo to each address fills the neighbour caches.
        for address in PEER.into_iter().chain(BYSTANDER) {
            let once = Stream {
                patience: Duration::ZERO,
                ..Stream::of(1, 1)
            };
            assert!(
                (0..200).any(|_| !rig.send(address, once).replies.is_empty()),
                "{address} does not answer"
            );
        }
        rig
    }

    pub fn fault(&self, id: &str, fault: NetworkFault) -> Fault {
        let definition = Definition {
            pod_uid: self.pod.uid.clone(),
            effect: Some(Effect::Network(fault)),
            ..Definition::default()
        };
        Fault {
            id: id.into(),
            revision: fastrand::u64(..),
            definition: Some(definition),
        }
    }

    /// Makes these the only faults, each named by its index, and returns their reports.
    pub fn try_inject(&self, faults: &[Option<NetworkFault>]) -> Vec<FaultReport> {
        let listed = faults
            .iter()
            .enumerate()
            .filter_map(|(index, fault)| Some(self.fault(&index.to_string(), fault.clone()?)));
        self.daemon.sync(listed.collect())
    }

    #[track_caller]
    pub fn inject_all(&self, faults: &[Option<NetworkFault>]) {
        let reports = self.try_inject(faults);
        assert!(
            reports
                .iter()
                .all(|report| matches!(report.state(), State::Held | State::Ended)),
            "{reports:?}"
        );
    }

    /// Makes this the only fault. If there is a fault already, this edits it.
    #[track_caller]
    pub fn inject(&self, fault: NetworkFault) {
        self.inject_all(&[Some(fault)]);
    }

    pub fn send(&self, to: &str, stream: Stream) -> Echoes {
        let to: SocketAddr = to.parse().unwrap();
        self.pod
            .inside(|| faultline_probe::echoes(to, stream).unwrap())
    }

    /// The packets are spread over 200 ms, so that one stall of the machine cannot move the median.
    pub fn ping(&self, to: &str) -> Echoes {
        self.send(
            to,
            Stream {
                patience: Duration::from_millis(250),
                ..Stream::of(21, 100)
            },
        )
    }

    /// Asserts that every packet comes back, with these median delays to within 5 ms.
    #[track_caller]
    pub fn assert_delays(&self, to: &str, out_ms: u32, in_ms: u32) {
        let sample = || {
            let echoes = self.ping(to);
            assert_eq!(
                echoes.replies.len(),
                echoes.sent as usize,
                "replies from {to}"
            );
            echoes.network_delays_ms()
        };
        let is_late = |found: f64, wanted: u32| found - f64::from(wanted) >= TOLERANCE_MS;
        let (out, back) = steal::measure(sample, |&(out, back)| {
            is_late(out, out_ms) || is_late(back, in_ms)
        });
        let is_near = |found: f64, wanted: u32| (found - f64::from(wanted)).abs() < TOLERANCE_MS;
        assert!(
            is_near(out, out_ms) && is_near(back, in_ms),
            "{to} took {out:.1} + {back:.1} ms, not {out_ms} + {in_ms}"
        );
    }

    #[track_caller]
    pub fn assert_delay(&self, to: &str, direction: Direction, milliseconds: u32) {
        match direction {
            Direction::Out => self.assert_delays(to, milliseconds, 0),
            Direction::In => self.assert_delays(to, 0, milliseconds),
        }
    }
}
