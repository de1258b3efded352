//! Fixtures for the unit tests.

use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use crate::Invalid;
use crate::kinds::{Kind, Spec};
use crate::values::Time;

/// Parses a timestamp that is written out in a test, and so must be valid.
pub fn time(text: &str) -> Time {
    Time::try_from(text.to_owned()).unwrap_or_else(|error| unreachable!("{text}: {error}"))
}

/// Returns the time that is this many seconds after a fixed midnight.
pub fn at(second: i64) -> Time {
    time("2027-01-01T00:00:00Z").plus(SignedDuration::from_secs(second))
}

/// Returns `base` with a JSON merge patch applied.
pub fn merged(base: &Value, patch: &Value) -> Value {
    let mut result = base.clone();
    json_patch::merge(&mut result, patch);
    result
}

/// Parses a PodChaos or NetworkChaos spec, and infers which it is from the action.
pub fn parse_spec(spec: &Value) -> Result<Spec, Invalid> {
    let action = spec["action"].as_str().unwrap_or_default();
    let kind = if action.starts_with("pod-") || action == "container-kill" {
        "PodChaos"
    } else {
        "NetworkChaos"
    };
    let kind = Kind::named(kind).ok_or_else(|| Invalid::new("action", "has no kind"))?;
    (kind.parse)(spec)
}
