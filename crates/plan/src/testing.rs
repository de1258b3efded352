//! Pods and probe results for unit tests. The API crate's fixtures are re-exported here.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::hash;
use crate::history::ProbeResult;

pub use faultline_api::testing::{at, merged, parse_spec, time};

/// Returns a running pod in `shop` on node `n1`, with one container and an address of each family.
pub fn pod(name: &str, change: &Value) -> Pod {
    let [a, b, c, ..] = hash::of(name).to_be_bytes();
    let pod = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": format!("uid-{name}")},
        "spec": {
            "nodeName": "n1",
            "restartPolicy": "Always",
            "containers": [{"name": "app", "image": "app:1"}],
        },
        "status": {
            "phase": "Running",
            "podIPs": [{"ip": format!("10.{a}.{b}.{c}")}, {"ip": format!("fd00::{a}:{b}:{c}")}],
            "containerStatuses": [{
                "name": "app",
                "containerID": "containerd://first",
                "state": {"running": {}},
            }],
        },
    });
    serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(merged(&pod, change))
        .unwrap_or_else(|error| unreachable!("{change} does not fit a pod: {error}"))
        .into()
}

pub fn add_pod(cluster: &mut ClusterState, pod: Pod) {
    cluster
        .pods
        .put(&pod.namespace.clone(), &pod.name.clone(), Arc::new(pod));
}

/// Returns one probe result per second, with `+` for a success and `-` for a failure.
pub fn probe_results(results: &str) -> Vec<ProbeResult> {
    let probe_result = |(second, result)| ProbeResult {
        time: at(second),
        ended: at(second),
        value: None,
        result: if result == '+' {
            Ok(())
        } else {
            Err("no".into())
        },
    };
    (0..).zip(results.chars()).map(probe_result).collect()
}
