//! What the statuses of several kinds have in common.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::Time;

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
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

/// A probe whose outcome differs from the one before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    /// The field that has the check.
    pub check: String,
    /// When the probe began.
    pub time: Time,
    /// How it went, as did those that followed until the check's next result.
    pub outcome: ProbeOutcome,
    /// Why it failed.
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
    /// The run's API version.
    pub api_version: String,
    /// The run's kind.
    pub kind: String,
    /// The run's namespace.
    pub namespace: String,
    /// The run's name.
    pub name: String,
    /// The run's UID.
    pub uid: String,
}
