//! Drops the unknown fields of a step's spec, as the API server does for Chaos Mesh.

use serde_json::Value;

use crate::Invalid;
use crate::schema::properties;
use crate::schema_errors::{MAX_ERRORS, nearest, unknown_field};

/// The fields that narrow a fault or tighten a check. A misspelling of one is not dropped, so the
/// Workflow is refused.
const GUARDING_FIELDS: [&str; 28] = [
    "bodyContains",
    "checks",
    "clockIds",
    "code",
    "containerName",
    "containerNames",
    "device",
    "duration",
    "exemptKubeletProbes",
    "externalTargets",
    "failureThreshold",
    "gracePeriod",
    "load",
    "maxLatency",
    "method",
    "methods",
    "path",
    "patterns",
    "percent",
    "port",
    "ports",
    "request_headers",
    "requireEffect",
    "respectDisruptionBudget",
    "response_headers",
    "selector",
    "target",
    "targetDevice",
];

/// Nothing inside these is dropped, for the same reason.
const KEPT_WHOLE: [&str; 4] = ["checks", "kubernetes", "ports", "selector"];

/// Returns what was dropped. Past `MAX_ERRORS` fields, the rest stay and are refused later.
pub fn drop_from(schema: &Value, value: &mut Value) -> Vec<Invalid> {
    let mut dropped = Vec::new();
    if let Value::Array(items) = value {
        for (index, item) in items.iter_mut().enumerate() {
            if dropped.len() < MAX_ERRORS {
                let inner = drop_from(&schema["items"], item).into_iter();
                dropped.extend(inner.map(|stray| stray.under(&format!("[{index}]"))));
            }
        }
    }
    let (Some(fields), Some(known)) = (value.as_object_mut(), schema["properties"].as_object())
    else {
        return dropped;
    };
    fields.retain(|name, value| {
        if dropped.len() >= MAX_ERRORS
            || KEPT_WHOLE.contains(&name.as_str()) && known.contains_key(name)
        {
            return true;
        }
        if let Some(schema) = known.get(name) {
            let inner = drop_from(schema, value).into_iter();
            dropped.extend(inner.map(|stray| stray.under(name)));
            return true;
        }
        let is_kept = may_guard(name, schema);
        if !is_kept {
            dropped.push(Invalid::new(name, unknown_field(name, known)));
        }
        is_kept
    });
    dropped
}

/// Whether an unknown field of this object may have been meant to narrow a fault or tighten a check.
fn may_guard(name: &str, schema: &Value) -> bool {
    let nearest_in = |schema| nearest(name, properties(schema).map(|(field, _)| field.as_str()));
    let known = &schema["properties"];
    nearest_in(schema).is_some_and(|meant| GUARDING_FIELDS.contains(&meant))
        || (name == "headers" && known.get("request_headers").is_some())
        // A field of the selector beside it may have lost its indentation.
        || nearest_in(&known["selector"]).is_some()
}
