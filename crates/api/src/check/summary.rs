//! What a status keeps of one check: the evidence that a verdict rests on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Check, Comparison};
use crate::status_parts::is_default;
use crate::values::Time;

/// What the probes of one check have shown. While the check's outcome stays the same, this is
/// written about every 10 seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckSummary {
    /// The check's name, or else its field.
    pub name: String,
    /// The field of the spec that defines the check, such as checks[0] or precondition.
    pub field: String,
    /// How the check ended. Undecided means that its probes do not show that the service held.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<Conclusion>,
    /// Why the result is not Passed.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// The start of the period on which the check is judged, which is when the fault came into
    /// force.
    #[serde(skip_serializing_if = "is_default")]
    pub watched_from: Option<Time>,
    /// The end of the period on which the check is judged.
    #[serde(skip_serializing_if = "is_default")]
    pub watched_until: Option<Time>,
    /// The number of probes that began and ended between watchedFrom and watchedUntil.
    pub probes: u32,
    /// The number of probes that failed between watchedFrom and watchedUntil.
    pub failures: u32,
    /// How long the service was seen to be healthy between watchedFrom and watchedUntil.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_milliseconds: u64,
    /// The total time during which a probe was due and no controller sent it.
    #[serde(skip_serializing_if = "is_default")]
    pub unwatched_milliseconds: u64,
    /// The part of unwatchedMilliseconds that came after the last successful probe.
    #[serde(skip_serializing_if = "is_default")]
    pub recently_unwatched_milliseconds: u64,
    /// The number of probes in a row, up to the last one, that failed.
    #[serde(skip_serializing_if = "is_default")]
    pub consecutive_failures: u32,
    /// The number of probes in a row, up to the last one, that succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub consecutive_successes: u32,
    /// Why the most recent failed probe failed.
    #[serde(skip_serializing_if = "is_default")]
    pub last_error: String,
    /// When the first probe in the current run of successes was answered.
    #[serde(skip_serializing_if = "is_default")]
    pub passing_since: Option<Time>,
    /// When the last probe ended.
    #[serde(skip_serializing_if = "is_default")]
    pub last_probe_at: Option<Time>,
    /// When the next probe is due.
    #[serde(skip_serializing_if = "is_default")]
    pub next_probe_at: Option<Time>,
    /// For a check with recoverWithin, how long after the fault it passed again, such as 4.200s.
    #[serde(skip_serializing_if = "is_default")]
    pub time_to_recover: String,
    /// Whether a lower value in the series is the less healthy one.
    #[serde(skip_serializing_if = "is_default")]
    pub lower_is_worse: bool,
    /// Up to 60 probes, oldest first. In a longer run, a point stands for the worst of the probes
    /// up to the next point.
    #[serde(skip_serializing_if = "is_default")]
    pub series: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Conclusion {
    Passed,
    Failed,
    Undecided,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Point {
    /// When the probe began.
    pub time: Time,
    /// The latency in seconds, the value of the query, or the number of Ready pods. It is absent if
    /// there was none, or if safety.recordCheckValues is off.
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    /// Whether the probe failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: bool,
}

impl CheckSummary {
    pub fn new(check: &Check, field: &str) -> Self {
        let operator = check.prometheus.as_ref().map(|query| query.operator);
        Self {
            name: check.name_or(field),
            field: field.into(),
            lower_is_worse: check.kubernetes.is_some()
                || matches!(operator, Some(Comparison::Above | Comparison::AtLeast)),
            ..Self::default()
        }
    }

    /// Whether no later probe can change the result. A check that is undecided while its fault is
    /// in force can still fail.
    pub fn is_settled(&self) -> bool {
        self.result == Some(Conclusion::Failed)
            || (self.result.is_some() && self.watched_until.is_some())
    }

    /// Returns the result in words, to follow the check's name.
    pub fn describe(&self) -> String {
        match self.result {
            Some(Conclusion::Failed) => format!("failed: {}", self.message),
            Some(Conclusion::Undecided) => format!("was undecided: {}", self.message),
            _ if !self.time_to_recover.is_empty() => {
                format!("recovered in {}", self.time_to_recover)
            }
            _ => format!(
                "had {} of {} probes succeed",
                self.probes.saturating_sub(self.failures),
                self.probes
            ),
        }
    }
}
