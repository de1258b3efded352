//! The limits on the blast radius, and the emergency stop.

use serde_json::{Value, json};

use crate::harness::{
    Namespace, Object, Pod, Release, assert_delays, check, eventually, merged, named, pod_spec,
    records,
};
use crate::network::delay;

#[track_caller]
fn assert_says(object: &Object, phase: &str, words: &str) {
    object.wait(&format!("to be {phase} with {words:?}"), |status| {
        status["phase"] == phase
            && status["message"]
                .as_str()
                .is_some_and(|message| message.contains(words))
    });
}

#[test]
fn an_experiment_over_a_limit_injects_nothing_and_says_which() {
    let namespace = Namespace::exclusive();
    let limits = "--set=safety.protectedNamespaces={kube-system},safety.maxDuration=5m,\
        safety.maxTargets=3,safety.maxTargetPercent=50,safety.allowFollowPods=false,victimEvents=false";
    let _release = Release::with_flags(&namespace, &[limits]);
    let [a, b, ..] = namespace.pods([("a", 1), ("b", 2), ("c", 1)]);
    let within = delay(50, json!({"mode": "one", "selector": {}, "duration": "5m"}));
    for (name, change, limit) in [
        (
            "protected",
            json!({"selector": {"namespaces": [namespace.name, "kube-system"]}}),
            "safety.protectedNamespaces",
        ),
        (
            "long",
            json!({"duration": "6m"}),
            "safety.maxDuration is 5m",
        ),
        (
            "endless",
            json!({"duration": null}),
            "safety.maxDuration is 5m",
        ),
        (
            "many",
            json!({"target": {"mode": "all", "selector": {}}}),
            "safety.maxTargets is 3",
        ),
        (
            "most",
            json!({"mode": "all"}),
            "safety.maxTargetPercent is 50",
        ),
        (
            "following",
            json!({"followPods": true}),
            "safety.allowFollowPods",
        ),
    ] {
        let chaos = namespace.create("NetworkChaos", name, merged(within.clone(), change));
        assert_says(&chaos, "Failed", limit);
        assert_eq!(records(&chaos.status()), [Value::Null; 0]);
    }
    assert_delays(&a.ping(&b.address()), 0, 0);

    let chaos = namespace.inject("within", &["a"], delay(50, json!({"duration": "5m"})));
    assert_delays(&a.ping(&b.address()), 50, 0);
    chaos.patch(&json!({"spec": {"duration": "1h"}}));
    assert_says(&chaos, "Failed", "safety.maxDuration");
    assert_delays(&a.ping(&b.address()), 0, 0);
    // This release also has the Events on victims turned off.
    assert_eq!(crate::on_call::told_kinds(&namespace), [""; 0]);
}

#[test]
fn protected_pods_and_faultlines_own_are_never_chosen() {
    let namespace = Namespace::new();
    let [protected, plain] = namespace.pods([("protected", 1), ("plain", 2)]);
    protected
        .object
        .patch(&json!({"metadata": {"annotations": {"faultline/protected": "true"}}}));
    let alone = namespace.create("NetworkChaos", "alone", delay(1, named(&["protected"])));
    alone.wait("to give the cause", |status| {
        status.to_string().contains("faultline/protected")
    });
    assert_eq!(
        namespace
            .inject("both", &["protected", "plain"], delay(50, json!({})))
            .status()["injected"],
        "1/1"
    );
    assert_delays(&protected.ping(&plain.address()), 0, 50);

    let ours =
        json!({"action": "pod-kill", "mode": "all", "selector": {"namespaces": ["faultline"]}});
    assert_says(
        &namespace.create("PodChaos", "ours", ours),
        "Pending",
        "other than Faultline's own",
    );
}

#[test]
fn a_kill_that_respects_a_budget_names_it_and_strikes_once_it_allows() {
    let namespace = Namespace::new();
    let [pod] = namespace.pods([("a", 1)]);
    let budget = namespace.create(
        "PodDisruptionBudget",
        "keep-one",
        json!({"minAvailable": 1, "selector": {}}),
    );
    budget.wait("to be counted", |status| status["currentHealthy"] == 1);
    let kill = merged(
        named(&["a"]),
        json!({"action": "pod-kill", "respectDisruptionBudget": true}),
    );
    let chaos = namespace.create("PodChaos", "kill", kill);
    assert_says(
        &chaos,
        "Injecting",
        "disruption budget keep-one needs 1 healthy pods",
    );
    assert!(pod.is_ready());
    budget.patch(&json!({"spec": {"minAvailable": 0}}));
    assert_says(&chaos, "Finished", "struck 1 of 1");
    pod.object.wait_until_gone();
}

/// Deletes the object when it is dropped, even if the test fails.
struct RemoveOnDrop(Object);

impl Drop for RemoveOnDrop {
    fn drop(&mut self) {
        self.0.remove();
    }
}

#[test]
fn the_emergency_stop_recovers_everything_and_holds_through_an_upgrade_until_it_is_lifted() {
    let namespace = Namespace::exclusive();
    let [source, victim, target] = namespace.pods([("source", 1), ("victim", 1), ("target", 2)]);
    let slow = namespace.inject("slow", &["source"], delay(50, json!({})));
    let failure = namespace.create(
        "PodChaos",
        "fail",
        merged(named(&["victim"]), json!({"action": "pod-failure"})),
    );
    failure.wait_for_phase("Running");

    let halt = RemoveOnDrop(Object::new("faultline", "ConfigMap", "faultline-halt"));
    namespace
        .kubectl(
            &[
                "--namespace=faultline",
                "create",
                "configmap",
                "faultline-halt",
                "--from-literal=reason=drill",
            ],
            "",
        )
        .unwrap();
    for chaos in [&slow, &failure] {
        assert_says(chaos, "Paused", "the emergency stop is on (drill)");
    }
    Pod::when_ready(victim.object);
    let _release = Release::with_flags(&namespace, &["--set=timezone=Europe/Paris"]);
    let kill = merged(named(&["victim"]), json!({"action": "pod-kill"}));
    let schedule = namespace.create(
        "Schedule",
        "kills",
        json!({"schedule": "@every 1s", "type": "PodChaos", "podChaos": kill}),
    );
    for object in [
        &schedule,
        &namespace.create("NetworkChaos", "new", delay(20, named(&["target"]))),
    ] {
        assert_says(object, "Paused", "the emergency stop is on");
    }
    assert_delays(
        &source.send(&target.address(), faultline_probe::Stream::of(50, 20)),
        0,
        0,
    );
    assert_eq!(namespace.list("PodChaos").len(), 1);

    drop(halt);
    slow.wait_for_phase("Running");
    namespace
        .object("NetworkChaos", "new")
        .wait_for_phase("Running");
    assert_delays(&source.ping(&target.address()), 50, 20);
    eventually("a run", || {
        check(namespace.list("PodChaos").len(), |count| *count > 1)
    });
}

#[test]
fn faultline_stands_by_while_chaos_meshs_controller_runs() {
    let namespace = Namespace::exclusive();
    let [impostor, source] = namespace.pods([("impostor", 2), ("source", 1)]);
    let labels = json!({
        "app.kubernetes.io/name": "chaos-mesh",
        "app.kubernetes.io/component": "controller-manager",
    });
    impostor
        .object
        .patch(&json!({"metadata": {"labels": labels}}));
    let chaos = namespace.inject("slow", &["source"], delay(50, json!({})));

    let chaos_mesh_namespace =
        RemoveOnDrop(Object::new("", "Namespace", "chaos-mesh").create(json!({})));
    Object::new("chaos-mesh", "ServiceAccount", "default").wait("to exist", |_| true);
    Object::new("chaos-mesh", "Pod", "rival")
        .create(json!({"metadata": {"labels": labels}, "spec": pod_spec()}));
    for chaos in [
        &chaos,
        &namespace.create("NetworkChaos", "new", delay(20, named(&["source"]))),
    ] {
        assert_says(
            chaos,
            "Paused",
            "standing by while Chaos Mesh's controller chaos-mesh/rival runs",
        );
    }
    assert_delays(&source.ping(&impostor.address()), 0, 0);
    drop(chaos_mesh_namespace);
    chaos.wait_for_phase("Running");
}

#[test]
fn an_install_for_one_namespace_has_no_reach_beyond_it_and_the_filter_needs_an_opt_in() {
    let namespace = Namespace::exclusive();
    let other = namespace.sibling();
    let scope = format!(
        "--set=clusterScoped=false,controllerManager.targetNamespace={}",
        namespace.name
    );
    let _release = Release::with_flags(
        &namespace,
        &[&scope, "--set=controllerManager.enableFilterNamespace=true"],
    );
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let may = [
        "auth",
        "can-i",
        "list",
        "pods",
        "--as=system:serviceaccount:faultline:faultline-controller",
    ];
    assert!(namespace.kubectl(&may, "").is_ok() && other.kubectl(&may, "").is_err());
    let slow = delay(50, named(&["source"]));
    let alone = format!("installed for namespace {} alone", namespace.name);
    assert!(
        other
            .object("NetworkChaos", "idle")
            .try_create(json!({"spec": slow}))
            .unwrap_err()
            .contains(&alone)
    );
    let far = merged(
        slow.clone(),
        json!({"selector": {"namespaces": [other.name]}}),
    );
    assert_says(
        &namespace.create("NetworkChaos", "far", far),
        "Failed",
        &alone,
    );

    let chaos = namespace.create("NetworkChaos", "slow", slow);
    assert_says(&chaos, "Pending", "annotated chaos-mesh.org/inject=enabled");
    namespace
        .kubectl(
            &[
                "annotate",
                "namespace",
                &namespace.name,
                "chaos-mesh.org/inject=enabled",
            ],
            "",
        )
        .unwrap();
    chaos.wait_for_phase("Running");
    assert_delays(&source.ping(&target.address()), 50, 0);
}
