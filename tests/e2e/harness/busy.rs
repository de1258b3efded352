//! A pod that keeps every core busy.

use std::thread::available_parallelism;

use serde_json::{Value, json};

use super::manifest::{merged, pod_spec};
use super::namespace::Namespace;
use super::pod::Pod;

pub fn cores() -> usize {
    available_parallelism().unwrap().get()
}

/// Returns a patch for a pod's spec. Its container requests three quarters of the cores, so it far
/// outweighs the daemon.
pub fn heavy_container(change: Value) -> Value {
    let request = json!({"resources": {"requests": {"cpu": format!("{}m", 750 * cores())}}});
    let container = merged(pod_spec()["containers"][0].take(), request);
    json!({"containers": [merged(container, change)]})
}

/// Starts it on node 1, with two threads for each core.
pub fn busy_pod(namespace: &Namespace) -> Pod {
    let threads = 2 * cores();
    let script = format!("for _ in $(seq {threads}); do while :; do :; done & done; wait");
    let spec = heavy_container(json!({"command": ["sh", "-c", script]}));
    let [pod] = namespace.custom_pods([("busy", 1, spec)]);
    pod
}
