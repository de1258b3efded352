//! The summary controller. It reports what the other controllers have decided, and finishes the
//! experiment once it has stopped for good and nothing is in force.
//!
//! Writes the conditions, `phase`, `message`, `injected`, `progress` and `finishedAt`. It also adds
//! one entry to `warnings` if the spec is edited after the finish. The other warnings come from
//! `records` and its `planning` and `packets`.

mod conditions;
pub mod events;
mod input;

use std::collections::HashSet;

use faultline_api::pod_counts::PodCounts;
use faultline_api::status::{ConditionType, Phase, RecordPhase, Status};
use faultline_api::values::Time;

pub use self::input::SummaryInput;
use super::desired_phase::StopReason;
use super::input::Experiment;

const EDITED_LATE: &str =
    "the spec was edited after the experiment had finished, which has no effect";

pub fn reconcile(experiment: &Experiment, input: &SummaryInput, status: &mut Status) {
    let records = &status.experiment.container_records;
    let injected = records
        .iter()
        .filter(|record| record.phase == RecordPhase::Injected);

    let in_force = records
        .iter()
        .filter(|record| record.may_be_in_force(experiment.is_one_shot()))
        .map(|record| (record.pod(), &record.pod_uid))
        .collect::<HashSet<_>>()
        .len();
    let pods = PodCounts::of(status);
    let took_effect = status.injected_at.is_some();

    let selected = conditions::selected(experiment, input);
    let all_injected = conditions::all_injected(input, records, &pods, &selected);
    let all_recovered = conditions::all_recovered(input, in_force, status);
    let is_settled = records
        .iter()
        .all(|record| record.gone || record.phase == RecordPhase::Injected);
    let is_working =
        is_settled && selected.holds && injected.clone().any(|record| record.via.is_some());
    let why_not = || match conditions::first_error(records) {
        None if records.iter().any(|record| record.via.is_some()) => {
            "it ended before any injection was confirmed".into()
        }
        cause => format!(
            "nothing was injected: {}",
            cause
                .as_deref()
                .or(experiment.halt)
                .unwrap_or(&selected.message)
        ),
    };
    let (phase, message) = match input.stop {
        None if records.is_empty() => (Phase::Pending, selected.message.clone()),
        None => (
            if is_working {
                Phase::Running
            } else {
                Phase::Injecting
            },
            all_injected.message.clone(),
        ),
        Some(_) if in_force > 0 => (Phase::Recovering, all_recovered.message.clone()),
        Some(_) if let Some(check) = &input.awaited_check => (
            Phase::Recovering,
            format!("nothing is in force; waiting for {check} to pass"),
        ),
        Some(StopReason::Aborted) => (
            if took_effect {
                Phase::Finished
            } else {
                Phase::Failed
            },
            status.cause.clone(),
        ),
        Some(StopReason::Halted) => (Phase::Paused, conditions::paused(experiment).message),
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
        Some(_) if experiment.is_one_shot() && took_effect => {
            (Phase::Finished, format!("struck {}", pods.ever_injected()))
        }
        Some(_) if took_effect => (
            Phase::Finished,
            format!("ran on {}, and recovered", pods.ever_injected()),
        ),
        Some(_) => (Phase::Finished, all_recovered.message.clone()),
    };

    status.injected = if records.is_empty() {
        String::new()
    } else {
        format!("{}/{}", injected.count(), records.len())
    };
    status.progress = pods.progress(status, experiment.is_one_shot());
    status.phase = Some(phase);
    status.message = message;
    status.finished_at = matches!(phase, Phase::Finished | Phase::Failed).then_some(input.now);
    // `Paused` is judged by the new status, because a halt does not apply to an experiment that has
    // just finished.
    let paused = conditions::paused(&Experiment {
        stored: status,
        ..*experiment
    });
    status.conditions = [
        (ConditionType::Selected, selected),
        (ConditionType::AllInjected, all_injected),
        (ConditionType::AllRecovered, all_recovered),
        (ConditionType::Paused, paused),
    ]
    .map(|(kind, state)| state.into_condition(experiment, kind, input.now))
    .into();
}

/// The status of a finished experiment changes only to acknowledge changes to the object.
pub fn after_finish(experiment: &Experiment, now: Time) -> Status {
    let mut status = experiment.stored.clone();
    if experiment.deleting {
        return status;
    }
    // An earlier release did not write this field, which a column of kubectl shows.
    if status.progress.is_empty() {
        status.progress = PodCounts::of(&status).progress(&status, experiment.is_one_shot());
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
            *stored = conditions::paused(experiment).into_condition(
                experiment,
                ConditionType::Paused,
                now,
            );
        }
    }
    status
}
