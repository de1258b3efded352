//! A Workflow's spec, as it is written.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::{ABSENT_TEMPLATES, KINDS};
use crate::schema::{nested, text};
use crate::values::GoDuration;

/// Runs faults, checks and tasks in order, and ends with a verdict.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowSpec {
    /// The template to run.
    #[schemars(length(max = 253))]
    pub entry: String,
    /// Each may be used several times. A run has at most 200 steps.
    #[schemars(length(min = 1, max = 200))]
    pub templates: Vec<Template>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = add_kinds)]
pub struct Template {
    /// Unique in the Workflow.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Serial, Parallel, DAG, Suspend, Task, StatusCheck, Schedule, or a kind of experiment.
    #[schemars(length(max = 32))]
    #[serde(rename = "templateType")]
    pub kind: String,
    /// How long the step may last, from its start. A fault that reaches it has passed.
    pub deadline: Option<GoDuration>,
    /// For Serial and Parallel: the templates to run.
    #[serde(default)]
    #[schemars(length(max = 200), inner(length(max = 253)))]
    pub children: Vec<String>,
    /// For DAG: the steps, and what each depends on.
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub steps: Vec<GraphStep>,
    pub task: Option<Task>,
    /// For Task: those that are true run side by side once it has exited.
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub conditional_branches: Vec<Branch>,
    /// For StatusCheck: whether its failure aborts the whole Workflow.
    #[serde(default)]
    pub abort_with_status_check: bool,
    /// By field: the spec of an experiment, a Schedule or a StatusCheck.
    #[serde(flatten)]
    #[schemars(skip)]
    pub specs: BTreeMap<String, Value>,
}

fn add_kinds(schema: &mut Schema) {
    let Some(properties) = schema.get_mut("properties") else {
        return;
    };
    let kinds = KINDS
        .iter()
        .map(|kind| (kind.template_field, kind.name))
        .chain([("schedule", "Schedule"), ("statusCheck", "StatusCheck")]);
    for (field, kind) in kinds {
        properties[field] = nested(&format!("The spec of a {kind}."));
    }
    for field in ABSENT_TEMPLATES {
        properties[field] = nested("Not supported. What Chaos Mesh stored here is kept.");
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GraphStep {
    /// Unique in the graph.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The template to run.
    #[schemars(length(max = 253))]
    pub template: String,
    /// The steps that must be ready before this one starts.
    #[serde(default)]
    #[schemars(length(max = 200), inner(length(max = 253)))]
    pub depends_on: Vec<String>,
    /// A check. The step waits while it fails, and is torn down with its dependents if it fails later.
    #[serde(default)]
    #[schemars(schema_with = "check")]
    pub precondition: Option<Value>,
    /// Finished (the default), Injected, or a check. With the last two, a fault with no deadline is held until its dependents have finished.
    #[serde(default)]
    #[schemars(schema_with = "word_or_check")]
    pub ready_when: Option<Value>,
    /// A check that must pass, or run out of time, before the step counts as cleaned up.
    #[serde(default)]
    #[schemars(schema_with = "check")]
    pub cleaned_up_when: Option<Value>,
}

fn check(_: &mut SchemaGenerator) -> Schema {
    nested("The spec of a StatusCheck.")
        .try_into()
        .unwrap_or_default()
}

fn word_or_check(_: &mut SchemaGenerator) -> Schema {
    json!({"x-kubernetes-preserve-unknown-fields": true, "maxLength": 16, "maxProperties": 64})
        .try_into()
        .unwrap_or_default()
}

/// For Task: a pod that runs once. You must be allowed to create pods in the namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// As in a pod.
    #[schemars(extend("type" = "object", "maxProperties" = 64, "x-kubernetes-preserve-unknown-fields" = true))]
    pub container: Value,
    /// As in a pod.
    #[serde(default)]
    #[schemars(length(max = 64), extend("items" = nested("A volume.")))]
    pub volumes: Vec<Value>,
    /// For the pod.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(63)))]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Branch {
    /// The template to run.
    #[schemars(length(max = 253))]
    pub target: String,
    /// Over exitCode and stdout. Empty for always.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub expression: String,
}
