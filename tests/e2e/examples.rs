//! The manifests in `examples/` run and pass, and `validate` agrees with the cluster about them.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Namespace, check, condition, eventually, merged, pod_spec};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// Returns the path and the content of each example. `manual::` runs those in the folders.
fn examples() -> Vec<(String, Value)> {
    let mut paths: Vec<_> = fs::read_dir(FOLDER)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    paths.sort();
    paths
        .iter()
        .map(|path| {
            (
                path.display().to_string(),
                serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap(),
            )
        })
        .collect()
}

pub fn deploy(namespace: &Namespace, app: &str, replicas: usize) {
    let labels = json!({"app": app});
    let mut pod = pod_spec();
    pod["containers"][0]["resources"] = json!({"limits": {"memory": "64Mi"}});
    pod["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    pod["volumes"] =
        json!([{"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}]);
    namespace.create(
        "Deployment",
        app,
        json!({
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }),
    );
}

pub fn wait_for_ready_pods(namespace: &Namespace, count: usize) {
    let is_ready = |pod: &Value| {
        condition(&pod["status"], "Ready").0 && pod["metadata"]["deletionTimestamp"].is_null()
    };
    eventually("every pod to be ready", || {
        check(
            namespace
                .list("Pod")
                .iter()
                .map(is_ready)
                .collect::<Vec<_>>(),
            |pods| *pods == vec![true; count],
        )
    });
}

#[test]
fn every_example_runs_and_passes() {
    let namespace = Namespace::new();
    let found = namespace
        .faultline(&format!("validate -o json -f {FOLDER}"), "")
        .says(0, &[])
        .json();
    assert_eq!(
        found["valid"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|valid| valid["warnings"] == json!([]))
            .count(),
        examples().len(),
        "{found:#}"
    );
    deploy(&namespace, "web", 2);
    deploy(&namespace, "db", 1);
    for (path, example) in examples() {
        wait_for_ready_pods(&namespace, 3);
        if example["kind"] == "Schedule" {
            namespace.kubectl(&["apply", "-f", &path], "").unwrap();
            let run = namespace
                .faultline("trigger -o json schedule", "")
                .says(0, &[])
                .json();
            namespace
                .object(
                    run["kind"].as_str().unwrap(),
                    run["metadata"]["name"].as_str().unwrap(),
                )
                .wait_for_phase("Finished");
        } else {
            // The examples last for minutes. With `true` as its command, `run` recovers as soon as
            // the fault is in force.
            let command = match example["kind"].as_str().unwrap() {
                "Workflow" | "StatusCheck" => "",
                _ => " -- true",
            };
            namespace
                .faultline(&format!("run -f {path}{command}"), "")
                .says(0, &["Passed"]);
        }
        // The pods are replaced, since the kubelet backs off from restarting a container
        // repeatedly.
        if example["kind"] == "PodChaos" {
            namespace
                .kubectl(&["delete", "pods", "--selector=app=web"], "")
                .unwrap();
        }
    }
}

/// Returns copies of `value`, each with one part left out or replaced by a wrong value.
fn mutations(value: &Value) -> Vec<Value> {
    let wrong = [
        json!(null),
        json!("x y"),
        json!(""),
        json!(0),
        json!(-1),
        json!(0.5),
        json!(true),
        json!([]),
        json!({}),
    ];
    let inner: Vec<Value> = match value {
        Value::Object(fields) => {
            let of_field = |(name, field): (&String, &Value)| -> Vec<Value> {
                let without = merged(value.clone(), json!({name: null}));
                mutations(field)
                    .into_iter()
                    .map(|mutant| merged(without.clone(), json!({name: mutant})))
                    .collect()
            };
            fields.iter().flat_map(of_field).collect()
        }
        Value::Array(items) => items
            .first()
            .map(mutations)
            .into_iter()
            .flatten()
            .filter(|mutant| !mutant.is_null())
            .map(|mutant| json!([mutant]))
            .collect(),
        _ => Vec::new(),
    };
    wrong.into_iter().chain(inner).collect()
}

/// If the API server cannot see a mistake, the controller must refuse the object in the same words
/// as `validate`.
#[test]
fn validate_and_the_cluster_agree_on_every_example_and_on_every_mutation_of_one() {
    let namespace = Namespace::new();
    let mut counts = [0; 3];
    // Workflows are left out, since only the controller checks their nested specs.
    for (_, example) in examples()
        .into_iter()
        .filter(|(_, example)| example["kind"] != "Workflow")
    {
        let kind = example["kind"].as_str().unwrap();
        let specs: Vec<Value> = mutations(&example["spec"])
            .into_iter()
            .chain([example["spec"].clone()])
            .filter(Value::is_object)
            .collect();
        let documents: Vec<String> = specs
            .iter()
            .map(|spec| namespace.manifest(kind, "x", spec.clone()))
            .collect();
        let problems = namespace
            .faultline("validate -o json -f -", &documents.join("\n---\n"))
            .json()["problems"]
            .take();
        for (index, spec) in specs.into_iter().enumerate() {
            let problem = problems
                .as_array()
                .unwrap()
                .iter()
                .find(|problem| problem["line"] == 2 * index + 1);
            let object = namespace.object(kind, "x");
            let body = json!({"spec": spec});
            match (problem, object.dry_run_create(&body)) {
                (None, Ok(())) => counts[0] += 1,
                (Some(_), Err(_)) => counts[1] += 1,
                (None, Err(error)) => panic!("only the API server refuses {spec}: {error}"),
                (Some(problem), Ok(())) => {
                    let object = object.create(body);
                    let message = object.wait_for_phase("Failed")["message"].take();
                    assert!(
                        message
                            .as_str()
                            .unwrap()
                            .ends_with(problem["message"].as_str().unwrap()),
                        "{spec}: {message} and {problem}"
                    );
                    object.remove();
                    counts[2] += 1;
                }
            }
        }
    }
    assert!(
        counts[0] > 100 && counts[1] > 500 && counts[2] < 30,
        "{counts:?} were taken, refused, and failed by the controller"
    );
}
