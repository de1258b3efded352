//! Finds out whether the checks that run beside a fault have seen the service healthy under it.
//! A check that failed for all of a short fault could otherwise pass, by staying under its threshold.

use std::time::Duration;

use faultline_api::check::CheckSummary;
use faultline_api::graph::{Graph, Purpose, Readiness, StepAction};
use faultline_api::object;
use faultline_api::status::{DesiredPhase, Status};
use faultline_api::status_check::CheckStatus;
use faultline_api::values::Time;
use faultline_api::workflow::{StepPhase, StepStatus};
use faultline_plan::evidence::DEADLINE_MARGIN;
use kube::api::DynamicObject;

use super::conditions;
use super::input::{CheckRole, Workflow};
use crate::runtime::cache::Cache;
use crate::runtime::ownership;

/// A check that starts this soon after a fault still watches it. That covers one that depends on the
/// fault's step, and the difference between two leaders' clocks.
const START_MARGIN: Duration = Duration::from_secs(2);

/// A check that watches a fault of another step, or of its own.
pub enum Watcher {
    StatusCheck(usize),
    Precondition(usize),
}

/// Whether a step waits for nothing but the injection of this fault. It is then meant to run under
/// all of the fault, however late a controller is to start it.
fn is_due_at_injection(graph: &Graph, index: usize, fault: usize) -> bool {
    for outer in graph.self_and_ancestors(index) {
        let step = &graph.steps[outer];
        let may_wait = step.precondition.is_some()
            || step.expression.is_some()
            || (outer != index && !matches!(step.action, StepAction::Group));
        if may_wait || !step.depends_on.is_empty() {
            return !may_wait
                && step.depends_on == [fault]
                && matches!(graph.steps[fault].readiness, Readiness::Injected);
        }
    }
    false
}

/// Returns the checks that have run since the step's fault came into force, or should have, and
/// have not ended.
pub fn of<'a>(
    graph: &'a Graph,
    steps: &'a [StepStatus],
    index: usize,
) -> impl Iterator<Item = Watcher> + 'a {
    let latest_start = steps[index].injected_at.map(|time| time.plus(START_MARGIN));
    (0..steps.len()).flat_map(move |other| {
        let has_run = steps[other]
            .start_time
            .is_some_and(|start| Some(start) <= latest_start);
        let is_due = || latest_start.is_some() && is_due_at_injection(graph, other, index);
        let is_checking = match steps[other].phase {
            StepPhase::Pending => is_due(),
            StepPhase::Running => has_run || is_due(),
            _ => false,
        } && match graph.steps[other].role.purpose {
            Purpose::ContinuousCheck => true,
            // One that merely runs in parallel may be meant to wait for the recovery.
            Purpose::SynchronousCheck => {
                let dependents = graph.dependents(index);
                graph
                    .self_and_ancestors(other)
                    .any(|outer| dependents.contains(&outer))
            }
            _ => false,
        };
        let is_guarding = has_run
            && conditions::is_guarding(graph, steps, other)
            && CheckRole::Precondition
                .summary(&graph.steps[other], &steps[other])
                .is_some();
        [
            is_checking.then_some(Watcher::StatusCheck(other)),
            is_guarding.then_some(Watcher::Precondition(other)),
        ]
        .into_iter()
        .flatten()
    })
}

/// Whether each check beside the step's fault has a success that began and ended under that fault.
pub fn is_seen_healthy(
    workflow: &Workflow,
    cache: &Cache,
    steps: &[StepStatus],
    index: usize,
) -> bool {
    let graph = workflow.graph;
    let step = &steps[index];
    if !graph.steps[index].role.lasts() || step.phase != StepPhase::Running {
        return false;
    }
    let Some(since) = in_force_since(workflow, cache, step, index) else {
        return false;
    };
    let succeeded = |summary: &CheckSummary| {
        let last = summary.series.last();
        last.is_some_and(|point| !point.failed && (since..=workflow.now).contains(&point.time))
    };
    let has_succeeded = |watcher| match watcher {
        Watcher::Precondition(other) => CheckRole::Precondition
            .summary(&graph.steps[other], &steps[other])
            .is_some_and(succeeded),
        Watcher::StatusCheck(other) => workflow
            .object_of(cache, &steps[other], other)
            .and_then(|(_, object)| object::status::<CheckStatus>(object).ok()?.summary)
            .is_some_and(|summary| succeeded(&summary)),
    };
    of(graph, steps, index).next().is_some() && of(graph, steps, index).all(has_succeeded)
}

/// Returns since when the step's experiment, or a run of its Schedule, has been in force.
fn in_force_since(
    workflow: &Workflow,
    cache: &Cache,
    step: &StepStatus,
    index: usize,
) -> Option<Time> {
    let since = |experiment: &DynamicObject| {
        let status: Status = object::status(experiment).ok()?;
        let is_in_force = status.desired_phase == Some(DesiredPhase::Running)
            && status
                .expires_at
                .is_none_or(|end| workflow.now.plus(DEADLINE_MARGIN) < end);
        status.in_force_since().filter(|_| is_in_force)
    };
    let (_, object) = workflow.object_of(cache, step, index)?;
    if workflow.graph.steps[index].role.purpose != Purpose::RepeatedFault {
        return since(object);
    }
    let runs = ownership::children(object, cache);
    runs.into_iter().filter_map(|(_, run)| since(run)).min()
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_that_depends_on_the_injection_watches_the_fault_however_late_it_starts() {
        let http = json!({"url": "http://shop", "criteria": {"statusCode": "200"}});
        let partition = json!({"action": "partition", "mode": "all", "selector": {}});
        for (ready_when, follower, expected) in [
            ("Injected", "watch", 1),
            ("Injected", "at-once", 1),
            ("Injected", "after-a-wait", 0),
            ("Finished", "watch", 0),
        ] {
            let templates = json!([
                {"name": "main", "templateType": "DAG", "steps": [
                    {"name": "cut", "template": "cut", "readyWhen": ready_when},
                    {"name": "next", "template": follower, "dependsOn": ["cut"]},
                ]},
                {"name": "cut", "templateType": "NetworkChaos", "deadline": "9s", "networkChaos": partition},
                {"name": "watch", "templateType": "StatusCheck", "statusCheck": {"http": http}},
                {"name": "wait", "templateType": "Suspend", "deadline": "5s"},
                {"name": "at-once", "templateType": "Serial", "children": ["watch", "wait"]},
                {"name": "after-a-wait", "templateType": "Serial", "children": ["wait", "watch"]},
            ]);
            let graph = Graph::parse(&json!({"entry": "main", "templates": templates})).unwrap();
            let find = |name| {
                graph
                    .steps
                    .iter()
                    .position(|step| step.template == name)
                    .unwrap()
            };
            let mut steps = vec![StepStatus::default(); graph.steps.len()];
            steps[find("cut")].injected_at = Some(at(0));
            for (phase, start_time) in [
                (StepPhase::Pending, None),
                (StepPhase::Running, Some(at(5))),
            ] {
                steps[find("watch")].phase = phase;
                steps[find("watch")].start_time = start_time;
                let watchers = of(&graph, &steps, find("cut")).count();
                assert_eq!(watchers, expected, "{ready_when} {follower} {phase:?}");
            }
        }
    }
}
