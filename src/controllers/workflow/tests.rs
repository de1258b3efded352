//! Tests the engine one second at a time, against objects that do as they are asked.

use fastrand::Rng;
use faultline_api::graph::{Graph, StepAction};
use faultline_api::status_parts::Verdict;
use faultline_api::testing::at;
use faultline_api::workflow::{StepPhase, WorkflowStatus};
use serde_json::{Value, json};

use super::input::{ChildState, Snapshot, Workflow};
use super::{engine, summary};
use crate::probes::Health;

struct Fixture {
    graph: Graph,
    status: WorkflowStatus,
    child_states: Vec<ChildState>,
    now: i64,
    aborted: bool,
    paused: bool,
    failing: bool,
}

impl Fixture {
    fn new(steps: &Value) -> Self {
        Self::of(&json!({"name": "main", "templateType": "DAG", "steps": steps}))
    }

    /// The entry `main` may use the templates `held`, `brief` (2 s), `broken`, `wait` (3 s), `kill`
    /// and `spaced-kill` (5 s), and the groups `both`, `deep` and `holder`.
    fn of(main: &Value) -> Self {
        let kill = |name, deadline: Option<&str>| {
            json!({
                "name": name,
                "templateType": "PodChaos",
                "deadline": deadline,
                "podChaos": {"action": "pod-kill", "mode": "one", "selector": {}},
            })
        };
        let fault = |name, deadline: Option<&str>| {
            json!({
                "name": name,
                "templateType": "NetworkChaos",
                "deadline": deadline,
                "networkChaos": {"action": "partition", "mode": "all", "selector": {}},
            })
        };
        let templates = json!([
            main, kill("kill", None), kill("spaced-kill", Some("5s")),
            fault("held", None), fault("brief", Some("2s")), fault("broken", Some("2s")),
            {"name": "wait", "templateType": "Suspend", "deadline": "3s"},
            {"name": "both", "templateType": "Serial", "children": ["brief", "wait"]},
            {"name": "deep", "templateType": "Parallel", "children": ["both"]},
            {"name": "holder", "templateType": "Serial", "children": ["wait", "held"]},
        ]);
        let graph = Graph::parse(&json!({"entry": "main", "templates": templates})).unwrap();
        Self {
            child_states: vec![ChildState::Absent; graph.steps.len()],
            graph,
            status: WorkflowStatus::default(),
            now: 0,
            aborted: false,
            paused: false,
            failing: false,
        }
    }

    /// Each object catches up with its step if `obeys` says so.
    fn tick(&mut self, mut obeys: impl FnMut() -> bool) {
        for (index, (step, status)) in self.graph.steps.iter().zip(&self.status.steps).enumerate() {
            let is_broken = step.template == "broken";
            if matches!(step.action, StepAction::Object(..)) && obeys() {
                self.child_states[index] = match status.phase {
                    StepPhase::Running if step.role.strikes => ChildState::Done {
                        uid: "uid".into(),
                        error: None,
                    },
                    StepPhase::Running => ChildState::Working {
                        uid: "uid".into(),
                        is_injected: !is_broken && !self.paused,
                        error_if_stopped: is_broken.then(|| "no pod".into()),
                    },
                    _ => ChildState::Absent,
                };
            }
        }
        let abort = self.aborted.then_some("aborted");
        let workflow = Workflow {
            name: "w",
            namespace: "shop",
            uid: "uid",
            author: None,
            graph: &self.graph,
            paused: self.paused,
            abort,
            now: at(self.now),
        };
        let health = |_, _| {
            if self.failing {
                Health::Failing("no".into())
            } else {
                Health::Passing
            }
        };
        let mut outcome = engine::advance(
            &workflow,
            &self.status.steps,
            &Snapshot {
                child_states: &self.child_states,
                health: &health,
            },
        );
        for (step, child_state) in outcome.steps.iter_mut().zip(&self.child_states) {
            if matches!(
                child_state,
                ChildState::Working {
                    is_injected: true,
                    ..
                } | ChildState::Done { error: None, .. }
            ) {
                step.injected_at.get_or_insert(workflow.now);
            }
        }
        if self.status.finished_at.is_none() {
            self.status = summary::of(&workflow, &self.status, outcome.steps);
        }
        self.now += 1;
    }

    /// Each step's phase, or its verdict once it has finished.
    fn after(&mut self, seconds: usize) -> String {
        (0..seconds).for_each(|_| self.tick(|| true));
        let word = |step: &faultline_api::workflow::StepStatus| match (step.phase, step.verdict) {
            (StepPhase::Finished, Some(verdict)) => format!("{verdict:?}"),
            (phase, _) => format!("{phase:?}"),
        };
        self.status.steps[1..]
            .iter()
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn check() -> Value {
    json!({
        "type": "Kubernetes",
        "duration": "20s",
        "kubernetes": {"labelSelectors": {}, "minReady": 1},
    })
}

#[test]
fn a_fault_is_held_until_its_dependents_have_finished() {
    let mut fixture = Fixture::new(&json!([
        {"name": "slow", "template": "held", "readyWhen": "Injected"},
        {"name": "left", "template": "wait", "dependsOn": ["slow"]},
        {"name": "last", "template": "wait", "dependsOn": ["left"]},
    ]));
    assert_eq!(fixture.after(1), "Running Pending Pending");
    assert_eq!(fixture.after(1), "Running Running Pending");
    assert_eq!(fixture.after(3), "Running Passed Running");
    assert_eq!(fixture.after(3), "CleaningUp Passed Passed");
    assert_eq!(
        (fixture.after(1), fixture.status.verdict),
        ("Passed Passed Passed".into(), Some(Verdict::Passed))
    );
}

fn group(kind: &str, children: &[&str]) -> Value {
    json!({"name": "main", "templateType": kind, "children": children})
}

#[test]
fn a_kill_lasts_until_its_deadline_except_in_a_dag() {
    let dag = json!({"name": "main", "templateType": "DAG", "steps": [
        {"name": "first", "template": "spaced-kill"},
        {"name": "second", "template": "wait", "dependsOn": ["first"]},
    ]});
    for (main, seconds) in [
        (group("Serial", &["spaced-kill", "kill"]), 5),
        (group("Parallel", &["spaced-kill"]), 5),
        (group("Serial", &["kill", "kill"]), 1),
        (dag, 1),
    ] {
        let mut fixture = Fixture::of(&main);
        assert!(fixture.after(seconds).starts_with("Running"), "{main}");
        assert!(fixture.after(1).starts_with("CleaningUp"), "{main}");
        fixture.after(9);
        assert_eq!(fixture.status.verdict, Some(Verdict::Passed), "{main}");
    }
}

#[test]
fn a_pause_after_a_kill_has_struck_does_not_spoil_the_verdict() {
    let mut fixture = Fixture::of(&group("Serial", &["spaced-kill", "wait"]));
    fixture.after(2);
    fixture.paused = true;
    assert_eq!(fixture.after(9), "Passed Pending");
    fixture.paused = false;
    fixture.after(5);
    assert_eq!(fixture.status.verdict, Some(Verdict::Passed));
}

#[test]
fn a_failed_step_blocks_only_its_dependents_and_all_errors_are_told() {
    let mut fixture = Fixture::new(&json!([
        {"name": "a", "template": "broken"},
        {"name": "b", "template": "wait", "dependsOn": ["a"]},
        {"name": "c", "template": "wait"},
        {"name": "d", "template": "broken", "dependsOn": ["c"]},
    ]));
    assert_eq!(fixture.after(9), "Failed Skipped Passed Failed");
    assert_eq!(
        (fixture.status.verdict, &*fixture.status.cause),
        (Some(Verdict::Failed), "main/a: no pod; main/d: no pod")
    );
}

#[test]
fn continue_on_failure_runs_the_later_steps_and_keeps_the_verdict() {
    for (continues, steps) in [(false, "Failed Skipped"), (true, "Failed Passed")] {
        let mut main = group("Serial", &["broken", "wait"]);
        main["continueOnFailure"] = continues.into();
        let mut fixture = Fixture::of(&main);
        assert_eq!(
            (&*fixture.after(9), fixture.status.verdict),
            (steps, Some(Verdict::Failed))
        );
    }
}

#[test]
fn continue_on_failure_does_not_override_a_precondition() {
    let steps = json!([
        {"name": "a", "template": "brief", "precondition": check()},
        {"name": "b", "template": "brief", "dependsOn": ["a"]},
    ]);
    let mut fixture = Fixture::of(
        &json!({"name": "main", "templateType": "DAG", "continueOnFailure": true, "steps": steps}),
    );
    fixture.failing = true;
    assert_eq!(fixture.after(22), "Skipped Skipped");
}

#[test]
fn a_precondition_holds_a_step_back_and_later_tears_it_down_after_its_dependents() {
    let steps = json!([
        {"name": "a", "template": "held", "readyWhen": "Injected", "precondition": check()},
        {"name": "b", "template": "held", "dependsOn": ["a"], "cleanedUpWhen": check()},
    ]);
    let mut fixture = Fixture {
        failing: true,
        ..Fixture::new(&steps)
    };
    assert_eq!(fixture.after(10), "Pending Pending");
    fixture.failing = false;
    assert_eq!(fixture.after(3), "Running Running");
    fixture.failing = true;
    assert_eq!(
        fixture.after(20),
        "Running CleaningUp",
        "its cleanedUpWhen has 20 s"
    );
    assert_eq!(
        (fixture.after(4), fixture.status.verdict),
        ("Aborted Aborted".into(), Some(Verdict::Failed))
    );

    let mut fixture = Fixture {
        failing: true,
        ..Fixture::new(&steps)
    };
    assert_eq!(
        (fixture.after(22), fixture.status.verdict),
        ("Skipped Skipped".into(), Some(Verdict::Failed))
    );
}

#[test]
fn a_group_that_is_ready_early_runs_all_its_steps_and_then_lets_its_fault_go() {
    let mut fixture = Fixture::new(&json!([
        {"name": "group", "template": "holder", "readyWhen": check()},
        {"name": "after", "template": "brief", "dependsOn": ["group"]},
    ]));
    assert_eq!(
        (fixture.after(9), fixture.status.verdict),
        ("Passed Passed Passed Passed".into(), Some(Verdict::Passed))
    );
}

#[test]
fn a_pause_spoils_the_verdict_only_if_a_step_ends_in_it() {
    for (seconds, verdict) in [(1, Verdict::Passed), (5, Verdict::Aborted)] {
        let mut fixture = Fixture::new(&json!([
            {"name": "slow", "template": "held", "readyWhen": "Injected"},
            {"name": "watch", "template": "wait", "dependsOn": ["slow"]},
            {"name": "last", "template": "wait", "dependsOn": ["watch"]},
        ]));
        assert_eq!(fixture.after(2), "Running Running Pending");
        fixture.paused = true;
        fixture.after(seconds);
        fixture.paused = false;
        fixture.tick(|| false);
        assert_eq!(
            fixture.status.steps[3].phase,
            StepPhase::Pending,
            "the held fault is not yet back"
        );
        assert_eq!(
            (fixture.after(9), fixture.status.verdict),
            ("Passed Passed Passed".into(), Some(verdict))
        );
    }
}

#[test]
fn nothing_starts_in_a_group_that_waits_to_be_torn_down() {
    let mut fixture = Fixture::new(&json!([
        {"name": "group", "template": "deep", "readyWhen": check()},
        {"name": "after", "template": "held", "dependsOn": ["group"], "cleanedUpWhen": check()},
    ]));
    assert_eq!(fixture.after(2), "Running Running Running Pending Running");
    fixture.aborted = true;
    fixture.failing = true;
    assert_eq!(
        fixture.after(10),
        "Running Running Passed Pending CleaningUp"
    );
    assert_eq!(fixture.after(20), "Aborted Aborted Passed Skipped Aborted");
}

#[test]
fn an_abort_does_not_keep_a_fault_in_force_for_a_recovery_check() {
    let mut recovery = check();
    recovery["duration"] = Value::Null;
    recovery["recoverWithin"] = "10m".into();
    let mut fixture = Fixture::new(&json!([
        {"name": "slow", "template": "held", "readyWhen": "Injected"},
        {"name": "cut", "template": "brief", "dependsOn": ["slow"], "cleanedUpWhen": recovery},
    ]));
    assert_eq!(fixture.after(20), "Running CleaningUp");
    fixture.aborted = true;
    assert_eq!(fixture.after(3), "Aborted Aborted");
}

#[test]
fn on_random_graphs_steps_start_after_their_dependencies_and_are_cleaned_up_before_them() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(1..8);
        let mut step = |number: usize| {
            let template = random
                .choice(["held", "held", "brief", "broken", "wait", "both"])
                .unwrap();
            let depends_on: Vec<String> = (0..number)
                .filter(|_| random.u8(..3) == 0)
                .map(|other| other.to_string())
                .collect();
            let cleaned_up_when = random.bool().then(check);
            json!({
                "name": number.to_string(),
                "template": template,
                "dependsOn": depends_on,
                "readyWhen": (template == "held").then_some("Injected"),
                "cleanedUpWhen": cleaned_up_when,
            })
        };
        let mut steps: Vec<Value> = (0..count).map(&mut step).collect();
        random.shuffle(&mut steps);
        let mut fixture = Fixture::new(&steps.into());
        let abort_at = random.i64(1..30);
        while fixture.status.finished_at.is_none() {
            assert!(
                fixture.now < 1000,
                "seed {seed} does not end: {:#?}",
                fixture.status
            );
            let before = fixture.status.steps.clone();
            fixture.aborted = fixture.now >= abort_at;
            fixture.failing = random.bool();
            fixture.tick(|| random.bool());
            for (index, (step, status)) in fixture
                .graph
                .steps
                .iter()
                .zip(&fixture.status.steps)
                .enumerate()
            {
                let was = before.get(index).cloned().unwrap_or_default();
                assert!(
                    was.start_time
                        .is_none_or(|start| status.start_time == Some(start)),
                    "seed {seed}: a step started twice"
                );
                assert!(
                    !status.is_over() || fixture.child_states[index] == ChildState::Absent,
                    "seed {seed}: it is over and in force"
                );
                if was.start_time != status.start_time {
                    let is_ready = |other: &usize| {
                        fixture.status.steps[*other].ready_time.is_some()
                            || (fixture.status.steps[*other].verdict == Some(Verdict::Passed)
                                && fixture.child_states[*other] == ChildState::Absent)
                    };
                    assert!(
                        !fixture.aborted && step.depends_on.iter().all(is_ready),
                        "seed {seed}: {} started early",
                        step.path
                    );
                }
                let is_released = step.template == "held" && status.verdict.is_some();
                assert!(
                    !is_released
                        || fixture
                            .graph
                            .dependents(index)
                            .iter()
                            .all(|other| fixture.status.steps[*other].is_over()),
                    "seed {seed}: {} ended early",
                    step.path
                );
            }
        }
    }
}
