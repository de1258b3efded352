//! The engine's working state, and the queries that every transition uses.

use faultline_api::check::Check;
use faultline_api::graph::{Step, StepAction};
use faultline_api::status_check;
use faultline_api::values::Time;
use faultline_api::workflow::{StepPhase, StepStatus};

use crate::controllers::workflow::input::{CheckRole, ChildState, Snapshot, Workflow};
use crate::probes::Health;

#[derive(Default)]
pub struct Outcome<'a> {
    pub steps: Vec<StepStatus>,
    /// The checks that must be running.
    pub checks: Vec<((usize, CheckRole), &'a Check)>,
    pub wake_at: Option<Time>,
}

pub struct Engine<'e, 'a> {
    pub workflow: &'e Workflow<'a>,
    pub snapshot: &'e Snapshot<'e>,
    pub stored: &'e [StepStatus],
    /// For each step, the siblings that depend on it, directly or not.
    pub dependents: Vec<Vec<usize>>,
    pub outcome: Outcome<'a>,
}

impl<'a> Engine<'_, 'a> {
    pub fn spec(&self, index: usize) -> &'a Step {
        &self.workflow.graph.steps[index]
    }

    pub fn status(&self, index: usize) -> &StepStatus {
        &self.outcome.steps[index]
    }

    pub fn all_over(&self, indices: &[usize]) -> bool {
        indices.iter().all(|index| self.status(*index).is_over())
    }

    pub fn is_running_fault(&self, index: usize) -> bool {
        // A pause takes nothing from a kill that has struck, and only waits for its deadline.
        let is_resting = self.workflow.graph.rests_after_kill(index)
            && matches!(self.snapshot.child_states[index], ChildState::Done { .. });
        self.status(index).phase == StepPhase::Running
            && !is_resting
            && matches!(
                self.spec(index).action,
                StepAction::Object(kind, _) if kind != status_check::KIND
            )
    }

    /// Whether `time` has passed. If it is still to come, the Workflow is reconciled again then.
    pub fn has_passed(&mut self, time: Option<Time>) -> bool {
        self.outcome.wake_at = self
            .outcome
            .wake_at
            .into_iter()
            .chain(time.filter(|time| *time > self.workflow.now))
            .min();
        time.is_some_and(|time| time <= self.workflow.now)
    }

    /// Returns the health of a check, and keeps the check running.
    pub fn health(&mut self, index: usize, role: CheckRole, check: &'a Check) -> Health {
        self.outcome.checks.push(((index, role), check));
        (self.snapshot.health)(index, role)
    }
}
