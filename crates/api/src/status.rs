//! The status of an experiment. It is also the controller's only memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status_parts::{CheckResult, ConditionStatus, Verdict, is_default};
use crate::values::Time;

/// What is in force, and why the rest is not. Only the controller writes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Where the experiment stands, in one word.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// Where the experiment stands, in one sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Whether the fault should be in force now.
    #[serde(skip_serializing_if = "is_default")]
    pub desired_phase: Option<DesiredPhase>,
    /// The injected targets out of all, such as 2/3.
    #[serde(skip_serializing_if = "is_default")]
    pub injected: String,
    /// With checks, how the experiment ended. It never changes once set.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Why the verdict is not Passed.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    /// When every check had passed, which let the injection begin.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_passed_at: Option<Time>,
    /// Each check's first result and its changes, up to the last 50.
    #[serde(skip_serializing_if = "is_default")]
    pub check_results: Vec<CheckResult>,
    /// When the fault first took effect.
    #[serde(skip_serializing_if = "is_default")]
    pub injected_at: Option<Time>,
    /// When the duration ends.
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
    /// Whether the duration has ended. It never reverts.
    pub expired: bool,
    /// When the experiment was over for good, with nothing in force. A pause never sets it.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// The packets that the fault has applied to. Under a loss of 10%, a tenth of these were dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: Option<u64>,
    /// The packets that were dropped only because the relay was full.
    #[serde(skip_serializing_if = "is_default")]
    pub overflowed_packets: u64,
    /// When the packet counts last changed here. They may lag by 30 seconds until the experiment ends.
    #[serde(skip_serializing_if = "is_default")]
    pub counted_at: Option<Time>,
    /// The addresses that each host name in the spec stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub resolved_hosts: std::collections::BTreeMap<String, Vec<String>>,
    /// What you should know, although the experiment runs.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// Always Selected, AllInjected, AllRecovered and Paused.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Kept as Chaos Mesh stored it, and not used.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::schema::anything")]
    pub instances: serde_json::Map<String, serde_json::Value>,
    /// The targets, in Chaos Mesh's layout.
    pub experiment: ExperimentStatus,
}

impl Status {
    pub fn records(&self) -> &[Record] {
        &self.experiment.container_records
    }

    /// A sentence for each target that an error has kept from ever being injected.
    pub fn missed_targets(&self) -> impl Iterator<Item = String> {
        let missed = self
            .records()
            .iter()
            .filter(|record| record.injected_count == 0 && !record.last_error.is_empty());
        missed.map(|record| format!("{} was never injected: {}", record.id, record.last_error))
    }

    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Injecting,
    Running,
    Paused,
    Recovering,
    Finished,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DesiredPhase {
    Running,
    Finished,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExperimentStatus {
    /// status.desiredPhase in Chaos Mesh's words.
    #[serde(skip_serializing_if = "is_default")]
    pub desired_phase: Option<ChaosMeshDesiredPhase>,
    /// One for each target. Above 1,000 targets, only the first 100 that have an error.
    #[serde(skip_serializing_if = "is_default")]
    pub container_records: Vec<Record>,
    /// Above 1,000 targets, the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub record_groups: Vec<RecordGroup>,
}

/// Records that differ only in their pod.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default, rename_all = "camelCase")]
pub struct RecordGroup {
    /// The pods' namespace.
    pub namespace: String,
    /// The container's name, for a fault that names one.
    #[serde(skip_serializing_if = "is_default")]
    pub container: String,
    /// As in a record.
    pub selector_key: String,
    /// As in a record.
    pub phase: RecordPhase,
    /// As in a record.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<Channel>,
    /// As in a record.
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    /// As in a record.
    pub injected_count: u32,
    /// As in a record.
    pub recovered_count: u32,
    /// Separated by spaces, each as podUID,matchedPackets,overflowedPackets,containerID. Zeros and trailing commas are left out.
    pub members: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChaosMeshDesiredPhase {
    Run,
    Stop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// namespace/pod, or namespace/pod/container.
    pub id: String,
    /// . for a pod of the selector, and .Target for one of the target.
    pub selector_key: String,
    /// A phase that ends in /Wait means that the fault may or may not be in force.
    pub phase: RecordPhase,
    /// The pod. One with the same name and another UID is never touched.
    #[serde(rename = "podUID", skip_serializing_if = "is_default")]
    pub pod_uid: String,
    /// The pod's node.
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
    /// The container, for a fault that names one.
    #[serde(rename = "containerID", skip_serializing_if = "is_default")]
    pub container_id: String,
    /// What carries the fault to this target. Absent if nothing has had to.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<Channel>,
    /// The target no longer exists, and is not tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    /// Why the target is not in the desired phase.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: String,
    /// Completed injections.
    pub injected_count: u32,
    /// Completed recoveries.
    pub recovered_count: u32,
    /// The packets matched in this pod. A pod in both groups shows them on both records.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: u64,
    /// The packets that the relay had no room for in this pod.
    #[serde(skip_serializing_if = "is_default")]
    pub overflowed_packets: u64,
    /// The last few things that happened, oldest first. Not kept above 100 targets.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Vec<RecordEvent>,
}

impl Record {
    /// The namespace and the name of the pod.
    pub fn pod(&self) -> (&str, &str) {
        let mut parts = self.id.split('/');
        (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        )
    }

    pub fn container(&self) -> Option<&str> {
        self.id.split('/').nth(2)
    }

    /// Names the target within its experiment. A pod in both groups has two records and one fault.
    pub fn target(&self) -> String {
        self.container().map_or_else(
            || self.pod_uid.clone(),
            |container| format!("{}/{container}", self.pod_uid),
        )
    }

    pub fn has_struck(&self, one_shot: bool) -> bool {
        one_shot && (self.phase == RecordPhase::Injected || self.injected_count > 0)
    }

    pub fn may_be_in_force(&self, one_shot: bool) -> bool {
        self.via.is_some() && self.phase != RecordPhase::NotInjected && !self.has_struck(one_shot)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum RecordPhase {
    #[default]
    #[serde(rename = "Not Injected")]
    NotInjected,
    #[serde(rename = "Not Injected/Wait")]
    Applying,
    Injected,
    #[serde(rename = "Injected/Wait")]
    Recovering,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Channel {
    Daemon,
    #[serde(rename = "APIServer")]
    ApiServer,
    ChaosMesh,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecordEvent {
    /// How it went.
    #[serde(rename = "type")]
    pub outcome: Outcome,
    /// What was tried.
    pub operation: Operation,
    /// When the controller learned of it.
    pub timestamp: Time,
    /// The cause of a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operation {
    Apply,
    Recover,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Which condition this is.
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word.
    #[serde(default)]
    pub reason: String,
    /// Why, in one sentence.
    #[serde(default)]
    pub message: String,
    /// When its status last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
    /// The metadata.generation that it describes.
    #[serde(default)]
    pub observed_generation: i64,
}

/// Clients parse this as a closed set, so there can never be a fifth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionType {
    Selected,
    AllInjected,
    AllRecovered,
    Paused,
}
