//! A client that knows only Chaos Mesh's types, with closed enums and required fields.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StrictExperiment {
    api_version: String,
    kind: String,
    pub metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

impl StrictExperiment {
    #[track_caller]
    pub fn assert_status_parses(object: &Value) {
        if let Some(status) = object.get("status") {
            let status = Status::deserialize(status)
                .unwrap_or_else(|error| panic!("a strict client cannot read {status}: {error}"));
            assert_eq!(status.conditions.len(), 4);
        }
    }
}

/// Omits empty fields when it is serialized, as Chaos Mesh's Go types do.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    action: String,
    mode: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    value: String,
    selector: Selector,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    external_targets: Vec<String>,
    delay: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selector {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    namespaces: Vec<String>,
    expression_selectors: Vec<Requirement>,
}

#[derive(Serialize, Deserialize)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Status {
    conditions: Vec<Condition>,
    experiment: ExperimentStatus,
}

#[derive(Serialize, Deserialize)]
struct Condition {
    r#type: ConditionType,
    status: ConditionStatus,
}

#[derive(Serialize, Deserialize)]
enum ConditionType {
    Selected,
    AllInjected,
    AllRecovered,
    Paused,
}

#[derive(Serialize, Deserialize)]
enum ConditionStatus {
    True,
    False,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ExperimentStatus {
    desired_phase: DesiredPhase,
    #[serde(default)]
    container_records: Vec<Record>,
}

#[derive(Serialize, Deserialize)]
enum DesiredPhase {
    Run,
    Stop,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    id: String,
    selector_key: String,
    phase: Phase,
    injected_count: u32,
    recovered_count: u32,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Serialize, Deserialize)]
enum Phase {
    #[serde(rename = "Not Injected")]
    NotInjected,
    #[serde(rename = "Not Injected/Wait")]
    Applying,
    Injected,
    #[serde(rename = "Injected/Wait")]
    Recovering,
}

#[derive(Serialize, Deserialize)]
struct Event {
    r#type: EventType,
    operation: Operation,
    timestamp: Time,
}

#[derive(Serialize, Deserialize)]
enum EventType {
    Succeeded,
    Failed,
}

#[derive(Serialize, Deserialize)]
enum Operation {
    Apply,
    Recover,
}
