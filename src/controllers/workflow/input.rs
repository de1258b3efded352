//! What the decisions about a Workflow are made from.

use faultline_api::check::{Check, CheckSummary};
use faultline_api::graph::{Graph, Readiness, Step, StepAction};
use faultline_api::is_object_name;
use faultline_api::values::Time;
use faultline_api::workflow::StepStatus;
use kube::api::DynamicObject;

use crate::probes::Health;
use crate::runtime::cache::Cache;

/// A Workflow as it is stored, and the time.
#[derive(Clone, Copy)]
pub struct Workflow<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub uid: &'a str,
    pub author: Option<&'a str>,
    pub graph: &'a Graph,
    /// While the Workflow is paused, no step starts.
    pub paused: bool,
    /// Why the Workflow must be torn down, if it must.
    pub abort: Option<&'a str>,
    pub now: Time,
}

impl Workflow<'_> {
    /// Returns a step's object and its kind, if the cache has it.
    pub fn object_of<'a>(
        &self,
        cache: &'a Cache,
        step: &StepStatus,
        index: usize,
    ) -> Option<(&'static str, &'a DynamicObject)> {
        let StepAction::Object(kind, _) = self.graph.steps[index].action else {
            return None;
        };
        let object = cache.object(kind, self.namespace, &self.name_of(index))?;
        (object.metadata.uid.as_ref() == Some(&step.child_uid)).then_some((kind, object))
    }

    /// Returns the name of a step's WorkflowNode and of its object. It is the same at every try,
    /// and short enough for a label.
    pub fn name_of(&self, index: usize) -> String {
        self.name_within(index, 40)
    }

    /// Returns the name of a Task's pod. Scripts for Chaos Mesh find the pod by its template's
    /// name, so that is kept whole as far as a pod's name allows.
    pub fn task_pod_name(&self, cache: &Cache, index: usize) -> String {
        // An earlier release gave the pod the name of its WorkflowNode.
        let short = self.name_of(index);
        if cache.cluster.pods.get(self.namespace, &short).is_some() {
            return short;
        }
        let whole = format!(
            "{}{}{index}",
            self.graph.steps[index].template,
            infix(self.uid)
        );
        if is_object_name(&whole) {
            whole
        } else {
            self.name_within(index, 240)
        }
    }

    fn name_within(&self, index: usize, length: usize) -> String {
        let template = self.graph.steps[index]
            .template
            .chars()
            .take(length)
            .map(|c| {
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

/// Returns the part of a child's name that tells one Workflow from another.
pub fn infix(uid: &str) -> String {
    format!("-{}-", uid.get(..8).unwrap_or(uid))
}

/// What is known of a step's object.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ChildState {
    /// The object does not exist, or is a pod that has stopped.
    #[default]
    Absent,
    /// The API server has rejected the object for good, or a Task's branches cannot be chosen.
    Refused(String),
    /// The object is at work. `error_if_stopped` is why the step would fail if it ended now.
    Working {
        uid: String,
        is_injected: bool,
        error_if_stopped: Option<String>,
    },
    /// A Task's pod cannot start for now, for this reason.
    Blocked { uid: String, why: String },
    /// The object has finished, with an error if it failed.
    Done { uid: String, error: Option<String> },
    /// The experiment's time ran out during a pause.
    Interrupted { uid: String },
    /// A Task's pod has exited. `chosen` lists the branches whose expressions are true.
    Exited {
        uid: String,
        code: i32,
        chosen: Vec<usize>,
    },
}

/// The purpose of one of a step's checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CheckRole {
    Precondition,
    ReadyWhen,
    CleanedUpWhen,
}

impl CheckRole {
    pub const ALL: [Self; 3] = [Self::Precondition, Self::ReadyWhen, Self::CleanedUpWhen];

    pub fn check(self, step: &Step) -> Option<&Check> {
        match (self, &step.readiness) {
            (Self::Precondition, _) => step.precondition.as_ref(),
            (Self::ReadyWhen, Readiness::Check(check)) => Some(check),
            (Self::ReadyWhen, _) => None,
            (Self::CleanedUpWhen, _) => step.cleaned_up_when.as_ref(),
        }
    }

    /// Returns the step's summary of this check, once there is one.
    pub fn summary<'a>(self, step: &Step, status: &'a StepStatus) -> Option<&'a CheckSummary> {
        let role = self.field();
        self.check(step)
            .and(status.checks.iter().find(|summary| summary.field == role))
    }

    /// Names the check in a step's message. `name` is the check's name, or else its field.
    pub fn subject(self, name: &str) -> String {
        match self.field() {
            field if field == name => format!("its {field}"),
            field => format!("its {field} {name}"),
        }
    }

    pub fn subject_of(self, check: &Check) -> String {
        self.subject(&check.name_or(self.field()))
    }

    pub fn field(self) -> &'static str {
        match self {
            Self::Precondition => "precondition",
            Self::ReadyWhen => "readyWhen",
            Self::CleanedUpWhen => "cleanedUpWhen",
        }
    }
}

pub struct Snapshot<'a> {
    /// The state of each step's object, in the order of the steps.
    pub child_states: &'a [ChildState],
    pub health: &'a dyn Fn(usize, CheckRole) -> Health,
}
