//! How an experiment starts, pauses and ends, and what its status says meanwhile.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    Namespace, Object, PAUSE, StrictExperiment, assert_delays, check, condition, eventually,
    merged, named, pod_spec, records,
};
use crate::network::delay;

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
        condition(&status, "Paused").0
            && condition(&status, "AllRecovered").0
            && status.get("finishedAt").is_none()
    );

    chaos.pause(false);
    let status = chaos.wait_for_phase("Running");
    assert_delays(&source.ping(&target.address()), 50, 50);
    assert_eq!(
        (
            &records(&status)[0]["injectedCount"],
            &records(&status)[0]["recoveredCount"]
        ),
        (&json!(2), &json!(1))
    );

    chaos.remove();
    assert_eq!(source.network_state(), before);
    assert_delays(&source.ping(&target.address()), 0, 0);
    let expected = [
        "Started",
        "Applied",
        "Paused",
        "Recovered",
        "Started",
        "Applied",
        "Deleted",
        "Recovered",
    ];
    eventually("one Event for each change", || {
        check(namespace.event_reasons("slow"), |reasons| {
            reasons == &expected
        })
    });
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
    assert_eq!(
        words[..6],
        ["NAME", "ACTION", "PHASE", "INJECTED", "DURATION", "AGE"]
    );
    assert_eq!(words[7..11], ["delay", "Running", "1/1", "10s"]);

    let status = chaos.wait_for_phase("Finished");
    assert_eq!(source.network_state(), before);
    assert_eq!(
        (
            &status["expired"],
            &status["desiredPhase"],
            &status["experiment"]["desiredPhase"]
        ),
        (&json!(true), &json!("Finished"), &json!("Stop"))
    );
    eventually("the finalizer to go", || {
        check(has_finalizer(&chaos), |held| !held)
    });

    for paused in [true, false] {
        chaos.pause(paused);
        chaos.wait("to notice", |status| {
            condition(status, "Paused").0 == paused
        });
    }
    assert_delays(&source.ping(&target.address()), 0, 0);
    assert_eq!(records(&chaos.status()), records(&status));
}

#[test]
fn a_bad_target_gives_its_cause_and_holds_up_nothing() {
    let namespace = Namespace::new();
    let sleeper = json!([merged(
        pod_spec()["containers"][0].take(),
        json!({"command": ["sleep", "3600"]})
    )]);
    let [good, target, _] = namespace.custom_pods([
        ("good", 1, json!({})),
        ("target", 2, json!({})),
        (
            "host",
            1,
            json!({"hostNetwork": true, "containers": sleeper}),
        ),
    ]);
    // This node has no kubelet, and so no daemon.
    let node =
        Object::new("", "Node", &namespace.name).create(json!({"spec": {"unschedulable": true}}));
    let spec = merged(pod_spec(), json!({"nodeName": node.name}));
    let stranded = namespace
        .object("Pod", "stranded")
        .create(json!({"metadata": {"labels": {"name": "stranded"}}, "spec": spec}));
    stranded.patch_status(
        &json!({"phase": "Running", "podIP": "10.244.9.9", "podIPs": [{"ip": "10.244.9.9"}]}),
    );

    let chaos = namespace.create(
        "NetworkChaos",
        "mixed",
        merged(named(&["good", "host", "stranded"]), delay(50, json!({}))),
    );
    let no_daemon = format!("no Faultline daemon is running on node {}", node.name);
    let status = chaos.wait("to inject what it can", |status| {
        status["injected"] == "1/3" && records(status)[2]["lastError"] == no_daemon
    });
    assert_delays(&good.ping(&target.address()), 50, 0);
    assert!(
        records(&status)[1]["lastError"]
            .as_str()
            .unwrap()
            .contains("hostNetwork")
    );
    assert!(!condition(&status, "AllInjected").0);
    chaos.remove();

    let unsent = namespace.create(
        "NetworkChaos",
        "unsent",
        merged(named(&["stranded"]), delay(50, json!({}))),
    );
    unsent.wait("to name the node", |status| {
        status["message"]
            .as_str()
            .is_some_and(|message| message.ends_with(&no_daemon))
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
    let chaos = namespace.create(
        "NetworkChaos",
        "typo",
        merged(named(&["source"]), delay(50, json!({"device": "eht0"}))),
    );
    let cause = "the pod has no interface \"eht0\"; it has lo, eth0";
    chaos.wait("to give the cause", |status| {
        records(status)
            .first()
            .is_some_and(|record| record["lastError"] == cause)
    });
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
    let patient = namespace.create(
        "NetworkChaos",
        "patient",
        merged(named(&["late"]), delay(50, json!({}))),
    );
    let hasty = namespace.create(
        "NetworkChaos",
        "hasty",
        merged(named(&["never"]), delay(50, json!({"duration": "2s"}))),
    );
    let why = format!("spec.selector: there is no pod in {}", namespace.name);
    assert_eq!(
        condition(&patient.wait_for_phase("Pending"), "Selected"),
        (false, why.as_str())
    );

    let [late, target] = namespace.pods([("late", 1), ("target", 2)]);
    patient.wait_for_phase("Running");
    assert_delays(&late.ping(&target.address()), 50, 0);
    let status = hasty.wait_for_phase("Failed");
    assert!(
        status["message"]
            .as_str()
            .unwrap()
            .starts_with("nothing was injected: spec.selector:")
            && !condition(&status, "AllRecovered").0
    );
}

#[test]
fn a_strict_client_pauses_an_experiment_by_sending_all_of_it_back() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let expressions = json!([
        {"key": "name", "operator": "In", "values": ["source"]},
        {"key": "name", "operator": "Exists", "values": []},
    ]);
    let empty_fields = json!({
        "value": "",
        "direction": "to",
        "externalTargets": [],
        "selector": {"namespaces": [], "expressionSelectors": expressions},
    });
    let chaos = namespace.inject("slow", &["source"], delay(50, empty_fields));
    eventually("the PUT to be taken", || {
        let mut whole: StrictExperiment = serde_json::from_value(chaos.get().unwrap()).unwrap();
        whole
            .metadata
            .annotations
            .get_or_insert_default()
            .insert(PAUSE.into(), "true".into());
        chaos.try_replace(json!(whole))
    });
    let status: Value = chaos.wait_for_phase("Paused");
    assert_eq!(records(&status)[0]["podUID"], source.uid);
    assert_delays(&source.ping(&target.address()), 0, 0);
}
