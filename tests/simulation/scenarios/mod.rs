//! The scenarios: what users do, and what happens to the cluster meanwhile. Times are in
//! milliseconds.

mod checks;
mod parts;
mod unreadable;

use serde_json::json;

use self::parts::{
    NETWORK, NamedScript, OTHER_POD, POD, SCHEDULE, STATUS_CHECK, WORKFLOW, partition, pod_failure,
    spec,
};
use crate::script::{Scenario, Step, annotate, pause};

/// Returns a scenario that creates one experiment on two pods, and then deletes it.
pub fn create_and_delete(action: &'static str) -> Scenario {
    let name = if action == "partition" { NETWORK } else { POD };
    Scenario {
        name: action,
        script: vec![
            (200, Step::Create(name, spec(action, &json!({})))),
            (900, Step::Delete(name)),
        ],
        verdict: None,
    }
}

/// Returns the step that creates a DAG Workflow from step names and their dependencies. Each step
/// has a template of the same name. A step whose name starts with `held` has no deadline, and lets
/// its dependents start once its fault is injected.
fn dag_workflow(steps: &[(&str, &[&str])]) -> Step {
    let template = |name: &str| match name {
        "kill" => json!({
            "name": name,
            "templateType": "PodChaos",
            "podChaos": spec("pod-kill", &json!({"mode": "one"})),
        }),
        "wait" => json!({"name": name, "templateType": "Suspend", "deadline": "2s"}),
        _ => json!({
            "name": name,
            "templateType": "NetworkChaos",
            "deadline": (!name.starts_with("held")).then_some("2s"),
            "networkChaos": spec("partition", &json!({})),
        }),
    };
    let step = |(name, dependencies): &(&str, &[&str])| {
        json!({
            "name": name,
            "template": name,
            "dependsOn": dependencies,
            "readyWhen": name.starts_with("held").then_some("Injected"),
        })
    };
    let dag: Vec<_> = steps.iter().map(step).collect();
    let main = json!({"name": "main", "templateType": "DAG", "steps": dag});
    let templates: Vec<_> = steps
        .iter()
        .map(|(name, _)| template(name))
        .chain([main])
        .collect();
    Step::Create(WORKFLOW, json!({"entry": "main", "templates": templates}))
}

/// Returns the scenarios in which a network experiment expires, or a user changes it or its pods.
fn lifecycles() -> Vec<NamedScript> {
    let none = json!({});
    let one = json!({"mode": "one"});
    let delay = |latency| json!({"delay": {"latency": latency}});
    vec![
        (
            "expiry",
            vec![
                (200, partition(&json!({"duration": "3s"}))),
                (3500, Step::RunKubeControllers),
            ],
        ),
        (
            "pause and resume",
            vec![
                (200, partition(&none)),
                (1500, pause(NETWORK, true)),
                (2500, pause(NETWORK, false)),
            ],
        ),
        (
            "edit",
            vec![
                (200, Step::Create(NETWORK, spec("delay", &delay("1ms")))),
                (1500, Step::Patch(NETWORK, json!({"spec": delay("2ms")}))),
            ],
        ),
        (
            "recreate",
            vec![
                (200, partition(&none)),
                (1500, Step::Delete(NETWORK)),
                (1501, partition(&one)),
            ],
        ),
        (
            "follow",
            vec![
                (200, partition(&json!({"mode": "one", "followPods": true}))),
                (1500, Step::Delete(("pods", "a"))),
                (2500, Step::Delete(("pods", "b"))),
            ],
        ),
    ]
}

/// Returns the scenarios in which a team ends a fault for good.
fn stops() -> Vec<NamedScript> {
    let none = json!({});
    let abort = annotate(POD, "faultline/abort", Some("true"));
    vec![
        ("abort", vec![(200, pod_failure(POD, &none)), (1500, abort)]),
        (
            "shield",
            vec![(200, partition(&none)), (1500, Step::Shield)],
        ),
    ]
}

/// Returns the scenarios in which a daemon or a controller fails, or a user forces recovery.
fn outages() -> Vec<NamedScript> {
    let none = json!({});
    let one = json!({"mode": "one"});
    let force = annotate(
        NETWORK,
        "chaos-mesh.chaos-mesh.org/cleanFinalizer",
        Some("forced"),
    );
    vec![
        (
            "daemon restart",
            vec![
                (200, partition(&none)),
                (1000, Step::KillDaemon(0, 2000)),
                (4500, Step::RunKubeControllers),
            ],
        ),
        (
            "deletion with a silent node",
            vec![
                (200, partition(&none)),
                (1000, Step::HangDaemon(1, 40_000)),
                (1500, Step::Delete(NETWORK)),
            ],
        ),
        (
            "forced deletion",
            vec![
                (200, partition(&none)),
                (1000, force),
                (1500, Step::Delete(NETWORK)),
            ],
        ),
        (
            "handover",
            vec![
                (200, partition(&none)),
                (1000, Step::Terminate(0)),
                (1500, Step::Delete(NETWORK)),
            ],
        ),
        (
            "deposed leader",
            vec![
                (200, partition(&none)),
                (1000, Step::Freeze(0, 20_000)),
                (1500, Step::Delete(NETWORK)),
                (20_000, Step::KillDaemon(0, 0)),
                (21_500, Step::RunKubeControllers),
            ],
        ),
        (
            "emergency stop",
            vec![
                (200, partition(&none)),
                (200, pod_failure(POD, &one)),
                (1000, Step::Halt(true)),
                (2000, Step::Halt(false)),
            ],
        ),
    ]
}

/// Returns the scenarios of the faults that kill or fail pods.
fn pod_faults() -> Vec<NamedScript> {
    let none = json!({});
    let one = json!({"mode": "one"});
    vec![
        (
            "pod-kill",
            vec![(200, Step::Create(POD, spec("pod-kill", &one)))],
        ),
        (
            "container-kill",
            vec![(
                200,
                Step::Create(
                    POD,
                    spec("container-kill", &json!({"containerNames": ["app"]})),
                ),
            )],
        ),
        (
            "pod-failure",
            vec![(200, pod_failure(POD, &none)), (1500, Step::Delete(POD))],
        ),
        (
            "overlapping pod-failures",
            vec![
                (200, pod_failure(POD, &none)),
                (800, pod_failure(OTHER_POD, &one)),
                (1500, Step::Delete(POD)),
                (2500, pause(OTHER_POD, true)),
            ],
        ),
        (
            "stripped finalizer",
            vec![
                (200, pod_failure(POD, &none)),
                (1500, Step::StripFinalizer(POD)),
                (1500, Step::Delete(POD)),
                (1501, pod_failure(POD, &one)),
            ],
        ),
        (
            "namespace deletion",
            vec![
                (200, pod_failure(POD, &one)),
                (200, partition(&none)),
                (1500, Step::DeleteNamespace),
            ],
        ),
    ]
}

/// Returns the scenarios of Schedules. Each Schedule is suspended in the end, so that the cluster
/// can converge.
fn schedules() -> Vec<NamedScript> {
    let one = json!({"mode": "one"});
    let every = |interval, policy, limit, kind, field: &str, template| {
        let schedule = format!("@every {interval}s");
        Step::Create(
            SCHEDULE,
            json!({
                "schedule": schedule,
                "concurrencyPolicy": policy,
                "historyLimit": limit,
                "type": kind,
                field: template,
            }),
        )
    };
    let scheduled_kills = || {
        every(
            2,
            "Forbid",
            0,
            "PodChaos",
            "podChaos",
            spec("pod-kill", &one),
        )
    };
    let scheduled_partitions = |interval, policy| {
        every(
            interval,
            policy,
            1,
            "NetworkChaos",
            "networkChaos",
            spec("partition", &json!({"duration": "8s"})),
        )
    };
    let suspend = || Step::Patch(SCHEDULE, json!({"spec": {"suspend": true}}));
    vec![
        (
            "scheduled kills",
            vec![(200, scheduled_kills()), (5000, suspend())],
        ),
        (
            "replaced runs",
            vec![(200, scheduled_partitions(2, "Replace")), (5000, suspend())],
        ),
        (
            "recreated Schedule",
            vec![
                (200, scheduled_partitions(1, "Forbid")),
                (1500, Step::Delete(SCHEDULE)),
                (1501, scheduled_partitions(1, "Forbid")),
                (3500, suspend()),
            ],
        ),
    ]
}

fn workflows() -> Vec<NamedScript> {
    let diamond = dag_workflow(&[
        ("held", &[]),
        ("kill", &["held"]),
        ("brief", &["held"]),
        ("wait", &["kill", "brief"]),
    ]);
    let chain = || dag_workflow(&[("held1", &[]), ("held2", &["held1"]), ("wait", &["held2"])]);
    let abort = annotate(WORKFLOW, "workflow.chaos-mesh.org/abort", Some("true"));
    vec![
        (
            "diamond",
            vec![(200, diamond), (5000, Step::RunKubeControllers)],
        ),
        (
            "deleted Workflow",
            vec![(200, chain()), (1500, Step::Delete(WORKFLOW))],
        ),
        ("aborted Workflow", vec![(200, chain()), (1500, abort)]),
    ]
}

/// Returns the scenario of a StatusCheck that fails, because no simulated pod is ever Ready. Its
/// probe reads the cache, so it needs no network.
fn status_checks() -> Vec<NamedScript> {
    let check = json!({
        "type": "Kubernetes",
        "intervalSeconds": 1,
        "failureThreshold": 2,
        "kubernetes": {"labelSelectors": {"app": "web"}, "minReady": 1},
    });
    vec![(
        "failing StatusCheck",
        vec![
            (200, Step::Create(STATUS_CHECK, check)),
            (1500, Step::RunKubeControllers),
        ],
    )]
}

/// Returns every scenario. A seed picks one by its index, so changing this list changes what each
/// seed does.
pub fn all() -> Vec<Scenario> {
    [
        lifecycles(),
        stops(),
        outages(),
        pod_faults(),
        schedules(),
        workflows(),
        status_checks(),
        unreadable::scenarios(),
    ]
    .into_iter()
    .flatten()
    .map(|(name, script)| Scenario {
        name,
        script,
        verdict: None,
    })
    .chain(checks::scenarios())
    .collect()
}
