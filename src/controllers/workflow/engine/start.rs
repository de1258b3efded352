//! Moves a step from `Pending` to `Running` or `Skipped`.

use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepPhase;

use super::state::Engine;
use super::stop::StopReason;
use crate::controllers::workflow::input::{CheckRole, ChildState};
use crate::probes::Health;

impl Engine<'_, '_> {
    /// Starts a pending step, skips it, or leaves it waiting.
    pub fn start(&mut self, index: usize) {
        let step = self.spec(index);
        let now = self.workflow.now;
        let blocker = step
            .depends_on
            .iter()
            .map(|other| self.status(*other))
            .find(|other| {
                other.phase == StepPhase::Skipped
                    || other
                        .verdict
                        .is_some_and(|verdict| verdict != Verdict::Passed)
            });
        let blocked_by = blocker.map(|blocker| format!("{} did not pass", blocker.path));
        let parent = step.parent.map(|parent| self.status(parent).phase);
        match (self.stop_reason(index), blocked_by) {
            _ if parent == Some(StepPhase::Skipped) => {
                return self.skip(index, None, String::new());
            }
            _ if self.status(index).chosen == Some(false) => {
                return self.skip(index, None, "its expression was false".into());
            }
            (Some(StopReason::TornDown(why)), _) | (_, Some(why)) => {
                return self.skip(index, None, why);
            }
            (Some(StopReason::Deadline), _) => {
                // A step that was still waiting for its precondition fails, because it has tested
                // nothing.
                let verdict = self.status(index).waiting_since.map(|_| Verdict::Failed);
                let message = verdict.map_or_else(
                    || "a step around it ended first".into(),
                    |_| self.status(index).message.clone(),
                );
                return self.skip(index, verdict, message);
            }
            (None, None) => {}
        }
        let is_due = parent != Some(StepPhase::Pending)
            && (step.expression.is_none() || self.status(index).chosen.is_some());
        // A step that is due to be torn down stays pending, and is skipped when the steps that
        // enclose it are torn down.
        let awaits_teardown = self.workflow.abort.is_some()
            || self
                .workflow
                .graph
                .self_and_ancestors(index)
                .any(|outer| self.failed_precondition(outer).is_some());
        let is_ready = is_due && step.depends_on.iter().all(|other| self.is_ready(*other));
        if self.workflow.paused || awaits_teardown || !is_ready || self.awaits_fault(index) {
            return;
        }
        if let Some(check) = &step.precondition {
            let health = self.health(index, CheckRole::Precondition, check);
            if health != Health::Passing {
                let status = &mut self.outcome.steps[index];
                let since = *status.waiting_since.get_or_insert(now);
                let why = if let Health::Failing(why) = health {
                    why
                } else {
                    "it is being probed".into()
                };
                status.message = format!(
                    "{} has not passed: {why}",
                    CheckRole::Precondition.subject_of(check)
                );
                if self.has_passed(check.duration.map(|duration| since.plus(duration.0))) {
                    self.skip(
                        index,
                        Some(Verdict::Failed),
                        self.status(index).message.clone(),
                    );
                }
                return;
            }
        }
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::Running;
        status.start_time = Some(now);
        status.waiting_since = None;
        status.message = String::new();
    }

    fn skip(&mut self, index: usize, verdict: Option<Verdict>, message: String) {
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::Skipped;
        status.verdict = verdict;
        status.message = message;
        status.waiting_since = None;
    }

    /// Whether the step's dependents may start.
    fn is_ready(&self, index: usize) -> bool {
        let status = self.status(index);
        match status.verdict {
            None => status.ready_time.is_some(),
            Some(verdict) => {
                verdict == Verdict::Passed && (status.is_over() || status.ready_time.is_some())
            }
        }
    }

    /// Whether the step relies on a held fault that is not in force, as happens just after a pause.
    fn awaits_fault(&self, index: usize) -> bool {
        let graph = self.workflow.graph;
        let is_relied_on = |held: usize| {
            self.status(held).ready_time.is_some()
                && graph
                    .self_and_ancestors(index)
                    .any(|inner| self.dependents[held].contains(&inner))
        };
        (0..graph.steps.len()).any(|other| {
            self.is_running_fault(other)
                && self.status(other).injected_at.is_some()
                && matches!(
                    self.snapshot.child_states[other],
                    ChildState::Working {
                        is_injected: false,
                        ..
                    }
                )
                && graph.self_and_ancestors(other).any(is_relied_on)
        })
    }
}
