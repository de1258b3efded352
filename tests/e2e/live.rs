//! Experiments that keep up with a changing cluster, and with edits.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use faultline_probe::Stream;
use serde_json::{Value, json};

use crate::harness::{
    Namespace, Object, Pod, assert_delays, check, eventually, merged, named, pod_spec, records,
    signal,
};
use crate::network::delay;

fn deploy(namespace: &Namespace, replicas: u8) -> Object {
    let labels = json!({"name": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    let deployment = namespace.create(
        "Deployment",
        "web",
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}),
    );
    deployment.wait("to be ready", |status| status["readyReplicas"] == replicas);
    deployment
}

fn web_pods(namespace: &Namespace) -> Vec<Value> {
    namespace
        .list("Pod")
        .into_iter()
        .filter(|pod| pod["metadata"]["labels"]["name"] == "web")
        .collect()
}

/// Returns the UIDs of the pods that have a relay in their network namespace right now.
fn pods_with_relay(pods: &[Value]) -> BTreeSet<String> {
    let has_relay = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/net/dev")).is_ok_and(|links| links.contains("flt"))
    };
    let uids = pods
        .iter()
        .map(|pod| pod["metadata"]["uid"].as_str().unwrap().to_owned());
    uids.filter(|uid| Pod::processes_of(uid).first().is_some_and(has_relay))
        .collect()
}

#[test]
fn new_pods_are_faulted_as_they_start_only_with_follow_pods() {
    let namespace = Namespace::new();
    let [client] = namespace.pods([("client", 1)]);
    let deployment = deploy(&namespace, 1);
    let fixed = namespace.inject("fixed", &["web"], delay(20, json!({})));
    let sources = namespace.inject("sources", &["web"], delay(40, json!({"followPods": true})));
    let targets = namespace.inject(
        "targets",
        &["client"],
        delay(70, json!({"followPods": true, "target": named(&["web"])})),
    );
    let first = records(&fixed.status())[0]["podUID"].clone();

    deployment.patch(&json!({"spec": {"replicas": 3}}));
    sources.wait("to take the new pods", |status| status["injected"] == "3/3");
    targets.wait("to take the new pods", |status| status["injected"] == "4/4");
    let pods: Vec<Pod> = web_pods(&namespace)
        .iter()
        .map(|pod| {
            Pod::when_ready(namespace.object("Pod", pod["metadata"]["name"].as_str().unwrap()))
        })
        .collect();
    for pod in &pods {
        assert_delays(
            &client.ping(&pod.address()),
            70,
            if first == pod.uid { 60 } else { 40 },
        );
    }

    let leaver = pods.iter().find(|pod| first != pod.uid).unwrap();
    leaver
        .object
        .patch(&json!({"metadata": {"labels": {"name": "retired"}}}));
    for chaos in [&sources, &targets] {
        chaos.wait("to prune its record", |status| {
            records(status)
                .iter()
                .all(|record| record["podUID"] != leaver.uid)
        });
    }
    assert_delays(&client.ping(&leaver.address()), 0, 0);
}

#[test]
fn a_rolling_restart_under_fixed_two_never_has_three_victims() {
    let namespace = Namespace::new();
    let deployment = deploy(&namespace, 4);
    let chaos = namespace.inject(
        "slow",
        &["web"],
        delay(50, json!({"followPods": true, "mode": "fixed", "value": 2})),
    );
    let first = pods_with_relay(&web_pods(&namespace));
    assert_eq!(first.len(), 2);

    deployment
        .patch(&json!({"spec": {"template": {"metadata": {"annotations": {"restart": "1"}}}}}));
    let last = eventually("the restart to end", || {
        let pods = web_pods(&namespace);
        // A scan takes time, so it could count pods that never had a relay at the same moment. Pods
        // that have one in two consecutive scans all had one between the scans.
        let before = pods_with_relay(&pods);
        let after = pods_with_relay(&pods);
        assert!(before.intersection(&after).count() <= 2, "{before:?}");
        let is_over = pods.len() == 4
            && pods
                .iter()
                .all(|pod| pod["metadata"]["annotations"]["restart"] == "1");
        check(after, |victims| is_over && victims.len() == 2)
    });
    assert!(first.is_disjoint(&last));
    chaos.wait("to keep only its two records", |status| {
        status["injected"] == "2/2"
    });
}

#[test]
fn an_edit_takes_effect_with_no_undelayed_packet() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject(
        "slow",
        &["source"],
        delay(50, json!({"duration": "1h", "target": named(&["target"])})),
    );
    let echoes = thread::scope(|scope| {
        let sender = scope.spawn(|| source.send(&target.address(), Stream::of(8000, 1000)));
        chaos.wait("to see packets", |status| {
            status["matchedPackets"].as_u64() > Some(100)
        });
        chaos.patch(&json!({"spec": {"duration": "2h", "delay": {"latency": "150ms"}}}));
        sender.join().unwrap()
    });
    assert_eq!(echoes.replies.len(), 8000);
    assert!(echoes.replies.iter().all(|echo| echo.out_ms >= 50.0));
    assert!(
        echoes.replies[..100].iter().any(|echo| echo.out_ms < 150.0)
            && echoes.replies[7900..]
                .iter()
                .all(|echo| echo.out_ms >= 150.0)
    );
    assert_delays(&source.ping(&target.address()), 150, 0);

    chaos.patch(&json!({"spec": {"duration": "1s"}}));
    chaos.wait_for_phase("Finished");
    chaos.patch(&json!({"spec": {"duration": "1h"}}));
    let status = chaos.wait("to warn", |status| {
        status["warnings"].to_string().contains("edited after")
    });
    assert_eq!(status["phase"], "Finished");
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn a_longer_duration_moves_the_deadline_in_the_kernel() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({"duration": "6s"})));
    chaos.patch(&json!({"spec": {"duration": "1h"}}));
    thread::sleep(Duration::from_secs(6));
    assert_delays(&source.ping(&target.address()), 50, 0);
}

/// Kills the pod's sandbox, and returns the pod with its new address.
fn restart_sandbox(pod: &Pod) -> Pod {
    signal(pod.processes()[0], "KILL");
    pod.object.wait("to get a new address", |status| {
        status["podIP"].is_string() && status["podIP"] != json!(pod.ips[0])
    });
    Pod::when_ready(pod.object.clone())
}

#[test]
fn a_fault_survives_restarts_and_follows_its_peers_address() {
    let namespace = Namespace::new();
    let [source, target, innocent] =
        namespace.pods([("source", 1), ("target", 2), ("innocent", 1)]);
    let chaos = namespace.inject(
        "slow",
        &["source"],
        delay(50, json!({"target": named(&["target"])})),
    );
    namespace.create(
        "PodChaos",
        "kill",
        merged(
            named(&["source"]),
            json!({"action": "container-kill", "containerNames": ["app"]}),
        ),
    );
    eventually("the container to restart", || {
        check((source.restarts(), source.is_ready()), |state| {
            *state == (vec![1], true)
        })
    });
    assert_delays(&source.ping(&target.address()), 50, 0);

    let source = restart_sandbox(&source);
    chaos.wait("to be injected again", |status| {
        status["phase"] == "Running" && records(status)[0]["injectedCount"] == 2
    });
    assert_delays(&source.ping(&target.address()), 50, 0);

    let moved = restart_sandbox(&target);
    assert_delays(&source.ping(&moved.address()), 50, 0);
    // The old address passes to another pod, over a link of its own so that any CNI will do.
    let old = target.ips[0];
    let innocent_pid = innocent.processes()[0];
    source.sh_in_netns(&format!(
        "ip link add side type veth peer name side netns {innocent_pid}"
    ));
    source.sh_in_netns(&format!(
        "ip address add 10.99.0.1 peer {old} dev side; ip link set side up"
    ));
    innocent.sh_in_netns(&format!(
        "ip address add {old} peer 10.99.0.1 dev side; ip link set side up"
    ));
    eventually("the fault to cover the new link", || {
        check(source.network_state(), |state| {
            state.contains("device \"side\"")
        })
    });
    let reused = eventually("the old address to answer", || {
        check(source.ping(&target.address()), |echoes| {
            echoes.loss() == 0.0
        })
    });
    assert_delays(&reused, 0, 0);
}
