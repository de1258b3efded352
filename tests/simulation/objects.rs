//! Reads fields of the stored JSON objects, without the controllers' types.

use std::time::Duration;

use faultline_api::values::Time;
use serde_json::Value;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

pub fn records(experiment: &Value) -> &[Value] {
    experiment["status"]["experiment"]["containerRecords"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

pub fn is_kill(experiment: &Value) -> bool {
    text(&experiment["spec"]["action"]).ends_with("-kill")
}

pub fn has_finalizer(object: &Value) -> bool {
    !object["metadata"]["finalizers"][0].is_null()
}

/// Returns when the experiment's duration ends, if it has one. Scenarios give it in seconds.
pub fn expiry(experiment: &Value) -> Option<Time> {
    let seconds = experiment["spec"]["duration"]
        .as_str()?
        .trim_end_matches('s')
        .parse()
        .ok()?;
    let created =
        Time::try_from(text(&experiment["metadata"]["creationTimestamp"]).to_owned()).ok()?;
    Some(created.plus(Duration::from_secs(seconds)))
}

/// Returns how many of the two pods the experiment should target.
pub fn target_count(experiment: &Value) -> usize {
    if experiment["spec"]["mode"] == "all" {
        2
    } else {
        1
    }
}
