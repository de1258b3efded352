//! The Workflow and WorkflowNode resources. The `graph` module expands a Workflow's spec into
//! steps.

pub(crate) mod spec;
mod status;

use serde_json::{Value, json};

use crate::crd::{self, column};
use crate::{immutability, schema};

pub(crate) use self::spec::WorkflowSpec;
pub use self::status::{StepPhase, StepStatus, WorkflowCondition, WorkflowPhase, WorkflowStatus};

pub const KIND: &str = "Workflow";
pub const NODE_KIND: &str = "WorkflowNode";
/// The annotation that aborts a Workflow when it is `"true"`.
pub const ABORT: &str = "workflow.chaos-mesh.org/abort";
/// The label on everything that a Workflow creates, which holds the Workflow's name.
pub const WORKFLOW_LABEL: &str = "chaos-mesh.org/workflow";
/// The label on everything that a Workflow creates, which holds the name of its direct parent.
pub const PARENT_LABEL: &str = "chaos-mesh.org/controlled-by";

/// How long a fault may outlast the deadline of an enclosing step, while other steps are cleaned up
/// before it.
pub const TEARDOWN_TIME: std::time::Duration = std::time::Duration::from_mins(1);

pub(crate) fn crd() -> Value {
    let spec = schema::of::<WorkflowSpec>();
    let advice = "a Workflow cannot change: delete it and create a new one";
    let immutable = [immutability::rule(&spec, &[], advice)];
    let columns = [
        column("Phase", "string", ".status.phase", 0),
        column("Verdict", "string", ".status.verdict", 0),
        column("Steps", "string", ".status.progress", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Cause", "string", ".status.cause", 1),
    ];
    let mut crd = crd::crd(
        KIND,
        &spec,
        &schema::of::<WorkflowStatus>(),
        &immutable,
        &columns,
    );
    crd["spec"]["names"]["shortNames"] = json!(["wf"]);
    crd["metadata"]["annotations"][immutability::DEFAULTS_ANNOTATION] =
        immutability::defaults().to_string().into();
    crd
}

/// A WorkflowNode only mirrors part of its Workflow's status. It has no status subresource, so one
/// write updates the whole object.
pub(crate) fn node_crd() -> Value {
    let spec = schema::nested(
        "One step of a Workflow, in Chaos Mesh's layout. Only the controller writes it.",
    );
    let columns = [
        column("Type", "string", ".spec.type", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
    ];
    let mut crd = crd::crd(
        NODE_KIND,
        &spec,
        &schema::nested("The step's conditions and children."),
        &[],
        &columns,
    );
    crd["spec"]["names"]["shortNames"] = json!(["wfn"]);
    crd["spec"]["names"]["categories"] = json!([]);
    crd["spec"]["versions"][0]["subresources"] = json!({});
    crd
}
