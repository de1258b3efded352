//! Drops the unknown fields of a step's spec, as the API server does for Chaos Mesh.

use serde_json::Value;

use crate::Invalid;
use crate::schema_errors::{MAX_ERRORS, nearest, unknown_field};

/// Without one of these, a fault hits more or a run passes on less. So a misspelling of one stays,
/// and is refused later.
const GUARDING_FIELDS: [&str; 25] = [
    "bodyContains",
    "checks",
    "code",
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

/// The same goes for every field inside these.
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
    let names = || known.keys().map(String::as_str);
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
        let would_widen = nearest(name, names())
            .is_some_and(|meant| GUARDING_FIELDS.contains(&meant))
            || (name == "headers" && known.contains_key("request_headers"))
            || (known.contains_key("selector") && is_of_selector(name, known));
        if !would_widen {
            dropped.push(Invalid::new(name, unknown_field(name, known)));
        }
        would_widen
    });
    dropped
}

/// Whether a field belongs in the selector beside it, and has lost its indentation.
fn is_of_selector(name: &str, known: &serde_json::Map<String, Value>) -> bool {
    let fields = known["selector"]["properties"].as_object().into_iter();
    nearest(
        name,
        fields.flat_map(|fields| fields.keys()).map(String::as_str),
    )
    .is_some()
}
