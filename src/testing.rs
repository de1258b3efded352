//! Fixtures for the unit tests.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        Invalid,
        kinds::{Kind, Spec},
        values::Time,
    },
    checks::history::Reading,
    cluster::{pod::Pod, view::View},
    hash,
};

pub fn time(text: &str) -> Time {
    text.to_owned().try_into().unwrap()
}

/// Seconds after a midnight.
pub fn at(second: i64) -> Time {
    Time::from_second(time("2027-01-01T00:00:00Z").second() + second).unwrap()
}

/// `base` after a JSON merge patch.
pub fn merged(base: &Value, patch: &Value) -> Value {
    let mut result = base.clone();
    json_patch::merge(&mut result, patch);
    result
}

/// Short random sequences of `pieces`, the same in every run.
pub fn garbage(pieces: &[&str]) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..20_000)
        .map(|_| {
            (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect()
        })
        .collect()
}

/// Takes the kind from the action.
pub fn parse_spec(spec: &Value) -> Result<Spec, Invalid> {
    let action = spec["action"].as_str().unwrap();
    let kind = if action.starts_with("pod-") || action == "container-kill" {
        "PodChaos"
    } else {
        "NetworkChaos"
    };
    (Kind::named(kind).unwrap().parse)(spec)
}

/// A running pod in `shop` on node `n1`, with one container and an address of each family.
pub fn pod(name: &str, change: &Value) -> Pod {
    let [a, b, c, ..] = hash::of(name).to_be_bytes();
    let pod = json!({
        "metadata": {"namespace": "shop", "name": name, "uid": format!("uid-{name}")},
        "spec": {"nodeName": "n1", "restartPolicy": "Always", "containers": [{"name": "app", "image": "app:1"}]},
        "status": {
            "phase": "Running",
            "podIPs": [{"ip": format!("10.{a}.{b}.{c}")}, {"ip": format!("fd00::{a}:{b}:{c}")}],
            "containerStatuses": [{"name": "app", "containerID": "containerd://first", "state": {"running": {}}}],
        },
    });
    serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(merged(&pod, change))
        .unwrap()
        .into()
}

pub fn add_pod(view: &mut View, pod: Pod) {
    view.pods
        .put(&pod.namespace.clone(), &pod.name.clone(), Arc::new(pod));
}

/// One a second: `+` for a success and `-` for a failure.
pub fn readings(results: &str) -> Vec<Reading> {
    let reading = |(second, result)| Reading {
        time: at(second),
        result: if result == '+' {
            Ok(())
        } else {
            Err("no".into())
        },
    };
    (0..).zip(results.chars()).map(reading).collect()
}
