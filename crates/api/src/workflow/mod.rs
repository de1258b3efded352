//! Workflow and WorkflowNode. `spec` is as users write it, and `graph` is that laid out step by step.

pub(crate) mod spec;
mod status;

use serde_json::{Value, json};

use crate::crd::{self, column};
use crate::schema::{self, rule_on};

pub use self::{
    spec::WorkflowSpec,
    status::{StepPhase, StepStatus, WorkflowCondition, WorkflowPhase, WorkflowStatus},
};

pub const KIND: &str = "Workflow";
pub const NODE_KIND: &str = "WorkflowNode";
/// `"true"` aborts a Workflow.
pub const ABORT: &str = "workflow.chaos-mesh.org/abort";
/// On all that a Workflow creates: its name, and that of the direct parent.
pub const WORKFLOW_LABEL: &str = "chaos-mesh.org/workflow";
pub const PARENT_LABEL: &str = "chaos-mesh.org/controlled-by";

/// How long past the deadline of a step around it a fault may last, while others are cleaned up first.
pub const TEARDOWN_TIME: std::time::Duration = std::time::Duration::from_mins(1);

pub fn crd() -> Value {
    let frozen = rule_on(
        "spec",
        "self.spec == oldSelf.spec",
        "a Workflow cannot change: delete it and create a new one",
    );
    let columns = [
        column("Phase", "string", ".status.phase", 0),
        column("Verdict", "string", ".status.verdict", 0),
        column("Steps", "string", ".status.progress", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Cause", "string", ".status.cause", 1),
    ];
    let mut crd = crd::crd(
        KIND,
        &schema::of::<WorkflowSpec>(),
        &schema::of::<WorkflowStatus>(),
        &[frozen],
        &columns,
    );
    crd["spec"]["names"]["shortNames"] = json!(["wf"]);
    crd
}

/// It is only a view of its Workflow's status, so one write covers all of it.
pub fn node_crd() -> Value {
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
