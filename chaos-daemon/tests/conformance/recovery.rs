//! However a fault ends, the pod is left as it was.

use std::thread;
use std::time::{Duration, Instant};

use faultline_probe::Stream;
use faultline_proto::fault_report::State;
use nix::sys::signal::Signal;

use crate::rig::*;

fn shape_and_drop() -> [Option<faultline_proto::NetworkFault>; 2] {
    [
        Some(on_all(Direction::Out, delay(30))),
        Some(on_all(Direction::In, loss(1.0))),
    ]
}

#[test]
fn an_incoming_delay_ends_at_its_deadline_while_the_daemon_hangs() {
    let rig = Rig::new();
    let request = rig
        .daemon
        .request(3, vec![rig.fault("slow", on_all(Direction::In, delay(30)))]);
    let end = Instant::now() + Duration::from_millis(3100);
    rig.daemon.apply(request);
    rig.assert_delays(PEER[0], 0, 30);
    rig.daemon.signal(Signal::SIGSTOP);
    thread::sleep(end - Instant::now());
    rig.assert_delays(PEER[0], 0, 0);
}

#[test]
fn recovery_leaves_the_pods_own_qdiscs_and_rules_alone() {
    let rig = Rig::new();
    let own = [
        "tc qdisc add dev ens5 root tbf rate 1gbit burst 1m limit 1m",
        "nft add table inet firewall",
        "tc qdisc add dev ens5 clsact",
    ];
    for addition in own {
        rig.pod.run(addition);
        let before = rig.pod.state();
        rig.inject(on_all(Direction::Out, delay(30)));
        rig.assert_delays(PEER[0], 30, 0);
        rig.inject_all(
            &[
                shape_and_drop().as_slice(),
                &[Some(on_all(Direction::Out, loss(0.5)))],
            ]
            .concat(),
        );
        rig.inject_all(&[None, None, Some(on_all(Direction::Out, loss(0.5)))]);
        rig.inject_all(&[]);
        assert_eq!(rig.pod.state(), before, "after {addition}");
        rig.assert_delays(PEER[0], 0, 0);
    }
}

#[test]
fn the_kernel_ends_a_fault_on_time_while_the_daemon_hangs() {
    let rig = Rig::new();
    for by_lease in [true, false] {
        let mut request = rig.daemon.request(
            3,
            shape_and_drop()
                .into_iter()
                .zip(["a", "b"])
                .map(|(fault, id)| rig.fault(id, fault.unwrap()))
                .collect(),
        );
        let end = Instant::now() + Duration::from_secs(3);
        if !by_lease {
            let deadline = std::mem::replace(&mut request.lease_end, u64::MAX);
            request
                .faults
                .iter_mut()
                .for_each(|fault| fault.definition.as_mut().unwrap().deadline = Some(deadline));
        }
        rig.daemon.apply(request);
        rig.daemon.signal(Signal::SIGSTOP);
        assert!(rig.ping(PEER[0]).replies.is_empty());
        // The margin covers one tick of a slow kernel clock, and the time taken to write the rules.
        thread::sleep(end + Duration::from_millis(100) - Instant::now());
        rig.assert_delays(PEER[0], 0, 0);
        rig.daemon.signal(Signal::SIGCONT);
        rig.inject_all(&[]);
    }
}

#[test]
fn a_killed_daemons_faults_end_and_its_successor_leaves_nothing() {
    let mut rig = Rig::new();
    let before = rig.pod.state();
    rig.inject_all(&shape_and_drop());
    rig.daemon.end(Signal::SIGKILL);
    if lacks("owned-tables") {
        assert!(
            rig.ping(PEER[0]).replies.is_empty(),
            "only the deadline or a sweep can end it here"
        );
    } else {
        rig.assert_delays(PEER[0], 0, 0);
    }
    rig.daemon = Daemon::start(&[]);
    assert_eq!(rig.pod.state(), before);
    rig.assert_delays(PEER[0], 0, 0);
}

#[test]
fn a_daemon_that_is_asked_to_stop_recovers_first() {
    let mut rig = Rig::new();
    let before = rig.pod.state();
    rig.inject_all(&shape_and_drop());
    rig.daemon.end(Signal::SIGTERM);
    assert_eq!(rig.pod.state(), before);
}

#[test]
fn the_relay_gives_back_what_it_holds_when_the_fault_ends() {
    let rig = Rig::with_flags(&["--network-backend=relay"]);
    rig.inject(on_all(Direction::Out, delay(60_000)));
    let echoes = thread::scope(|scope| {
        let sender = scope.spawn(|| {
            rig.send(
                PEER[0],
                Stream {
                    patience: Duration::from_secs(2),
                    ..Stream::of(20, 1000)
                },
            )
        });
        thread::sleep(Duration::from_millis(300));
        rig.inject_all(&[]);
        sender.join().unwrap()
    });
    assert_eq!(echoes.replies.len(), 20);
}

#[test]
fn a_fault_outlasts_the_pods_only_process() {
    let mut rig = Rig::new();
    let fault = || vec![rig.fault("slow", on_all(Direction::Out, delay(30)))];
    let first = fault();
    let meanwhile = fault();
    let after = fault();
    rig.daemon.sync(first);
    rig.pod
        .restart(|| assert_eq!(rig.daemon.sync(meanwhile)[0].state(), State::Held));
    rig.assert_delays(PEER[0], 30, 0);
    assert_eq!(rig.daemon.sync(after)[0].state(), State::Held);
}
