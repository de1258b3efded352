//! What the decisions about a Workflow are made from.

use faultline_api::graph::Graph;
use faultline_api::values::Time;

use crate::probes::Health;

/// A Workflow as it is stored, and the time.
#[derive(Clone, Copy)]
pub struct Workflow<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub uid: &'a str,
    pub graph: &'a Graph,
    /// No step starts.
    pub paused: bool,
    /// Why it must be torn down.
    pub abort: Option<&'a str>,
    pub now: Time,
}

impl Workflow<'_> {
    /// Of a step's WorkflowNode and of its object. It is the same at every try, and fits a label.
    pub fn name_of(&self, index: usize) -> String {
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
pub fn infix(uid: &str) -> String {
    format!("-{}-", uid.get(..8).unwrap_or(uid))
}

/// What is known of a step's object.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ChildState {
    /// It does not exist, or is a pod that has stopped.
    #[default]
    Absent,
    /// The API server will never take it.
    Refused(String),
    /// `lacks` is why the step would fail if it ended now.
    Working {
        uid: String,
        is_injected: bool,
        error_if_stopped: Option<String>,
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
pub enum CheckRole {
    Precondition,
    ReadyWhen,
    CleanedUpWhen,
}

impl CheckRole {
    pub fn field(self) -> &'static str {
        match self {
            Self::Precondition => "precondition",
            Self::ReadyWhen => "readyWhen",
            Self::CleanedUpWhen => "cleanedUpWhen",
        }
    }
}

pub struct Snapshot<'a> {
    /// By step.
    pub child_states: &'a [ChildState],
    pub health: &'a dyn Fn(usize, CheckRole) -> Health,
}
