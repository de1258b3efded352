//! Makes each step's object match the step as it is stored, and says what it is doing.

use std::pin::pin;
use std::sync::Arc;

use faultline_api::graph::StepAction;
use faultline_api::kinds::Kind;
use faultline_api::object::is_annotated;
use faultline_api::workflow::{
    self, PARENT_LABEL, StepPhase, StepStatus, TEARDOWN_TIME, WORKFLOW_LABEL,
};
use faultline_api::{GROUP, PAUSED_BY_SCHEDULE, VERSION, expression, schedule, status_check};
use faultline_client::{Error, request};
use futures::AsyncReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, LogParams, Patch, PatchParams, PostParams,
    Preconditions,
};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::input::{ChildState, Workflow};
use super::progress;
use crate::controllers::context::Context;
use crate::runtime::ownership;

const MAX_OUTPUT_BYTES: i64 = 1 << 20;
/// The exit code of a Task that was evicted, or never started.
const NO_CODE: i32 = -1;

/// Of a step's object or WorkflowNode.
pub fn metadata(workflow: &Workflow, index: usize, parent: &str) -> Value {
    let label = |name| faultline_api::truncate_name(name, 63);
    let owner = json!({"apiVersion": format!("{GROUP}/{VERSION}"), "kind": workflow::KIND, "name": workflow.name, "uid": workflow.uid, "controller": true});
    json!({"name": workflow.name_of(index), "labels": {WORKFLOW_LABEL: label(workflow.name), PARENT_LABEL: label(parent)}, "ownerReferences": [owner]})
}

pub struct Child<'a> {
    context: &'a Context,
    workflow: &'a Workflow<'a>,
    steps: &'a [StepStatus],
    index: usize,
    name: String,
    resource: ApiResource,
}

impl<'a> Child<'a> {
    /// `None` for a step that has no object.
    pub fn of(
        context: &'a Context,
        workflow: &'a Workflow,
        steps: &'a [StepStatus],
        index: usize,
    ) -> Option<Self> {
        let resource = match workflow.graph.steps.get(index)?.action {
            StepAction::Object(kind, _) => faultline_api::resource(kind),
            StepAction::Task(_) => ApiResource::erase::<Pod>(&()),
            StepAction::Group | StepAction::Suspend => return None,
        };
        Some(Self {
            context,
            workflow,
            steps,
            index,
            name: workflow.name_of(index),
            resource,
        })
    }

    fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.context.client.clone(),
            self.workflow.namespace,
            &self.resource,
        )
    }

    /// Creates, pauses or removes it, as its step's stored phase asks.
    pub async fn reconcile(&self, is_paused: bool) -> Result<ChildState, Error> {
        let status = &self.steps[self.index];
        let is_in_progress = matches!(status.phase, StepPhase::Running | StepPhase::CleaningUp);
        let (watched, pod_runs) = {
            let (cache, namespace) = (self.context.cache.read(), self.workflow.namespace);
            (
                cache
                    .object(&self.resource.kind, namespace, &self.name)
                    .cloned(),
                cache
                    .cluster
                    .pods
                    .get(namespace, &self.name)
                    .is_some_and(|pod| !pod.is_completed()),
            )
        };
        // The watch may lag, so only the API server can say that it is absent.
        let found = match watched {
            None if (is_in_progress || pod_runs) && status.exit_code.is_none() => {
                request(self.api().get_opt(&self.name)).await?.map(Arc::new)
            }
            watched => watched,
        };
        let is_own = |object: &Arc<DynamicObject>| {
            object.metadata.uid.as_ref() == Some(&status.child_uid)
                || ownership::parent(object).is_some_and(|parent| parent.uid == self.workflow.uid)
        };
        let Some(object) = found.filter(is_own) else {
            return if status.phase == StepPhase::Running && status.child_uid.is_empty() {
                self.create().await
            } else {
                Ok(ChildState::Absent)
            };
        };
        let uid = object.uid().unwrap_or_default();
        let is_wanted =
            status.phase == StepPhase::Running && [&*uid, ""].contains(&&*status.child_uid);
        if self.resource.kind == "Pod" {
            return self.tend_task(&object, is_wanted).await;
        }
        let is_going = object.metadata.deletion_timestamp.is_some();
        if is_wanted && is_going {
            return Ok(ChildState::Done {
                uid,
                error: Some("its object was deleted".into()),
            });
        }
        if !is_wanted && !is_going {
            // A Schedule must stay until its runs have recovered.
            let options = if self.resource.kind == schedule::KIND {
                DeleteParams::foreground()
            } else {
                DeleteParams::default()
            };
            request(self.api().delete_opt(
                &self.name,
                &options.preconditions(Preconditions {
                    uid: Some(uid.clone()),
                    resource_version: None,
                }),
            ))
            .await?;
        } else if is_wanted && is_annotated(&object, PAUSED_BY_SCHEDULE, "true") != is_paused {
            self.patch(
                &json!({"metadata": {"uid": uid, "annotations": {PAUSED_BY_SCHEDULE: is_paused.then_some("true")}}}),
            )
            .await?;
        }
        // Another that took its name has never started.
        Ok(if status.child_uid == uid || is_wanted {
            self.child_states(&object)
        } else {
            ChildState::Absent
        })
    }

    fn child_states(&self, object: &DynamicObject) -> ChildState {
        let (uid, status) = (object.uid().unwrap_or_default(), &object.data["status"]);
        match &*self.resource.kind {
            status_check::KIND => progress::of_check(uid, &object.data["spec"], status),
            schedule::KIND => {
                let cache = self.context.cache.read();
                let runs: Vec<&Value> = ownership::children(object, &cache)
                    .into_iter()
                    .map(|(_, run)| &run.data["status"])
                    .collect();
                progress::of_schedule(uid, &runs, self.steps[self.index].injected_at.is_some())
            }
            _ => progress::of_experiment(uid, status),
        }
    }

    async fn patch(&self, patch: &Value) -> Result<(), Error> {
        request(
            self.api()
                .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
        .map(drop)
    }

    async fn create(&self) -> Result<ChildState, Error> {
        let mut metadata = metadata(self.workflow, self.index, &self.name);
        let spec = match &self.workflow.graph.steps[self.index].action {
            StepAction::Object(kind, spec) => self.bounded(kind, spec.clone(), &mut metadata),
            StepAction::Task(task) => {
                task.labels
                    .iter()
                    .for_each(|(key, value)| metadata["labels"][key] = value.as_str().into());
                json!({"restartPolicy": "Never", "containers": [task.container], "volumes": task.volumes})
            }
            StepAction::Group | StepAction::Suspend => Value::Null,
        };
        let manifest = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "metadata": metadata, "spec": spec});
        // The API server would otherwise drop a misspelt field of a Task's container.
        let mut call = kube::core::Request::new(self.api().resource_url())
            .create(&PostParams::default(), manifest.to_string().into())
            .map_err(|error| Error::Transport(kube::Error::BuildRequest(error).into()))?;
        *call.uri_mut() = format!("{}?fieldValidation=Strict", call.uri().path())
            .parse()
            .unwrap_or_default();
        match request(self.context.client.request::<DynamicObject>(call)).await {
            Ok(created) => Ok(self.child_states(&created)),
            Err(error) if matches!(error.refusal(), Some(400 | 403 | 422)) => Ok(
                ChildState::Refused(error.to_string().chars().take(400).collect()),
            ),
            Err(error) => Err(error),
        }
    }

    /// Tells the object when it must end, so that it does whatever becomes of this controller.
    fn bounded(&self, kind: &str, mut spec: Value, metadata: &mut Value) -> Value {
        let end = |index: usize| {
            Some(
                self.steps[index]
                    .start_time?
                    .plus(self.workflow.graph.steps[index].deadline?.0),
            )
        };
        let (own, outer) = (
            end(self.index),
            self.workflow
                .graph
                .self_and_ancestors(self.index)
                .skip(1)
                .filter_map(end)
                .min(),
        );
        if let Some(kind) = Kind::named(kind) {
            // A kill with checks would be watched for all of its duration.
            let lasts = (kind.parse)(&spec).is_ok_and(|spec| !spec.one_shot);
            if let Some(end) = own
                .into_iter()
                .chain(outer.filter(|_| lasts).map(|end| end.plus(TEARDOWN_TIME)))
                .min()
            {
                spec["duration"] = format!(
                    "{}s",
                    end.since(self.workflow.now).as_millis().div_ceil(1000)
                )
                .into();
            }
        } else if let Some(end) = own
            .into_iter()
            .chain(outer)
            .min()
            .filter(|_| kind == schedule::KIND)
        {
            metadata["annotations"] = json!({schedule::UNTIL: end});
        }
        spec
    }

    /// The pod is kept, for its log and so that no late request can create it again.
    async fn tend_task(&self, pod: &DynamicObject, is_wanted: bool) -> Result<ChildState, Error> {
        let (uid, status) = (pod.uid().unwrap_or_default(), &pod.data["status"]);
        if !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) {
            if !is_wanted && pod.data["spec"]["nodeName"].is_null() {
                request(self.api().delete_opt(&self.name, &DeleteParams::default())).await?;
            } else if !is_wanted && pod.data["spec"]["activeDeadlineSeconds"].is_null() {
                self.patch(&json!({"spec": {"activeDeadlineSeconds": 1}}))
                    .await?;
            }
            return Ok(ChildState::Working {
                uid,
                is_injected: false,
                lacks: Some("its pod had not exited".into()),
            });
        }
        let code = status["containerStatuses"][0]["state"]["terminated"]["exitCode"]
            .as_i64()
            .and_then(|code| code.try_into().ok());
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

    async fn choose_branches(&self, code: Option<i32>) -> Result<Vec<usize>, Error> {
        let steps = &self.workflow.graph.steps;
        let with_expression = |branch: &usize| Some((*branch, steps[*branch].expression.clone()?));
        let branches: Vec<(usize, String)> = steps[self.index]
            .children
            .iter()
            .filter_map(with_expression)
            .collect();
        let reads_output = code.is_some()
            && branches
                .iter()
                .any(|(_, expression)| expression.contains("stdout"));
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
        // A pattern can take seconds over a long log, and must hold up no other object.
        let choosing = spawn_blocking(move || choose(String::from_utf8_lossy(&output).trim()));
        choosing
            .await
            .map_err(|error| Error::Transport(kube::Error::Service(error.into()).into()))
    }

    async fn read_log(&self) -> kube::Result<Vec<u8>> {
        let options = LogParams {
            limit_bytes: Some(MAX_OUTPUT_BYTES),
            ..LogParams::default()
        };
        let pods = Api::<Pod>::namespaced(self.context.client.clone(), self.workflow.namespace);
        let (mut log, mut bytes) = (
            pin!(pods.log_stream(&self.name, &options).await?),
            Vec::new(),
        );
        log.read_to_end(&mut bytes)
            .await
            .map(|_| bytes)
            .map_err(kube::Error::ReadEvents)
    }
}
