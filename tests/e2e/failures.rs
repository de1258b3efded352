//! Faults end on time, and go on when they should, while parts of Faultline or the cluster fail.

use std::any::Any;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use faultline_probe::Stream;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::harness::{
    CHART, Frozen, Namespace, Object, Pod, Release, ScaledToZero, assert_delays, check, eventually,
    leader, records, signal,
};
use crate::network::delay;

const LEASE_SECONDS: f64 = 20.0;
const PER_SECOND: u32 = 50;

/// Sends packets for `seconds`, and returns the seconds until the first got through. Asserts that
/// every later packet got through too.
fn seconds_cut_off(source: &Pod, target: &Pod, seconds: u32) -> f64 {
    let echoes = source.send_directly(
        &target.address(),
        Stream::of(seconds * PER_SECOND, PER_SECOND),
    );
    let first = u32::try_from(
        echoes
            .replies
            .first()
            .expect("the fault never ended")
            .number,
    )
    .unwrap();
    assert_eq!(
        echoes.replies.len(),
        (echoes.sent - first) as usize,
        "the fault came back"
    );
    f64::from(first) / f64::from(PER_SECOND)
}

/// Asserts that faults end on time during `outage`. The leader may go on renewing a fault's lease
/// for the first `grace` seconds of the outage.
fn assert_faults_end_during(outage: impl FnOnce() -> Box<dyn Any>, grace: u32) {
    let namespace = Namespace::exclusive();
    let _release = Release::with_flags(&namespace, &[&format!("--set=lease={LEASE_SECONDS}s")]);
    let [timed, endless, target] = namespace.pods([("timed", 1), ("endless", 1), ("target", 2)]);
    namespace.inject("endless", &["endless"], json!({"action": "partition"}));
    let status = namespace
        .inject(
            "timed",
            &["timed"],
            json!({"action": "partition", "duration": "10s"}),
        )
        .status();
    let expiry: Timestamp = status["expiresAt"].as_str().unwrap().parse().unwrap();

    let _outage = outage();
    let left = expiry.duration_since(Timestamp::now()).as_secs_f64();
    let [timed, endless] = thread::scope(|scope| {
        [&timed, &endless]
            .map(|pod| scope.spawn(|| seconds_cut_off(pod, &target, 22 + grace)))
            .map(|sender| sender.join().unwrap())
    });
    println!(
        "with {left:.2} s left it ended after {timed:.2} s, \
         and with no duration after {endless:.2} s"
    );
    assert!(
        left > 1.0 && (timed - left).abs() < 0.5,
        "with {left:.2} s left, it ended after {timed:.2} s"
    );
    assert!(
        (LEASE_SECONDS / 3.0..=LEASE_SECONDS + f64::from(grace)).contains(&endless),
        "its lease took {endless:.2} s"
    );
}

#[test]
fn faults_end_on_time_with_no_controller() {
    assert_faults_end_during(|| Box::new(ScaledToZero::new()), 0);
}

#[test]
fn faults_end_on_time_with_the_daemon_stopped() {
    assert_faults_end_during(|| Box::new(Frozen::daemon(1)), 0);
}

#[test]
fn faults_end_on_time_with_the_api_server_down() {
    assert_faults_end_during(|| Box::new(Frozen::program("kube-apiserver")), 10);
}

#[test]
fn killing_a_daemon_restores_traffic_at_once_and_the_gap_is_on_record() {
    let namespace = Namespace::exclusive();
    let [cut, slow, target] = namespace.pods([("cut", 2), ("slow", 2), ("target", 1)]);
    let before = [&cut, &slow].map(Pod::network_state);
    let chaos = namespace.inject("cut", &["cut"], json!({"action": "partition"}));
    namespace.inject("slow", &["slow"], delay(50, json!({})));
    // The controllers are stopped so that nothing is injected again before the measurement, and so
    // that no controller sees the gap as it happens.
    let stopped = ScaledToZero::new();
    let daemon = Pod::daemon(2);
    let restarts = daemon.restarts();
    signal(daemon.main_process(), "KILL");
    assert!(seconds_cut_off(&cut, &target, 1) < 0.2);
    assert_delays(&slow.ping(&target.address()), 0, 0);
    eventually("the daemon to restart", || {
        check(daemon.restarts(), |now| {
            *now != restarts && daemon.is_ready()
        })
    });
    assert_eq!([&cut, &slow].map(Pod::network_state), before);

    drop(stopped);
    let status = chaos.wait("to be injected again", |status| {
        records(status)[0]["injectedCount"] == 2
    });
    assert_eq!(records(&status)[0]["events"][1]["type"], "Failed");
    assert!(cut.ping(&target.address()).replies.is_empty());
}

#[test]
fn a_fault_stops_with_its_daemon_and_returns_with_it() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 2), ("target", 1)]);
    let before = source.network_state();
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({})));
    // The daemon is evicted and kept off its node, so that it cannot come back before the
    // measurement.
    let daemons = Object::new("faultline", "DaemonSet", "faultline-daemon");
    let only_on = |node: Option<&str>| {
        daemons.patch(&json!({
            "spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}},
        }))
    };
    let daemon = Pod::daemon(2);
    let pid = daemon.main_process();
    signal(pid, "STOP");
    only_on(Some("node1"));
    chaos.wait("to stop claiming the fault", |status| {
        records(status)[0]["phase"] == "Not Injected/Wait"
    });
    signal(pid, "KILL");
    daemon.object.wait_until_gone();
    let state = source.network_state();
    let echoes = source.ping(&target.address());
    only_on(None);
    namespace
        .kubectl(
            &[
                "rollout",
                "status",
                "daemonset/faultline-daemon",
                "--namespace=faultline",
            ],
            "",
        )
        .unwrap();
    assert_eq!(state, before);
    assert_delays(&echoes, 0, 0);

    assert_eq!(
        records(&chaos.wait_for_phase("Running"))[0]["injectedCount"],
        2
    );
    assert_delays(&source.ping(&target.address()), 50, 0);
}

/// Sets the flag when it is dropped, even if the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn a_handover_a_failover_and_an_upgrade_let_no_packet_by() {
    let namespace = Namespace::exclusive();
    let _release = Release::restore_on_drop(&namespace);
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let wait_for_successor = |old: &Pod| {
        eventually("another leader", || {
            check(leader(), |new| !new.is_empty() && *new != old.object.name)
        });
        namespace
            .inject("proof", &["target"], delay(1, json!({})))
            .remove();
    };
    let leader_pod = || Pod::when_ready(Object::new("faultline", "Pod", &leader()));
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        // The two streams differ in length, so that one is sending while the other waits for
        // replies.
        for count in [300, 470] {
            let source = &source;
            let target = &target;
            let done = &done;
            scope.spawn(move || {
                while !done.load(Ordering::Relaxed) {
                    assert_eq!(
                        source
                            .send_directly(&target.address(), Stream::of(count, 100))
                            .replies
                            .len(),
                        0
                    );
                }
            });
        }
        let _done = SetOnDrop(&done);
        let first = leader_pod();
        let asked = Timestamp::now();
        first.object.delete();
        wait_for_successor(&first);
        let lease = Object::new("faultline", "Lease", "faultline")
            .get()
            .unwrap();
        let handover = lease["spec"]["acquireTime"]
            .as_str()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
            .duration_since(asked);
        assert!(handover.as_secs() < 13, "it waited for the Lease to expire");
        println!("the handover took {handover:#}");

        let second = leader_pod();
        let restarts = second.restarts();
        let frozen = Frozen::pod(&second);
        wait_for_successor(&second);
        drop(frozen);
        eventually("the deposed leader to exit", || {
            check(second.restarts(), |now| *now != restarts)
        });

        let third = leader_pod();
        Release::install(CHART, &["--set=timezone=Europe/Paris"]).unwrap();
        wait_for_successor(&third);
    });
    assert_eq!(records(&chaos.status())[0]["injectedCount"], 1);
}
