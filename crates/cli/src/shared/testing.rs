//! Objects for the unit tests of several commands.

use serde_json::{Value, json};

use super::object::Object;

/// Returns an object in the namespace `shop`. A null status is left out.
pub fn object(kind: &'static str, name: &str, status: &Value) -> Object {
    let mut stored = json!({
        "metadata": {"name": name, "namespace": "shop"},
        "spec": {"action": "pod-failure", "mode": "one", "selector": {}},
    });
    if !status.is_null() {
        stored["status"] = status.clone();
    }
    Object {
        kind,
        stored: serde_json::from_value(stored).unwrap(),
    }
}

/// Returns an experiment that claims to have finished, in a status that cannot be read.
pub fn unreadable() -> Object {
    let status = json!({"phase": "Melting", "finishedAt": "2027-01-01T00:00:00Z"});
    object("PodChaos", "odd", &status)
}

/// How the error for [`unreadable`] starts.
pub const UNREADABLE: &str =
    "cannot read the status of podchaos/odd in shop: unknown variant `Melting`";
