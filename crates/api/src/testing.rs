//! Fixtures for the unit tests.

use serde_json::Value;

use crate::Invalid;
use crate::kinds::{Kind, Spec};
use crate::values::Time;

pub fn time(text: &str) -> Time {
    text.to_owned().try_into().unwrap()
}

/// Returns the time that is this many seconds after a fixed midnight.
pub fn at(second: i64) -> Time {
    Time::from_second(time("2027-01-01T00:00:00Z").second() + second).unwrap()
}

/// Returns `base` with a JSON merge patch applied.
pub fn merged(base: &Value, patch: &Value) -> Value {
    let mut result = base.clone();
    json_patch::merge(&mut result, patch);
    result
}

/// Parses a PodChaos or NetworkChaos spec, and infers which it is from the action.
pub fn parse_spec(spec: &Value) -> Result<Spec, Invalid> {
    let action = spec["action"].as_str().unwrap();
    let kind = if action.starts_with("pod-") || action == "container-kill" {
        "PodChaos"
    } else {
        "NetworkChaos"
    };
    (Kind::named(kind).unwrap().parse)(spec)
}
