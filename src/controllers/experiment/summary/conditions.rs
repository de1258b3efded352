//! The rule of each of an experiment's four conditions.

use faultline_api::pod_counts::{PodCounts, counted};
use faultline_api::status::{Condition, ConditionType, Record, RecordPhase, Status};
use faultline_api::status_parts::ConditionStatus;
use faultline_api::values::Time;
use faultline_plan::text::abbreviate;

use super::input::SummaryInput;
use crate::controllers::experiment::checks;
use crate::controllers::experiment::input::Experiment;

/// The reason of `AllInjected` while some target has an error.
pub const TARGETS_FAILING: &str = "TargetsFailing";

/// The reason of `Selected` when the selectors found no pod.
pub const NO_TARGETS: &str = "NoTargets";

/// The reason may be an admission policy's message, of any length.
const MAX_DELAY_CHARS: usize = 600;

/// Whether a condition holds, and why.
pub struct ConditionState {
    pub holds: bool,
    reason: &'static str,
    pub message: String,
}

impl ConditionState {
    fn met(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            holds: true,
            reason,
            message: message.into(),
        }
    }

    fn unmet(reason: &'static str, message: impl Into<String>) -> Self {
        Self {
            holds: false,
            reason,
            message: message.into(),
        }
    }

    /// Keeps the stored `lastTransitionTime` unless the condition has flipped.
    pub fn into_condition(
        self,
        experiment: &Experiment,
        kind: ConditionType,
        now: Time,
    ) -> Condition {
        let status = ConditionStatus::from(self.holds);
        let since = experiment
            .stored
            .condition(kind)
            .filter(|stored| stored.holds() == self.holds)
            .and_then(|stored| stored.last_transition_time);
        Condition {
            kind,
            status,
            reason: self.reason.into(),
            message: self.message,
            last_transition_time: since.or(Some(now)),
            observed_generation: experiment.generation,
        }
    }
}

pub fn selected(experiment: &Experiment, input: &SummaryInput) -> ConditionState {
    match (&input.selection, experiment.spec) {
        (Ok(message), _) => ConditionState::met("TargetsChosen", message),
        (Err(_), Err(invalid)) => ConditionState::unmet("InvalidSpec", invalid.to_string()),
        (Err(_), Ok(_)) if let Some(why) = experiment.refusal => {
            ConditionState::unmet("OverLimit", why)
        }
        (Err(why), Ok(_)) if why == checks::WAITING => ConditionState::unmet("Checking", why),
        (Err(why), Ok(_)) => ConditionState::unmet(NO_TARGETS, why),
    }
}

pub fn all_injected(
    input: &SummaryInput,
    records: &[Record],
    pods: &PodCounts,
    selected: &ConditionState,
) -> ConditionState {
    let injected = records
        .iter()
        .filter(|record| record.phase == RecordPhase::Injected)
        .count();
    let progress = format!("{} injected", pods.injected());
    match first_error(records) {
        _ if !selected.holds => ConditionState::unmet(selected.reason, &selected.message),
        _ if injected == records.len() && injected > 0 => ConditionState::met("Injected", progress),
        Some(error) => ConditionState::unmet(TARGETS_FAILING, format!("{progress}; {error}")),
        None => ConditionState::unmet(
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
pub fn all_recovered(input: &SummaryInput, in_force: usize, status: &Status) -> ConditionState {
    let took_effect = status.injected_at.is_some();
    let mut recovering = format!("{} left to recover", counted(in_force, "pod"));
    if let Some(why) = &input.recovery_delay {
        recovering.extend("; ".chars().chain(why.chars().take(MAX_DELAY_CHARS)));
    }
    match (input.stop, input.waits_until) {
        (None, _) => ConditionState::unmet("Running", "the experiment has not stopped"),
        (Some(_), Some(time)) if in_force > 0 => ConditionState::unmet(
            "WaitingForLease",
            format!(
                "{recovering}; node {} does not answer, and its faults certainly end by {time}",
                abbreviate(status.silent_nodes.keys())
            ),
        ),
        _ if in_force > 0 => ConditionState::unmet("Recovering", recovering),
        _ if took_effect => ConditionState::met("Recovered", "nothing is in force any more"),
        _ => ConditionState::unmet("NothingInjected", "nothing was injected"),
    }
}

pub fn paused(experiment: &Experiment) -> ConditionState {
    if let Some(why) = experiment
        .halt
        .filter(|_| experiment.stored.finished_at.is_none())
    {
        ConditionState::met("Halted", format!("halted: {why}"))
    } else if experiment.paused {
        ConditionState::met("Paused", "paused by annotation")
    } else {
        ConditionState::unmet("NotPaused", "not paused")
    }
}

pub fn first_error(records: &[Record]) -> Option<String> {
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
