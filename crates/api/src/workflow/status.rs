//! The status of a Workflow. The controller keeps no other state across restarts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::CheckSummary;
use crate::status_parts::{CheckResult, ChildReference, ConditionStatus, Verdict, is_default};
use crate::values::Time;

/// The state of the Workflow and of each step. Only the controller writes the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowStatus {
    /// The state of the Workflow, in one word.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<WorkflowPhase>,
    /// How the Workflow ended. The verdict Aborted is set as soon as the clean-up begins.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Why the verdict is not Passed, with every step's error. With Passed, it is set only if
    /// there was no fault to inject, or a fault had no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    /// The number of steps that have ended, out of all steps.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: String,
    /// The name of the entry step's WorkflowNode.
    #[serde(skip_serializing_if = "is_default")]
    pub entry_node: String,
    /// When the Workflow began.
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    /// The same time as finishedAt, under the name that Chaos Mesh uses.
    #[serde(skip_serializing_if = "is_default")]
    pub end_time: Option<Time>,
    /// When the Workflow ended for good, with everything cleaned up.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// Problems that do not stop the Workflow from running.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The conditions are Scheduled and Accomplished.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<WorkflowCondition>,
    /// The status of every step. A step comes before the steps that it contains.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<StepStatus>,
    /// The objects that were created for the steps in progress.
    #[serde(skip_serializing_if = "is_default")]
    pub active: Vec<ChildReference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WorkflowPhase {
    Running,
    Paused,
    CleaningUp,
    Finished,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkflowCondition {
    /// The type of the condition.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// This field is always empty.
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StepStatus {
    /// The names of the steps from the entry down to this one, separated by slashes.
    pub path: String,
    /// The state of the step. Skipped means that the step never started.
    pub phase: StepPhase,
    /// How the step ended. The verdict is set when the step's clean-up begins.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// What the step is waiting for, or why it did not pass.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When the step began to wait for its precondition or for cleanedUpWhen.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<Time>,
    /// When the step started.
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    /// When the step met its readyWhen, if readyWhen is not Finished.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_time: Option<Time>,
    /// When the step was told to end. It is set only if its checks have yet to give their results.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_time: Option<Time>,
    /// When the step's clean-up ended.
    #[serde(skip_serializing_if = "is_default")]
    pub end_time: Option<Time>,
    /// Whether the step's precondition failed after the step started. If so, the step and its
    /// dependents are torn down.
    #[serde(skip_serializing_if = "is_default")]
    pub revoked: bool,
    /// Whether the step ended while a fault was paused. If so, the Workflow cannot pass.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// The UID of the step's experiment, Schedule, StatusCheck or pod.
    #[serde(rename = "childUID", skip_serializing_if = "is_default")]
    pub child_uid: String,
    /// When the step's fault first took effect.
    #[serde(skip_serializing_if = "is_default")]
    pub injected_at: Option<Time>,
    /// When the step's fault, or a run of its Schedule, last reached all its targets. It is set only
    /// if that is later than injectedAt.
    #[serde(skip_serializing_if = "is_default")]
    pub last_injected_at: Option<Time>,
    /// The first few targets that the step's fault took effect on.
    #[serde(skip_serializing_if = "is_default")]
    pub targets: Vec<String>,
    /// A lower bound on the number of packets that the step's fault applied to.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: Option<u64>,
    /// A lower bound on the number of file operations that the step's fault hit.
    #[serde(skip_serializing_if = "is_default")]
    pub hit_operations: Option<u64>,
    /// The first few warnings of the step's experiment, and the targets that the experiment missed.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The most recent changes in the outcome of each of the step's checks.
    #[serde(skip_serializing_if = "is_default")]
    pub check_results: Vec<CheckResult>,
    /// What the probes of the step's checks have shown. The results of the step's experiment or
    /// StatusCheck are copied here when the step ends.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckSummary>,
    /// Whether each StatusCheck and precondition that ran beside the step's fault
    /// succeeded while the fault was in force.
    #[serde(skip_serializing_if = "is_default")]
    pub seen_healthy: bool,
    /// The exit code of a Task's container.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// Whether the step's expression was true, if the step is a branch of a Task.
    #[serde(skip_serializing_if = "is_default")]
    pub chosen: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StepPhase {
    #[default]
    Pending,
    Running,
    CleaningUp,
    Finished,
    Skipped,
}

impl StepStatus {
    /// Returns the step's phase, or its verdict once it has ended.
    pub fn state(&self) -> String {
        self.verdict.filter(|_| self.is_over()).map_or_else(
            || format!("{:?}", self.phase),
            |verdict| format!("{verdict:?}"),
        )
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, StepPhase::Finished | StepPhase::Skipped)
    }
}
