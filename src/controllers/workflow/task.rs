//! The pod of a Task step: stopping it, and reading its exit code.

use std::sync::Arc;

use faultline_client::{Error, request};
use faultline_plan::cluster::pod::obstacle_to_start;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::json;

use super::branches::{Branches, NO_CODE};
use super::input::{ChildState, Workflow};
use crate::controllers::context::Context;

pub struct TaskPod<'a> {
    context: &'a Arc<Context>,
    api: Api<Pod>,
    name: &'a str,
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
    pub fn new(
        context: &'a Arc<Context>,
        workflow: &'a Workflow<'a>,
        index: usize,
        name: &'a str,
    ) -> Self {
        Self {
            context,
            api: Api::namespaced(context.client.clone(), workflow.namespace),
            name,
            workflow,
            index,
        }
    }

    /// Stops the pod unless it `is_wanted`, and says how far it has come.
    pub async fn reconcile(
        &self,
        object: &DynamicObject,
        is_wanted: bool,
        branches: &Branches,
    ) -> Result<ChildState, Error> {
        let uid = object.uid().unwrap_or_default();
        let pod = Pod::deserialize(&object.data)?;
        let status = pod.status.clone().unwrap_or_default();
        if !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            if !is_wanted {
                self.stop(pod).await?;
            }
            return Ok(match why_blocked(&status) {
                Some(why) => ChildState::Blocked { uid, why },
                None => still_running(uid),
            });
        }
        let code = exit_code(&status);
        let chosen = if is_wanted {
            match branches.choose(self.context, self.workflow, self.index, self.name, code)? {
                Some(Ok(chosen)) => chosen,
                Some(Err(why)) => return Ok(ChildState::Refused(why)),
                None => {
                    return Ok(ChildState::Working {
                        uid,
                        is_injected: false,
                        error_if_stopped: Some("its branches had not been chosen".into()),
                    });
                }
            }
        } else {
            branches.cancel(self.index);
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
            request(self.api.delete_opt(self.name, &DeleteParams::default())).await?;
        } else if spec.active_deadline_seconds.is_none() {
            let patch = Patch::Merge(json!({"spec": {"activeDeadlineSeconds": 1}}));
            request(self.api.patch(self.name, &PatchParams::default(), &patch)).await?;
        }
        Ok(())
    }
}

fn why_blocked(status: &PodStatus) -> Option<String> {
    let (reason, message) = obstacle_to_start(status)?;
    let message: String = message.chars().take(300).collect();
    Some(format!("its pod cannot start: {reason}: {message}"))
}

fn exit_code(status: &PodStatus) -> Option<i32> {
    let container = status.container_statuses.as_ref()?.first()?;
    Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
}
