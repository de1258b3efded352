//! The Workflow controller. `engine` moves the steps and `summary` gives the verdict, both as pure
//! functions. `children` makes the objects match the stored steps, and `nodes` shows them as WorkflowNodes.

mod children;
mod engine;
mod evidence;
mod nodes;
mod progress;
mod reconciler;
mod summary;
#[cfg(test)]
mod tests;

use faultline_api::graph::Graph;
use faultline_api::values::Time;

use crate::probes::Health;

pub use self::reconciler::run;

/// A Workflow as it is stored, and the time.
#[derive(Clone, Copy)]
struct Workflow<'a> {
    name: &'a str,
    namespace: &'a str,
    uid: &'a str,
    graph: &'a Graph,
    /// No step starts.
    paused: bool,
    /// Why it must be torn down.
    abort: Option<&'a str>,
    now: Time,
}

impl Workflow<'_> {
    /// Of a step's WorkflowNode and of its object. It is the same at every try, and fits a label.
    fn name_of(&self, index: usize) -> String {
        let template = self.graph.steps[index].template.chars().take(40).map(|c| {
            if c.is_ascii_alphanumeric() {
                c.to_ascii_lowercase()
            } else {
                '-'
            }
        });
        format!("{}{}{index}", template.collect::<String>(), infix(self.uid))
            .trim_start_matches('-')
            .into()
    }
}

/// The part of its objects' names that tells one Workflow from another.
fn infix(uid: &str) -> String {
    format!("-{}-", uid.get(..8).unwrap_or(uid))
}

/// What is known of a step's object.
#[derive(Clone, Debug, Default, PartialEq)]
enum ChildState {
    /// It does not exist, or is a pod that has stopped.
    #[default]
    Absent,
    /// The API server will never take it.
    Refused(String),
    /// `lacks` is why the step would fail if it ended now.
    Working {
        uid: String,
        is_injected: bool,
        lacks: Option<String>,
    },
    /// It has done its work, well or with this error.
    Done { uid: String, error: Option<String> },
    /// `chosen` are the branches whose expressions are true.
    Exited {
        uid: String,
        code: i32,
        chosen: Vec<usize>,
    },
}

/// Which of a step's checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum CheckRole {
    Precondition,
    ReadyWhen,
    CleanedUpWhen,
}

impl CheckRole {
    fn field(self) -> &'static str {
        match self {
            Self::Precondition => "precondition",
            Self::ReadyWhen => "readyWhen",
            Self::CleanedUpWhen => "cleanedUpWhen",
        }
    }
}

struct Snapshot<'a> {
    /// By step.
    child_states: &'a [ChildState],
    health: &'a dyn Fn(usize, CheckRole) -> Health,
}
