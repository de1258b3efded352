//! Moves a step from `Pending` to `Running` or `Skipped`.

use faultline_api::graph::{Purpose, StepAction};
use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepPhase;

use super::state::Engine;
use super::stop::StopReason;
use crate::controllers::workflow::input::{CheckRole, ChildState};
use crate::probes::Health;

const ENDED_FIRST: &str = "its parent step ended first";

impl Engine<'_, '_> {
    /// Starts a pending step, skips it, or leaves it waiting.
    pub fn start(&mut self, index: usize) {
        let step = self.spec(index);
        let now = self.workflow.now;
        let blocker = step
            .depends_on
            .iter()
            .filter(|other| !self.is_failure_tolerated(**other))
            .map(|other| self.status(*other))
            .find(|other| {
                other.phase == StepPhase::Skipped
                    || other
                        .verdict
                        .is_some_and(|verdict| verdict != Verdict::Passed)
            });
        let is_blocked_by_failure = blocker.is_some_and(|blocker| blocker.verdict.is_some());
        let blocked_by = blocker.map(|blocker| format!("{} did not pass", blocker.path));
        let parent = step.parent.map(|parent| self.status(parent).phase);
        match (self.stop_reason(index), blocked_by) {
            _ if parent == Some(StepPhase::Skipped) => {
                return self.skip(index, None, String::new());
            }
            _ if self.status(index).chosen == Some(false) => {
                return self.skip(index, None, "its expression was false".into());
            }
            (Some(StopReason::Deadline), _) if !is_blocked_by_failure => {
                return self.skip_for_deadline(index);
            }
            (Some(StopReason::TornDown(why)), _) | (_, Some(why)) => {
                return self.skip(index, None, why);
            }
            _ => {}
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

    /// A step that would have tested something fails, because the run lacks its evidence.
    fn skip_for_deadline(&mut self, index: usize) {
        let status = self.status(index);
        if status.waiting_since.is_some() {
            // Its message says what its precondition lacked.
            self.skip(index, Some(Verdict::Failed), status.message.clone());
        } else if self.verifies(index) {
            let why =
                "its parent step ended before it could check anything; lengthen that deadline";
            self.skip(index, Some(Verdict::Failed), why.into());
        } else {
            self.skip(index, None, ENDED_FIRST.into());
            self.outcome.steps[index]
                .warnings
                .push(format!("it was skipped, because {ENDED_FIRST}"));
        }
    }

    /// Whether the step, or one inside it, has a check or is a Task whose exit code is its result.
    fn verifies(&self, index: usize) -> bool {
        let step = self.spec(index);
        let clean_up = step.cleaned_up_when.as_ref();
        step.role.purpose == Purpose::SynchronousCheck
            || step.role.time_to_settle.is_some()
            || clean_up.is_some_and(|check| check.recover_within().is_some())
            || (matches!(step.action, StepAction::Task(_)) && step.children.is_empty())
            || step.children.iter().any(|child| self.verifies(*child))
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
                (verdict == Verdict::Passed || self.is_failure_tolerated(index))
                    && (status.is_over() || status.ready_time.is_some())
            }
        }
    }

    /// Whether the step ran and failed, and its dependents run all the same. A precondition guards
    /// those too, so its failure is never tolerated.
    fn is_failure_tolerated(&self, index: usize) -> bool {
        let status = self.status(index);
        self.workflow.graph.continues_on_failure(index)
            && status.verdict == Some(Verdict::Failed)
            && status.phase != StepPhase::Skipped
            && !status.revoked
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
