//! Runs the Workflow's decisions in order, against its running checks and the cache.

use faultline_api::values::Time;
use faultline_api::workflow::{StepPhase, WorkflowStatus};

use super::input::{CheckRole, ChildState, Snapshot, Workflow};
use super::{conditions, engine, evidence, summary};
use crate::controllers::context::Context;
use crate::probes::RunningChecks;

/// Returns the next status, and when the time alone will change it. Starts and stops the
/// steps' checks to match.
pub fn decide(
    context: &Context,
    running: &mut RunningChecks<conditions::Key>,
    workflow: &Workflow,
    stored: &WorkflowStatus,
    child_states: &[ChildState],
) -> (WorkflowStatus, Option<Time>) {
    let mut steps = stored.steps.clone();
    let unsettled = conditions::weigh(workflow, &mut steps, &|key| running.probes(&key));
    let health = |index, role| running.health(&(index, role));
    let mut outcome = engine::advance(
        workflow,
        &steps,
        &Snapshot {
            child_states,
            health: &health,
        },
    );
    evidence::gather(workflow, &context.cache.read(), running, &mut outcome.steps);
    for (index, step) in outcome.steps.iter().enumerate() {
        // A precondition may pass and fail again before its step starts. The step then goes on
        // waiting for it.
        if step.phase == StepPhase::Pending {
            running.clear_failure(&(index, CheckRole::Precondition));
        }
    }
    // Stopping a check drops its probes, so it runs until its result is stored.
    outcome
        .checks
        .extend(conditions::unstored(workflow, &stored.steps));
    outcome
        .checks
        .extend(unsettled.iter().map(|check| (check.key, check.check)));
    running.set_desired(
        &outcome.checks,
        &context.prober,
        workflow.namespace,
        workflow.uid,
    );
    for check in &unsettled {
        running.probe_since(&check.key, check.probe_since);
    }

    let mut status = summary::of(workflow, stored, outcome.steps);
    if !context.prober.is_handing_over() && conditions::is_routine(stored, &status) {
        status = stored.clone();
    }
    let wake_at = unsettled
        .iter()
        .filter_map(|check| check.wake_at)
        .chain(outcome.wake_at)
        .chain(conditions::next_probe_time(workflow, &status.steps))
        .min();
    (status, wake_at)
}
