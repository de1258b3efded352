//! A Workflow's spec, as it is written.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::{KINDS, UNSUPPORTED_TEMPLATE, unsupported_templates};
use crate::schema::{nested, text};
use crate::values::GoDuration;

/// Runs faults, checks and tasks in order, and ends with a verdict.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct WorkflowSpec {
    /// The name of the template that the Workflow starts with.
    #[schemars(length(max = 253))]
    pub entry: String,
    /// The templates that steps are made from. Each may be used several times. A Workflow can run
    /// at most 200 steps.
    #[schemars(length(min = 1, max = 200))]
    pub templates: Vec<Template>,
    /// Gives the verdict Failed if a step's fault counts packets or file operations, and has counted
    /// none.
    #[serde(default)]
    pub require_effect: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = add_kinds)]
pub(crate) struct Template {
    /// The template's name, which must be unique in the Workflow.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// What the template does. The type is Serial, Parallel, DAG, Suspend, Task, StatusCheck,
    /// Schedule, or a kind of experiment.
    #[schemars(length(max = 32))]
    #[serde(rename = "templateType")]
    pub kind: String,
    /// How long the step may last, counted from its start. A fault that lasts until its deadline
    /// gets the verdict Passed.
    pub deadline: Option<GoDuration>,
    /// The templates that a Serial or Parallel template runs.
    #[serde(default)]
    #[schemars(length(max = 200), inner(length(max = 253)))]
    pub children: Vec<String>,
    /// The steps of a DAG template, and what each depends on.
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub steps: Vec<GraphStep>,
    pub task: Option<Task>,
    /// The branches of a Task template. Once the Task has exited, every branch whose expression is
    /// true runs in parallel.
    #[serde(default)]
    #[schemars(length(max = 200))]
    pub conditional_branches: Vec<Branch>,
    /// Whether the failure of this StatusCheck template aborts the whole Workflow.
    #[serde(default)]
    pub abort_with_status_check: bool,
    /// Whether later steps still run after this step has failed, as they do in Chaos Mesh. On a
    /// Serial or DAG template, it also applies to the children that do not set it. The Workflow's
    /// verdict is Failed either way. The default is false.
    pub continue_on_failure: Option<bool>,
    /// The spec of an experiment, a Schedule or a StatusCheck, keyed by the field that holds it.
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
        properties[field] = nested(&format!("The spec of the step's {kind}."));
    }
    for field in unsupported_templates(KINDS) {
        properties[field] = nested(UNSUPPORTED_TEMPLATE);
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct GraphStep {
    /// The step's name, which must be unique in the DAG.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The name of the template to run.
    #[schemars(length(max = 253))]
    pub template: String,
    /// The steps that must be ready before this one starts.
    #[serde(default)]
    #[schemars(length(max = 200), inner(length(max = 253)))]
    pub depends_on: Vec<String>,
    /// A check that must pass before the step starts. If it fails later, the step and its
    /// dependents are torn down.
    #[serde(default)]
    #[schemars(schema_with = "check")]
    pub precondition: Option<Value>,
    /// When the steps that depend on this one may start. The value is Finished (the default),
    /// Injected, or a check. With Injected or a check, a fault with no deadline stays in force
    /// until its dependents have finished.
    #[serde(default)]
    #[schemars(schema_with = "keyword_or_check")]
    pub ready_when: Option<Value>,
    /// A check that must pass, or run out of time, before the step counts as cleaned up. With
    /// recoverWithin, the step fails unless it passes within that time.
    #[serde(default)]
    #[schemars(schema_with = "check")]
    pub cleaned_up_when: Option<Value>,
}

fn check(_: &mut SchemaGenerator) -> Schema {
    nested("The spec of the step's StatusCheck.")
        .try_into()
        .unwrap_or_default()
}

fn keyword_or_check(_: &mut SchemaGenerator) -> Schema {
    json!({"x-kubernetes-preserve-unknown-fields": true, "maxLength": 16, "maxProperties": 64})
        .try_into()
        .unwrap_or_default()
}

/// The pod that a Task template runs once. You must be allowed to create pods in the namespace.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    /// The container to run, written as in a pod's spec.
    #[schemars(extend(
        "type" = "object",
        "maxProperties" = 64,
        "x-kubernetes-preserve-unknown-fields" = true,
    ))]
    pub container: Value,
    /// The pod's volumes, written as in a pod's spec.
    #[serde(default)]
    #[schemars(length(max = 64), extend("items" = nested("A volume.")))]
    pub volumes: Vec<Value>,
    /// The labels to put on the pod.
    #[serde(default)]
    #[schemars(extend("maxProperties" = 64, "additionalProperties" = text(63)))]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Branch {
    /// The name of the template to run.
    #[schemars(length(max = 253))]
    pub target: String,
    /// The condition for running the branch, which may use exitCode and stdout. An empty expression
    /// is always true.
    #[serde(default)]
    #[schemars(length(max = 1024))]
    pub expression: String,
}
