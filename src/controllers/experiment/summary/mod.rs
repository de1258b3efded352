//! The summary controller. It reports what the other controllers have decided, and finishes the
//! experiment once it has stopped for good and nothing is in force.
//!
//! Writes the conditions, `phase`, `message`, `injected` and `finishedAt`. It also adds one entry
//! to `warnings` if the spec is edited after the finish. The other warnings come from `records` and
//! its `planning` and `packets`.

pub mod events;

use faultline_api::status::{Condition, ConditionType, Phase, Record, RecordPhase, Status};
use faultline_api::status_parts::ConditionStatus;
use faultline_api::values::Time;

use super::desired_phase::StopReason;
use super::input::Experiment;

/// The reason of `AllInjected` while some target has an error.
pub const TARGETS_FAILING: &str = "TargetsFailing";
/// The reason of `Selected` when the selectors found no pod.
pub const NO_TARGETS: &str = "NoTargets";
const EDITED_LATE: &str =
    "the spec was edited after the experiment had finished, which has no effect";

pub struct SummaryInput {
    pub stop: Option<StopReason>,
    pub selection: Result<String, String>,
    /// When the leases of the nodes that do not answer will certainly have run out.
    pub waits_until: Option<Time>,
    pub now: Time,
}

/// Whether a condition holds, with its reason and message.
type Verdict = (bool, &'static str, String);

pub fn reconcile(experiment: &Experiment, input: &SummaryInput, status: &mut Status) {
    let records = &status.experiment.container_records;
    let injected = records
        .iter()
        .filter(|record| record.phase == RecordPhase::Injected);

    let in_force = records
        .iter()
        .filter(|record| record.may_be_in_force(experiment.is_one_shot()))
        .count();
    let took_effect = status.injected_at.is_some();

    let selected = selected(experiment, input);
    let all_injected = all_injected(input, records, &selected);
    let all_recovered = all_recovered(input, in_force, took_effect);
    let is_settled = records
        .iter()
        .all(|record| record.gone || record.phase == RecordPhase::Injected);
    let is_working =
        is_settled && selected.0 && injected.clone().any(|record| record.via.is_some());
    let why_not = || match first_error(records) {
        None if records.iter().any(|record| record.via.is_some()) => {
            "it ended before any injection was confirmed".into()
        }
        cause => format!(
            "nothing was injected: {}",
            cause.as_deref().or(experiment.halt).unwrap_or(&selected.2)
        ),
    };
    let (phase, message) = match input.stop {
        None if records.is_empty() => (Phase::Pending, selected.2.clone()),
        None => (
            if is_working {
                Phase::Running
            } else {
                Phase::Injecting
            },
            all_injected.2.clone(),
        ),
        Some(_) if in_force > 0 => (Phase::Recovering, all_recovered.2.clone()),
        Some(StopReason::Aborted) => (
            if took_effect {
                Phase::Finished
            } else {
                Phase::Failed
            },
            status.cause.clone(),
        ),
        Some(StopReason::Halted) => (Phase::Paused, paused(experiment).2),
        Some(StopReason::Paused) => (Phase::Paused, "paused, with nothing in force".into()),
        Some(StopReason::Invalid) => (
            Phase::Failed,
            experiment.spec.map_or_else(ToString::to_string, |_| {
                experiment.refusal.unwrap_or_default().into()
            }),
        ),
        Some(StopReason::Struck | StopReason::Expired) if !took_effect && !experiment.paused => {
            (Phase::Failed, why_not())
        }
        Some(_) if experiment.is_one_shot() && took_effect => (
            Phase::Finished,
            format!(
                "struck {} of {} targets",
                injected.clone().count(),
                records.len()
            ),
        ),
        Some(_) => (Phase::Finished, all_recovered.2.clone()),
    };

    status.injected = if records.is_empty() {
        String::new()
    } else {
        format!("{}/{}", injected.count(), records.len())
    };
    status.phase = Some(phase);
    status.message = message;
    status.finished_at = matches!(phase, Phase::Finished | Phase::Failed).then_some(input.now);
    // `Paused` is judged by the new status, because a halt does not apply to an experiment that has
    // just finished.
    let paused = paused(&Experiment {
        stored: status,
        ..*experiment
    });
    status.conditions = [
        (ConditionType::Selected, selected),
        (ConditionType::AllInjected, all_injected),
        (ConditionType::AllRecovered, all_recovered),
        (ConditionType::Paused, paused),
    ]
    .map(|(kind, verdict)| condition(experiment, kind, verdict, input.now))
    .into();
}

/// The status of a finished experiment changes only to acknowledge changes to the object.
pub fn after_finish(experiment: &Experiment, now: Time) -> Status {
    let mut status = experiment.stored.clone();
    if experiment.deleting {
        return status;
    }
    let is_edited = status
        .conditions
        .iter()
        .any(|condition| condition.observed_generation != experiment.generation);
    if is_edited && !status.warnings.iter().any(|warning| warning == EDITED_LATE) {
        status.warnings.push(EDITED_LATE.into());
    }
    for stored in &mut status.conditions {
        stored.observed_generation = experiment.generation;
        if stored.kind == ConditionType::Paused {
            *stored = condition(experiment, ConditionType::Paused, paused(experiment), now);
        }
    }
    status
}

fn selected(experiment: &Experiment, input: &SummaryInput) -> Verdict {
    match (&input.selection, experiment.spec) {
        (Ok(message), _) => (true, "TargetsChosen", message.clone()),
        (Err(_), Err(invalid)) => (false, "InvalidSpec", invalid.to_string()),
        (Err(_), Ok(_)) if let Some(why) = experiment.refusal => (false, "OverLimit", why.into()),
        (Err(why), Ok(_)) if why == super::checks::WAITING => (false, "Checking", why.clone()),
        (Err(why), Ok(_)) => (false, NO_TARGETS, why.clone()),
    }
}

fn first_error(records: &[Record]) -> Option<String> {
    let record = records
        .iter()
        .find(|record| !record.last_error.is_empty())?;
    let on_node = if record.node.is_empty() {
        String::new()
    } else {
        format!(" on {}", record.node)
    };
    Some(format!("{}{on_node}: {}", record.id, record.last_error))
}

fn all_injected(input: &SummaryInput, records: &[Record], selected: &Verdict) -> Verdict {
    let injected = records
        .iter()
        .filter(|record| record.phase == RecordPhase::Injected)
        .count();
    let progress = format!("{injected} of {} targets injected", records.len());
    match first_error(records) {
        _ if !selected.0 => (false, selected.1, selected.2.clone()),
        _ if injected == records.len() && injected > 0 => (true, "Injected", progress),
        Some(error) => (false, TARGETS_FAILING, format!("{progress}; {error}")),
        None => (
            false,
            if input.stop.is_some() {
                "Stopped"
            } else {
                "Injecting"
            },
            progress,
        ),
    }
}

/// Clients take `AllRecovered` to mean "done", so it is true only after an injection.
fn all_recovered(input: &SummaryInput, in_force: usize, took_effect: bool) -> Verdict {
    let recovering = format!("{in_force} targets left to recover");
    match (input.stop, input.waits_until) {
        (None, _) => (false, "Running", "the experiment has not stopped".into()),
        (Some(_), Some(time)) if in_force > 0 => (
            false,
            "WaitingForLease",
            format!("{recovering}; a node does not answer, and its faults certainly end by {time}"),
        ),
        _ if in_force > 0 => (false, "Recovering", recovering),
        _ if took_effect => (true, "Recovered", "nothing is in force any more".into()),
        _ => (false, "NothingInjected", "nothing was injected".into()),
    }
}

fn paused(experiment: &Experiment) -> Verdict {
    if let Some(why) = experiment
        .halt
        .filter(|_| experiment.stored.finished_at.is_none())
    {
        (true, "Halted", format!("halted: {why}"))
    } else if experiment.paused {
        (true, "Paused", "paused by annotation".into())
    } else {
        (false, "NotPaused", "not paused".into())
    }
}

fn condition(
    experiment: &Experiment,
    kind: ConditionType,
    (holds, reason, message): Verdict,
    now: Time,
) -> Condition {
    let status = ConditionStatus::from(holds);
    let since = experiment
        .stored
        .condition(kind)
        .filter(|stored| stored.status == status)
        .and_then(|stored| stored.last_transition_time);
    Condition {
        kind,
        status,
        reason: reason.into(),
        message,
        last_transition_time: since.or(Some(now)),
        observed_generation: experiment.generation,
    }
}
