//! Builds the specs and templates of the Workflows that the tests run.

use serde_json::{Value, json};

use crate::checks::pod_is_ready;
use crate::harness::{merged, named, pod_spec};
use crate::network::delay;

/// Returns the spec of a Workflow whose entry is the first template.
pub fn workflow(templates: &Value) -> Value {
    json!({"entry": templates[0]["name"], "templates": templates})
}

pub fn slow(name: &str, milliseconds: u32, deadline: Option<&str>) -> Value {
    merged(
        json!({"deadline": deadline}),
        json!({
            "name": name,
            "templateType": "NetworkChaos",
            "networkChaos": delay(milliseconds, named(&["web"])),
        }),
    )
}

pub fn kill(pod: &str) -> Value {
    json!({
        "name": "kill",
        "templateType": "PodChaos",
        "podChaos": merged(named(&[pod]), json!({"action": "pod-kill"})),
    })
}

/// Returns a template that runs until the test starts a pod of this name.
pub fn gate(pod: &str) -> Value {
    json!({
        "name": "gate",
        "templateType": "StatusCheck",
        "statusCheck": merged(pod_is_ready(pod), json!({"failureThreshold": 1000})),
    })
}

pub fn task(name: &str, script: &str) -> Value {
    let container = merged(
        pod_spec()["containers"][0].take(),
        json!({"command": ["sh", "-c", script]}),
    );
    json!({"name": name, "templateType": "Task", "task": {"container": container}})
}
