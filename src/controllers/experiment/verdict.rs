//! The verdict controller. An experiment passes only if it took effect, stayed in force, and has
//! the evidence of every check. Every client reports this verdict, and decides none of its own.
//!
//! Writes `verdict` and `cause`, unless `checks` has. It adds the cause to `message`.

use faultline_api::check::Conclusion;
use faultline_api::status::{DELETED, ENDED_IN_PAUSE, Status};
use faultline_api::status_parts::Verdict;

use super::checks;
use super::desired_phase::StopReason;
use super::input::Experiment;

pub fn reconcile(experiment: &Experiment, stop: Option<StopReason>, status: &mut Status) {
    if status.verdict.is_some() {
        return;
    }
    // This is judged as the time runs out, since the recovery that follows can take minutes.
    let has_just_expired = stop == Some(StopReason::Expired) && !experiment.stored.expired;
    let is_out_of_force =
        !experiment.is_one_shot() && (experiment.paused || experiment.halt.is_some());
    let was_awaited = status.checks.iter().any(checks::is_awaited);
    let (verdict, cause) = match stop {
        _ if has_just_expired && is_out_of_force && status.injected_at.is_some() => {
            (Verdict::Aborted, ENDED_IN_PAUSE.into())
        }
        _ if status.finished_at.is_none() => return,
        _ if stop == Some(StopReason::Deleted) || (experiment.deleting && was_awaited) => {
            (Verdict::Aborted, DELETED.into())
        }
        Some(StopReason::Invalid) => (Verdict::Failed, status.message.clone()),
        _ if status.injected_at.is_none() => (Verdict::Failed, status.message.clone()),
        _ => {
            let (verdict, cause) = weigh_evidence(experiment, status);
            if !cause.is_empty() {
                status.message = format!("{}; {cause}", status.message);
            }
            (verdict, cause)
        }
    };
    status.verdict = Some(verdict);
    status.cause = cause;
}

/// Judges an experiment that took effect and ran to its end.
///
/// A lapse comes last. A Workflow overlooks one that its own kill caused, and so must be able to
/// tell that there is no other cause.
fn weigh_evidence(experiment: &Experiment, status: &Status) -> (Verdict, String) {
    let summaries = || status.checks.iter().enumerate();
    let undecided = summaries().find(|(_, summary)| summary.result == Some(Conclusion::Undecided));
    let unwatched = summaries().find(|(_, summary)| summary.result != Some(Conclusion::Passed));
    let requires_effect = experiment.spec.is_ok_and(|spec| spec.common.require_effect);
    let cause = if let Some((index, summary)) = undecided {
        format!(
            "{} {}",
            checks::subject(experiment, index),
            summary.describe()
        )
    } else if let Some((index, _)) = unwatched {
        format!(
            "{} was undecided: the fault was not in force on all its targets when the time ran out; \
             lengthen the duration",
            checks::subject(experiment, index)
        )
    } else if let Some(lack) = status.lack_of_effect().filter(|_| requires_effect) {
        lack.into()
    } else if let Some(lapse) = status.lapses.first() {
        lapse.to_string()
    } else if let Some(lack) = status.lack_of_effect() {
        return (
            Verdict::Passed,
            format!("{lack}, which requireEffect would fail"),
        );
    } else {
        return (Verdict::Passed, String::new());
    };
    (Verdict::Failed, cause)
}
