//! An experiment gets one Event for each change of state, however many pods it has. The reasons are
//! the ones that Chaos Mesh uses.

use faultline_api::status::{ConditionType, DesiredPhase, Phase, Status};
use faultline_api::status_parts::Verdict;

use super::conditions::{NO_TARGETS, TARGETS_FAILING};
use crate::controllers::experiment::desired_phase::StopReason;
use crate::runtime::events::Event;

/// Returns the reason of `AllInjected` if the experiment should be running, but has no targets or
/// has some that fail.
fn failure_reason(status: &Status) -> Option<&str> {
    let reason = status
        .condition(ConditionType::AllInjected)
        .map(|condition| condition.reason.as_str());
    reason.filter(|reason| {
        [NO_TARGETS, TARGETS_FAILING].contains(reason)
            && status.desired_phase == Some(DesiredPhase::Running)
    })
}

pub fn between(old: &Status, new: &Status, stop: Option<StopReason>) -> Vec<Event> {
    let desired_phase_changed = old.desired_phase != new.desired_phase;
    let mut events = Vec::new();
    match stop.filter(|_| desired_phase_changed) {
        None if desired_phase_changed => {
            events.push(Event::normal("Started", "the fault is being injected"))
        }
        Some(StopReason::Paused) => events.push(Event::normal("Paused", "paused by annotation")),
        Some(StopReason::Halted) => events.push(Event::warning(
            "Halted",
            new.condition(ConditionType::Paused)
                .map_or("", |paused| &paused.message),
        )),
        Some(StopReason::Expired) => events.push(Event::normal("TimeUp", "the duration has ended")),
        Some(StopReason::Deleted) => {
            events.push(Event::normal("Deleted", "the experiment is being deleted"))
        }
        _ => {}
    }
    // The desired phase does not change if the experiment was paused. A check that fails after the
    // expiry aborts nothing.
    let is_newly_aborted =
        stop == Some(StopReason::Aborted) && old.verdict.is_none() && !old.expired;
    if is_newly_aborted {
        events.push(Event::warning("Aborted", &new.cause));
    }
    let was_active = matches!(
        old.phase,
        Some(Phase::Injecting | Phase::Running | Phase::Recovering)
    );
    match new.phase.filter(|_| old.phase != new.phase) {
        Some(Phase::Failed) => events.push(Event::warning("Failed", &new.message)),
        Some(Phase::Running) => events.push(Event::normal("Applied", &new.message)),
        Some(Phase::Finished) if stop == Some(StopReason::Struck) => {
            events.push(Event::normal("Applied", &new.message))
        }
        Some(Phase::Finished | Phase::Paused) if was_active && new.injected_at.is_some() => {
            events.push(Event::normal("Recovered", "nothing is in force any more"));
        }
        _ => {}
    }
    // A failed check has had its Event above, and so has a run that injected nothing.
    let is_told = new.phase == Some(Phase::Failed) || is_newly_aborted;
    if old.verdict.is_none() && new.verdict == Some(Verdict::Failed) && !is_told {
        events.push(Event::warning("Failed", &new.cause));
    }
    if failure_reason(new).is_some() && failure_reason(new) != failure_reason(old) {
        events.push(Event::warning("Failed", &new.message));
    }
    events
}
