//! The verdicts of Workflows and their steps.

use serde_json::{Value, json};

use super::{Run, time_to_recover};
use crate::harness::shop::{Shop, cut};
use crate::harness::{Namespace, merged, named};
use crate::workflows::templates::{kill, slow, task, workflow};

fn cut_step(more: Value) -> Value {
    json!({"name": "cut", "templateType": "NetworkChaos", "deadline": "4s", "networkChaos": cut(more)})
}

fn dag(steps: &Value) -> Value {
    json!({"name": "main", "templateType": "DAG", "steps": steps})
}

#[test]
fn a_workflow_that_injects_nothing_has_one_verdict() {
    let namespace = Namespace::new();
    for (name, script, words) in [
        (
            "crash",
            "no-such-program",
            "find: it exited with 127, and no branch matched",
        ),
        ("unmatched", "echo db-1", "no step injected anything"),
    ] {
        let branches =
            json!({"conditionalBranches": [{"target": "kill", "expression": "stdout == 'db-0'"}]});
        let spec = workflow(&json!([
            merged(task("find", script), branches),
            kill("db-0")
        ]));
        Run::start(&namespace, "Workflow", name, spec, "").ends("Failed", words);
    }
}

#[test]
fn a_step_needs_evidence_from_its_own_checks_and_from_those_beside_it() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let check = shop.check("/api", json!({}));
    let own = workflow(&json!([cut_step(json!({"checks": [check]}))]));
    let results = Run::start(&namespace, "Workflow", "own", own, "")
        .ends("Failed", "cut: the check shop was undecided");
    assert!(results.report.contains("shop (cut)") && results.report.contains(r#"class="plot""#));

    let watch = json!({"name": "watch", "templateType": "StatusCheck", "deadline": "6s", "statusCheck": merged(check.clone(), json!({"mode": "Continuous"}))});
    let beside = |fault: Value| {
        let both = json!({"name": "both", "templateType": "Parallel", "children": ["watch", fault["name"]]});
        workflow(&json!([both, watch, fault]))
    };
    Run::start(
        &namespace,
        "Workflow",
        "beside",
        beside(cut_step(json!({}))),
        "",
    )
    .ends("Failed", "it never succeeded while the fault was in force");
    Run::start(
        &namespace,
        "Workflow",
        "healthy",
        beside(slow("slow", 20, Some("4s"))),
        "",
    )
    .ends("Passed", "");

    // A held fault has no deadline, so its Workflow must ask it for its verdict.
    let steps = json!([
        {"name": "hold", "template": "hold", "readyWhen": "Injected"},
        {"name": "wait", "template": "wait", "dependsOn": ["hold"]},
    ]);
    let hold = merged(
        slow("hold", 20, None),
        json!({"networkChaos": {"checks": [check]}}),
    );
    let spec = workflow(
        &json!([dag(&steps), hold, {"name": "wait", "templateType": "Suspend", "deadline": "2s"}]),
    );
    let results = Run::start(&namespace, "Workflow", "held", spec, "").ends("Passed", "");
    assert_eq!(results.status["steps"][1]["checks"][0]["result"], "Passed");
}

#[test]
fn a_clean_up_check_counts_with_recover_within() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let restart = json!({
        "name": "restart",
        "templateType": "PodChaos",
        "podChaos": merged(named(&["redis"]), json!({"action": "container-kill", "containerNames": ["app"]})),
    });
    let spec = |within| {
        let check = shop.check(
            "/api",
            json!({"intervalSeconds": 1, "recoverWithin": within}),
        );
        workflow(&json!([
            dag(&json!([{"name": "restart", "template": "restart", "cleanedUpWhen": check}])),
            restart
        ]))
    };
    let results = Run::start(&namespace, "Workflow", "returns", spec("60s"), "").ends("Passed", "");
    assert!(time_to_recover(&results.status["steps"][1]["checks"][0]) > 2.0);
    Run::start(&namespace, "Workflow", "late", spec("2s"), "").ends(
        "Failed",
        "its cleanedUpWhen shop failed: it did not pass again within 2s",
    );
}

#[test]
fn a_command_runs_beside_a_workflow_and_stops_when_it_aborts() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let wait = json!({"name": "wait", "templateType": "Suspend", "deadline": "2s"});
    let serial = json!({"name": "main", "templateType": "Serial", "children": ["wait", "cut"]});
    let must_fail = format!(
        "! curl -sf --noproxy '*' {}",
        shop.check("/api", json!({}))["http"]["url"]
    );
    let spec = merged(
        workflow(&json!([serial, wait, cut_step(json!({}))])),
        json!({"requireEffect": true}),
    );
    let results = Run::start(&namespace, "Workflow", "day", spec, &must_fail).ends("Passed", "");
    assert!(results.seconds_of("main/wait") >= 2.0 && results.seconds_of("workflow/day") >= 5.0);

    let strict = shop.check("/api", json!({"mode": "Continuous", "intervalSeconds": 1}));
    let spec = workflow(&json!([
        {"name": "main", "templateType": "Parallel", "children": ["watch", "cut"]},
        {"name": "watch", "templateType": "StatusCheck", "abortWithStatusCheck": true, "statusCheck": strict},
        merged(cut_step(json!({})), json!({"deadline": "10m"})),
    ]));
    let results = Run::start(&namespace, "Workflow", "aborted", spec, "sleep 900")
        .ends("Aborted", "the check main/watch failed");
    results.output.says(1, &["the command was stopped"]);
}

#[test]
fn a_victim_that_the_workflow_itself_kills_is_no_lapse() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1)]);
    let steps = json!([
        {"name": "slow", "template": "slow", "readyWhen": "Injected"},
        {"name": "kill", "template": "kill", "dependsOn": ["slow"]},
    ]);
    let silent = merged(
        slow("slow", 20, Some("5s")),
        json!({"networkChaos": {"externalTargets": ["192.0.2.1"]}}),
    );
    Run::start(
        &namespace,
        "Workflow",
        "both",
        workflow(&json!([dag(&steps), silent, kill("web")])),
        "",
    )
    .ends(
        "Passed",
        "no packet matched in main/slow, which requireEffect would fail",
    );
}
