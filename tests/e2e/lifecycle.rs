//! How an experiment starts, pauses and ends, and what its status says meanwhile.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    harness::{
        Namespace, Object, PAUSE, Pod, StrictExperiment, assert_delays, check, condition, eventually, merged, named,
        pod_spec, records, signal,
    },
    network::delay,
};

fn has_finalizer(chaos: &Object) -> bool {
    chaos.get().unwrap()["metadata"]["finalizers"].is_array()
}

#[test]
fn pause_resume_and_deletion_leave_the_pod_as_it_was() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let before = source.network_state();
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({"direction": "both"})));
    assert_delays(&source.ping(&target.address()), 50, 50);
    assert_ne!(source.network_state(), before);

    chaos.pause(true);
    let status = chaos.wait_for_phase("Paused");
    assert_eq!(source.network_state(), before);
    assert_delays(&source.ping(&target.address()), 0, 0);
    assert!(
        condition(&status, "Paused").0 && condition(&status, "AllRecovered").0 && status.get("finishedAt").is_none()
    );

    chaos.pause(false);
    let status = chaos.wait_for_phase("Running");
    assert_delays(&source.ping(&target.address()), 50, 50);
    assert_eq!((&records(&status)[0]["injectedCount"], &records(&status)[0]["recoveredCount"]), (&json!(2), &json!(1)));

    chaos.remove();
    assert_eq!(source.network_state(), before);
    assert_delays(&source.ping(&target.address()), 0, 0);
    let expected = ["Started", "Applied", "Paused", "Recovered", "Started", "Applied", "Deleted", "Recovered"];
    eventually("one Event for each change", || check(namespace.event_reasons("slow"), |reasons| reasons == &expected));
}

#[test]
fn expiry_leaves_the_pod_as_it_was_and_is_final() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let before = source.network_state();
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({"duration": "10s"})));
    assert_delays(&source.ping(&target.address()), 50, 0);
    let table = namespace.kubectl(&["get", "chaos"], "").unwrap();
    let words: Vec<&str> = table.split_whitespace().collect();
    assert_eq!(words[..6], ["NAME", "ACTION", "PHASE", "INJECTED", "DURATION", "AGE"]);
    assert_eq!(words[7..11], ["delay", "Running", "1/1", "10s"]);

    let status = chaos.wait_for_phase("Finished");
    assert_eq!(source.network_state(), before);
    assert_eq!(
        (&status["expired"], &status["desiredPhase"], &status["experiment"]["desiredPhase"]),
        (&json!(true), &json!("Finished"), &json!("Stop"))
    );
    eventually("the finalizer to go", || check(has_finalizer(&chaos), |held| !held));

    for paused in [true, false] {
        chaos.pause(paused);
        chaos.wait("to notice", |status| condition(status, "Paused").0 == paused);
    }
    assert_delays(&source.ping(&target.address()), 0, 0);
    assert_eq!(records(&chaos.status()), records(&status));
}

/// Stops a daemon with SIGSTOP for as long as it exists.
struct Frozen(u32);

impl Frozen {
    fn daemon(node: u8) -> Self {
        let pid = *Pod::daemon(node).processes().last().unwrap();
        signal(pid, "STOP");
        Self(pid)
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        signal(self.0, "CONT");
    }
}

#[test]
fn a_deleted_experiment_stays_until_its_pods_have_recovered_or_gone() {
    let namespace = Namespace::alone();
    let [source, doomed, target] = namespace.pods([("source", 1), ("doomed", 1), ("target", 2)]);
    let [kept, orphaned] =
        ["source", "doomed"].map(|pod| namespace.inject(pod, &[pod], json!({"action": "partition"})));
    let frozen = Frozen::daemon(1);
    kept.delete();
    orphaned.delete();
    kept.wait("to wait for the node", |status| condition(status, "AllRecovered").1.contains("does not answer"));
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
    let namespace = Namespace::alone();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let frozen = Frozen::daemon(1);
    chaos.patch(&json!({"metadata": {"annotations": {"chaos-mesh.chaos-mesh.org/cleanFinalizer": "forced"}}}));
    chaos.remove();
    assert!(source.ping(&target.address()).replies.is_empty(), "it waited for the lease");
    drop(frozen);
    eventually("the fault to end", || check(source.ping(&target.address()), |echoes| echoes.loss() == 0.0));
}

#[test]
fn faults_end_when_their_experiments_vanished_while_no_controller_ran() {
    let namespace = Namespace::alone();
    let [source, victim, target] = namespace.pods([("source", 1), ("victim", 1), ("target", 2)]);
    let cut = namespace.inject("cut", &["source"], json!({"action": "partition"}));
    let failure = namespace.create("PodChaos", "fail", merged(named(&["victim"]), json!({"action": "pod-failure"})));
    failure.wait_for_phase("Running");

    let controller = Object::new("faultline", "Deployment", "faultline-controller");
    controller.patch(&json!({"spec": {"replicas": 0}}));
    eventually("only the daemons", || check(Object::new("faultline", "Pod", "").list().len(), |pods| *pods == 2));
    for chaos in [cut, failure] {
        chaos.patch(&json!({"metadata": {"finalizers": null}}));
        chaos.remove();
    }
    controller.patch(&json!({"spec": {"replicas": 1}}));
    Pod::when_ready(victim.object);
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn the_kernel_ends_a_fault_on_time_while_its_daemon_hangs() {
    let namespace = Namespace::alone();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("cut", &["source"], json!({"action": "partition", "duration": "6s"}));
    let _frozen = Frozen::daemon(1);
    assert!(source.ping(&target.address()).replies.is_empty());
    chaos.wait("to expire", |status| status["expired"] == true);
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn a_fault_stops_with_its_daemon_and_returns_with_it() {
    let namespace = Namespace::alone();
    let [source, target] = namespace.pods([("source", 2), ("target", 1)]);
    let before = source.network_state();
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({})));
    // Evicted and kept off its node, so that it cannot come back before the measurement.
    let daemons = Object::new("faultline", "DaemonSet", "faultline-daemon");
    let only_on = |node: Option<&str>| {
        daemons.patch(&json!({"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}}}))
    };
    let daemon = Pod::daemon(2);
    let pid = *daemon.processes().last().unwrap();
    signal(pid, "STOP");
    only_on(Some("node1"));
    chaos.wait("to stop claiming the fault", |status| records(status)[0]["phase"] == "Not Injected/Wait");
    signal(pid, "KILL");
    daemon.object.wait_until_gone();
    let (state, echoes) = (source.network_state(), source.ping(&target.address()));
    only_on(None);
    namespace.kubectl(&["rollout", "status", "daemonset/faultline-daemon", "--namespace=faultline"], "").unwrap();
    assert_eq!(state, before);
    assert_delays(&echoes, 0, 0);

    assert_eq!(records(&chaos.wait_for_phase("Running"))[0]["injectedCount"], 2);
    assert_delays(&source.ping(&target.address()), 50, 0);
}

#[test]
fn a_new_controller_takes_over_without_a_gap() {
    let namespace = Namespace::alone();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({})));
    let link = source.on_network("ip -o link");
    let controller = ["--namespace=faultline", "--selector=app.kubernetes.io/component=controller"];
    namespace.kubectl(&[&["delete", "pod"], &controller[..]].concat(), "").unwrap();
    // Only the new controller can inject this.
    namespace.inject("other", &["target"], delay(20, json!({})));
    assert_eq!(source.on_network("ip -o link"), link, "the relay was replaced");
    assert_eq!(records(&chaos.status())[0]["injectedCount"], 1);
    assert_delays(&source.ping(&target.address()), 50, 20);
}

#[test]
fn a_bad_target_gives_its_cause_and_holds_up_nothing() {
    let namespace = Namespace::new();
    let sleeper = json!([merged(pod_spec()["containers"][0].take(), json!({"command": ["sleep", "3600"]}))]);
    let [good, target, _] = namespace.custom_pods([
        ("good", 1, json!({})),
        ("target", 2, json!({})),
        ("host", 1, json!({"hostNetwork": true, "containers": sleeper})),
    ]);
    // A node with no kubelet, and so no daemon.
    let node = Object::new("", "Node", &namespace.name).create(json!({"spec": {"unschedulable": true}}));
    let spec = merged(pod_spec(), json!({"nodeName": node.name}));
    let stranded =
        namespace.object("Pod", "stranded").create(json!({"metadata": {"labels": {"name": "stranded"}}, "spec": spec}));
    stranded.patch_status(&json!({"phase": "Running", "podIP": "10.244.9.9", "podIPs": [{"ip": "10.244.9.9"}]}));

    let chaos =
        namespace.create("NetworkChaos", "mixed", merged(named(&["good", "host", "stranded"]), delay(50, json!({}))));
    let no_daemon = format!("no Faultline daemon is running on node {}", node.name);
    let status = chaos.wait("to inject what it can", |status| {
        status["injected"] == "1/3" && records(status)[2]["lastError"] == no_daemon
    });
    assert_delays(&good.ping(&target.address()), 50, 0);
    assert!(records(&status)[1]["lastError"].as_str().unwrap().contains("hostNetwork"));
    assert!(!condition(&status, "AllInjected").0);
    chaos.remove();

    let unsent = namespace.create("NetworkChaos", "unsent", merged(named(&["stranded"]), delay(50, json!({}))));
    unsent.wait("to name the node", |status| {
        status["message"].as_str().is_some_and(|message| message.ends_with(&no_daemon))
    });
    unsent.delete();
    assert_eq!(unsent.get(), None);
    node.delete();
}

#[test]
fn an_injection_that_keeps_failing_says_why_and_can_be_deleted() {
    let namespace = Namespace::new();
    let [source] = namespace.pods([("source", 1)]);
    let before = source.network_state();
    let chaos =
        namespace.create("NetworkChaos", "typo", merged(named(&["source"]), delay(50, json!({"device": "eht0"}))));
    let cause = "the pod has no interface \"eht0\"; it has lo, eth0";
    chaos
        .wait("to give the cause", |status| records(status).first().is_some_and(|record| record["lastError"] == cause));
    let version = || chaos.get().unwrap()["metadata"]["resourceVersion"].take();
    let settled = version();
    thread::sleep(Duration::from_secs(5));
    assert_eq!(version(), settled, "retries caused writes");
    chaos.remove();
    assert_eq!(source.network_state(), before);
}

#[test]
fn an_empty_selection_says_why_and_is_tried_again_until_the_end() {
    let namespace = Namespace::new();
    let patient = namespace.create("NetworkChaos", "patient", merged(named(&["late"]), delay(50, json!({}))));
    let hasty =
        namespace.create("NetworkChaos", "hasty", merged(named(&["never"]), delay(50, json!({"duration": "2s"}))));
    let why = format!("spec.selector: there is no pod in {}", namespace.name);
    assert_eq!(condition(&patient.wait_for_phase("Pending"), "Selected"), (false, why.as_str()));

    let [late, target] = namespace.pods([("late", 1), ("target", 2)]);
    patient.wait_for_phase("Running");
    assert_delays(&late.ping(&target.address()), 50, 0);
    let status = hasty.wait_for_phase("Failed");
    assert!(
        status["message"].as_str().unwrap().starts_with("nothing was injected: spec.selector:")
            && !condition(&status, "AllRecovered").0
    );
}

#[test]
fn a_strict_client_pauses_an_experiment_by_sending_all_of_it_back() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let expressions = json!([{"key": "name", "operator": "In", "values": ["source"]}, {"key": "name", "operator": "Exists", "values": []}]);
    let empty_fields = json!({"value": "", "direction": "to", "externalTargets": [], "selector": {"namespaces": [], "expressionSelectors": expressions}});
    let chaos = namespace.inject("slow", &["source"], delay(50, empty_fields));
    eventually("the PUT to be taken", || {
        let mut whole: StrictExperiment = serde_json::from_value(chaos.get().unwrap()).unwrap();
        whole.metadata.annotations.get_or_insert_default().insert(PAUSE.into(), "true".into());
        chaos.try_replace(json!(whole))
    });
    let status: Value = chaos.wait_for_phase("Paused");
    assert_eq!(records(&status)[0]["podUID"], source.uid);
    assert_delays(&source.ping(&target.address()), 0, 0);
}
