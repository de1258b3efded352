//! Deleting an experiment, its namespace or Faultline leaves no fault and no stuck object.

use std::thread;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::cli::faultline;
use crate::harness::{
    Frozen, Namespace, Object, Pod, Release, ScaledToZero, assert_delays, check, condition,
    eventually, helm, merged, named,
};
use crate::network::delay;

fn inject_pod_failure(namespace: &Namespace, pod: &str) -> Object {
    let failure = namespace.create(
        "PodChaos",
        "fail",
        merged(named(&[pod]), json!({"action": "pod-failure"})),
    );
    failure.wait_for_phase("Running");
    failure
}

#[test]
fn a_deleted_experiment_stays_until_its_pods_have_recovered_or_gone() {
    let namespace = Namespace::exclusive();
    let [source, doomed, target] = namespace.pods([("source", 1), ("doomed", 1), ("target", 2)]);
    let [kept, orphaned] = ["source", "doomed"]
        .map(|pod| namespace.inject(pod, &[pod], json!({"action": "partition"})));
    let frozen = Frozen::daemon(1);
    kept.delete();
    orphaned.delete();
    kept.wait("to wait for the node", |status| {
        condition(status, "AllRecovered")
            .1
            .contains("does not answer")
    });
    assert!(source.ping(&target.address()).replies.is_empty());

    doomed.object.remove();
    orphaned.wait_until_gone();
    assert_eq!(kept.status()["phase"], "Recovering");
    drop(frozen);
    kept.wait_until_gone();
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn a_forced_deletion_does_not_wait_and_the_fault_still_ends() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let frozen = Frozen::daemon(1);
    chaos.patch(&json!({
        "metadata": {"annotations": {"chaos-mesh.chaos-mesh.org/cleanFinalizer": "forced"}},
    }));
    chaos.remove();
    assert!(
        source.ping(&target.address()).replies.is_empty(),
        "it waited for the lease"
    );
    drop(frozen);
    eventually("the fault to end", || {
        check(source.ping(&target.address()), |echoes| {
            echoes.loss() == 0.0
        })
    });
}

#[test]
fn faults_end_when_their_experiments_vanished_while_no_controller_ran() {
    let namespace = Namespace::exclusive();
    let [source, victim, target] = namespace.pods([("source", 1), ("victim", 1), ("target", 2)]);
    let cut = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let failure = inject_pod_failure(&namespace, "victim");

    let stopped = ScaledToZero::new();
    for chaos in [cut, failure] {
        chaos.patch(&json!({"metadata": {"finalizers": null}}));
        chaos.remove();
    }
    drop(stopped);
    Pod::when_ready(victim.object);
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn deletion_waits_for_a_silent_node_until_the_time_in_the_status_and_no_longer() {
    let namespace = Namespace::exclusive();
    let _release = Release::with_flags(&namespace, &["--set=lease=15s"]);
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let _frozen = Frozen::daemon(1);
    chaos.delete();
    let status = chaos.wait("to say until when", |status| {
        condition(status, "AllRecovered")
            .1
            .contains("certainly end by")
    });
    let until: Timestamp = condition(&status, "AllRecovered")
        .1
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let halted = faultline(&["halt", "--timeout=0s"], "");
    faultline(&["halt", "--lift"], "").says(0, &[]);
    halted.says(1, &["Node node1 does not answer. Waiting up to "]);
    chaos.wait_until_gone();
    assert!(Timestamp::now() >= until);
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn two_hundred_create_and_delete_races_leave_no_rule() {
    let namespace = Namespace::exclusive();
    let pods = namespace.pods([("a", 1), ("b", 2)]);
    let before = pods.each_ref().map(Pod::network_state);
    thread::scope(|scope| {
        for racer in 0..4 {
            let namespace = &namespace;
            let mut random = fastrand::Rng::with_seed(racer);
            scope.spawn(move || {
                for _ in 0..50 {
                    let fault = if random.bool() {
                        delay(10, json!({}))
                    } else {
                        json!({"action": "partition"})
                    };
                    let chaos = namespace.create(
                        "NetworkChaos",
                        &format!("race-{racer}"),
                        merged(named(&["a", "b"]), fault),
                    );
                    thread::sleep(Duration::from_millis(random.u64(..120)));
                    chaos.remove();
                }
            });
        }
    });
    let applied = namespace
        .list("Event")
        .iter()
        .filter(|event| event["reason"] == "Recovered")
        .count();
    assert!(
        (1..200).contains(&applied),
        "{applied} of 200 were injected, so there was no race"
    );
    assert_eq!(pods.each_ref().map(Pod::network_state), before);
    assert_delays(&pods[0].ping(&pods[1].address()), 0, 0);
}

#[test]
fn a_namespace_that_holds_experiments_can_be_deleted() {
    let namespace = Namespace::new();
    let doomed = namespace.sibling();
    let [source, victim, target] = namespace.pods([("source", 1), ("victim", 1), ("target", 2)]);
    let elsewhere = |pod: &str, fault| {
        merged(
            json!({"mode": "all", "selector": {"pods": {&namespace.name: [pod]}}}),
            fault,
        )
    };
    doomed
        .create(
            "NetworkChaos",
            "cut",
            elsewhere("source", json!({"action": "partition"})),
        )
        .wait_for_phase("Running");
    doomed
        .create(
            "PodChaos",
            "fail",
            elsewhere("victim", json!({"action": "pod-failure"})),
        )
        .wait_for_phase("Running");
    Object::new("", "Namespace", &doomed.name).remove();
    assert_delays(&source.ping(&target.address()), 0, 0);
    Pod::when_ready(victim.object);
}

#[test]
fn uninstalling_recovers_every_pod_and_leaves_no_finalizer() {
    let namespace = Namespace::exclusive();
    let [source, victim, target] = namespace.pods([("source", 1), ("victim", 1), ("target", 2)]);
    let before = source.network_state();
    let experiments = [
        namespace.inject("slow", &["source"], delay(50, json!({}))),
        inject_pod_failure(&namespace, "victim"),
    ];
    let _release = Release::restore_on_drop(&namespace);
    helm(&["uninstall", "faultline", "--wait"]).unwrap();

    assert_eq!(source.network_state(), before);
    assert_delays(&source.ping(&target.address()), 0, 0);
    Pod::when_ready(victim.object);
    for chaos in experiments {
        assert_eq!(
            chaos.status()["message"],
            "halted: Faultline was uninstalled"
        );
        chaos.delete();
        assert_eq!(chaos.get(), None::<Value>);
    }
}

#[test]
fn removal_without_hooks_ends_every_node_fault() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let before = source.network_state();
    namespace.inject("slow", &["source"], delay(50, json!({})));
    namespace.inject("cut", &["target"], json!({"action": "partition"}));
    let _release = Release::restore_on_drop(&namespace);
    helm(&["uninstall", "faultline", "--no-hooks", "--wait"]).unwrap();
    eventually("Faultline's pods to go", || {
        check(Object::new("faultline", "Pod", "").list().len(), |pods| {
            *pods == 0
        })
    });
    assert_eq!(source.network_state(), before);
    assert_delays(&source.ping(&target.address()), 0, 0);
}
