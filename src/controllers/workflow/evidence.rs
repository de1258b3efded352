//! Copies what a step's object has done into the step, since the object is deleted when the step
//! ends.

use faultline_api::graph::StepAction;
use faultline_api::kinds::Kind;
use faultline_api::object;
use faultline_api::schedule::{self, ScheduleStatus};
use faultline_api::status::Status;
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::workflow::{StepPhase, StepStatus};
use faultline_plan::history::{self, ProbeResult};
use kube::api::DynamicObject;

use super::input::{CheckRole, Workflow};
use crate::probes::RunningChecks;
use crate::runtime::cache::Cache;
use crate::runtime::ownership;

const MAX_WARNINGS: usize = 3;
const MAX_WARNING_CHARS: usize = 300;
/// All the steps share this many entries of each list, so that the Workflow fits in one object.
const ENTRIES_PER_WORKFLOW: usize = 800;

/// Copies the results of each step's checks, and what its object has done, into the step.
pub fn gather(
    workflow: &Workflow,
    cache: &Cache,
    checks: &RunningChecks<(usize, CheckRole)>,
    steps: &mut [StepStatus],
) {
    let limit = allowance(steps.len());
    for (index, step) in steps.iter_mut().enumerate() {
        for role in [
            CheckRole::Precondition,
            CheckRole::ReadyWhen,
            CheckRole::CleanedUpWhen,
        ] {
            let results = checks.probe_results(&(index, role));
            history::record_changes(&mut step.check_results, role.field(), &results, limit);
        }
        if let StepAction::Object(kind, _) = workflow.graph.steps[index].action
            && let Some(object) = cache.object(kind, workflow.namespace, &workflow.name_of(index))
            && object.metadata.uid.as_ref() == Some(&step.child_uid)
        {
            for (run_kind, run) in ownership::children(object, cache) {
                keep(step, &run_kind, run, limit);
            }
            keep(step, kind, object, limit);
        }
    }
}

/// How many targets, and how many results of each check, one step may keep.
fn allowance(steps: usize) -> usize {
    (ENTRIES_PER_WORKFLOW / steps.max(1)).min(history::MAX_RESULTS)
}

/// A status that cannot be read adds nothing here, and `progress` fails the step for it.
fn keep(step: &mut StepStatus, kind: &str, object: &DynamicObject, limit: usize) {
    if kind == status_check::KIND
        && let Ok(status) = object::status::<CheckStatus>(object)
    {
        keep_message(step, &status.message);
        let results: Vec<ProbeResult> = status.records.iter().map(ProbeResult::from).collect();
        history::record_changes(&mut step.check_results, "statusCheck", &results, limit);
    } else if kind == schedule::KIND
        && let Ok(status) = object::status::<ScheduleStatus>(object)
    {
        keep_message(step, &status.message);
    } else if Kind::named(kind).is_some()
        && let Ok(status) = object::status::<Status>(object)
    {
        keep_message(step, &status.message);
        keep_experiment(step, &status, limit);
    }
}

/// A step that has ended, or whose precondition has failed, keeps the message that says why.
fn keep_message(step: &mut StepStatus, message: &str) {
    if step.phase == StepPhase::Running && !step.revoked {
        step.message = message.into();
    }
}

fn keep_experiment(step: &mut StepStatus, status: &Status, limit: usize) {
    for record in status.records() {
        let was_hit = record.via.is_some() && record.injected_count > 0;
        if was_hit && step.targets.len() < limit && !step.targets.contains(&record.id) {
            step.targets.push(record.id.clone());
        }
    }
    // A Schedule's run that has no targets yet must not erase the warnings of an earlier run.
    if !status.records().is_empty() {
        step.warnings = status
            .missed_targets()
            .chain(status.warnings.iter().cloned())
            .take(MAX_WARNINGS)
            .map(|warning| warning.chars().take(MAX_WARNING_CHARS).collect())
            .collect();
    }
    step.injected_at = step.injected_at.or(status.injected_at);
    step.matched_packets = step.matched_packets.max(status.matched_packets);
    for change in &status.check_results {
        let result = match change.outcome {
            ProbeOutcome::Success => Ok(()),
            ProbeOutcome::Failure => Err(change.message.clone()),
        };
        let results = [ProbeResult {
            time: change.time,
            result,
        }];
        history::record_changes(&mut step.check_results, &change.check, &results, limit);
    }
}
