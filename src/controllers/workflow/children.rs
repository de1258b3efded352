//! Makes each step's object match the step as it is stored, and reports the object's state.

use std::collections::BTreeMap;
use std::sync::Arc;

use faultline_api::graph::{Purpose, StepAction};
use faultline_api::status_check::PROBE_AT;
use faultline_api::workflow::{StepPhase, StepStatus};
use faultline_api::{PAUSED_BY_SCHEDULE, UNTIL, schedule};
use faultline_client::{Error, request};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::branches::Branches;
use super::input::{ChildState, Workflow};
use super::progress::{self, StepContext};
use super::task::{self, TaskPod};
use super::{conditions, evidence, manifest};
use crate::controllers::context::Context;
use crate::runtime::ownership;
use crate::runtime::tracked::Tracked;

pub struct Child<'a> {
    context: &'a Arc<Context>,
    workflow: &'a Workflow<'a>,
    steps: &'a [StepStatus],
    index: usize,
    name: String,
    resource: ApiResource,
}

impl<'a> Child<'a> {
    /// Returns `None` for a step that has no object.
    pub fn of(
        context: &'a Arc<Context>,
        workflow: &'a Workflow,
        steps: &'a [StepStatus],
        index: usize,
    ) -> Option<Self> {
        let (resource, name) = match workflow.graph.steps.get(index)?.action {
            StepAction::Object(kind, _) => (faultline_api::resource(kind), workflow.name_of(index)),
            StepAction::Task(_) => (
                ApiResource::erase::<Pod>(&()),
                workflow.task_pod_name(&context.cache.read(), index),
            ),
            StepAction::Group | StepAction::Suspend => return None,
        };
        Some(Self {
            context,
            workflow,
            steps,
            index,
            name,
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

    /// Creates, pauses, ends or deletes the object, according to the stored phase of its step.
    pub async fn reconcile(
        &self,
        is_paused: bool,
        branches: &Branches,
    ) -> Result<ChildState, Error> {
        let status = &self.steps[self.index];
        let is_own = |object: &Arc<DynamicObject>| {
            object.metadata.uid.as_ref() == Some(&status.child_uid)
                || ownership::parent(object).is_some_and(|parent| parent.uid == self.workflow.uid)
        };
        let Some(object) = self.find().await?.filter(is_own) else {
            let is_due = status.phase == StepPhase::Running && status.child_uid.is_empty();
            return if is_due && self.workflow.abort.is_none() {
                self.create().await
            } else {
                Ok(ChildState::Absent)
            };
        };
        let uid = object.uid().unwrap_or_default();
        let is_wanted =
            status.phase == StepPhase::Running && [&*uid, ""].contains(&&*status.child_uid);
        if self.is_task() {
            let task = TaskPod::new(self.context, self.workflow, self.index, &self.name);
            return task.reconcile(&object, is_wanted, branches).await;
        }
        let is_deleting = object.metadata.deletion_timestamp.is_some();
        if is_wanted && is_deleting {
            return Ok(ChildState::Done {
                uid,
                error: Some("its object was deleted".into()),
            });
        }
        if !is_wanted && !is_deleting {
            self.delete(&uid).await?;
        } else if is_wanted
            && let annotations = self.changed_annotations(&object, is_paused)
            && !annotations.is_empty()
        {
            self.annotate(&uid, &annotations).await?;
        }
        // An object with this name and another UID has never started, so it counts as absent.
        Ok(if status.child_uid == uid || is_wanted {
            self.state_of(&object)
        } else {
            ChildState::Absent
        })
    }

    /// Returns the object that has the step's name, whoever owns it.
    async fn find(&self) -> Result<Option<Arc<DynamicObject>>, Error> {
        let status = &self.steps[self.index];
        let is_in_progress = matches!(status.phase, StepPhase::Running | StepPhase::CleaningUp);
        let watched;
        let pod_runs;
        {
            let cache = self.context.cache.read();
            let namespace = self.workflow.namespace;
            watched = cache
                .object(&self.resource.kind, namespace, &self.name)
                .cloned();
            pod_runs = cache
                .cluster
                .pods
                .get(namespace, &self.name)
                .is_some_and(|pod| !pod.is_completed());
        }
        // The watch may lag, so only the API server can say that it is absent.
        Ok(match watched {
            None if (is_in_progress || pod_runs) && status.exit_code.is_none() => {
                request(self.api().get_opt(&self.name)).await?.map(Arc::new)
            }
            watched => watched,
        })
    }

    fn state_of(&self, object: &DynamicObject) -> ChildState {
        let graph = self.workflow.graph;
        let was_killed_by_workflow = |pod: &str| {
            let mut kills = graph
                .steps
                .iter()
                .zip(self.steps)
                .filter(|(step, _)| step.role.deletes_pods);
            kills.any(|(_, kill)| evidence::may_have_hit(kill, pod, self.steps.len()))
        };
        let step = StepContext {
            role: graph.steps[self.index].role,
            has_injected: self.steps[self.index].injected_at.is_some(),
            was_killed_by_workflow: &was_killed_by_workflow,
            now: self.workflow.now,
        };
        progress::of(
            &self.resource.kind,
            object,
            &self.context.cache.read(),
            step,
        )
    }

    fn is_task(&self) -> bool {
        matches!(
            self.workflow.graph.steps[self.index].action,
            StepAction::Task(_)
        )
    }

    async fn create(&self) -> Result<ChildState, Error> {
        let manifest = manifest::of(
            self.workflow,
            self.steps,
            self.index,
            &self.resource,
            &self.name,
        );
        let mut call = kube::core::Request::new(self.api().resource_url())
            .create(&PostParams::default(), manifest.to_string().into())
            .map_err(|error| Error::Transport(kube::Error::BuildRequest(error).into()))?;
        // The API server would otherwise drop a misspelt field of a Task's container.
        *call.uri_mut() = format!("{}?fieldValidation=Strict", call.uri().path())
            .parse()
            .unwrap_or_default();
        match request(self.context.client.request::<DynamicObject>(call)).await {
            Ok(created) if self.is_task() => {
                Ok(task::still_running(created.uid().unwrap_or_default()))
            }
            Ok(created) => Ok(self.state_of(&created)),
            Err(error) if matches!(error.refusal(), Some(400 | 403 | 422)) => Ok(
                ChildState::Refused(error.to_string().chars().take(400).collect()),
            ),
            Err(error) => Err(error),
        }
    }

    async fn delete(&self, uid: &str) -> Result<(), Error> {
        // A Schedule must stay until its runs have recovered.
        let options = if self.resource.kind == schedule::KIND {
            DeleteParams::foreground()
        } else {
            DeleteParams::default()
        };
        request(self.api().delete_opt(
            &self.name,
            &options.preconditions(Preconditions {
                uid: Some(uid.to_owned()),
                resource_version: None,
            }),
        ))
        .await?;
        Ok(())
    }

    /// Returns the annotations that the object lacks, or has and must lose.
    fn changed_annotations(
        &self,
        object: &DynamicObject,
        is_paused: bool,
    ) -> BTreeMap<&'static str, Option<String>> {
        let graph = self.workflow.graph;
        let mut wanted =
            BTreeMap::from([(PAUSED_BY_SCHEDULE, is_paused.then(|| "true".to_owned()))]);
        if let Some(time) = self.steps[self.index].stop_time {
            wanted.insert(UNTIL, Some(time.to_string()));
        }
        if graph.steps[self.index].role.purpose == Purpose::ContinuousCheck
            && let Some(time) = conditions::last_probe_time(self.workflow, self.steps)
        {
            wanted.insert(PROBE_AT, Some(time.to_string()));
        }
        wanted.retain(|key, value| object.annotations().get(*key) != value.as_ref());
        wanted
    }

    async fn annotate(
        &self,
        uid: &str,
        annotations: &BTreeMap<&str, Option<String>>,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
        request(
            self.api()
                .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)),
        )
        .await
        .map(drop)
    }
}

/// Deletes every object of a Workflow that cannot clean up step by step, because its spec or its
/// status cannot be read. A fault that is held for other steps would otherwise never end.
pub async fn delete_all(context: &Context, tracked: &Tracked) -> Result<(), Error> {
    let mut owned = Vec::new();
    for (kind, objects) in &context.cache.read().objects {
        for (name, object) in objects.within(&tracked.namespace) {
            let is_owned =
                ownership::parent(object).is_some_and(|parent| parent.uid == tracked.uid);
            if is_owned && object.metadata.deletion_timestamp.is_none() {
                owned.push((faultline_api::resource(kind), name.to_owned(), object.uid()));
            }
        }
    }
    for (resource, name, uid) in owned {
        let api = Api::<DynamicObject>::namespaced_with(
            context.client.clone(),
            &tracked.namespace,
            &resource,
        );
        let this_one = Preconditions {
            uid,
            resource_version: None,
        };
        request(api.delete_opt(&name, &DeleteParams::default().preconditions(this_one))).await?;
    }
    Ok(())
}
