//! The status and CustomResourceDefinition of a StatusCheck, which runs one check as an object of
//! its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::check::{Check, CheckSummary, RECOVERY_ADVICE};
use crate::crd::{self, column};
use crate::schema::{self, RULES, rule_on};
use crate::status_parts::{ConditionStatus, ProbeOutcome, is_default};
use crate::values::Time;

pub const KIND: &str = "StatusCheck";
/// The annotation with which a Workflow asks for a probe once a fault is in force. It holds a time.
pub const PROBE_AT: &str = "faultline/probe-at";

/// The results of the probes. Only the controller writes the status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckStatus {
    /// The state of the check, which is Running, Passed or Failed.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: String,
    /// What the last probe found, or why the check was undecided.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When the check began.
    #[serde(skip_serializing_if = "is_default")]
    pub start_time: Option<Time>,
    /// When the check ended.
    #[serde(skip_serializing_if = "is_default")]
    pub completion_time: Option<Time>,
    /// The number of probes so far.
    pub count: u32,
    /// The number of consecutive probes, ending with the latest, that had the same outcome.
    pub streak: u32,
    /// The most recent probes, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub records: Vec<ProbeRecord>,
    /// What the probes have shown.
    #[serde(skip_serializing_if = "is_default")]
    pub summary: Option<CheckSummary>,
    /// The conditions are Completed, DurationExceed, FailureThresholdExceed and
    /// SuccessThresholdExceed.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<CheckCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProbeRecord {
    /// When the probe began.
    pub start_time: Time,
    /// Whether the probe succeeded or failed.
    pub outcome: ProbeOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckCondition {
    /// The type of the condition.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// Why the check completed.
    #[serde(default)]
    pub reason: String,
    /// When the last probe began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_probe_time: Option<Time>,
    /// When the condition's status last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_transition_time: Option<Time>,
}

pub(crate) fn crd() -> Value {
    let columns = [
        column("Type", "string", ".spec.type", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Probes", "integer", ".status.count", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Message", "string", ".status.message", 1),
    ];
    let mut spec = schema::of::<Check>();
    let no_recovery = rule_on("recoverWithin", "!has(self.recoverWithin)", RECOVERY_ADVICE);
    schema::merge(&mut spec, json!({RULES: [no_recovery]}));
    let advice = "a check cannot change: delete it and create a new one";
    let immutable = [crate::immutability::rule(&spec, &[], advice)];
    crd::crd(
        KIND,
        &spec,
        &schema::of::<CheckStatus>(),
        &immutable,
        &columns,
    )
}
