//! Moves a step from `Running` to `CleaningUp`, and gives it its verdict.

use faultline_api::graph::{Readiness, StepAction};
use faultline_api::status_parts::Verdict;
use faultline_api::workflow::StepPhase;

use super::state::Engine;
use super::stop::StopReason;
use crate::controllers::workflow::input::{CheckRole, ChildState};
use crate::probes::Health;

impl Engine<'_, '_> {
    /// Moves a running step to `CleaningUp` once it has a verdict.
    pub fn run(&mut self, index: usize) {
        let step = self.spec(index);
        let child_state = self.observe(index);
        let readiness = self.await_readiness(index, &child_state);
        let stop_reason = self.stop_reason(index);
        let dependents_are_over = self.all_over(&self.dependents[index]);
        // A held fault stays until the checks beside it have seen it.
        let is_unseen = self.is_unseen(index);
        let is_cut_short = self.is_past_deadline(index)
            || self.status(index).stop_time.is_some()
            || (self.is_released(index) && !is_unseen)
            || (stop_reason.is_some() && dependents_are_over);
        let was_created = !self.status(index).child_uid.is_empty();
        let exit_code = self.status(index).exit_code;

        let is_torn_down = matches!(stop_reason, Some(StopReason::TornDown(_)));
        let mut was_paused = false;

        let result = match (&step.action, child_state) {
            (StepAction::Group, _) => self.all_over(&step.children).then_some(Ok(())),
            (StepAction::Task(_), _) if exit_code.is_some() => {
                self.all_over(&step.children).then(|| match exit_code {
                    Some(code) if code != 0 && step.children.is_empty() => {
                        Err(format!("it exited with {code}"))
                    }
                    Some(code) if code != 0 && !self.has_chosen_a_branch(index) => {
                        Err(format!("it exited with {code}, and no branch matched"))
                    }
                    _ => Ok(()),
                })
            }
            (StepAction::Suspend, _) => is_cut_short.then_some(Ok(())),
            (_, ChildState::Refused(why)) => Some(Err(why)),
            (_, ChildState::Blocked { why, .. }) => is_cut_short.then_some(Err(why)),
            (_, ChildState::Done { error: None, .. })
                if self.workflow.graph.rests_after_kill(index) =>
            {
                is_cut_short.then_some(Ok(()))
            }
            (_, ChildState::Done { error, .. }) => Some(error.map_or(Ok(()), Err)),
            (_, ChildState::Interrupted { .. }) => {
                was_paused = true;
                Some(Ok(()))
            }
            (
                _,
                ChildState::Working {
                    error_if_stopped: None,
                    ..
                },
            ) if is_cut_short
                && !is_torn_down
                && let Some(time) = self.time_to_settle(index) =>
            {
                self.await_verdict(index, time)
            }
            (_, ChildState::Absent) if was_created => Some(Err("its object was deleted".into())),
            (
                _,
                ChildState::Working {
                    error_if_stopped, ..
                },
            ) => is_cut_short.then(|| error_if_stopped.map_or(Ok(()), Err)),
            _ => is_cut_short
                .then(|| Err("its time ran out before its object could be created".into())),
        };
        let (verdict, message) = match (result, readiness, stop_reason) {
            (Some(_), _, Some(StopReason::TornDown(why))) => (Verdict::Aborted, why),
            (Some(Err(why)), ..) | (_, Some(Err(why)), _) => (Verdict::Failed, why),
            // The step's work is done, but its dependents still wait for its `readyWhen`.
            (Some(Ok(())), Some(Ok(())), _) if !is_cut_short => return,
            (Some(Ok(())), Some(Ok(())), _) => {
                (Verdict::Failed, "its readyWhen was never met".into())
            }
            (Some(Ok(())), None, _) if is_unseen && !was_paused && !self.workflow.paused => {
                (Verdict::Failed, self.why_unseen(index))
            }
            (Some(Ok(())), None, _) => (Verdict::Passed, String::new()),
            (None, ..) => return,
        };
        let has_paused_fault = self.workflow.paused
            && (0..self.dependents.len()).any(|other| self.is_running_fault(other));
        let is_interrupted = verdict == Verdict::Passed && (was_paused || has_paused_fault);
        if step
            .cleaned_up_when
            .as_ref()
            .is_some_and(|check| check.recover_within().is_some())
        {
            self.stop_time(index);
        }
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::CleaningUp;
        status.verdict = Some(verdict);
        status.interrupted = is_interrupted;
        if !status.revoked {
            status.message = message;
        }
    }

    fn has_chosen_a_branch(&self, index: usize) -> bool {
        let is_chosen = |branch: &usize| self.status(*branch).chosen == Some(true);
        self.spec(index).children.iter().any(is_chosen)
    }

    /// Records the UID of the step's object, and a Task's obstacle, exit code and chosen branches.
    fn observe(&mut self, index: usize) -> ChildState {
        let child_state = self.snapshot.child_states[index].clone();
        if let ChildState::Working { uid, .. }
        | ChildState::Blocked { uid, .. }
        | ChildState::Done { uid, .. }
        | ChildState::Interrupted { uid }
        | ChildState::Exited { uid, .. } = &child_state
        {
            self.outcome.steps[index].child_uid.clone_from(uid);
        }
        if matches!(self.spec(index).action, StepAction::Task(_)) && !self.status(index).revoked {
            self.outcome.steps[index].message = match &child_state {
                ChildState::Blocked { why, .. } => why.clone(),
                _ => String::new(),
            };
        }
        if let (ChildState::Exited { code, chosen, .. }, None) =
            (&child_state, self.status(index).exit_code)
        {
            self.outcome.steps[index].exit_code = Some(*code);
            for branch in &self.spec(index).children {
                self.outcome.steps[*branch].chosen = Some(chosen.contains(branch));
            }
        }
        child_state
    }

    /// Sets `readyTime` once the step is ready. Returns `Some(Ok(()))` while it is waiting, an
    /// error if it has waited too long, and `None` if there is nothing to wait for.
    fn await_readiness(
        &mut self,
        index: usize,
        child_state: &ChildState,
    ) -> Option<Result<(), String>> {
        let is_injected = matches!(
            child_state,
            ChildState::Working {
                is_injected: true,
                ..
            } | ChildState::Done { error: None, .. }
        );
        let is_ready = match &self.spec(index).readiness {
            _ if self.status(index).ready_time.is_some() => return None,
            Readiness::Finished => return None,
            Readiness::Injected => is_injected,
            // The check waits for the injection, or it would pass on the state from before the
            // fault.
            Readiness::Check(_)
                if matches!(self.spec(index).action, StepAction::Object(..)) && !is_injected =>
            {
                false
            }
            Readiness::Check(check) => {
                let overdue = self.has_passed(
                    self.status(index)
                        .start_time
                        .zip(check.duration)
                        .map(|(start, duration)| start.plus(duration.0)),
                );
                match self.health(index, CheckRole::ReadyWhen, check) {
                    Health::Passing => true,
                    _ if overdue => {
                        let subject = CheckRole::ReadyWhen.subject_of(check);
                        return Some(Err(format!("{subject} did not pass within its duration")));
                    }
                    _ => false,
                }
            }
        };
        self.outcome.steps[index].ready_time = is_ready.then_some(self.workflow.now);
        (!is_ready).then_some(Ok(()))
    }
}
