//! Moves every step of a Workflow as far as it can go.
//!
//! ```text
//!   Pending ──► Running ──► CleaningUp ──► Finished
//!      └──► Skipped
//! ```
//!
//! A step starts when the steps that it depends on are ready. A step that is torn down, or is held
//! only for others, is cleaned up after all its dependents. Its own deadline applies at once,
//! without waiting for them.

use std::time::Duration;

use faultline_api::check::Check;
use faultline_api::graph::{Readiness, Step, StepAction};
use faultline_api::status_check;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow::{StepPhase, StepStatus};

use super::input::{CheckRole, ChildState, Snapshot, Workflow};
use crate::probes::Health;

/// A `cleanedUpWhen` with no duration gets this long, because a deletion waits for it.
const DEFAULT_CLEAN_UP_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Outcome<'a> {
    pub steps: Vec<StepStatus>,
    /// The checks that must be running.
    pub checks: Vec<((usize, CheckRole), &'a Check)>,
    pub wake_at: Option<Time>,
}

pub fn advance<'a>(
    workflow: &Workflow<'a>,
    stored: &[StepStatus],
    snapshot: &Snapshot,
) -> Outcome<'a> {
    let fresh = |step: &Step| StepStatus {
        path: step.path.clone(),
        ..StepStatus::default()
    };
    let steps = if stored.len() == workflow.graph.steps.len() {
        stored.into()
    } else {
        workflow.graph.steps.iter().map(fresh).collect()
    };
    let dependents = (0..workflow.graph.steps.len())
        .map(|index| workflow.graph.dependents(index))
        .collect();
    let mut engine = Engine {
        workflow,
        snapshot,
        stored,
        dependents,
        outcome: Outcome {
            steps,
            ..Outcome::default()
        },
    };
    // Phases only move forward, so the loop ends.
    loop {
        let before = engine.outcome.steps.clone();
        engine.outcome.checks = Vec::new();
        engine.outcome.wake_at = None;
        (0..before.len()).for_each(|index| engine.watch_precondition(index));
        (0..before.len()).for_each(|index| engine.step(index));
        if engine.outcome.steps == before {
            return engine.outcome;
        }
    }
}

/// Why a step must end before it has ended by itself.
enum StopReason {
    /// An enclosing step has passed its deadline or ended. That is not a failure of this step.
    Deadline,
    /// The Workflow was aborted or a precondition failed, for this reason.
    TornDown(String),
}

struct Engine<'e, 'a> {
    workflow: &'e Workflow<'a>,
    snapshot: &'e Snapshot<'e>,
    stored: &'e [StepStatus],
    /// For each step, the siblings that depend on it, directly or not.
    dependents: Vec<Vec<usize>>,
    outcome: Outcome<'a>,
}

impl<'a> Engine<'_, 'a> {
    fn spec(&self, index: usize) -> &'a Step {
        &self.workflow.graph.steps[index]
    }

    fn status(&self, index: usize) -> &StepStatus {
        &self.outcome.steps[index]
    }

    fn all_over(&self, indices: &[usize]) -> bool {
        indices.iter().all(|index| self.status(*index).is_over())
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

    fn is_running_fault(&self, index: usize) -> bool {
        self.status(index).phase == StepPhase::Running
            && matches!(
                self.spec(index).action,
                StepAction::Object(kind, _) if kind != status_check::KIND
            )
    }

    /// Whether `time` has passed. If it is still to come, the Workflow is reconciled again then.
    fn has_passed(&mut self, time: Option<Time>) -> bool {
        self.outcome.wake_at = self
            .outcome
            .wake_at
            .into_iter()
            .chain(time.filter(|time| *time > self.workflow.now))
            .min();
        time.is_some_and(|time| time <= self.workflow.now)
    }

    fn is_past_deadline(&mut self, index: usize) -> bool {
        self.has_passed(
            self.status(index)
                .start_time
                .zip(self.spec(index).deadline)
                .map(|(start, deadline)| start.plus(deadline.0)),
        )
    }

    /// Returns the health of a check, and keeps the check running.
    fn health(&mut self, index: usize, role: CheckRole, check: &'a Check) -> Health {
        self.outcome.checks.push(((index, role), check));
        (self.snapshot.health)(index, role)
    }

    /// Returns this step or one that it depends on, if that step's precondition has failed.
    fn failed_precondition(&self, index: usize) -> Option<usize> {
        (0..self.dependents.len()).find(|other| {
            self.status(*other).revoked
                && (*other == index || self.dependents[*other].contains(&index))
        })
    }

    fn stop_reason(&mut self, index: usize) -> Option<StopReason> {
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

    /// Whether the step has no deadline, and was held only for steps that are now over. Those are
    /// its own dependents, or those of a group that encloses it.
    fn is_released(&self, index: usize) -> bool {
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
    fn watch_precondition(&mut self, index: usize) {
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
            status.message = format!("its precondition failed: {why}");
        }
    }

    fn step(&mut self, index: usize) {
        match self.status(index).phase {
            StepPhase::Pending => self.start(index),
            StepPhase::Running => self.run(index),
            StepPhase::CleaningUp => self.clean_up(index),
            StepPhase::Finished | StepPhase::Skipped => {}
        }
    }

    fn skip(&mut self, index: usize, verdict: Option<Verdict>, message: String) {
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::Skipped;
        status.verdict = verdict;
        status.message = message;
        status.waiting_since = None;
    }

    /// Starts a pending step, skips it, or leaves it waiting.
    fn start(&mut self, index: usize) {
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
        // Such a step stays pending, and is skipped when its enclosing steps are torn down.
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
                status.message = format!("its precondition has not passed: {why}");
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

    /// Moves a running step to `CleaningUp` once it has a verdict.
    fn run(&mut self, index: usize) {
        let step = self.spec(index);
        let child_state = self.observe(index);
        let readiness = self.await_readiness(index, &child_state);
        let stop = self.stop_reason(index);
        let dependents_are_over = self.all_over(&self.dependents[index]);
        let is_cut_short = self.is_past_deadline(index)
            || self.is_released(index)
            || (stop.is_some() && dependents_are_over);
        let was_created = !self.status(index).child_uid.is_empty();
        let exit_code = self.status(index).exit_code;

        let result = match (&step.action, child_state) {
            (StepAction::Group, _) => self.all_over(&step.children).then_some(Ok(())),
            (StepAction::Task(_), _) if exit_code.is_some() => {
                self.all_over(&step.children).then(|| match exit_code {
                    Some(code) if code != 0 && step.children.is_empty() => {
                        Err(format!("it exited with {code}"))
                    }
                    _ => Ok(()),
                })
            }
            (StepAction::Suspend, _) => is_cut_short.then_some(Ok(())),
            (_, ChildState::Refused(why)) => Some(Err(why)),
            (_, ChildState::Done { error, .. }) => Some(error.map_or(Ok(()), Err)),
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
        let (verdict, message) = match (result, readiness, stop) {
            (Some(_), _, Some(StopReason::TornDown(why))) => (Verdict::Aborted, why),
            (Some(Err(why)), ..) | (_, Some(Err(why)), _) => (Verdict::Failed, why),
            // The step's work is done, but its dependents still wait for its `readyWhen`.
            (Some(Ok(())), Some(Ok(())), _) if !is_cut_short => return,
            (Some(Ok(())), Some(Ok(())), _) => {
                (Verdict::Failed, "its readyWhen was never met".into())
            }
            (Some(Ok(())), None, _) => (Verdict::Passed, String::new()),
            (None, ..) => return,
        };
        let is_interrupted = self.workflow.paused
            && verdict == Verdict::Passed
            && (0..self.dependents.len()).any(|other| self.is_running_fault(other));
        let status = &mut self.outcome.steps[index];
        status.phase = StepPhase::CleaningUp;
        status.verdict = Some(verdict);
        status.interrupted = is_interrupted;
        if !status.revoked {
            status.message = message;
        }
    }

    /// Records the UID of the step's object, and a Task's exit code and chosen branches.
    fn observe(&mut self, index: usize) -> ChildState {
        let child_state = self.snapshot.child_states[index].clone();
        if let ChildState::Working { uid, .. }
        | ChildState::Done { uid, .. }
        | ChildState::Exited { uid, .. } = &child_state
        {
            self.outcome.steps[index].child_uid.clone_from(uid);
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
                        return Some(Err("its readyWhen did not pass within its duration".into()));
                    }
                    _ => false,
                }
            }
        };
        self.outcome.steps[index].ready_time = is_ready.then_some(self.workflow.now);
        (!is_ready).then_some(Ok(()))
    }

    /// Finishes the step once its object is gone, its children are over, and its `cleanedUpWhen`
    /// has passed or timed out.
    fn clean_up(&mut self, index: usize) {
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
            if self.health(index, CheckRole::CleanedUpWhen, check) != Health::Passing {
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
                *message = [message, "its cleanedUpWhen did not pass in time"]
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
