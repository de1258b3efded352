//! A Workflow's faults end when it is deleted, whatever else the Workflow is doing.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{
    Namespace, Object, Pod, Policy, assert_delays, check, eventually, merged, named,
};

const NEVER_MATCHES: &str = "stdout matches '(a|b)*a(a|b){40}c'";

/// Starts a Workflow that cuts `source` off while its template `work` runs.
fn hold_partition(namespace: &Namespace, name: &str, mut templates: Vec<Value>) -> Object {
    let steps = json!([
        {"name": "cut", "template": "cut", "readyWhen": "Injected"},
        {"name": "work", "template": "work", "dependsOn": ["cut"]},
    ]);
    let cut = merged(named(&["source"]), json!({"action": "partition"}));
    templates.push(json!({"name": "cut", "templateType": "NetworkChaos", "networkChaos": cut}));
    templates.push(json!({"name": "main", "templateType": "DAG", "steps": steps}));
    namespace.create(
        "Workflow",
        name,
        json!({"entry": "main", "templates": templates}),
    )
}

fn suspend(name: &str, deadline: &str) -> Value {
    json!({"name": name, "templateType": "Suspend", "deadline": deadline})
}

fn wait_for_work(workflow: &Object) {
    workflow.wait("to start its work", |status| {
        status["steps"][2]["phase"] == "Running"
    });
}

/// A Task that logs a megabyte of the letters a and b, with 190 branches on this expression.
fn noisy_task(expression: &str) -> Vec<Value> {
    let script = "head -c 1000000 /dev/urandom | tr '\\0-\\177' a | tr -c a b";
    let container = json!({
        "name": "main",
        "image": "sandbox.local/workload:1",
        "command": ["sh", "-c", script],
    });
    let task = json!({
        "name": "work",
        "templateType": "Task",
        "task": {"container": container},
        "conditionalBranches": vec![json!({"target": "rest", "expression": expression}); 190],
    });
    vec![task, suspend("rest", "1s")]
}

fn assert_healed(source: &Pod, target: &Pod) {
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn a_workflow_whose_status_cannot_be_stored_is_torn_down_when_deleted_and_by_itself() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let workflows = [("deleted", "1h"), ("forced", "1h"), ("left", "15s")]
        .map(|(name, deadline)| hold_partition(&namespace, name, vec![suspend("work", deadline)]));
    workflows.iter().for_each(wait_for_work);
    let _policy = Policy::new(&namespace, "workflows/status", "false", "it is too large");
    let [deleted, forced, _] = &workflows;
    let as_controller = "--as=system:serviceaccount:faultline:faultline-controller";
    let path = format!(
        "/apis/chaos-mesh.org/v1alpha1/namespaces/{}/workflows/left/status?dryRun=All",
        namespace.name
    );
    _ = eventually("the policy", || {
        let stored = workflows[2].get().unwrap().to_string();
        let result = namespace.kubectl(&["replace", "--raw", &path, as_controller, "-f-"], &stored);
        check(result, |result| {
            result
                .as_ref()
                .is_err_and(|error| error.contains("it is too large"))
        })
    });
    assert!(source.ping(&target.address()).replies.is_empty());

    let force = json!({"chaos-mesh.chaos-mesh.org/cleanFinalizer": "forced"});
    forced.patch(&json!({"metadata": {"annotations": force}}));
    forced.remove();
    deleted.remove();
    eventually("every partition to go", || {
        check(namespace.list("NetworkChaos").len(), |left| *left == 0)
    });
    assert_healed(&source, &target);
}

#[test]
fn a_workflow_whose_status_could_not_fit_beside_its_spec_runs_nothing() {
    let namespace = Namespace::new();
    let long = |letter: &str| letter.repeat(250);
    let group = |name: &str, children: Vec<String>| {
        json!({
            "name": name,
            "templateType": "Parallel",
            "children": children,
        })
    };
    let templates = vec![
        group("work", vec![long("a")]),
        group(&long("a"), vec![long("b")]),
        group(&long("b"), vec![long("c"); 190]),
        suspend(&long("c"), "1h"),
        json!({
            "name": "unused",
            "templateType": "Task",
            "task": {"container": {"image": "x".repeat(1_350_000)}},
        }),
    ];
    let status = hold_partition(&namespace, "large", templates).wait_for_phase("Failed");
    assert!(
        status["cause"].to_string().contains("its status needs"),
        "{status}"
    );
    assert!(namespace.list("NetworkChaos").is_empty());
}

#[test]
fn patterns_over_a_long_log_are_bounded_and_hold_up_no_deletion() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let ordinary = noisy_task(r"stdout matches '(\\w+\\s*){1,20}done$'");
    let status = hold_partition(&namespace, "ordinary", ordinary).wait_for_phase("Finished");
    assert_eq!(status["steps"][2]["exitCode"], 0, "{}", status["cause"]);
    let status =
        hold_partition(&namespace, "slow", noisy_task(NEVER_MATCHES)).wait_for_phase("Finished");
    assert!(
        status["cause"].to_string().contains("took over 10 s"),
        "{}",
        status["cause"]
    );

    let workflow = hold_partition(&namespace, "deleted", noisy_task(NEVER_MATCHES));
    eventually("the third Task to exit", || {
        let pods = namespace.list("Pod").into_iter();
        check(
            pods.filter(|pod| pod["status"]["phase"] == "Succeeded")
                .count(),
            |exited| *exited == 3,
        )
    });
    let start = Instant::now();
    workflow.remove();
    assert!(
        start.elapsed() < Duration::from_secs(8),
        "the deletion waited for the patterns"
    );
    assert_healed(&source, &target);
}
