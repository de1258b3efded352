//! Writes a Workflow's phase, verdict and conditions, which follow from its steps.

use faultline_api::graph::{Graph, StepAction};
use faultline_api::status_parts::{ChildReference, Verdict};
use faultline_api::values::Time;
use faultline_api::workflow::{StepStatus, WorkflowCondition, WorkflowPhase, WorkflowStatus};
use faultline_api::{GROUP, VERSION};
use faultline_plan::text::abbreviate;

use super::input::{CheckRole, Workflow};

const MAX_ERRORS: usize = 20;

/// Returns why the Workflow must be torn down, going by the stored status. An abort cannot be taken
/// back.
pub fn abort(graph: &Graph, stored: &WorkflowStatus) -> Option<String> {
    let mut steps = graph.steps.iter().zip(&stored.steps);
    let failed = steps
        .find(|(step, status)| step.aborts_on_failure && status.verdict == Some(Verdict::Failed));
    let earlier = (stored.verdict == Some(Verdict::Aborted)).then(|| stored.cause.clone());
    earlier
        .or(failed
            .map(|(_, status)| format!("the check {} failed: {}", status.path, status.message)))
}

pub fn of(workflow: &Workflow, stored: &WorkflowStatus, steps: Vec<StepStatus>) -> WorkflowStatus {
    let failed = steps
        .iter()
        .filter(|step| step.verdict == Some(Verdict::Failed) || step.revoked);
    let mut errors: Vec<String> = failed
        .take(MAX_ERRORS)
        .map(|step| format!("{}: {}", step.path, step.message))
        .collect();
    let is_over = steps.iter().all(StepStatus::is_over) && !awaits_precondition(workflow, &steps);
    let mut remark = String::new();
    if is_over && errors.is_empty() {
        match judge_effect(workflow.graph, &steps) {
            Ok(text) => remark = text,
            Err(why) => errors.push(why),
        }
    }
    let reference = |(index, status): (usize, &StepStatus)| {
        let StepAction::Object(kind, _) = workflow.graph.steps[index].action else {
            return None;
        };
        let api_version = format!("{GROUP}/{VERSION}");
        let namespace = workflow.namespace.into();
        let child = ChildReference {
            api_version,
            kind: kind.into(),
            namespace,
            name: workflow.name_of(index),
            uid: status.child_uid.clone(),
            verdict: None,
        };
        (!status.is_over() && !child.uid.is_empty()).then_some(child)
    };
    let mut status = WorkflowStatus {
        progress: format!(
            "{}/{}",
            steps.iter().filter(|step| step.is_over()).count(),
            steps.len()
        ),
        entry_node: workflow.name_of(0),
        start_time: stored.start_time.or(Some(workflow.now)),
        warnings: warnings(workflow.graph, &steps),
        active: steps.iter().enumerate().filter_map(reference).collect(),
        conditions: conditions(false),
        steps,
        ..WorkflowStatus::default()
    };
    // The new steps are consulted too, because a check may have only just failed.
    let abort = workflow
        .abort
        .map(str::to_owned)
        .or_else(|| abort(workflow.graph, &status));
    let interrupted = status
        .steps
        .iter()
        .find(|step| step.interrupted)
        .filter(|_| is_over && errors.is_empty());
    (status.verdict, status.cause) = match (&abort, interrupted) {
        (Some(why), _) => (Some(Verdict::Aborted), why.clone()),
        (_, Some(step)) => (
            Some(Verdict::Aborted),
            format!(
                "{} ended during a pause, while a fault was not in force",
                step.path
            ),
        ),
        _ => (
            is_over.then_some(if errors.is_empty() {
                Verdict::Passed
            } else {
                Verdict::Failed
            }),
            errors.join("; ") + &remark,
        ),
    };
    status.phase = Some(match (abort, workflow.paused) {
        (Some(_), _) => WorkflowPhase::CleaningUp,
        (None, true) => WorkflowPhase::Paused,
        (None, false) => WorkflowPhase::Running,
    });
    if is_over {
        finished(status, WorkflowPhase::Finished, workflow.now)
    } else {
        status
    }
}

/// Whether a precondition ended failing or unanswered, and its next probe has yet to decide it.
fn awaits_precondition(workflow: &Workflow, steps: &[StepStatus]) -> bool {
    let is_awaited = |(step, status): (_, &StepStatus)| {
        !status.revoked
            && CheckRole::Precondition
                .summary(step, status)
                .is_some_and(|summary| !summary.is_settled())
    };
    workflow.abort.is_none() && workflow.graph.steps.iter().zip(steps).any(is_awaited)
}

/// Judges a Workflow in which no step failed. It passes with a remark, if it has tested less than a
/// reader might think.
fn judge_effect(graph: &Graph, steps: &[StepStatus]) -> Result<String, String> {
    let lack = |what: &str, count: fn(&StepStatus) -> Option<u64>| {
        let without = steps.iter().filter(|step| count(step) == Some(0));
        let paths = abbreviate(without.map(|step| &step.path));
        (!paths.is_empty()).then(|| format!("{what} in {paths}"))
    };
    let lacks = [
        lack("no packet matched", |step| step.matched_packets),
        lack("no file operation was hit", |step| step.hit_operations),
    ];
    let lacks = lacks
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", and ");
    let has_fault = graph.steps.iter().any(|step| step.role.injects());
    match (
        steps.iter().any(|step| step.injected_at.is_some()),
        graph.require_effect,
    ) {
        (false, false) if !has_fault => Ok("it has no step that injects a fault".into()),
        (false, _) => Err("no step injected anything".into()),
        (true, _) if lacks.is_empty() => Ok(String::new()),
        (true, true) => Err(lacks),
        (true, false) => Ok(format!("{lacks}, which requireEffect would fail")),
    }
}

fn warnings(graph: &Graph, steps: &[StepStatus]) -> Vec<String> {
    let is_new = |warning: &&String| !graph.warnings.iter().any(|known| known.ends_with(*warning));
    let of_steps = steps.iter().flat_map(|step| {
        step.warnings
            .iter()
            .filter(is_new)
            .map(|warning| format!("{}: {warning}", step.path))
    });
    graph
        .warnings
        .iter()
        .cloned()
        .chain(of_steps.take(MAX_ERRORS))
        .collect()
}

/// Returns the final status of a Workflow that will never run.
pub fn refused(stored: &WorkflowStatus, cause: String, now: Time) -> WorkflowStatus {
    finished(
        WorkflowStatus {
            verdict: Some(Verdict::Failed),
            cause,
            ..stored.clone()
        },
        WorkflowPhase::Failed,
        now,
    )
}

/// Returns the final status of a Workflow that Chaos Mesh began. It is never resumed, because Chaos
/// Mesh kept its progress in WorkflowNodes and may have struck without recording it.
pub fn from_chaos_mesh(stored: &WorkflowStatus, now: Time) -> WorkflowStatus {
    match stored.end_time {
        Some(end) => finished(stored.clone(), WorkflowPhase::Finished, end),
        None => refused(
            stored,
            "Chaos Mesh began this Workflow, and it is not resumed: delete it and create it again"
                .into(),
            now,
        ),
    }
}

fn finished(status: WorkflowStatus, phase: WorkflowPhase, now: Time) -> WorkflowStatus {
    WorkflowStatus {
        phase: Some(phase),
        end_time: Some(now),
        finished_at: Some(now),
        conditions: conditions(true),
        ..status
    }
}

fn conditions(is_accomplished: bool) -> Vec<WorkflowCondition> {
    let condition = |(kind, holds): (&str, bool)| WorkflowCondition {
        kind: kind.into(),
        status: holds.into(),
        reason: String::new(),
    };
    [("Scheduled", true), ("Accomplished", is_accomplished)]
        .map(condition)
        .into()
}
