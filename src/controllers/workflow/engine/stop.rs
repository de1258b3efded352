//! Decides when a step must end before it has ended by itself.

use faultline_api::graph::StepAction;
use faultline_api::workflow::StepPhase;

use super::state::Engine;
use crate::controllers::workflow::input::{CheckRole, ChildState};
use crate::probes::Health;

/// Why a step must end before it has ended by itself.
pub enum StopReason {
    /// An enclosing step has passed its deadline or ended. That is not a failure of this step.
    Deadline,
    /// The Workflow was aborted or a precondition failed, for this reason.
    TornDown(String),
}

impl Engine<'_, '_> {
    pub fn stop_reason(&mut self, index: usize) -> Option<StopReason> {
        if let Some(failed) = self.failed_precondition(index) {
            return Some(StopReason::TornDown(format!(
                "the precondition of {} failed",
                self.spec(failed).path
            )));
        }
        let Some(parent) = self.spec(index).parent else {
            return self
                .workflow
                .abort
                .map(|why| StopReason::TornDown(why.into()));
        };
        // A child that has started is stopped only when its parent is, which is after the parent's
        // dependents are over.
        let may_stop = self.all_over(&self.dependents[parent])
            || self.status(index).phase == StepPhase::Pending;
        match self.stop_reason(parent) {
            Some(stop) if may_stop => Some(stop),
            _ => (self.is_past_deadline(parent) || self.status(parent).verdict.is_some())
                .then_some(StopReason::Deadline),
        }
    }

    /// Returns this step or one that it depends on, if that step's precondition has failed.
    pub fn failed_precondition(&self, index: usize) -> Option<usize> {
        (0..self.dependents.len()).find(|other| {
            self.status(*other).revoked
                && (*other == index || self.dependents[*other].contains(&index))
        })
    }

    pub fn is_past_deadline(&mut self, index: usize) -> bool {
        self.has_passed(
            self.status(index)
                .start_time
                .zip(self.spec(index).deadline)
                .map(|(start, deadline)| start.plus(deadline.0)),
        )
    }

    /// Whether the step has no deadline, and was held only for steps that are now over. Those are
    /// its own dependents, or those of a group that encloses it.
    pub fn is_released(&self, index: usize) -> bool {
        let is_no_longer_needed = |held: usize| {
            self.status(held).ready_time.is_some() && self.all_over(&self.dependents[held])
        };
        match (&self.spec(index).action, self.spec(index).deadline) {
            (StepAction::Object(..), None) if self.status(index).ready_time.is_some() => {
                is_no_longer_needed(index)
            }
            (StepAction::Object(..), None) => {
                matches!(
                    self.snapshot.child_states[index],
                    ChildState::Working {
                        is_injected: true,
                        ..
                    }
                ) && self
                    .workflow
                    .graph
                    .self_and_ancestors(index)
                    .any(is_no_longer_needed)
            }
            _ => false,
        }
    }

    /// Revokes the step if its precondition fails while the step or one of its dependents is in
    /// progress.
    pub fn watch_precondition(&mut self, index: usize) {
        let Some(check) = &self.spec(index).precondition else {
            return;
        };
        let has_started = self.status(index).start_time.is_some() && !self.status(index).revoked;
        let matters = self.status(index).phase == StepPhase::Running
            || !self.all_over(&self.dependents[index]);
        if has_started
            && matters
            && let Health::Failing(why) = self.health(index, CheckRole::Precondition, check)
        {
            let status = &mut self.outcome.steps[index];
            status.revoked = true;
            status.message = format!(
                "{} failed: {why}",
                CheckRole::Precondition.subject_of(check)
            );
        }
    }
}
