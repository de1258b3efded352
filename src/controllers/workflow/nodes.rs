//! Shows each step that has started as a WorkflowNode, for scripts that were written for Chaos
//! Mesh. Faultline never reads them back.

use std::collections::BTreeMap;
use std::time::Duration;

use faultline_api::GROUP;
use faultline_api::graph::StepAction;
use faultline_api::status_parts::{ConditionStatus, Verdict};
use faultline_api::workflow::{NODE_KIND, StepPhase, StepStatus};
use faultline_client::{Error, request};
use faultline_plan::hash;
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::input::Workflow;
use super::manifest::metadata;

/// A hash of each node as it was last written.
#[derive(Default)]
pub struct Nodes(BTreeMap<usize, u64>);

impl Nodes {
    pub async fn write(
        &mut self,
        client: &Client,
        workflow: &Workflow<'_>,
        steps: &[StepStatus],
        is_interrupted: impl Fn() -> bool,
    ) -> Result<(), Error> {
        let api = Api::<DynamicObject>::namespaced_with(
            client.clone(),
            workflow.namespace,
            &faultline_api::resource(NODE_KIND),
        );
        for index in (0..steps.len()).filter(|index| steps[*index].start_time.is_some()) {
            let node = manifest(workflow, steps, index);
            let hash = hash::of(node.to_string());
            if self.0.get(&index) != Some(&hash) && !is_interrupted() {
                match request(api.patch(
                    &workflow.name_of(index),
                    &PatchParams::apply("faultline").force(),
                    &Patch::Apply(node),
                ))
                .await
                {
                    // A namespace that is terminating refuses the write, which is no reason to
                    // retry.
                    Err(error) if !matches!(error.refusal(), Some(403 | 404)) => return Err(error),
                    _ => self.0.insert(index, hash),
                };
            }
        }
        Ok(())
    }
}

fn manifest(workflow: &Workflow, steps: &[StepStatus], index: usize) -> Value {
    let step = &workflow.graph.steps[index];
    let status = &steps[index];
    let deadline = status
        .start_time
        .zip(step.deadline)
        .map(|(start, deadline)| start.plus(deadline.0));
    let condition = |kind: &str, holds: bool, [yes, no]: [&str; 2]| {
        json!({
            "type": kind,
            "status": ConditionStatus::from(holds),
            "reason": if holds { yes } else { no },
        })
    };
    let is_aborted = status.verdict == Some(Verdict::Aborted);
    // An experiment counts its duration from a whole second, so it may end up to a second before
    // the step's deadline.
    let mut conditions = vec![
        condition("Accomplished", status.is_over() && !is_aborted, ["", ""]),
        condition(
            "DeadlineExceed",
            deadline
                .zip(status.end_time)
                .is_some_and(|(deadline, end)| deadline <= end.plus(Duration::from_secs(1))),
            ["NodeDeadlineExceed", "NodeDeadlineNotExceed"],
        ),
        condition(
            "Aborted",
            is_aborted,
            [
                if index == 0 {
                    "WorkflowAborted"
                } else {
                    "ParentNodeAborted"
                },
                "",
            ],
        ),
    ];
    let children = |phases: &[StepPhase]| -> Vec<Value> {
        step.children
            .iter()
            .filter(|child| phases.contains(&steps[**child].phase))
            .map(|child| json!({"name": workflow.name_of(*child)}))
            .collect()
    };
    let resource = faultline_api::resource(NODE_KIND);
    let owner = step
        .parent
        .map_or_else(|| workflow.name.into(), |parent| workflow.name_of(parent));
    let mut node = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata(workflow, &workflow.name_of(index), &owner),
        "spec": {
            "templateName": step.template,
            "workflowName": workflow.name,
            "type": step.template_type,
            "startTime": status.start_time,
        },
        "status": {
            "activeChildren": children(&[StepPhase::Running, StepPhase::CleaningUp]),
            "finishedChildren": children(&[StepPhase::Finished]),
        },
    });
    if let Some(deadline) = deadline {
        node["spec"]["deadline"] = json!(deadline);
    }
    list_children(&mut node["spec"], workflow, index);
    if let StepAction::Object(kind, _) = step.action {
        let exists = !status.child_uid.is_empty() && !status.is_over();
        conditions.push(condition(
            "ChaosInjected",
            exists,
            ["ChaosCRCreated", "ChaosCRNotExists"],
        ));
        node["status"]["chaosResource"] =
            json!({"apiGroup": GROUP, "kind": kind, "name": workflow.name_of(index)});
    }
    if status.exit_code.is_some() {
        let branch = |child: &usize| {
            json!({
                "target": workflow.graph.steps[*child].template,
                "evaluationResult": ConditionStatus::from(steps[*child].chosen == Some(true)),
            })
        };
        node["status"]["conditionalBranchesStatus"] =
            json!({"branches": step.children.iter().map(branch).collect::<Vec<_>>()});
    }
    node["status"]["conditions"] = conditions.into();
    node
}

/// Chaos Mesh's dashboard indexes these lists by the children in the status.
fn list_children(spec: &mut Value, workflow: &Workflow, index: usize) {
    let step = &workflow.graph.steps[index];
    let below = step
        .children
        .iter()
        .map(|child| &workflow.graph.steps[*child]);
    match step.action {
        StepAction::Group => {
            spec["children"] = below.map(|child| &*child.template).collect();
        }
        StepAction::Task(_) => {
            spec["conditionalBranches"] = below
                .map(|child| json!({"target": child.template, "expression": child.expression}))
                .collect();
        }
        StepAction::Suspend | StepAction::Object(..) => {}
    }
}
