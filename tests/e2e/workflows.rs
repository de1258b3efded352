//! Workflows, measured by what their steps do to pods and packets.

pub mod templates;

use serde_json::{Value, json};

use self::templates::{gate, kill, slow, task, workflow};
use crate::checks::{http_check, pod_is_ready};
use crate::harness::{
    Namespace, Object, assert_delays, check, condition, eventually, merged, named, web,
};
use crate::network::delay;

fn step<'a>(status: &'a Value, name: &str) -> &'a Value {
    let mut steps = status["steps"].as_array().into_iter().flatten();
    steps
        .find(|step| step["path"].as_str().unwrap().rsplit('/').next() == Some(name))
        .unwrap_or(&Value::Null)
}

#[track_caller]
fn wait_for(workflow: &Object, name: &str, field: &str) -> Value {
    workflow.wait(&format!("{name} to have {field}"), |status| {
        !step(status, name)[field].is_null()
    })
}

/// Asserts that the times are in order. Each is given as a step's name and one of its time fields.
#[track_caller]
fn assert_in_order(status: &Value, times: &[(&str, &str)]) {
    let time = |(name, field): &(&str, &str)| {
        step(status, name)[field]
            .as_str()
            .unwrap()
            .parse::<k8s_openapi::jiff::Timestamp>()
            .unwrap()
    };
    assert!(
        times.iter().map(time).is_sorted(),
        "{times:?} in {status:#}"
    );
}

#[test]
fn a_diamond_holds_its_first_fault_until_every_dependent_has_finished() {
    let namespace = Namespace::new();
    let [web, db, leader] = namespace.pods([("web", 1), ("db", 2), ("leader", 2)]);
    let steps = json!([
        {"name": "held", "template": "held", "readyWhen": "Injected"},
        {"name": "kill", "template": "kill", "dependsOn": ["held"]},
        {"name": "more", "template": "more", "dependsOn": ["held"]},
        {"name": "gate", "template": "gate", "dependsOn": ["kill", "more"]},
    ]);
    let templates = json!([
        {"name": "main", "templateType": "DAG", "steps": steps},
        slow("held", 50, None),
        slow("more", 30, Some("12s")),
        kill("leader"),
        gate("go"),
    ]);
    let diamond = namespace.create("Workflow", "diamond", workflow(&templates));

    wait_for(&diamond, "more", "injectedAt");
    assert_delays(&web.ping(&db.address()), 80, 0);
    leader.object.wait_until_gone();
    wait_for(&diamond, "gate", "startTime");
    assert_delays(&web.ping(&db.address()), 50, 0);
    namespace.pods([("go", 1)]);
    let status = diamond.wait_for_phase("Finished");
    assert_delays(&web.ping(&db.address()), 0, 0);

    assert_eq!(
        (&status["verdict"], &step(&status, "kill")["targets"]),
        (
            &json!("Passed"),
            &json!([format!("{}/leader", namespace.name)])
        )
    );
    assert_in_order(
        &status,
        &[
            ("held", "injectedAt"),
            ("kill", "startTime"),
            ("kill", "endTime"),
            ("more", "endTime"),
            ("gate", "startTime"),
            ("gate", "endTime"),
            ("held", "endTime"),
        ],
    );
    assert!(condition(&status, "Accomplished").0 && namespace.list("NetworkChaos").is_empty());
}

#[test]
fn a_failing_check_aborts_the_workflow_and_traffic_is_restored() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let _server = web::serve(&web);
    let health = merged(
        http_check(&web, &json!({})),
        json!({"mode": "Continuous", "failureThreshold": 6}),
    );
    let templates = json!([
        {"name": "main", "templateType": "Parallel", "children": ["health", "faults"]},
        {
            "name": "health",
            "templateType": "StatusCheck",
            "abortWithStatusCheck": true,
            "statusCheck": health,
        },
        {"name": "faults", "templateType": "Serial", "children": ["cut", "kill"]},
        {
            "name": "cut",
            "templateType": "NetworkChaos",
            "networkChaos": merged(named(&["web"]), json!({"action": "partition"})),
        },
        kill("db"),
    ]);
    let game_day = namespace.create("Workflow", "game-day", workflow(&templates));
    wait_for(&game_day, "cut", "injectedAt");
    assert!(web.ping(&db.address()).replies.is_empty());

    let status = game_day.wait_for_phase("Finished");
    assert_delays(&web.ping(&db.address()), 0, 0);
    assert_eq!(
        (&status["verdict"], &step(&status, "kill")["phase"]),
        (&json!("Aborted"), &json!("Skipped"))
    );
    assert_eq!(
        status["cause"],
        "the check main/health failed: no answer within 1s"
    );
}

#[test]
fn a_false_precondition_holds_a_step_back_and_later_tears_it_down_after_its_dependents() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let steps = json!([
        {
            "name": "first",
            "template": "first",
            "readyWhen": "Injected",
            "precondition": pod_is_ready("flag"),
        },
        {"name": "second", "template": "second", "dependsOn": ["first"]},
    ]);
    let templates = json!([
        {"name": "main", "templateType": "DAG", "steps": steps},
        slow("first", 50, None),
        slow("second", 30, None),
    ]);
    let guarded = namespace.create("Workflow", "guarded", workflow(&templates));
    guarded.wait("to say why it waits", |status| {
        step(status, "first")["message"]
            == "its precondition has not passed: 0 pods are Ready, and it needs 1"
    });
    assert_delays(&web.ping(&db.address()), 0, 0);

    let [flag] = namespace.pods([("flag", 1)]);
    wait_for(&guarded, "second", "injectedAt");
    assert_delays(&web.ping(&db.address()), 80, 0);
    flag.object.delete();
    let status = guarded.wait_for_phase("Finished");
    assert_delays(&web.ping(&db.address()), 0, 0);
    assert_eq!(status["verdict"], "Failed");
    assert_in_order(&status, &[("second", "endTime"), ("first", "endTime")]);
}

#[test]
fn a_pause_recovers_and_a_deletion_waits_for_each_step_to_be_cleaned_up() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let steps = json!([
        {"name": "first", "template": "first", "readyWhen": "Injected"},
        {
            "name": "second",
            "template": "second",
            "dependsOn": ["first"],
            "cleanedUpWhen": pod_is_ready("healed"),
        },
    ]);
    let templates = json!([
        {"name": "main", "templateType": "DAG", "steps": steps},
        slow("first", 50, None),
        slow("second", 30, None),
    ]);
    let chain = namespace.create("Workflow", "chain", workflow(&templates));
    wait_for(&chain, "second", "injectedAt");
    for (paused, phase, milliseconds) in [(true, "Paused", 0), (false, "Running", 80)] {
        chain.pause(paused);
        eventually("both steps to follow", || {
            check(namespace.list("NetworkChaos"), |all| {
                all.iter().all(|chaos| chaos["status"]["phase"] == phase)
            })
        });
        assert_delays(&web.ping(&db.address()), milliseconds, 0);
    }

    chain.delete();
    assert_eq!(
        wait_for(&chain, "second", "waitingSince")["phase"],
        "CleaningUp"
    );
    assert_delays(&web.ping(&db.address()), 50, 0);
    namespace.pods([("healed", 1)]);
    chain.wait_until_gone();
    assert_delays(&web.ping(&db.address()), 0, 0);
}

#[test]
fn a_task_chooses_its_branches_and_workflow_nodes_show_each_step() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let branches = json!([
        {"target": "kill", "expression": "exitCode == 3 && stdout matches '^lag: [0-9]+$'"},
        {"target": "never", "expression": "exitCode == 0"},
        {"target": "endless"},
    ]);
    let templates = json!([
        merged(
            task("ask", "echo lag: 12; exit 3"),
            json!({"conditionalBranches": branches})
        ),
        kill("victim"),
        task("never", "true"),
        merged(
            task("endless", "trap 'exit 0' TERM; sleep 1000 & wait"),
            json!({"deadline": "8s"})
        ),
    ]);
    let status = namespace
        .create("Workflow", "branches", workflow(&templates))
        .wait_for_phase("Finished");
    victim.object.wait_until_gone();
    assert_eq!(
        (&step(&status, "never")["phase"], &status["cause"]),
        (
            &json!("Skipped"),
            &json!("ask/endless: its pod had not exited")
        )
    );
    assert!(
        namespace
            .list("Pod")
            .iter()
            .all(|pod| pod["status"]["phase"] == "Failed"),
        "a Task's pod still runs"
    );

    let entry = status["entryNode"].as_str().unwrap();
    let names = |label: &str| {
        namespace
            .kubectl(
                &[
                    "get",
                    "wfn",
                    "-l",
                    label,
                    "-o",
                    "jsonpath={.items[*].spec.templateName}",
                ],
                "",
            )
            .unwrap()
    };
    assert_eq!(
        names("chaos-mesh.org/workflow=branches"),
        "ask endless kill"
    );
    assert_eq!(
        names(&format!("chaos-mesh.org/controlled-by={entry}")),
        "endless kill"
    );
    let node = namespace.object("WorkflowNode", entry).status();
    assert!(condition(&node, "Accomplished").0);
    assert_eq!(
        node["conditionalBranchesStatus"]["branches"][1],
        json!({"target": "never", "evaluationResult": "False"})
    );
}

#[test]
fn a_schedule_runs_a_workflow_that_runs_a_schedule() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let inner = json!({
        "schedule": "@every 1s",
        "startingDeadlineSeconds": 0,
        "type": "NetworkChaos",
        "networkChaos": delay(50, named(&["web"])),
    });
    let templates = json!([
        {"name": "often", "templateType": "Schedule", "deadline": "15s", "schedule": inner},
    ]);
    let outer = namespace.create(
        "Schedule",
        "outer",
        json!({
            "schedule": "@every 1s",
            "startingDeadlineSeconds": 5,
            "type": "Workflow",
            "workflow": workflow(&templates),
        }),
    );
    eventually("a run", || {
        check(namespace.list("NetworkChaos"), |runs| {
            runs.iter().any(|run| run["status"]["phase"] == "Running")
        })
    });
    assert_delays(&web.ping(&db.address()), 50, 0);
    outer.patch(&json!({"spec": {"schedule": "@yearly"}}));

    let run = namespace.object(
        "Workflow",
        outer.status()["active"][0]["name"].as_str().unwrap(),
    );
    assert_eq!(run.wait_for_phase("Finished")["verdict"], "Passed");
    assert_delays(&web.ping(&db.address()), 0, 0);
    assert_eq!(
        (
            namespace.list("Schedule").len(),
            namespace.list("NetworkChaos").len()
        ),
        (1, 0)
    );
}

#[test]
fn a_step_fails_if_someone_deletes_its_fault_and_its_warnings_outlast_it() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1)]);
    let silent = merged(
        slow("slow", 50, None),
        json!({"networkChaos": {"externalTargets": ["192.0.2.1"]}}),
    );
    let cut_short = namespace.create("Workflow", "cut-short", workflow(&json!([silent])));
    let running = wait_for(&cut_short, "slow", "injectedAt");
    namespace
        .object(
            "NetworkChaos",
            running["active"][0]["name"].as_str().unwrap(),
        )
        .delete();
    let status = cut_short.wait_for_phase("Finished");
    assert_eq!(
        (&status["cause"], &status["warnings"]),
        (
            &json!("slow: its object was deleted"),
            &json!(["slow: no packet has matched the fault"])
        )
    );
}

#[test]
fn a_spec_nested_too_deeply_to_decode_is_refused_and_hides_no_other() {
    let namespace = Namespace::new();
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    let templates = json!([merged(kill("victim"), json!({"podChaos": {"zzz": deep}}))]);
    namespace
        .kubectl(
            &["create", "-oname", "-f-"],
            &namespace.manifest("Workflow", "deep", workflow(&templates)),
        )
        .unwrap();
    eventually("the refusal", || {
        check(
            namespace.faultline("status --all", "").says(0, &[]).out,
            |out| out.contains("podChaos.zzz: unknown field"),
        )
    });
    namespace
        .kubectl(&["delete", "workflow", "deep"], "")
        .unwrap();
}

#[test]
fn a_workflow_with_a_mistake_anywhere_runs_nothing() {
    let namespace = Namespace::new();
    let [victim] = namespace.pods([("victim", 1)]);
    let steps = json!([
        {"name": "a", "template": "kill", "dependsOn": ["b"]},
        {"name": "b", "template": "kill", "dependsOn": ["a"]},
    ]);
    for (name, second, cause) in [
        (
            "cycle",
            json!({"name": "second", "templateType": "DAG", "steps": steps}),
            "spec.templates[2].steps: dependsOn forms a cycle: a -> b -> a",
        ),
        (
            "typo",
            merged(
                slow("second", 1, None),
                json!({"networkChaos": {"selector": {"nodez": ["node1"]}}}),
            ),
            "spec.templates[2].networkChaos.selector.nodez: unknown field; did you mean nodes?",
        ),
        (
            "aimless",
            merged(
                slow("second", 1, None),
                json!({"networkChaos": {"selector": null}}),
            ),
            "spec.templates[2].networkChaos.selector: is required, and may have annotationSelectors, \
             expressionSelectors, fieldSelectors, labelSelectors, namespaces, nodeSelectors, nodes, \
             podPhaseSelectors, pods",
        ),
    ] {
        let templates = json!([
            {"name": "main", "templateType": "Serial", "children": ["kill", "second"]},
            kill("victim"),
            second,
        ]);
        assert_eq!(
            namespace
                .create("Workflow", name, workflow(&templates))
                .wait_for_phase("Failed")["cause"],
            cause
        );
    }
    assert!(victim.is_ready());
}
