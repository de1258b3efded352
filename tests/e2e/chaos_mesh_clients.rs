//! What Chaos Mesh's manifests, Go types and test suites expect.

use serde_json::{Value, json};

use crate::harness::{Namespace, Object, Release, condition, merged, named, run};
use crate::network::delay;
use crate::workflows::templates::{kill, task, workflow};

fn try_replace_spec(object: &Object, spec: &Value) -> Result<(), String> {
    // A patch needs no resourceVersion, so it cannot conflict with the controller's writes.
    let patch = json!([{"op": "replace", "path": "/spec", "value": spec}]).to_string();
    let kind = &object.get().unwrap()["kind"];
    let target = format!("{}/{}", kind.as_str().unwrap(), object.name);
    let namespace = ["--namespace", &object.namespace];
    let command = ["patch", &target, "--type=json", "--patch", &patch];
    run("kubectl", &[&command[..], &namespace].concat(), "").map(drop)
}

#[test]
fn adding_or_dropping_a_default_is_no_edit() {
    let namespace = Namespace::new();
    let own = json!({"selector": {"namespaces": [namespace.name]}});
    let other = json!({"selector": {"namespaces": ["default"]}});
    let nobody = json!({"mode": "all", "selector": {"labelSelectors": {"app": "nobody"}}});
    let check = json!({"http": {"url": "http://shop.invalid", "criteria": {"statusCode": "200"}}});
    let check_defaults = json!({
        "type": "HTTP",
        "intervalSeconds": 10,
        "timeoutSeconds": 1,
        "failureThreshold": 3,
        "successThreshold": 1,
        "http": {"method": "GET"},
    });
    let full_check = merged(check.clone(), check_defaults);
    let slow = delay(
        10,
        merged(nobody.clone(), json!({"target": nobody, "checks": [check]})),
    );
    let full_slow = merged(
        merged(slow.clone(), own.clone()),
        json!({
            "direction": "to",
            "partitionBehavior": "drop",
            "target": own,
            "checks": [full_check],
            "delay": {"jitter": "0ms", "correlation": "0"},
        }),
    );
    let edits = [
        other.clone(),
        json!({"target": other}),
        json!({"direction": "from"}),
        json!({"selector": {"labelSelectors": {"direction": "to"}}}),
        json!({"checks": [merged(check.clone(), json!({"intervalSeconds": 5}))]}),
    ];
    let edited = edits.map(|edit| merged(slow.clone(), edit));
    let in_workflow = |spec: &Value, policy: Value| {
        let schedule = json!({"schedule": "@yearly", "type": "NetworkChaos", "networkChaos": spec});
        let schedule = merged(schedule, json!({"concurrencyPolicy": policy}));
        workflow(&json!([{"name": "repeat", "templateType": "Schedule", "schedule": schedule}]))
    };
    let plain_workflow = |spec| in_workflow(spec, Value::Null);
    for (kind, plain, full, edited) in [
        (
            "NetworkChaos",
            slow.clone(),
            full_slow.clone(),
            edited.to_vec(),
        ),
        (
            "Workflow",
            plain_workflow(&slow),
            in_workflow(&full_slow, "Forbid".into()),
            edited.iter().map(plain_workflow).collect(),
        ),
        (
            "StatusCheck",
            check.clone(),
            merged(
                full_check,
                json!({"mode": "Synchronous", "recordsHistoryLimit": 100}),
            ),
            vec![merged(check.clone(), json!({"failureThreshold": 4}))],
        ),
    ] {
        let object = namespace.create(kind, "stored", full.clone());
        for spec in [&plain, &full, &plain] {
            try_replace_spec(&object, spec).unwrap();
        }
        for spec in edited {
            let error = try_replace_spec(&object, &spec).expect_err(&spec.to_string());
            assert!(error.contains("cannot change"), "{error}");
        }
    }
    // Dropping another namespace would turn the fault on the experiment's own.
    let elsewhere = namespace.create("NetworkChaos", "elsewhere", edited[0].clone());
    assert!(
        try_replace_spec(&elsewhere, &slow)
            .unwrap_err()
            .contains("spec.selector")
    );
}

#[test]
fn an_empty_value_that_is_not_the_default_is_an_edit() {
    let namespace = Namespace::new();
    let rewrite = json!({"target": "Request", "port": 80, "replace": {"method": "PUT"}});
    let step = json!({"name": "one", "templateType": "HTTPChaos", "httpChaos": merged(named(&["nobody"]), rewrite)});
    let stored = namespace.create("Workflow", "stored", workflow(&json!([step])));
    for edit in [
        json!({"continueOnFailure": false}),
        json!({"httpChaos": {"respond": {}}}),
        json!({"httpChaos": {"replace": {"body": ""}}}),
    ] {
        let edited = workflow(&json!([merged(step.clone(), edit)]));
        let error = try_replace_spec(&stored, &edited).expect_err(&edited.to_string());
        assert!(error.contains("cannot change"), "{error}");
    }
}

#[test]
fn a_go_client_can_update_a_schedule_that_names_no_policy() {
    let namespace = Namespace::new();
    let spec =
        json!({"schedule": "@yearly", "type": "PodChaos", "podChaos": kill("a")["podChaos"]});
    let schedule = namespace.create("Schedule", "yearly", spec.clone());
    let mut from_go = merged(spec, json!({"concurrencyPolicy": "", "suspend": true}));
    from_go["startingDeadlineSeconds"] = Value::Null;
    try_replace_spec(&schedule, &from_go).unwrap();
    schedule.wait_for_phase("Paused");
}

#[test]
fn a_slip_in_a_selector_is_refused_even_without_validation() {
    let namespace = Namespace::new();
    for (slip, fix) in [
        (json!({"labelSelector": {"app": "db"}}), "labelSelectors"),
        (json!({"matchLabels": {"app": "db"}}), "labelSelectors"),
        (json!({"labels": {"app": "db"}}), "labelSelectors"),
        (json!({"namespace": "shop"}), "namespaces"),
        (json!({"nodeSelector": {"disk": "ssd"}}), "nodeSelectors"),
    ] {
        let spec = delay(10, json!({"mode": "all", "selector": slip}));
        let manifest = namespace.manifest("NetworkChaos", "slip", spec);
        let refusal = namespace.kubectl(&["create", "--validate=false", "-f", "-"], &manifest);
        assert!(refusal.unwrap_err().contains(&format!("write {fix}")));
    }
}

#[test]
fn serial_kills_are_a_deadline_apart_and_a_stray_field_only_warns() {
    let namespace = Namespace::new();
    let [first, second] = namespace.pods([("first", 1), ("second", 2)]);
    let templates = json!([
        {"name": "both", "templateType": "Serial", "children": ["one", "two"]},
        merged(kill("first"), json!({"name": "one", "deadline": "6s"})),
        merged(kill("second"), json!({"name": "two", "podChaos": {"colour": "red"}})),
    ]);
    let kills = namespace.create("Workflow", "kills", workflow(&templates));
    first.object.wait_until_gone();
    second.object.wait_until_gone();
    let status = kills.wait_for_phase("Finished");
    let time = |step: usize, field| -> k8s_openapi::jiff::Timestamp {
        status["steps"][step][field]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    };
    let gap = time(2, "startTime").duration_since(time(1, "startTime"));
    assert!(
        gap.as_secs() >= 6 && status["verdict"] == "Passed",
        "{status}"
    );
    assert!(
        status["warnings"].to_string().contains("podChaos.colour"),
        "{status}"
    );
    let entry = namespace.object("WorkflowNode", status["entryNode"].as_str().unwrap());
    assert_eq!(
        entry.get().unwrap()["spec"]["children"],
        json!(["one", "two"])
    );
}

#[test]
fn tasks_are_found_by_name_may_fail_and_say_why_they_cannot_start() {
    let namespace = Namespace::new();
    let long = "check-that-the-catalogue-answers-once-more.v2";
    let unpullable = json!({"task": {"container": {"image": "absent.invalid/tool:1", "imagePullPolicy": "Never"}}});
    let templates = json!([
        {"name": "all", "templateType": "Serial", "children": [long, "stuck"]},
        merged(task(long, "exit 1"), json!({"continueOnFailure": true})),
        merged(task("stuck", "true"), unpullable),
    ]);
    let tasks = namespace.create("Workflow", "tasks", workflow(&templates));
    let status = tasks.wait("the image to be named", |status| {
        status["steps"][2]["message"]
            .to_string()
            .contains("absent.invalid/tool:1")
    });
    assert_eq!(status["steps"][1]["message"], "it exited with 1");
    let pods = namespace.list("Pod");
    let is_named = |pod: &Value| {
        pod["metadata"]["name"]
            .as_str()
            .unwrap()
            .starts_with(&format!("{long}-"))
    };
    assert!(pods.iter().any(is_named), "{pods:?}");
}

#[test]
fn with_chaos_mesh_status_a_kill_rests_at_run_and_everything_else_goes_on() {
    let namespace = Namespace::exclusive();
    let _release = Release::with_flags(&namespace, &["--set=chaosMeshStatus=true"]);
    namespace.pods([("alone", 1), ("step", 1), ("run", 2), ("repeated", 2)]);
    let pod_kill = |pod| merged(named(&[pod]), json!({"action": "pod-kill"}));
    let status = namespace
        .create("PodChaos", "kill", pod_kill("alone"))
        .wait_for_phase("Finished");
    assert_eq!(
        [
            &status["experiment"]["desiredPhase"],
            &status["desiredPhase"],
            &status["verdict"]
        ],
        ["Run", "Finished", "Passed"]
    );
    assert_eq!(
        condition(&status, "AllRecovered"),
        (false, "a kill has nothing to recover")
    );

    let steps = namespace.create("Workflow", "steps", workflow(&json!([kill("step")])));
    assert_eq!(steps.wait_for_phase("Finished")["verdict"], "Passed");
    let manifest = namespace.manifest("PodChaos", "run", pod_kill("run"));
    namespace
        .faultline("run -f -", &manifest)
        .says(0, &["Passed"]);
    let repeat =
        json!({"schedule": "@every 1s", "type": "PodChaos", "podChaos": pod_kill("repeated")});
    let schedule = namespace.create("Schedule", "repeat", repeat);
    schedule.wait("a finished run", |status| status["lastVerdict"] == "Passed");
    schedule.remove();
}
