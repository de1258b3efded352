//! Prints a line for each change during a run. A terminal also gets a last line that counts down.

use std::collections::BTreeMap;

use faultline_api::workflow::{self, StepPhase, WorkflowStatus};
use tokio::time::Instant;

use crate::shared::clock;
use crate::shared::object::Object;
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

    pub fn print_changes(&mut self, object: &Object) {
        if object.kind == workflow::KIND {
            let steps = object.status::<WorkflowStatus>().steps.into_iter().skip(1);
            for step in
                steps.filter(|step| step.phase != StepPhase::Pending || !step.message.is_empty())
            {
                self.print_if_changed(
                    format!("{} {}", object.label(), step.path),
                    &step.state(),
                    &step.message,
                );
            }
        }
        if !object.text("phase").is_empty() {
            self.print_if_changed(object.label(), object.text("phase"), object.message());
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

    pub fn show_waiting<'a>(objects: impl Iterator<Item = &'a Object>) {
        let describe =
            |object: &Object| match (time_left(object, clock::now()), object.text("progress")) {
                (left, "") if !left.is_empty() => format!("{}: {left} left", object.label()),
                (_, "") => object.label(),
                (_, steps) => format!("{}: {steps} steps", object.label()),
            };
        output::transient(&format!(
            "        waiting for {}",
            objects.map(describe).collect::<Vec<_>>().join(", ")
        ));
    }
}
