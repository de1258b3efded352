//! What the statuses of several kinds have in common.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::Time;

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    Passed,
    Failed,
    Aborted,
}

/// A probe whose outcome differs from that of the previous probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    /// The check's name, or else the field of the spec that defines it.
    pub check: String,
    /// When the probe began.
    pub time: Time,
    /// Whether the probe succeeded or failed. Later probes had the same outcome until the check's
    /// next result.
    pub outcome: ProbeOutcome,
    /// Why the probe failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ProbeOutcome {
    Success,
    Failure,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ChildReference {
    /// The API version of the child object.
    pub api_version: String,
    /// The kind of the child object.
    pub kind: String,
    /// The namespace of the child object.
    pub namespace: String,
    /// The name of the child object.
    pub name: String,
    /// The UID of the child object.
    pub uid: String,
    /// The verdict of a Schedule's run, once the run is in status.recentRuns.
    #[serde(skip_serializing_if = "is_default")]
    pub verdict: Option<Verdict>,
}
