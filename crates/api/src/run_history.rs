//! What a Schedule remembers of its runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::status_parts::{Verdict, is_default};
use crate::values::Time;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecentRun {
    /// The time of the tick that created the run, or when it was triggered.
    pub time: Time,
    /// How the run ended.
    pub verdict: Verdict,
    /// The start of the run's status.cause.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: String,
    /// The kind of the run's object.
    pub kind: String,
    /// The name of the run's object.
    pub name: String,
    /// When the run finished, or was found to have been deleted.
    pub finished_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VerdictCounts {
    /// The number of runs that passed.
    pub passed: u64,
    /// The number of runs that failed.
    pub failed: u64,
    /// The number of runs that were aborted.
    pub aborted: u64,
}

impl VerdictCounts {
    pub fn add(&mut self, verdict: Verdict) {
        let count = match verdict {
            Verdict::Passed => &mut self.passed,
            Verdict::Failed => &mut self.failed,
            Verdict::Aborted => &mut self.aborted,
        };
        *count = count.saturating_add(1);
    }

    pub fn by_verdict(self) -> [(Verdict, u64); 3] {
        [
            (Verdict::Passed, self.passed),
            (Verdict::Failed, self.failed),
            (Verdict::Aborted, self.aborted),
        ]
    }
}
