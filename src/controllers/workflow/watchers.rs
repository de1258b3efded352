//! Finds out whether the checks that run beside a fault have seen the service healthy under it.
//! A check that failed for all of a short fault could otherwise pass, by staying under its threshold.

use std::time::Duration;

use faultline_api::check::CheckSummary;
use faultline_api::graph::{Graph, Purpose};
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

/// Returns the checks that have run since the step's fault came into force, and still do.
pub fn of<'a>(
    graph: &'a Graph,
    steps: &'a [StepStatus],
    index: usize,
) -> impl Iterator<Item = Watcher> + 'a {
    let latest_start = steps[index].injected_at.map(|time| time.plus(START_MARGIN));
    let has_run = move |other: &usize| {
        steps[*other]
            .start_time
            .is_some_and(|start| Some(start) <= latest_start)
    };
    (0..steps.len()).filter(has_run).flat_map(move |other| {
        let is_checking = steps[other].phase == StepPhase::Running
            && match graph.steps[other].role.purpose {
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
        let is_guarding = conditions::is_guarding(graph, steps, other)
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
