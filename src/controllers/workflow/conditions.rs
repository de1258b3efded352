//! Weighs the evidence of the steps' own checks that count toward the verdict: each precondition,
//! and each `cleanedUpWhen` that has `recoverWithin`.

use std::time::Duration;

use faultline_api::check::{Check, CheckSummary, Conclusion};
use faultline_api::graph::{Graph, Purpose};
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow::{StepPhase, StepStatus, WorkflowStatus};
use faultline_plan::evidence::{self, Judge, MIN_KILL_WATCH, Probes};

use super::input::{CheckRole, Workflow};

/// By this time after a kill, a victim with no grace period has stopped answering.
const KILL_TAKES_EFFECT: Duration = Duration::from_secs(1);

pub type Key = (usize, CheckRole);

/// A check whose summary has no result yet.
pub struct Unsettled<'a> {
    pub key: Key,
    pub check: &'a Check,
    pub probe_since: Option<Time>,
    pub wake_at: Option<Time>,
}

/// Brings the summaries up to date, fails each step whose check cannot pass, and returns the checks
/// that must go on.
pub fn weigh<'a>(
    workflow: &Workflow<'a>,
    steps: &mut [StepStatus],
    probes: &dyn Fn(Key) -> Probes,
) -> Vec<Unsettled<'a>> {
    let graph = workflow.graph;
    let now = workflow.now;
    let mut unsettled = Vec::new();
    for (index, step) in graph.steps.iter().enumerate().take(steps.len()) {
        for role in [CheckRole::Precondition, CheckRole::CleanedUpWhen] {
            let Some(check) = role.check(step) else {
                continue;
            };
            let known = role.summary(step, &steps[index]).cloned();
            let is_kill = step.role.purpose == Purpose::Kill;
            let summary = match role {
                _ if known.as_ref().is_some_and(CheckSummary::is_settled) => None,
                CheckRole::Precondition => of_precondition(workflow, steps, index, check, known),
                _ => of_clean_up(&steps[index], check, is_kill, now, known),
            };
            let Some(mut summary) = summary else { continue };
            let judge = Judge {
                check,
                is_kill,
                is_exposed: true,
            };
            judge.update(&mut summary, &probes((index, role)), now);
            if summary.is_settled() {
                apply(&mut steps[index], role, &summary);
            } else {
                let (probe_since, watch_ends) = match role {
                    CheckRole::Precondition => (last_probe_time(workflow, steps), None),
                    _ => (
                        judge.probe_since(&summary, now),
                        summary.watched_from.map(|from| from.plus(MIN_KILL_WATCH)),
                    ),
                };
                let wake_at = watch_ends
                    .filter(|end| *end > now)
                    .into_iter()
                    .chain(judge.wake_at(&summary, now))
                    .min();
                unsettled.push(Unsettled {
                    key: (index, role),
                    check,
                    probe_since,
                    wake_at,
                });
            }
            store(&mut steps[index], summary);
        }
    }
    unsettled
}

/// Returns the times at which the checks that run beside the faults must probe, whatever their
/// interval. That is when a lasting fault comes into force, and twice after a kill, since its victim
/// may still answer at first.
fn probe_times(graph: &Graph, steps: &[StepStatus]) -> Vec<Time> {
    let mut times = Vec::new();
    for (step, status) in graph.steps.iter().zip(steps) {
        let Some(injected) = status.last_injected_at.or(status.injected_at) else {
            continue;
        };
        if step.role.strikes {
            times.extend([KILL_TAKES_EFFECT, MIN_KILL_WATCH].map(|wait| injected.plus(wait)));
        } else if status.phase == StepPhase::Running {
            times.push(injected);
        }
    }
    times
}

/// Returns the latest of those times that has come.
pub fn last_probe_time(workflow: &Workflow, steps: &[StepStatus]) -> Option<Time> {
    let times = probe_times(workflow.graph, steps).into_iter();
    times.filter(|time| *time <= workflow.now).max()
}

pub fn next_probe_time(workflow: &Workflow, steps: &[StepStatus]) -> Option<Time> {
    let times = probe_times(workflow.graph, steps).into_iter();
    times.filter(|time| *time > workflow.now).min()
}

/// Whether a step's precondition is being watched, which lasts until its dependents are over too.
pub fn is_guarding(graph: &Graph, steps: &[StepStatus], index: usize) -> bool {
    let status = &steps[index];
    graph.steps[index].precondition.is_some()
        && status.start_time.is_some()
        && !status.revoked
        && (status.phase == StepPhase::Running
            || graph
                .dependents(index)
                .iter()
                .any(|other| !steps[*other].is_over()))
}

/// Returns the checks whose stored summaries have no result.
pub fn unstored<'a>(workflow: &Workflow<'a>, stored: &[StepStatus]) -> Vec<(Key, &'a Check)> {
    let mut checks = Vec::new();
    for (index, (step, status)) in workflow.graph.steps.iter().zip(stored).enumerate() {
        for role in CheckRole::ALL {
            let is_wanted = match role {
                CheckRole::Precondition => workflow.abort.is_none() && !status.revoked,
                _ => !status.is_over(),
            };
            if is_wanted
                && role
                    .summary(step, status)
                    .is_some_and(|summary| !summary.is_settled())
            {
                checks.extend(role.check(step).map(|check| ((index, role), check)));
            }
        }
    }
    checks
}

/// Whether the only news is more probes of steady checks, which need not be stored yet.
pub fn is_routine(stored: &WorkflowStatus, next: &WorkflowStatus) -> bool {
    let mut rest = next.clone();
    for (step, old) in rest.steps.iter_mut().zip(&stored.steps) {
        if !evidence::is_worth_storing(&old.checks, &step.checks) {
            step.checks.clone_from(&old.checks);
        }
    }
    rest == *stored
}

pub fn store(step: &mut StepStatus, summary: CheckSummary) {
    match step
        .checks
        .iter_mut()
        .find(|known| known.field == summary.field)
    {
        Some(known) => *known = summary,
        None => step.checks.push(summary),
    }
}

fn of_precondition(
    workflow: &Workflow,
    steps: &[StepStatus],
    index: usize,
    check: &Check,
    known: Option<CheckSummary>,
) -> Option<CheckSummary> {
    let graph = workflow.graph;
    let start = steps[index]
        .start_time
        .filter(|_| workflow.abort.is_none() && !steps[index].revoked)?;
    let is_guarding = is_guarding(graph, steps, index);
    // A kill that nothing follows is over as it strikes, so there is nothing to watch.
    let step = &graph.steps[index].role;
    let is_instant = step.purpose == Purpose::Kill
        && step.time_to_settle.is_none()
        && graph.dependents(index).is_empty();
    let mut summary = known.or_else(|| {
        // The probe that let the step start is the first of the window.
        (is_guarding && !is_instant).then(|| CheckSummary {
            watched_from: Some(start),
            probes: 1,
            healthy_milliseconds: check.interval().as_millis().try_into().unwrap_or(u64::MAX),
            consecutive_successes: 1,
            last_probe_at: Some(start),
            next_probe_at: Some(start.plus(check.interval())),
            ..CheckSummary::new(check, CheckRole::Precondition.field())
        })
    })?;
    if !is_guarding {
        evidence::close(&mut summary, workflow.now);
    }
    Some(summary)
}

fn of_clean_up(
    step: &StepStatus,
    check: &Check,
    is_kill: bool,
    now: Time,
    known: Option<CheckSummary>,
) -> Option<CheckSummary> {
    check.recover_within()?;
    let since = step
        .waiting_since
        .filter(|_| step.phase == StepPhase::CleaningUp)?;
    let start = step.stop_time.unwrap_or(since);
    let mut summary = known.unwrap_or_else(|| CheckSummary {
        watched_from: Some(start),
        next_probe_at: Some(start),
        ..CheckSummary::new(check, CheckRole::CleanedUpWhen.field())
    });
    let end = if is_kill {
        start.plus(MIN_KILL_WATCH)
    } else {
        start
    };
    if end <= now {
        evidence::close(&mut summary, end);
    }
    Some(summary)
}

fn apply(step: &mut StepStatus, role: CheckRole, summary: &CheckSummary) {
    if summary.result == Some(Conclusion::Passed) {
        return;
    }
    let why = format!("{} {}", role.subject(&summary.name), summary.describe());
    if role == CheckRole::Precondition && summary.result == Some(Conclusion::Failed) {
        step.revoked = true;
        step.message = why;
    } else if step.verdict == Some(Verdict::Passed) {
        step.verdict = Some(Verdict::Failed);
        step.message = why;
    }
}
