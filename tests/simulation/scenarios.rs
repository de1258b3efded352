//! The scenarios: what users do, and what happens to the cluster meanwhile. Times are in
//! milliseconds.

use fastrand::Rng;
use faultline_api::testing::merged;
use serde_json::{Value, json};

use crate::cluster::PODS;

/// The resource and the name of an object in the scenarios' namespace.
pub type Name = (&'static str, &'static str);

#[derive(Clone, Debug)]
pub enum Step {
    /// Creates an object with this spec, retrying while an older object of that name is being
    /// deleted.
    Create(Name, Value),
    Patch(Name, Value),
    Delete(Name),
    StripFinalizer(Name),
    DeleteNamespace,
    /// Turns the emergency stop on or off.
    Halt(bool),
    /// Kills this replica, which starts again after this long.
    Crash(usize, u64),
    /// Sends SIGTERM to this replica, which then releases the Lease.
    Terminate(usize),
    /// Freezes this replica for this long. If the Lease expires meanwhile, two replicas believe
    /// that they lead.
    Freeze(usize, u64),
    Thaw(usize),
    Start(usize),
    DeleteLease,
    /// Kills the daemon of this node, which starts again after this long.
    KillDaemon(usize, u64),
    StartDaemon(usize),
    /// Makes the daemon of this node answer nothing for this long.
    HangDaemon(usize, u64),
    /// Makes the watches of this resource deliver nothing for this long.
    StallWatches(&'static str, u64),
    /// Compacts the API server's history. Every watch ends, and loses its undelivered changes.
    Compact,
    /// Runs Kubernetes' own controllers once.
    RunKubeControllers,
}

#[derive(Clone)]
pub struct Scenario {
    pub name: &'static str,
    pub script: Vec<(u64, Step)>,
}

const NETWORK: Name = ("networkchaos", "x");
const POD: Name = ("podchaos", "x");
const OTHER_POD: Name = ("podchaos", "y");
const SCHEDULE: Name = ("schedules", "x");
const WORKFLOW: Name = ("workflows", "x");

fn spec(action: &str, more: &Value) -> Value {
    merged(
        &json!({"action": action, "mode": "all", "selector": {"labelSelectors": {"app": "web"}}}),
        more,
    )
}

/// Returns the step that sets an annotation, or removes it if the value is `None`.
fn annotate(name: Name, key: &str, value: Option<&str>) -> Step {
    Step::Patch(name, json!({"metadata": {"annotations": {key: value}}}))
}

fn pause(name: Name, paused: bool) -> Step {
    annotate(
        name,
        "experiment.chaos-mesh.org/pause",
        paused.then_some("true"),
    )
}

/// Returns a scenario that creates one experiment on two pods, and then deletes it.
pub fn create_and_delete(action: &'static str) -> Scenario {
    let name = if action == "partition" { NETWORK } else { POD };
    Scenario {
        name: action,
        script: vec![
            (200, Step::Create(name, spec(action, &json!({})))),
            (900, Step::Delete(name)),
        ],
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

fn workflows() -> [(&'static str, Vec<(u64, Step)>); 3] {
    let diamond = dag_workflow(&[
        ("held", &[]),
        ("kill", &["held"]),
        ("brief", &["held"]),
        ("wait", &["kill", "brief"]),
    ]);
    let chain = || dag_workflow(&[("held1", &[]), ("held2", &["held1"]), ("wait", &["held2"])]);
    let abort = annotate(WORKFLOW, "workflow.chaos-mesh.org/abort", Some("true"));
    [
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

pub fn all() -> Vec<Scenario> {
    use Step::*;
    let none = json!({});
    let one = json!({"mode": "one"});
    let partition = |more: &Value| Create(NETWORK, spec("partition", more));
    let pod_failure = |name, more: &Value| Create(name, spec("pod-failure", more));
    let every = |interval, policy, limit, kind, field: &str, template| {
        let schedule = format!("@every {interval}s");
        Create(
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
    let suspend = || Patch(SCHEDULE, json!({"spec": {"suspend": true}}));
    let force = annotate(
        NETWORK,
        "chaos-mesh.chaos-mesh.org/cleanFinalizer",
        Some("forced"),
    );
    let delay = |latency| json!({"delay": {"latency": latency}});
    [
        (
            "expiry",
            vec![
                (200, partition(&json!({"duration": "3s"}))),
                (3500, RunKubeControllers),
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
                (200, Create(NETWORK, spec("delay", &delay("1ms")))),
                (1500, Patch(NETWORK, json!({"spec": delay("2ms")}))),
            ],
        ),
        (
            "recreate",
            vec![
                (200, partition(&none)),
                (1500, Delete(NETWORK)),
                (1501, partition(&one)),
            ],
        ),
        (
            "follow",
            vec![
                (200, partition(&json!({"mode": "one", "followPods": true}))),
                (1500, Delete(("pods", "a"))),
                (2500, Delete(("pods", "b"))),
            ],
        ),
        (
            "daemon restart",
            vec![
                (200, partition(&none)),
                (1000, KillDaemon(0, 2000)),
                (4500, RunKubeControllers),
            ],
        ),
        (
            "deletion with a silent node",
            vec![
                (200, partition(&none)),
                (1000, HangDaemon(1, 40_000)),
                (1500, Delete(NETWORK)),
            ],
        ),
        (
            "forced deletion",
            vec![
                (200, partition(&none)),
                (1000, force),
                (1500, Delete(NETWORK)),
            ],
        ),
        (
            "handover",
            vec![
                (200, partition(&none)),
                (1000, Terminate(0)),
                (1500, Delete(NETWORK)),
            ],
        ),
        (
            "deposed leader",
            vec![
                (200, partition(&none)),
                (1000, Freeze(0, 20_000)),
                (1500, Delete(NETWORK)),
                (20_000, KillDaemon(0, 0)),
                (21_500, RunKubeControllers),
            ],
        ),
        (
            "emergency stop",
            vec![
                (200, partition(&none)),
                (200, pod_failure(POD, &one)),
                (1000, Halt(true)),
                (2000, Halt(false)),
            ],
        ),
        ("pod-kill", vec![(200, Create(POD, spec("pod-kill", &one)))]),
        (
            "container-kill",
            vec![(
                200,
                Create(
                    POD,
                    spec("container-kill", &json!({"containerNames": ["app"]})),
                ),
            )],
        ),
        (
            "pod-failure",
            vec![(200, pod_failure(POD, &none)), (1500, Delete(POD))],
        ),
        (
            "overlapping pod-failures",
            vec![
                (200, pod_failure(POD, &none)),
                (800, pod_failure(OTHER_POD, &one)),
                (1500, Delete(POD)),
                (2500, pause(OTHER_POD, true)),
            ],
        ),
        (
            "stripped finalizer",
            vec![
                (200, pod_failure(POD, &none)),
                (1500, StripFinalizer(POD)),
                (1500, Delete(POD)),
                (1501, pod_failure(POD, &one)),
            ],
        ),
        (
            "namespace deletion",
            vec![
                (200, pod_failure(POD, &one)),
                (200, partition(&none)),
                (1500, DeleteNamespace),
            ],
        ),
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
                (1500, Delete(SCHEDULE)),
                (1501, scheduled_partitions(1, "Forbid")),
                (3500, suspend()),
            ],
        ),
    ]
    .into_iter()
    .chain(workflows())
    .map(|(name, script)| Scenario { name, script })
    .collect()
}

impl Scenario {
    /// Returns the time of the script's last step.
    pub fn end(&self) -> u64 {
        self.script
            .iter()
            .map(|(at, _)| *at)
            .max()
            .unwrap_or_default()
    }

    /// Adds a few random disturbances to the script.
    pub fn disturbed(mut self, random: &mut Rng) -> Self {
        let span = self.end() + 1000;
        let created: Vec<_> = self
            .script
            .iter()
            .filter(|(_, step)| matches!(step, Step::Create((resource, _), _) if *resource != "schedules"))
            .cloned()
            .collect();
        for _ in 0..random.usize(1..5) {
            let at = random.u64(..span);
            let which = random.usize(..2);
            let duration = random.u64(..30_000) >> random.u8(..5);
            let step = match (random.u8(..12), random.choice(&created)) {
                (0, _) => Step::Crash(which, duration),
                (1, _) => Step::Terminate(which),
                (2, _) => Step::Freeze(which, duration + 16_000),
                (3, _) => Step::DeleteLease,
                (4, _) => Step::KillDaemon(which, duration),
                (5, _) => Step::HangDaemon(which, duration),
                (6, _) => Step::Delete(("pods", PODS[which])),
                (7, _) => Step::Compact,
                (8, Some((_, Step::Create(name, _)))) => pause(*name, which == 0),
                (9, Some((first, create @ Step::Create(name, _))))
                    if *first < at && self.name != "namespace deletion" =>
                {
                    self.script.push((at + 1, create.clone()));
                    Step::Delete(*name)
                }
                _ => {
                    self.script
                        .extend((which == 0).then(|| (at + duration / 2, Step::Compact)));
                    Step::StallWatches(
                        random
                            .choice(["pods", "podchaos", "networkchaos", "schedules", "workflows"])
                            .unwrap(),
                        duration,
                    )
                }
            };
            self.script.push((at, step));
        }
        self
    }
}
