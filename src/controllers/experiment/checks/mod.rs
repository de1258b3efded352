//! The checks controller. Nothing is injected until every check has passed, at the start and again
//! after a pause. A check that fails ends the experiment for good, unless it is a recovery check
//! that still has time.
//!
//! Writes `checksPassedAt`, `checkResults` and `checks`. When a check fails, it also writes
//! `verdict` and `cause`.

#[cfg(test)]
mod tests;
pub mod window;

use faultline_api::check::{Check, CheckSummary, Conclusion};
use faultline_api::status::{Record, RecordPhase, Status};
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_plan::evidence::{self, Judge};
use faultline_plan::history;

use super::desired_phase;
use super::input::{Experiment, Snapshot};
use super::records::compaction;
use crate::probes::Health;

pub const WAITING: &str = "waiting for its checks to pass";

fn all_pass(experiment: &Experiment, snapshot: &Snapshot) -> bool {
    (0..experiment.checks().len()).all(|index| snapshot.health.get(index) == Some(&Health::Passing))
}

/// Whether the stored status has a fault that may be in force, or a kill that has struck.
fn has_effect(experiment: &Experiment) -> bool {
    let has_effect = |record: &Record| {
        let is_in_force = record.may_be_in_force(false) && record.phase != RecordPhase::Recovering;
        is_in_force || record.has_struck(experiment.is_one_shot())
    };
    experiment.stored.records().iter().any(has_effect)
}

/// Whether injection must wait for the checks. A fault that is already in force is not held back,
/// because a new leader has no probe results yet.
pub fn block_injection(experiment: &Experiment, snapshot: &Snapshot) -> bool {
    !all_pass(experiment, snapshot) && !has_effect(experiment)
}

/// Whether the checks must be probing. This follows the stored status, because stopping a check
/// drops its probes, and those must be stored first.
pub fn must_run(experiment: &Experiment, is_running: bool) -> bool {
    let stored = experiment.stored;
    let is_open = |summary: &CheckSummary| summary.watched_from.is_some();
    stored.verdict.is_none()
        && stored.finished_at.is_none()
        && (is_running || stored.checks.iter().any(is_open))
}

pub fn judges<'a>(experiment: &'a Experiment) -> impl Iterator<Item = Judge<'a>> {
    let is_exposed = !experiment.checks().is_empty() && has_effect(experiment);
    experiment.checks().iter().map(move |check| Judge {
        check,
        is_kill: experiment.is_one_shot(),
        is_exposed,
    })
}

/// Whether the check is a recovery check whose failures the fault may explain.
pub fn is_excused(experiment: &Experiment, check: &Check) -> bool {
    check.recover_within().is_some()
        && (experiment.stored.injected_at.is_some() || has_effect(experiment))
}

/// Names a check in a message.
pub fn subject(experiment: &Experiment, index: usize) -> String {
    match experiment
        .checks()
        .get(index)
        .and_then(|check| check.name.as_ref())
    {
        Some(name) => format!("the check {name}"),
        None => format!("spec.checks[{index}]"),
    }
}

/// Records the probes, and sets the verdict if a check has failed. Returns when a check next needs
/// attention.
pub fn reconcile(
    experiment: &Experiment,
    snapshot: &Snapshot,
    status: &mut Status,
) -> Option<Time> {
    let spec = experiment.spec.ok().filter(|_| status.verdict.is_none())?;
    let now = snapshot.now;
    if status.checks.len() != spec.common.checks.len() {
        status.checks = spec.common.check_summaries();
    }
    window::close_at_expiry(experiment, now, status);
    for ((judge, summary), probes) in judges(experiment)
        .zip(&mut status.checks)
        .zip(snapshot.probes)
    {
        history::record_changes(
            &mut status.check_results,
            &summary.name,
            &probes.results,
            history::MAX_RESULTS,
        );
        judge.update(summary, probes, now);
    }

    let is_running = desired_phase::is_running(experiment, status);
    let failure = failure_in_window(experiment, status)
        .or_else(|| failure_by_health(experiment, snapshot, status).filter(|_| is_running));
    if let Some((index, verdict, what, why)) = failure {
        status.verdict = Some(verdict);
        status.cause = format!("{} {what}: {why}", subject(experiment, index));
        status.checks[index].result = Some(Conclusion::Failed);
        status.checks[index].message = why;
        return None;
    }
    if is_running && all_pass(experiment, snapshot) && !experiment.checks().is_empty() {
        status.checks_passed_at.get_or_insert(now);
    }
    judges(experiment)
        .zip(&status.checks)
        .filter_map(|(judge, summary)| judge.wake_at(summary, now))
        .min()
}

/// The index of a check that has failed, the verdict, when it failed, and why.
type Failure = (usize, Verdict, &'static str, String);

fn failure_in_window(experiment: &Experiment, status: &Status) -> Option<Failure> {
    let has_failed = |summary: &CheckSummary| summary.result == Some(Conclusion::Failed);
    let index = status.checks.iter().position(has_failed)?;
    let why = status.checks[index].message.clone();
    Some(match experiment.checks()[index].recover_within() {
        Some(_) => (index, Verdict::Failed, "failed after the fault", why),
        None => (index, Verdict::Aborted, "failed during the run", why),
    })
}

/// Finds a check that fails the gate, or fails while the experiment waits for its targets.
fn failure_by_health(
    experiment: &Experiment,
    snapshot: &Snapshot,
    status: &Status,
) -> Option<Failure> {
    let has_begun = status.checks_passed_at.is_some();
    experiment
        .checks()
        .iter()
        .enumerate()
        .find_map(|(index, check)| {
            // A check with a duration has that long to pass, however often it fails first.
            let is_overdue = check
                .duration
                .map(|duration| experiment.created.plus(duration.0) <= snapshot.now);
            let why = match (
                snapshot.health.get(index).unwrap_or(&Health::Undecided),
                is_overdue,
            ) {
                _ if is_excused(experiment, check) => return None,
                (Health::Failing(why), is_overdue) if has_begun || is_overdue != Some(false) => why,
                (Health::Undecided, Some(true)) if !has_begun => {
                    "it did not pass within its duration"
                }
                _ => return None,
            };
            Some(if has_begun {
                (index, Verdict::Aborted, "failed during the run", why.into())
            } else {
                (
                    index,
                    Verdict::Failed,
                    "failed before the injection",
                    why.into(),
                )
            })
        })
}

/// Whether the check's window has ended, and it still has no result.
pub fn is_awaited(summary: &CheckSummary) -> bool {
    summary.watched_until.is_some() && !summary.is_settled()
}

/// Returns a check that an expired experiment must wait for, before it can have its verdict.
pub fn awaited(experiment: &Experiment, status: &Status) -> Option<String> {
    let is_undecided = |summary: &CheckSummary| summary.result == Some(Conclusion::Undecided);
    let index = status.checks.iter().position(is_awaited)?;
    let can_pass =
        status.verdict.is_none() && !experiment.deleting && !status.checks.iter().any(is_undecided);
    can_pass.then(|| subject(experiment, index))
}

/// Keeps the stored summaries if storing the new ones would be the only reason for a write, and is
/// not yet due. `throttle` does the same for the rest of the status.
pub fn throttle(
    stored: &Status,
    mut next: Status,
    snapshot: &Snapshot,
    throttle: impl FnOnce(Status) -> Status,
) -> Status {
    let summaries = std::mem::replace(&mut next.checks, stored.checks.clone());
    let mut next = throttle(next);
    if summaries != stored.checks
        && (snapshot.is_handing_over
            || evidence::is_worth_storing(&stored.checks, &summaries)
            || compaction::pack(next.clone()) != compaction::pack(stored.clone()))
    {
        next.checks = summaries;
    }
    next
}
