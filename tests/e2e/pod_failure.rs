//! A pod-failure begins and ends when its status says, whatever the pod and the cluster do.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::cli::faultline;
use crate::harness::{
    Namespace, Object, Pod, Policy, check, condition, erase_pod, eventually, merged, named,
    pod_spec, records, run,
};

const IMAGE: &str = "sandbox.local/workload:1";
const ONLY_PLACEHOLDERS: &str = "object.spec.containers.all(c, c.image.startsWith('localhost/'))";

fn fail(namespace: &Namespace, name: &str, more: Value) -> Object {
    let spec = merged(named(&["victim"]), json!({"action": "pod-failure"}));
    namespace.create("PodChaos", name, merged(spec, more))
}

/// A container whose process ignores SIGTERM, as process 1 does if it has no handler.
fn stubborn(name: &str) -> Value {
    json!({"name": name, "image": IMAGE, "command": ["sleep", "3600"]})
}

fn image(pod: &Pod) -> Value {
    pod.object.get().unwrap()["spec"]["containers"][0]["image"].take()
}

/// Waits until admission denies a harmless update of the pod.
fn await_denial(pod: &Pod) {
    let change = json!({"metadata": {"labels": {"tried": "yes"}}}).to_string();
    let arguments = [
        "patch",
        "pod",
        "victim",
        "--dry-run=server",
        "-n",
        &pod.object.namespace,
        "-p",
        &change,
    ];
    _ = eventually("the policy", || {
        check(run("kubectl", &arguments, ""), Result::is_err)
    });
}

#[test]
fn a_process_that_ignores_sigterm_is_down_during_the_failure_and_untouched_after_it() {
    let namespace = Namespace::new();
    let spec = json!({"containers": [stubborn("app")], "terminationGracePeriodSeconds": 35});
    let [victim] = namespace.custom_pods([("victim", 1, spec)]);
    let chaos = fail(&namespace, "short", json!({"duration": "15s"}));
    chaos.wait_for_phase("Running");
    assert_eq!(
        victim.processes().len(),
        1,
        "only the pause container is left"
    );

    chaos.wait_for_phase("Finished");
    let restarted = victim.processes();
    assert_eq!(restarted.len(), 2);
    thread::sleep(Duration::from_secs(25));
    assert_eq!(victim.processes(), restarted);
}

#[test]
fn a_failure_that_ends_before_the_pod_is_down_leaves_nothing_to_strike_later() {
    let namespace = Namespace::new();
    let spec = json!({"containers": [stubborn("app")], "terminationGracePeriodSeconds": 20});
    let [victim] = namespace.custom_pods([("victim", 2, spec)]);
    let original = victim.main_process();
    let chaos = fail(&namespace, "brief", json!({}));
    eventually("the swap", || check(image(&victim), |image| image != IMAGE));
    chaos.remove();
    assert!(!victim.processes().contains(&original));
    let restarted = eventually("the restart", || {
        check(victim.processes(), |pids| pids.len() == 2)
    });
    thread::sleep(Duration::from_secs(22));
    assert_eq!(victim.processes().len(), restarted.len());
    assert_eq!(victim.restarts(), [1]);
}

#[test]
fn a_running_init_container_and_a_sidecar_are_down_when_the_record_says_so() {
    let namespace = Namespace::new();
    let sidecar = merged(stubborn("sidecar"), json!({"restartPolicy": "Always"}));
    let spec = merged(
        pod_spec(),
        json!({"initContainers": [sidecar, stubborn("init")]}),
    );
    let pod = namespace
        .object("Pod", "victim")
        .create(json!({"metadata": {"labels": {"name": "victim"}}, "spec": spec}));
    pod.wait("to initialize", |status| {
        status["initContainerStatuses"][1]["state"]["running"].is_object()
    });
    let uid = pod.get().unwrap()["metadata"]["uid"].take();
    let processes = || Pod::processes_of(uid.as_str().unwrap()).len();
    assert_eq!(processes(), 3);
    let chaos = fail(&namespace, "early", json!({}));
    chaos.wait_for_phase("Running");
    assert_eq!(processes(), 1);
    chaos.remove();
}

#[test]
fn a_recovery_lasts_through_the_kubelets_back_off_and_a_deletion_does_not_wait_for_it() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 2)]);
    let chaos = fail(&namespace, "again", json!({}));
    // Each round doubles the back-off, until a recovery is seen to wait for it.
    let is_backing_off = |status: &Value| {
        status["message"]
            .to_string()
            .contains("back-off keeps the container app down")
    };
    let status = (0..4).find_map(|_| {
        chaos.wait_for_phase("Running");
        chaos.pause(true);
        let status = chaos.wait("to recover", |status| {
            status["phase"] == "Paused" || is_backing_off(status)
        });
        if is_backing_off(&status) {
            return Some(status);
        }
        assert_eq!(
            victim.processes().len(),
            2,
            "it is Paused while the pod is down"
        );
        chaos.pause(false);
        None
    });
    let status = status.expect("no recovery waited for the back-off");
    assert!(status["phase"] == "Recovering" && !condition(&status, "AllRecovered").0);
    assert_eq!(image(&victim), IMAGE);
    chaos.remove();
    assert_eq!(
        victim.processes().len(),
        1,
        "the deletion waited for the restart"
    );
}

#[test]
fn a_pod_whose_restore_would_be_denied_is_refused_and_not_touched() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let _policy = Policy::new(
        &namespace,
        "pods",
        ONLY_PLACEHOLDERS,
        "that image is retired",
    );
    await_denial(&victim);
    let before = victim.processes();
    let status = fail(&namespace, "denied", json!({"duration": "5s"})).wait_for_phase("Failed");
    let message = status["message"].as_str().unwrap();
    assert!(message.contains("its restore would be denied"), "{message}");
    assert!(message.contains("that image is retired"), "{message}");
    assert_eq!((image(&victim), victim.processes()), (IMAGE.into(), before));
}

#[test]
fn a_blocked_recovery_gives_its_cause_in_the_status_and_in_halt() {
    let namespace = Namespace::exclusive();
    let [victim] = namespace.pods([("victim", 1)]);
    let chaos = fail(&namespace, "stuck", json!({}));
    chaos.wait_for_phase("Running");
    let policy = Policy::new(&namespace, "pods", "false", "pods are frozen");
    await_denial(&victim);
    let halted = faultline(&["halt", "--timeout=5s"], "");
    Object::new("faultline", "ConfigMap", "faultline-halt").delete();
    halted.says(1, &["Recovering podchaos/stuck", "pods are frozen"]);
    chaos.delete();
    chaos.wait("to give the cause", |status| {
        status["message"].to_string().contains("pods are frozen")
    });
    drop(policy);
    chaos.wait_until_gone();
    assert_eq!(image(&victim), IMAGE);
}

#[test]
fn a_pod_whose_annotation_was_removed_is_restored() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 2)]);
    let chaos = fail(&namespace, "forgotten", json!({}));
    chaos.wait_for_phase("Running");
    victim
        .object
        .patch(&json!({"metadata": {"annotations": null}}));
    chaos.remove();
    assert_eq!(image(&victim), IMAGE);
    Pod::when_ready(victim.object);
}

#[test]
fn an_eviction_that_two_budgets_refuse_is_no_strike_when_the_pod_goes_later() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    for name in ["first", "second"] {
        let spec = json!({"minAvailable": 0, "selector": {"matchLabels": {"name": "victim"}}});
        namespace.create("PodDisruptionBudget", name, spec);
    }
    let evict = json!({"action": "pod-kill", "respectDisruptionBudget": true});
    let chaos = fail(&namespace, "evict", evict);
    chaos.wait("to be refused", |status| {
        status["message"]
            .to_string()
            .contains("more than one PodDisruptionBudget")
    });
    // Budgets do not cover a terminating pod, so a retry just then would really strike it.
    erase_pod(&namespace.name, &victim.object.name);
    let status = chaos.wait("to end", |status| status["finishedAt"].is_string());
    assert_eq!(
        (&status["phase"], &records(&status)[0]["injectedCount"]),
        (&json!("Failed"), &json!(0))
    );
}
