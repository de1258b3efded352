//! The status of an experiment. The controller keeps no other state across restarts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::CheckSummary;
use crate::lapse::Lapse;
use crate::status_parts::{CheckResult, ConditionStatus, Verdict, is_default};
use crate::values::Time;

/// The start of the cause when a fault that counts packets has matched none.
pub const NO_EFFECT: &str = "no packet matched the fault";
/// The start of the cause when a fault that counts file operations has hit none.
pub const NO_OPERATION: &str = "the fault hit no file operation";
/// The cause of the verdict Aborted for an experiment or a Workflow that was deleted.
pub const DELETED: &str = "it was deleted";
/// The cause of the verdict Aborted for an experiment that expired while it was paused or halted.
pub const ENDED_IN_PAUSE: &str = "its time ran out during a pause, with the fault out of force";

/// Which targets have the fault, and why the others do not. Only the controller writes the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The state of the experiment, in one word.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<Phase>,
    /// The state of the experiment, in one sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// Whether the fault should be in force now.
    #[serde(skip_serializing_if = "is_default")]
    pub desired_phase: Option<DesiredPhase>,
    /// The number of records that are Injected out of all records, such as 2/3.
    #[serde(skip_serializing_if = "is_default")]
    pub injected: String,
    /// The number of pods that have the fault out of all chosen pods, such as 2/3. Afterwards it
    /// counts those that had it, as in 3/3 recovered or 1/1 killed.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: String,
    /// How the experiment ended. The verdict never changes once it is set.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
    /// Why the verdict is not Passed. An experiment that passed has a cause only if its fault had
    /// no effect.
    #[serde(skip_serializing_if = "is_default")]
    pub cause: String,
    /// The time by which every check had passed, which allowed the injection to begin.
    #[serde(skip_serializing_if = "is_default")]
    pub checks_passed_at: Option<Time>,
    /// The first result of each check and each later change of outcome, up to the last 50.
    #[serde(skip_serializing_if = "is_default")]
    pub check_results: Vec<CheckResult>,
    /// What the probes of each check have shown, in the order of the spec.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<CheckSummary>,
    /// The first few targets that lost the fault before the experiment ended. An experiment with a
    /// lapse cannot pass.
    #[serde(skip_serializing_if = "is_default")]
    pub lapses: Vec<Lapse>,
    /// When the fault first took effect.
    #[serde(skip_serializing_if = "is_default")]
    pub injected_at: Option<Time>,
    /// When the duration ends.
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
    /// Whether the duration has ended. Once this is true, it stays true.
    pub expired: bool,
    /// When the experiment ended for good, with no fault left in force. Pausing the experiment
    /// never sets this time.
    #[serde(skip_serializing_if = "is_default")]
    pub finished_at: Option<Time>,
    /// The number of packets that the fault has applied to. With a loss of 10%, a tenth of these
    /// packets were dropped.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: Option<u64>,
    /// The number of packets that were dropped only because the daemon's packet relay was full.
    #[serde(skip_serializing_if = "is_default")]
    pub overflowed_packets: u64,
    /// The number of file operations that the fault has delayed, failed or falsified.
    #[serde(skip_serializing_if = "is_default")]
    pub hit_operations: Option<u64>,
    /// When the counts in this status last changed. They may lag by 30 seconds until the
    /// experiment ends.
    #[serde(skip_serializing_if = "is_default")]
    pub counted_at: Option<Time>,
    /// The addresses that each host name in the spec resolves to.
    #[serde(skip_serializing_if = "is_default")]
    pub resolved_hosts: BTreeMap<String, Vec<String>>,
    /// The first ten nodes that do not answer during a recovery, each with the time by which its
    /// faults certainly end.
    #[serde(skip_serializing_if = "is_default")]
    pub silent_nodes: BTreeMap<String, Time>,
    /// Problems that do not stop the experiment from running.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The conditions are always Selected, AllInjected, AllRecovered and Paused.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Data that Chaos Mesh stored. Faultline keeps it and does not use it.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "super::schema::anything")]
    pub instances: serde_json::Map<String, serde_json::Value>,
    /// The experiment's targets, in the layout that Chaos Mesh uses.
    pub experiment: ExperimentStatus,
}

impl Status {
    pub fn records(&self) -> &[Record] {
        &self.experiment.container_records
    }

    /// Says so if the fault counts packets or file operations, and has counted none.
    pub fn lack_of_effect(&self) -> Option<&'static str> {
        match (self.matched_packets, self.hit_operations) {
            (Some(0), _) => Some(NO_EFFECT),
            (_, Some(0)) => Some(NO_OPERATION),
            _ => None,
        }
    }

    /// Returns a message for each target that was never injected because of an error.
    pub fn missed_targets(&self) -> impl Iterator<Item = String> {
        let missed = self
            .records()
            .iter()
            .filter(|record| record.injected_count == 0 && !record.last_error.is_empty());
        missed.map(|record| format!("{} was never injected: {}", record.id, record.last_error))
    }

    /// Returns since when the fault has been in force on every target that it can reach.
    pub fn in_force_since(&self) -> Option<Time> {
        let all_injected = self
            .condition(ConditionType::AllInjected)
            .filter(|condition| condition.status == ConditionStatus::True);
        let since = all_injected.and_then(|condition| condition.last_transition_time);
        let is_settled = self.records().iter().all(Record::is_settled);
        self.injected_at
            .filter(|_| is_settled)
            .map(|first| since.map_or(first, |all| all.max(first)))
    }

    /// Whether the fault is over, and only a check keeps the experiment `Recovering`.
    pub fn awaits_check(&self) -> bool {
        self.phase == Some(Phase::Recovering)
            && self
                .condition(ConditionType::AllRecovered)
                .is_some_and(Condition::holds)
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
    /// The value of status.desiredPhase, written as Chaos Mesh's Run or Stop.
    #[serde(skip_serializing_if = "is_default")]
    pub desired_phase: Option<ChaosMeshDesiredPhase>,
    /// One record for each target. With more than 1,000 targets, this list has only the first 100
    /// records that have an error.
    #[serde(skip_serializing_if = "is_default")]
    pub container_records: Vec<Record>,
    /// With more than 1,000 targets, these groups hold the records that are not in
    /// containerRecords.
    #[serde(skip_serializing_if = "is_default")]
    pub record_groups: Vec<RecordGroup>,
}

/// A compact form of several records that differ only in their pod.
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
    /// Which selector chose the pods: "." for spec.selector, or ".Target" for spec.target.
    pub selector_key: String,
    /// Whether the fault is injected in these targets. A phase that ends in /Wait means that the
    /// fault may or may not be in force.
    pub phase: RecordPhase,
    /// The true image of each container, by its name, while a pod-failure may be in force.
    #[serde(skip_serializing_if = "is_default")]
    pub images: BTreeMap<String, String>,
    /// What applies the fault to these targets. It is absent if the fault has not been sent to
    /// them.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<Channel>,
    /// Whether these targets no longer exist. Such targets are not tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    /// The number of completed injections in each target.
    pub injected_count: u32,
    /// The number of completed recoveries in each target.
    pub recovered_count: u32,
    /// The traffic of these targets that the fault was expected to match, and has not.
    #[serde(skip_serializing_if = "is_default")]
    pub unmatched: Vec<TrafficDirection>,
    /// The group's targets, separated by spaces. Each is written as
    /// podUID,matchedPackets,overflowedPackets,containerID,hitOperations. Zeros and trailing commas
    /// are left out.
    pub members: String,
}

impl RecordGroup {
    pub fn pod_uids(&self) -> impl Iterator<Item = &str> {
        let members = self.members.split(' ');
        members.filter_map(|member| member.split(',').next())
    }

    /// Returns a record for each member. `find` gives the name and the node of the pod with a UID.
    /// A pod that it does not know is named by its UID.
    pub fn records<'a>(
        &'a self,
        find: impl Fn(&str) -> Option<(&'a str, &'a str)>,
    ) -> impl Iterator<Item = Record> {
        self.members.split(' ').map(move |member| {
            let mut parts = member.split(',');
            let mut next = || parts.next().unwrap_or_default();
            let uid = next();
            let matched = next();
            let overflowed = next();
            let container_id = next();
            let hit = next();
            let (name, node) = find(uid).unwrap_or((uid, ""));
            let id = [&*self.namespace, name, &self.container].join("/");
            Record {
                id: id.trim_end_matches('/').into(),
                selector_key: self.selector_key.clone(),
                phase: self.phase,
                pod_uid: uid.into(),
                node: node.into(),
                container_id: container_id.into(),
                images: self.images.clone(),
                via: self.via,
                gone: self.gone,
                injected_count: self.injected_count,
                recovered_count: self.recovered_count,
                unmatched: self.unmatched.clone(),
                matched_packets: matched.parse().unwrap_or(0),
                overflowed_packets: overflowed.parse().unwrap_or(0),
                hit_operations: hit.parse().unwrap_or(0),
                ..Record::default()
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChaosMeshDesiredPhase {
    Run,
    Stop,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The target's name, as namespace/pod or namespace/pod/container.
    pub id: String,
    /// Which selector chose the pod: "." for spec.selector, or ".Target" for spec.target.
    pub selector_key: String,
    /// Whether the fault is injected in the target. A phase that ends in /Wait means that the fault
    /// may or may not be in force.
    pub phase: RecordPhase,
    /// The UID of the pod. A pod with the same name and a different UID is never touched.
    #[serde(rename = "podUID", skip_serializing_if = "is_default")]
    pub pod_uid: String,
    /// The pod's node.
    #[serde(skip_serializing_if = "is_default")]
    pub node: String,
    /// The ID of the container, for a fault that names one.
    #[serde(rename = "containerID", skip_serializing_if = "is_default")]
    pub container_id: String,
    /// The true image of each container, by its name, while a pod-failure may be in force.
    #[serde(skip_serializing_if = "is_default")]
    pub images: BTreeMap<String, String>,
    /// What applies the fault to the target. It is absent if the fault has not been sent to it.
    #[serde(skip_serializing_if = "is_default")]
    pub via: Option<Channel>,
    /// Whether the target no longer exists. Such a target is not tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    /// Why the target is not in the desired phase.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: String,
    /// The number of completed injections.
    pub injected_count: u32,
    /// The number of completed recoveries.
    pub recovered_count: u32,
    /// The number of packets that the fault matched in this pod. A pod that both selectors chose
    /// shows the number on both of its records.
    #[serde(skip_serializing_if = "is_default")]
    pub matched_packets: u64,
    /// The number of packets that were dropped in this pod because the daemon's packet relay was
    /// full.
    #[serde(skip_serializing_if = "is_default")]
    pub overflowed_packets: u64,
    /// The number of file operations that the fault hit in this container.
    #[serde(skip_serializing_if = "is_default")]
    pub hit_operations: u64,
    /// The traffic of this pod that the fault was expected to match, and has not.
    #[serde(skip_serializing_if = "is_default")]
    pub unmatched: Vec<TrafficDirection>,
    /// The target's most recent events, oldest first. Events are not kept when there are more than
    /// 100 targets.
    #[serde(skip_serializing_if = "is_default")]
    pub events: Vec<RecordEvent>,
}

impl Record {
    /// Whether the target has the fault, or there is no point in waiting for that.
    pub fn is_settled(&self) -> bool {
        self.phase == RecordPhase::Injected || self.gone || !self.last_error.is_empty()
    }

    /// Returns the namespace and the name of the pod.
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

    /// Returns a key that identifies the target within its experiment. A pod that both selectors
    /// chose has two records with the same key, because it has only one fault.
    pub fn target(&self) -> String {
        self.container().map_or_else(
            || self.pod_uid.clone(),
            |container| format!("{}/{container}", self.pod_uid),
        )
    }

    pub fn has_struck(&self, one_shot: bool) -> bool {
        one_shot && (self.phase == RecordPhase::Injected || self.injected_count > 0)
    }

    /// Whether the target has had the fault, and has not yet been seen to recover.
    pub fn is_affected(&self) -> bool {
        self.phase != RecordPhase::NotInjected && self.injected_count > self.recovered_count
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

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum TrafficDirection {
    Outgoing,
    Incoming,
    Either,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RecordEvent {
    /// Whether the operation succeeded or failed.
    #[serde(rename = "type")]
    pub outcome: Outcome,
    /// The operation that was attempted.
    pub operation: Operation,
    /// When the controller learned the outcome.
    pub timestamp: Time,
    /// The cause of the failure, if the operation failed.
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
    /// The type of the condition.
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// The reason for the condition's status, in one word.
    #[serde(default)]
    pub reason: String,
    /// The reason for the condition's status, in one sentence.
    #[serde(default)]
    pub message: String,
    /// When the condition's status last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
    /// The metadata.generation that the condition describes.
    #[serde(default)]
    pub observed_generation: i64,
}

impl Condition {
    /// The reason of an `AllRecovered` that is shown as false only because Chaos Mesh does so.
    pub const STRUCK: &str = "Struck";

    /// Whether the condition holds, with or without the Helm value `chaosMeshStatus`.
    pub fn holds(&self) -> bool {
        self.status == ConditionStatus::True || self.reason == Self::STRUCK
    }
}

/// Clients parse the condition types as a closed set, so no type can ever be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionType {
    Selected,
    AllInjected,
    AllRecovered,
    Paused,
}
