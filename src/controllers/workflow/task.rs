//! The pod of a Task step: stopping it, reading its exit code and log, and choosing its branches.

use std::pin::pin;

use faultline_api::expression;
use faultline_client::{Error, request};
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{DeleteParams, DynamicObject, LogParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::task::spawn_blocking;

use super::input::{ChildState, Workflow};

const MAX_OUTPUT_BYTES: i64 = 1 << 20;
/// The exit code of a Task that was evicted, or never started.
const NO_CODE: i32 = -1;

pub struct TaskPod<'a> {
    api: Api<Pod>,
    name: String,
    workflow: &'a Workflow<'a>,
    index: usize,
}

pub fn still_running(uid: String) -> ChildState {
    ChildState::Working {
        uid,
        is_injected: false,
        error_if_stopped: Some("its pod had not exited".into()),
    }
}

impl<'a> TaskPod<'a> {
    pub fn new(client: &Client, workflow: &'a Workflow<'a>, index: usize) -> Self {
        Self {
            api: Api::namespaced(client.clone(), workflow.namespace),
            name: workflow.name_of(index),
            workflow,
            index,
        }
    }

    /// Stops the pod unless it `is_wanted`, and says how far it has come.
    pub async fn reconcile(
        &self,
        object: &DynamicObject,
        is_wanted: bool,
    ) -> Result<ChildState, Error> {
        let uid = object.uid().unwrap_or_default();
        let pod: Pod = serde_json::from_value(object.data.clone())
            .map_err(|error| Error::Transport(kube::Error::SerdeError(error).into()))?;
        let status = pod.status.clone().unwrap_or_default();
        if !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            if !is_wanted {
                self.stop(pod).await?;
            }
            return Ok(still_running(uid));
        }
        let code = exit_code(&status);
        let chosen = if is_wanted {
            self.choose_branches(code).await?
        } else {
            Vec::new()
        };
        Ok(ChildState::Exited {
            uid,
            code: code.unwrap_or(NO_CODE),
            chosen,
        })
    }

    /// A pod on a node is stopped by a deadline and not deleted. That keeps its log, and keeps a
    /// late request from creating it again. No kubelet would stop a pod that has no node.
    async fn stop(&self, pod: Pod) -> Result<(), Error> {
        let spec = pod.spec.unwrap_or_default();
        if spec.node_name.is_none() {
            request(self.api.delete_opt(&self.name, &DeleteParams::default())).await?;
        } else if spec.active_deadline_seconds.is_none() {
            let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": 1}}));
            request(self.api.patch(&self.name, &PatchParams::default(), &patch)).await?;
        }
        Ok(())
    }

    /// The child steps whose expressions are true.
    async fn choose_branches(&self, code: Option<i32>) -> Result<Vec<usize>, Error> {
        let steps = &self.workflow.graph.steps;
        let with_expression = |branch: &usize| Some((*branch, steps[*branch].expression.clone()?));
        let branches: Vec<(usize, String)> = steps[self.index]
            .children
            .iter()
            .filter_map(with_expression)
            .collect();
        let reads_output =
            code.is_some() && branches.iter().any(|(_, text)| text.contains("stdout"));
        let choose = move |output: &str| {
            let holds =
                |text| expression::evaluate(text, code.unwrap_or(NO_CODE), output) == Ok(true);
            branches
                .iter()
                .filter(|(_, text)| holds(text))
                .map(|(branch, _)| *branch)
                .collect()
        };
        if !reads_output {
            return Ok(choose(""));
        }
        let output = request(self.read_log()).await?;
        // A pattern can take seconds over a long log, and must not hold up other objects.
        spawn_blocking(move || choose(String::from_utf8_lossy(&output).trim()))
            .await
            .map_err(|error| Error::Transport(kube::Error::Service(error.into()).into()))
    }

    async fn read_log(&self) -> kube::Result<Vec<u8>> {
        let options = LogParams {
            limit_bytes: Some(MAX_OUTPUT_BYTES),
            ..LogParams::default()
        };
        let mut log = pin!(self.api.log_stream(&self.name, &options).await?);
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)
            .await
            .map_err(kube::Error::ReadEvents)?;
        Ok(bytes)
    }
}

fn exit_code(status: &PodStatus) -> Option<i32> {
    let container = status.container_statuses.as_ref()?.first()?;
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}
