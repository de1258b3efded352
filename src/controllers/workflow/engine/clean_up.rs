//! Moves a step from `CleaningUp` to `Finished`.

use std::time::Duration;

use faultline_api::check::CheckSummary;
use faultline_api::graph::StepAction;
use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepPhase;

use super::state::Engine;
use super::stop::StopReason;
use crate::controllers::workflow::input::{CheckRole, ChildState};
use crate::probes::Health;

/// A `cleanedUpWhen` with no duration gets this long, because a deletion waits for it.
const DEFAULT_CLEAN_UP_TIMEOUT: Duration = Duration::from_mins(1);

impl Engine<'_, '_> {
    /// Finishes the step once its object is gone, its children are over, and its `cleanedUpWhen`
    /// has passed or timed out.
    pub fn clean_up(&mut self, index: usize) {
        let step = self.spec(index);
        let now = self.workflow.now;
        let has_gone = matches!(
            self.snapshot.child_states[index],
            ChildState::Absent | ChildState::Refused(_) | ChildState::Exited { .. }
        );
        // Until `CleaningUp` is stored, another controller may still create the object.
        let is_stored = self
            .stored
            .get(index)
            .is_some_and(|stored| stored.phase == StepPhase::CleaningUp)
            || matches!(step.action, StepAction::Group | StepAction::Suspend);
        if !has_gone || !is_stored || !self.all_over(&step.children) {
            return;
        }
        if let Some(check) = &step.cleaned_up_when {
            let since = *self.outcome.steps[index].waiting_since.get_or_insert(now);
            let role = CheckRole::CleanedUpWhen;
            if check.recover_within().is_some() {
                // `conditions` probes it, and fails the step if it does not pass.
                let summary = role.summary(step, self.status(index));
                if !summary.is_some_and(CheckSummary::is_settled) {
                    // The run can no longer pass, and the faults before this step are waiting for it.
                    let Some(StopReason::TornDown(why)) = self.stop_reason(index) else {
                        return;
                    };
                    let status = &mut self.outcome.steps[index];
                    if status.verdict == Some(Verdict::Passed) {
                        status.verdict = Some(Verdict::Aborted);
                        status.message = why;
                    }
                }
            } else if self.health(index, role, check) != Health::Passing {
                if !self.has_passed(Some(
                    check
                        .duration
                        .map_or(since.plus(DEFAULT_CLEAN_UP_TIMEOUT), |duration| {
                            since.plus(duration.0)
                        }),
                )) {
                    return;
                }
                let message = &mut self.outcome.steps[index].message;
                *message = [
                    &**message,
                    &format!("{} did not pass in time", role.subject_of(check)),
                ]
                .join("; ")
                .trim_start_matches("; ")
                .into();
            }
        }
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::Finished;
        status.end_time = Some(now);
        status.waiting_since = None;
    }
}
