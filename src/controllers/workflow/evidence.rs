//! Copies what a step's object has done into the step, since the object is deleted when the step
//! ends.

use faultline_api::check::CheckSummary;
use faultline_api::kinds::Kind;
use faultline_api::object;
use faultline_api::schedule::{self, ScheduleStatus};
use faultline_api::status::Status;
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::workflow::{StepPhase, StepStatus};
use faultline_plan::evidence::series;
use faultline_plan::history::{self, ProbeResult};
use faultline_plan::text::shorten;
use kube::api::DynamicObject;

use super::input::{CheckRole, Workflow};
use super::{conditions, watchers};
use crate::probes::RunningChecks;
use crate::runtime::cache::Cache;
use crate::runtime::ownership;

const MAX_WARNINGS: usize = 8;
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
        for role in CheckRole::ALL {
            let Some(check) = role.check(&workflow.graph.steps[index]) else {
                continue;
            };
            let results = checks.probes(&(index, role)).results;
            history::record_changes(
                &mut step.check_results,
                &check.name_or(role.field()),
                &results,
                limit,
            );
        }
        if let Some((kind, object)) = workflow.object_of(cache, step, index) {
            for (run_kind, run) in ownership::children(object, cache) {
                keep(step, &run_kind, run, limit);
            }
            keep(step, kind, object, limit);
        }
        for summary in &mut step.checks {
            series::shrink(&mut summary.series, limit, summary.lower_is_worse);
        }
    }
    for index in 0..steps.len() {
        if !steps[index].seen_healthy && watchers::is_seen_healthy(workflow, cache, steps, index) {
            steps[index].seen_healthy = true;
        }
    }
}

/// Copies an object's summaries once its step has ended. Until then each probe would cause a write.
fn keep_summaries<'a>(
    step: &mut StepStatus,
    summaries: impl IntoIterator<Item = &'a CheckSummary>,
) {
    for summary in summaries {
        if step.phase != StepPhase::Running && summary.last_probe_at.is_some() {
            conditions::store(step, summary.clone());
        }
    }
}

/// How many targets, and how many results of each check, one step may keep.
fn allowance(steps: usize) -> usize {
    (ENTRIES_PER_WORKFLOW / steps.max(1)).min(history::MAX_RESULTS)
}

/// Whether a step hit the pod. A step keeps only its first targets, so a full list may lack it.
pub fn may_have_hit(step: &StepStatus, pod: &str, steps: usize) -> bool {
    step.targets.len() >= allowance(steps) || step.targets.iter().any(|target| target == pod)
}

/// A status that cannot be read adds nothing here, and `progress` fails the step for it.
fn keep(step: &mut StepStatus, kind: &str, object: &DynamicObject, limit: usize) {
    if kind == status_check::KIND
        && let Ok(status) = object::status::<CheckStatus>(object)
    {
        keep_message(step, &status.message);
        let results: Vec<ProbeResult> = status.records.iter().map(ProbeResult::from).collect();
        let name = status
            .summary
            .as_ref()
            .map_or("statusCheck", |summary| &summary.name);
        history::record_changes(&mut step.check_results, name, &results, limit);
        keep_summaries(step, &status.summary);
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
        // The missed targets share one line, so that they cannot crowd out the other warnings.
        let missed =
            status
                .missed_targets()
                .next()
                .map(|first| match status.missed_targets().count() {
                    1 => first,
                    count => format!("{count} targets were missed, such as this: {first}"),
                });
        let warnings = missed.iter().chain(&status.warnings);
        let left_out = warnings.clone().count().saturating_sub(MAX_WARNINGS);
        step.warnings = (warnings
            .take(MAX_WARNINGS)
            .map(|warning| shorten(warning, MAX_WARNING_CHARS)))
        .chain((left_out > 0).then(|| format!("{left_out} more warnings are left out")))
        .collect();
    }
    step.injected_at = step.injected_at.or(status.injected_at);
    let later = status
        .in_force_since()
        .filter(|since| Some(*since) > step.injected_at);
    step.last_injected_at = step.last_injected_at.max(later);
    step.matched_packets = step.matched_packets.max(status.matched_packets);
    step.hit_operations = step.hit_operations.max(status.hit_operations);
    keep_summaries(step, &status.checks);
    for change in &status.check_results {
        let result = match change.outcome {
            ProbeOutcome::Success => Ok(()),
            ProbeOutcome::Failure => Err(change.message.clone()),
        };
        let results = [ProbeResult {
            time: change.time,
            ended: change.time,
            value: None,
            result,
        }];
        history::record_changes(&mut step.check_results, &change.check, &results, limit);
    }
}
