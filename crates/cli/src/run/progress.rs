//! One line for each change while a run goes on, and on a terminal a last line that counts down.

use std::collections::BTreeMap;

use faultline_api::workflow::{self, StepPhase, WorkflowStatus};
use tokio::time::Instant;

use crate::shared::clock;
use crate::shared::object::Object;
use crate::shared::output::{self, plain, span};
use crate::status::time_left;

pub struct Progress {
    began: Instant,
    /// What was last said of each object and step.
    said: BTreeMap<String, String>,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            began: Instant::now(),
            said: BTreeMap::new(),
        }
    }

    pub fn tell(&mut self, object: &Object) {
        if object.kind == workflow::KIND {
            let steps = object.status::<WorkflowStatus>().steps.into_iter().skip(1);
            for step in
                steps.filter(|step| step.phase != StepPhase::Pending || !step.message.is_empty())
            {
                self.say(
                    format!("{} {}", object.label(), step.path),
                    &step.state(),
                    &step.message,
                );
            }
        }
        if !object.text("phase").is_empty() {
            self.say(object.label(), object.text("phase"), object.message());
        }
    }

    fn say(&mut self, subject: String, state: &str, message: &str) {
        let text = plain(&format!(
            "{subject}  {state}{}{message}",
            if message.is_empty() { "" } else { ": " }
        ));
        if self.said.get(&subject) != Some(&text) {
            output::note(&format!("{:>6}  {text}", span(self.began.elapsed())));
            self.said.insert(subject, text);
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
