//! The status of a Workflow, which is also its controller's only memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status_parts::{CheckResult, ChildReference, ConditionStatus, Verdict, is_default};
use crate::values::Time;

/// Where each step stands. Only the controller writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkflowStatus {
    /// Where the Workflow stands, in one word.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<WorkflowPhase>,
    /// How it ended. Aborted is set as soon as the clean-up begins.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Why the verdict is not Passed, with every step's error.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    /// The steps that are over, out of all.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: String,
    /// The WorkflowNode of the first step.
    #[serde(skip_serializing_if = "is_default")]
    pub entry_node: String,
    /// When it began.
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    /// Chaos Mesh's name for finishedAt.
    #[serde(skip_serializing_if = "is_default")]
    pub end_time: Option<Time>,
    /// When it was over for good, with everything cleaned up.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// What you should know, although it runs.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// Scheduled and Accomplished.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<WorkflowCondition>,
    /// Every step, each before those that it contains.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<StepStatus>,
    /// The objects of the steps in progress.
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
    /// Which condition this is.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Always empty.
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StepStatus {
    /// The names from the entry down to it.
    pub path: String,
    /// Skipped means that it never started.
    pub phase: StepPhase,
    /// How it ended. It is set when its clean-up begins.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// What it waits for, or why it did not pass.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Since when it has waited for its precondition, or for cleanedUpWhen.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting_since: Option<Time>,
    /// When it started.
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    /// When its readyWhen was met, if that is not Finished.
    #[serde(skip_serializing_if = "is_default")]
    pub ready_time: Option<Time>,
    /// When it was cleaned up.
    #[serde(skip_serializing_if = "is_default")]
    pub end_time: Option<Time>,
    /// Its precondition has failed since it started, so it and its dependents are torn down.
    #[serde(skip_serializing_if = "is_default")]
    pub revoked: bool,
    /// It ended while a pause kept a fault out of force, so the Workflow cannot pass.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// The UID of its experiment, Schedule, StatusCheck or pod.
    #[serde(rename = "childUID", skip_serializing_if = "is_default")]
    pub child_uid: String,
    /// When its fault first took effect.
    #[serde(skip_serializing_if = "is_default")]
    pub injected_at: Option<Time>,
    /// The first few targets that its fault took effect on.
    #[serde(skip_serializing_if = "is_default")]
    pub targets: Vec<String>,
    /// A lower bound on the packets that its fault applied to.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: Option<u64>,
    /// The first few warnings of its experiment, and the targets that it missed.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The last changes in the results of each of its checks.
    #[serde(skip_serializing_if = "is_default")]
    pub check_results: Vec<CheckResult>,
    /// A Task's exit code.
    #[serde(skip_serializing_if = "is_default")]
    pub exit_code: Option<i32>,
    /// For a Task's branch, whether its expression was true.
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
    /// Its phase, or its verdict once it is over.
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
