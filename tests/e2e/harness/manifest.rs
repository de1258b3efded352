//! Builds the JSON of the manifests that the tests create.

use serde_json::{Value, json};

pub const WORKLOAD_IMAGE: &str = "sandbox.local/workload:1";
pub const PAUSE: &str = "experiment.chaos-mesh.org/pause";

/// Returns `base` with `patch` applied as a JSON merge patch.
#[allow(clippy::needless_pass_by_value, reason = "callers pass literals")]
pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Returns the `mode` and `selector` that choose all the pods with these names.
pub fn named(names: &[&str]) -> Value {
    json!({
        "mode": "all",
        "selector": {"expressionSelectors": [{"key": "name", "operator": "In", "values": names}]},
    })
}

pub fn pod_spec() -> Value {
    json!({
        "containers": [
            {"name": "app", "image": WORKLOAD_IMAGE, "command": ["probe", "serve"]},
        ],
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 1,
    })
}
