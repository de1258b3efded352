//! The scenarios with checks and Tasks, each with the verdict that it must get when undisturbed.

use faultline_api::testing::merged;
use serde_json::{Value, json};

use super::parts::{POD, SCHEDULE, STATUS_CHECK, WORKFLOW, partition, spec};
use crate::script::{Scenario, Step};
use crate::service::Symptom::{Hangs, Refuses};
use crate::service::URL;

type Row = (&'static str, &'static str, Vec<(u64, Step)>);

fn check(change: &Value) -> Value {
    let http = json!({"url": URL, "criteria": {"statusCode": "200"}});
    merged(
        &json!({"intervalSeconds": 1, "failureThreshold": 2, "http": http}),
        change,
    )
}

fn checked_partition(duration: &str, change: &Value) -> (u64, Step) {
    (
        200,
        partition(&json!({"duration": duration, "checks": [check(change)]})),
    )
}

/// Lets calls fail until this time, since the disturbances end with the script.
fn last_until(milliseconds: u64) -> (u64, Step) {
    (milliseconds, Step::RunKubeControllers)
}

fn outage(from: u64, length: u64) -> (u64, Step) {
    (from, Step::FailService(length, Refuses))
}

fn experiments() -> Vec<Row> {
    let plain = json!({});
    let tolerant = json!({"failureThreshold": 30});
    let patient = json!({"timeoutSeconds": 30, "failureThreshold": 1});
    let fragile = |symptom| (0, Step::MakeServiceFragile(symptom));
    vec![
        (
            "a healthy service",
            "Passed",
            vec![checked_partition("8s", &plain), last_until(8000)],
        ),
        (
            "a stray failure at the end",
            "Passed",
            vec![checked_partition("8s", &plain), outage(7000, 900)],
        ),
        (
            "an outage",
            "Aborted",
            vec![
                checked_partition("9s", &plain),
                outage(1500, 7000),
                last_until(4000),
            ],
        ),
        (
            "an outage under the threshold",
            "Failed",
            vec![
                fragile(Refuses),
                checked_partition("4s", &tolerant),
                last_until(4000),
            ],
        ),
        (
            "a probe that hangs",
            "Failed",
            vec![
                fragile(Hangs),
                checked_partition("4s", &patient),
                last_until(4000),
            ],
        ),
        (
            "a quick handover",
            "Passed",
            vec![
                checked_partition("9s", &json!({"failureThreshold": 1})),
                (7000, Step::Terminate(0)),
            ],
        ),
        (
            "no controller",
            "Failed",
            vec![
                checked_partition("30s", &plain),
                (2000, Step::Crash(0, 20_000)),
                outage(3000, 9000),
            ],
        ),
        (
            "a lost victim",
            "Failed",
            vec![
                checked_partition("4s", &plain),
                (1500, Step::Delete(("pods", "a"))),
            ],
        ),
    ]
}

fn kills_and_recoveries() -> Vec<Row> {
    let plain = json!({});
    let recovery = json!({"recoverWithin": "3s"});
    let kill = |change: &Value| {
        (
            200,
            Step::Create(
                POD,
                spec(
                    "pod-kill",
                    &json!({"mode": "one", "checks": [check(change)]}),
                ),
            ),
        )
    };
    vec![
        (
            "a kill with no duration",
            "Aborted",
            vec![kill(&plain), outage(1000, 9000)],
        ),
        (
            "a timely recovery",
            "Passed",
            vec![
                checked_partition("3s", &recovery),
                outage(1000, 3000),
                last_until(4000),
            ],
        ),
        (
            "a late recovery",
            "Failed",
            vec![
                checked_partition("3s", &recovery),
                outage(1000, 12_000),
                last_until(6000),
            ],
        ),
        (
            "a recovery from a kill",
            "Passed",
            vec![kill(&recovery), outage(1000, 1000)],
        ),
    ]
}

fn status_checks() -> Vec<Row> {
    let watch = |change: &Value| {
        let continuous = merged(&json!({"mode": "Continuous", "duration": "8s"}), change);
        (200, Step::Create(STATUS_CHECK, check(&continuous)))
    };
    vec![
        (
            "a continuous StatusCheck",
            "Passed",
            vec![watch(&json!({})), last_until(8000)],
        ),
        (
            "a StatusCheck that hangs",
            "Failed",
            vec![
                watch(&json!({"timeoutSeconds": 30})),
                (1000, Step::FailService(20_000, Hangs)),
            ],
        ),
    ]
}

/// Returns the step that creates a DAG. Each step has the template of its name.
fn workflow(steps: &[Value], templates: &[Value]) -> (u64, Step) {
    let steps: Vec<_> = steps
        .iter()
        .map(|step| merged(step, &json!({"template": step["name"]})))
        .collect();
    let main = json!({"name": "main", "templateType": "DAG", "steps": steps});
    (
        200,
        Step::Create(
            WORKFLOW,
            json!({"entry": "main", "templates": ([templates, &[main]].concat())}),
        ),
    )
}

fn workflows() -> Vec<Row> {
    let cut = |more: Value| json!({"name": "cut", "templateType": "NetworkChaos", "deadline": "3s", "networkChaos": spec("partition", &more)});
    let tolerant = check(&json!({"failureThreshold": 30}));
    let watch = json!({
        "name": "watch",
        "templateType": "StatusCheck",
        "deadline": "5s",
        "statusCheck": merged(&tolerant, &json!({"mode": "Continuous"})),
    });
    let named = |name| json!({"name": name});
    let with_checks = || workflow(&[named("cut")], &[cut(json!({"checks": [tolerant]}))]);
    let beside = || {
        workflow(
            &[named("watch"), named("cut")],
            &[watch.clone(), cut(json!({}))],
        )
    };
    let with = |field: &str, check: &Value| {
        workflow(&[json!({"name": "cut", field: check})], &[cut(json!({}))])
    };
    let recovery = check(&json!({"recoverWithin": "2s"}));
    let task = |code: &str| {
        let container = json!({"name": "app", "image": "task:1", "command": ["exit", code]});
        let branches = json!([{"target": "cut", "expression": "exitCode == 0"}]);
        let task = json!({"name": "ask", "templateType": "Task", "task": {"container": container}, "conditionalBranches": branches});
        workflow(&[named("ask")], &[task, cut(json!({}))])
    };
    let fragile = || (0, Step::MakeServiceFragile(Refuses));
    vec![
        (
            "a step with checks",
            "Passed",
            vec![with_checks(), last_until(3000)],
        ),
        (
            "a step that fails under its threshold",
            "Failed",
            vec![fragile(), with_checks(), last_until(3000)],
        ),
        (
            "a StatusCheck beside a fault",
            "Passed",
            vec![beside(), last_until(1000)],
        ),
        (
            "a StatusCheck beside an outage",
            "Failed",
            vec![fragile(), beside(), last_until(3000)],
        ),
        (
            "a precondition",
            "Passed",
            vec![with("precondition", &tolerant), last_until(1000)],
        ),
        (
            "a precondition in an outage",
            "Failed",
            vec![fragile(), with("precondition", &tolerant), last_until(3000)],
        ),
        (
            "a clean-up in time",
            "Passed",
            vec![
                fragile(),
                with("cleanedUpWhen", &recovery),
                last_until(3000),
            ],
        ),
        (
            "a late clean-up",
            "Failed",
            vec![
                with("cleanedUpWhen", &recovery),
                (1000, Step::FailService(12_000, Refuses)),
            ],
        ),
        (
            "a Task that chooses a branch",
            "Passed",
            vec![task("0"), last_until(1000)],
        ),
        (
            "a Task that crashes",
            "Failed",
            vec![task("127"), last_until(1000)],
        ),
    ]
}

/// Workflows whose StatusCheck would pass if nothing made it probe at the right time.
fn workflows_with_late_checks() -> Vec<Row> {
    let watch = |change: Value| json!({"name": "watch", "templateType": "StatusCheck", "deadline": "6s", "statusCheck": check(&change)});
    let rare =
        || watch(json!({"mode": "Continuous", "intervalSeconds": 30, "failureThreshold": 1}));
    let cut = || json!({"name": "cut", "templateType": "NetworkChaos", "deadline": "3s", "networkChaos": spec("partition", &json!({}))});
    let wait = |deadline| json!({"name": "wait", "templateType": "Suspend", "deadline": deadline});
    let named = |name| json!({"name": name});
    let after = |name, earlier| json!({"name": name, "dependsOn": [earlier]});
    let repeated = || {
        let run = spec("partition", &json!({"duration": "1s"}));
        let schedule = json!({"schedule": "@every 3s", "historyLimit": 3, "type": "NetworkChaos", "networkChaos": run});
        let repeat = json!({"name": "repeat", "templateType": "Schedule", "deadline": "5s", "schedule": schedule});
        workflow(&[named("watch"), named("repeat")], &[rare(), repeat])
    };
    let kill = json!({"name": "kill", "templateType": "PodChaos", "podChaos": spec("pod-kill", &json!({"mode": "one"}))});
    let later = json!({"name": "later", "templateType": "Serial", "children": ["wait", "kill"]});
    let serial = json!({"name": "all", "templateType": "Serial", "deadline": "5s", "children": ["cut", "wait", "watch"]});
    let fragile = || (0, Step::MakeServiceFragile(Refuses));
    vec![
        (
            "a check that a deadline skips",
            "Failed",
            vec![workflow(
                &[named("all")],
                &[serial, cut(), wait("9s"), watch(json!({}))],
            )],
        ),
        (
            "a rare check beside a kill",
            "Failed",
            vec![
                workflow(
                    &[named("watch"), named("later")],
                    &[rare(), later, wait("2s"), kill],
                ),
                outage(2000, 9000),
            ],
        ),
        ("a rare check beside a Schedule", "Passed", vec![repeated()]),
        (
            "a rare check beside a Schedule's outage",
            "Failed",
            vec![fragile(), repeated()],
        ),
        (
            "a check that outlasts the fault that it depends on",
            "Failed",
            vec![
                fragile(),
                workflow(
                    &[
                        json!({"name": "cut", "readyWhen": "Injected"}),
                        after("watch", "cut"),
                    ],
                    &[cut(), watch(json!({"failureThreshold": 30}))],
                ),
            ],
        ),
    ]
}

fn schedules() -> Vec<Row> {
    let schedule = json!({
        "schedule": "@every 2s",
        "suspendOnFailure": true,
        "historyLimit": 0,
        "type": "NetworkChaos",
        "networkChaos": spec("partition", &json!({"duration": "3s", "checks": [check(&json!({}))]})),
    });
    let script = vec![
        (0, Step::MakeServiceFragile(Refuses)),
        (200, Step::Create(SCHEDULE, schedule)),
        last_until(4000),
    ];
    vec![("a Schedule that suspends itself", "Aborted", script)]
}

pub fn scenarios() -> impl Iterator<Item = Scenario> {
    let rows = [
        experiments(),
        kills_and_recoveries(),
        status_checks(),
        workflows(),
        workflows_with_late_checks(),
        schedules(),
    ]
    .into_iter()
    .flatten();
    rows.map(|(name, verdict, script)| Scenario {
        name,
        script,
        verdict: Some(verdict),
    })
}
