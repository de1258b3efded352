//! Prints a line for each change during a run. A terminal also gets a last line that counts down.

use std::collections::BTreeMap;

use faultline_api::workflow::StepPhase;
use tokio::time::Instant;

use super::run_object::RunObject;
use crate::shared::clock;
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{self, format_duration, plain};
use crate::status::time_left;

pub struct Progress {
    began: Instant,
    /// The last line that was printed for each object and step.
    last_printed: BTreeMap<String, String>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            last_printed: BTreeMap::new(),
        }
    }

    pub fn print_changes(&mut self, RunObject { object, status, .. }: &RunObject) {
        let steps = status.steps().iter().skip(1);
        for step in
            steps.filter(|step| step.phase != StepPhase::Pending || !step.message.is_empty())
        {
            self.print_if_changed(
                format!("{} {}", object.label(), step.path),
                &step.state(),
                &step.message,
            );
        }
        if status.has_phase() {
            self.print_if_changed(object.label(), &status.phase_name(), status.message());
        }
    }

    fn print_if_changed(&mut self, subject: String, state: &str, message: &str) {
        let text = plain(&format!(
            "{subject}  {state}{}{message}",
            if message.is_empty() { "" } else { ": " }
        ));
        if self.last_printed.get(&subject) != Some(&text) {
            output::note(&format!(
                "{:>6}  {text}",
                format_duration(self.began.elapsed())
            ));
            self.last_printed.insert(subject, text);
        }
    }

    pub fn show_waiting<'a>(objects: impl Iterator<Item = &'a RunObject>) {
        let describe = |RunObject { object, status, .. }: &RunObject| {
            let left = time_left(object, status, clock::now());
            match status {
                ObjectStatus::Workflow(workflow) if !workflow.progress.is_empty() => {
                    format!("{}: {} steps", object.label(), workflow.progress)
                }
                _ if left.is_empty() => object.label(),
                _ => format!("{}: {left} left", object.label()),
            }
        };
        output::transient(&format!(
            "        waiting for {}",
            objects.map(describe).collect::<Vec<_>>().join(", ")
        ));
    }
}
