//! What follows a step that has failed.

use std::collections::BTreeSet;

use super::{Graph, MAX_WARNINGS, Step, StepAction};
use crate::status_check;

impl Graph {
    /// Whether the steps that depend on this one run even if it fails.
    pub fn continues_on_failure(&self, index: usize) -> bool {
        self.continue_on_failure(index) == Some(true)
    }

    fn continue_on_failure(&self, index: usize) -> Option<bool> {
        let step = &self.steps[index];
        step.continue_on_failure
            .or_else(|| self.steps[step.parent?].continue_on_failure)
    }

    /// Names each step whose failure skips later steps that Chaos Mesh would run.
    pub(crate) fn differences_from_chaos_mesh(&self) -> Vec<String> {
        let has_later_steps = |index: usize| {
            let parent = self.steps[index].parent.map(|parent| &self.steps[parent]);
            parent.is_some_and(|parent| {
                parent.template_type == "Serial" && parent.children.last() != Some(&index)
            })
        };
        let differences: BTreeSet<String> = (0..self.steps.len())
            .filter(|index| has_later_steps(*index) && self.continue_on_failure(*index).is_none())
            .filter_map(|index| {
                let step = &self.steps[index];
                Some(format!(
                    "{}: if {}, the steps after it are skipped, though Chaos Mesh runs them; \
                     set continueOnFailure to true to run them, or to false to keep this",
                    step.template,
                    self.failure_of(step)?,
                ))
            })
            .collect();
        differences.into_iter().take(MAX_WARNINGS).collect()
    }

    /// Says how a step can fail without stopping a Workflow in Chaos Mesh.
    fn failure_of(&self, step: &Step) -> Option<&'static str> {
        let always_runs = |branch: &usize| self.steps[*branch].expression.as_deref() == Some("");
        match step.action {
            StepAction::Task(_) if step.children.is_empty() => Some("it exits with an error"),
            StepAction::Task(_) if !step.children.iter().any(always_runs) => {
                Some("it exits with an error and no branch matches")
            }
            StepAction::Object(status_check::KIND, _) if !step.aborts_on_failure => {
                Some("it fails")
            }
            _ => None,
        }
    }
}
