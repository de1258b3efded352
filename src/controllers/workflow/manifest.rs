//! The manifest of a step's object.

use faultline_api::graph::StepAction;
use faultline_api::kinds::Kind;
use faultline_api::values::Time;
use faultline_api::workflow::{KIND, PARENT_LABEL, StepStatus, TEARDOWN_TIME, WORKFLOW_LABEL};
use faultline_api::{AUTHOR, GROUP, UNTIL, VERSION, schedule, truncate_name};
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::input::Workflow;

/// The metadata of a step's object or WorkflowNode.
pub fn metadata(workflow: &Workflow, name: &str, parent: &str) -> Value {
    let label = |name| truncate_name(name, 63);
    json!({
        "name": name,
        "labels": {WORKFLOW_LABEL: label(workflow.name), PARENT_LABEL: label(parent)},
        "ownerReferences": [{
            "apiVersion": format!("{GROUP}/{VERSION}"),
            "kind": KIND,
            "name": workflow.name,
            "uid": workflow.uid,
            "controller": true,
        }],
    })
}

pub fn of(
    workflow: &Workflow,
    steps: &[StepStatus],
    index: usize,
    resource: &ApiResource,
    name: &str,
) -> Value {
    let mut manifest = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata(workflow, name, &workflow.name_of(index)),
    });
    match &workflow.graph.steps[index].action {
        StepAction::Object(kind, spec) => {
            manifest["spec"] = spec.clone();
            set_end(
                &mut manifest,
                kind,
                &Deadlines::of(workflow, steps, index),
                workflow.now,
            );
            if let Some(author) = workflow.author {
                manifest["metadata"]["annotations"][AUTHOR] = author.into();
            }
        }
        StepAction::Task(task) => {
            for (key, value) in &task.labels {
                manifest["metadata"]["labels"][key] = value.as_str().into();
            }
            manifest["spec"] = json!({
                "restartPolicy": "Never",
                "containers": [task.container],
                "volumes": task.volumes,
            });
        }
        StepAction::Group | StepAction::Suspend => {}
    }
    manifest
}

struct Deadlines {
    own: Option<Time>,
    /// The earliest deadline of the steps that contain this one.
    outer: Option<Time>,
}

impl Deadlines {
    fn of(workflow: &Workflow, steps: &[StepStatus], index: usize) -> Self {
        let end = |index: usize| {
            let deadline = workflow.graph.steps[index].deadline?;
            Some(steps[index].start_time?.plus(deadline.0))
        };
        let ancestors = workflow.graph.self_and_ancestors(index).skip(1);
        Self {
            own: end(index),
            outer: ancestors.filter_map(end).min(),
        }
    }
}

/// Tells the object when it must end, so that it ends even if its Workflow is never reconciled
/// again.
fn set_end(manifest: &mut Value, kind: &str, deadlines: &Deadlines, now: Time) {
    if let Some(kind) = Kind::named(kind) {
        // A kill takes no outer deadline, since one with checks is watched for all of its duration.
        let lasts = (kind.parse)(&manifest["spec"]).is_ok_and(|spec| !spec.one_shot);
        let outer = deadlines
            .outer
            .filter(|_| lasts)
            .map(|end| end.plus(TEARDOWN_TIME));
        if let Some(end) = deadlines.own.into_iter().chain(outer).min() {
            let seconds = end.since(now).as_millis().div_ceil(1000);
            manifest["spec"]["duration"] = format!("{seconds}s").into();
        }
    } else if kind == schedule::KIND
        && let Some(end) = deadlines.own.into_iter().chain(deadlines.outer).min()
    {
        manifest["metadata"]["annotations"] = json!({UNTIL: end});
    }
}
