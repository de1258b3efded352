//! Reads the metadata and the status of Faultline's objects, which are watched as `DynamicObject`s.

use kube_core::{DynamicObject, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::values::Time;
use crate::{ABORT, AUTHOR, Invalid, PAUSE, PAUSED_BY_SCHEDULE};

const MAX_REASON_CHARS: usize = 200;

pub fn is_annotated(object: &DynamicObject, key: &str, value: &str) -> bool {
    object
        .annotations()
        .get(key)
        .is_some_and(|found| found == value)
}

/// Returns the time in an annotation, if it holds one.
pub fn annotated_time(object: &DynamicObject, key: &str) -> Option<Time> {
    object.annotations().get(key)?.clone().try_into().ok()
}

/// Whether the object is paused, either by a user or by its Schedule or Workflow.
pub fn is_paused(object: &DynamicObject) -> bool {
    is_annotated(object, PAUSE, "true") || is_annotated(object, PAUSED_BY_SCHEDULE, "true")
}

/// Says how the object's own annotation aborts it, such as "aborted: incident 42".
///
/// Any value but `"false"` counts, so that a slip in a hurry still stops the fault.
pub fn abort_request(object: &DynamicObject) -> Option<String> {
    match object.annotations().get(ABORT)?.as_str() {
        "false" => None,
        "true" | "" => Some("aborted by annotation".into()),
        reason => {
            let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
            Some(format!("aborted: {reason}"))
        }
    }
}

pub fn author(object: &DynamicObject) -> Option<&str> {
    object.annotations().get(AUTHOR).map(String::as_str)
}

pub fn created_at(object: &DynamicObject) -> Time {
    object
        .metadata
        .creation_timestamp
        .as_ref()
        .map(|time| Time(time.0))
        .unwrap_or_default()
}

/// Returns the spec, or why it was dropped.
///
/// A spec that is too large to keep is replaced by that reason, as text. The API server stores only
/// maps there, so the two cannot be confused.
pub fn spec(object: &DynamicObject) -> Result<&Value, Invalid> {
    match &object.data["spec"] {
        Value::String(reason) => Err(Invalid::new("", reason)),
        spec => Ok(spec),
    }
}

pub fn status<T: DeserializeOwned + Default>(object: &DynamicObject) -> serde_json::Result<T> {
    object
        .data
        .get("status")
        .map_or_else(|| Ok(T::default()), T::deserialize)
}
