//! A handle on one object in the API server.

use kube::Api;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
    PostParams,
};
use serde_json::{Value, json};

use super::manifest::{PAUSE, merged};
use super::sandbox::{CLIENT, RUNTIME};
use super::strict::StrictExperiment;
use super::wait::eventually;

#[derive(Clone)]
pub struct Object {
    pub api: Api<DynamicObject>,
    resource: ApiResource,
    pub namespace: String,
    pub name: String,
}

impl Object {
    /// Pass an empty `namespace` for a cluster-scoped kind.
    pub fn new(namespace: &str, kind: &str, name: &str) -> Self {
        let (group, version) = match kind {
            _ if kind.ends_with("Chaos")
                || ["Schedule", "StatusCheck", "Workflow", "WorkflowNode"].contains(&kind) =>
            {
                ("chaos-mesh.org", "v1alpha1")
            }
            "Bare" => ("faultline.test", "v1"),
            "Deployment" | "DaemonSet" => ("apps", "v1"),
            "CustomResourceDefinition" => ("apiextensions.k8s.io", "v1"),
            "Job" => ("batch", "v1"),
            "Lease" => ("coordination.k8s.io", "v1"),
            "RuntimeClass" => ("node.k8s.io", "v1"),
            "PodDisruptionBudget" => ("policy", "v1"),
            "Role" | "RoleBinding" => ("rbac.authorization.k8s.io", "v1"),
            _ => ("", "v1"),
        };
        let mut resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        if kind.ends_with("Chaos") {
            resource.plural = kind.to_lowercase();
        }
        let api = match namespace {
            "" => Api::all_with(CLIENT.clone(), &resource),
            _ => Api::namespaced_with(CLIENT.clone(), namespace, &resource),
        };
        Self {
            api,
            resource,
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn manifest(&self, body: Value) -> Value {
        // A merge patch would drop the spec's nulls, so the spec is copied as it is.
        let head = json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {"name": self.name},
        });
        let spec = body.get("spec").cloned();
        let mut manifest = merged(head, body);
        if let Some(spec) = spec {
            manifest["spec"] = spec;
        }
        manifest
    }

    fn post(&self, body: Value, dry_run: bool) -> Result<(), String> {
        let object = serde_json::from_value(self.manifest(body)).unwrap();
        let options = PostParams {
            dry_run,
            ..PostParams::default()
        };
        RUNTIME
            .block_on(self.api.create(&options, &object))
            .map(drop)
            .map_err(|error| error.to_string())
    }

    pub fn try_create(&self, body: Value) -> Result<(), String> {
        self.post(body, false)
    }

    /// Asks the API server whether it would create the object, and stores nothing.
    pub fn dry_run_create(&self, body: &Value) -> Result<(), String> {
        self.post(body.clone(), true)
    }

    #[track_caller]
    pub fn create(self, body: Value) -> Self {
        self.try_create(body).unwrap();
        self
    }

    #[track_caller]
    pub fn get(&self) -> Option<Value> {
        RUNTIME
            .block_on(self.api.get_opt(&self.name))
            .unwrap()
            .map(|object| self.to_checked_json(&object))
    }

    pub fn list(&self) -> Vec<Value> {
        RUNTIME
            .block_on(self.api.list(&ListParams::default()))
            .unwrap()
            .iter()
            .map(|object| self.to_checked_json(object))
            .collect()
    }

    /// Converts an object to JSON. Every experiment status that a test reads passes through here,
    /// and must also be readable by a strict client.
    fn to_checked_json(&self, object: &DynamicObject) -> Value {
        let object = json!(object);
        if self.resource.kind.ends_with("Chaos") {
            StrictExperiment::assert_status_parses(&object);
        }
        object
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.get().expect("the object exists")["status"].take()
    }

    pub fn try_patch(&self, patch: &Value) -> Result<(), String> {
        RUNTIME
            .block_on(
                self.api
                    .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)),
            )
            .map(drop)
            .map_err(|error| error.to_string())
    }

    #[track_caller]
    pub fn patch(&self, patch: &Value) {
        self.try_patch(patch).unwrap();
    }

    #[track_caller]
    pub fn patch_status(&self, status: &Value) {
        RUNTIME
            .block_on(self.api.patch_status(
                &self.name,
                &PatchParams::default(),
                &Patch::Merge(json!({"status": status})),
            ))
            .unwrap();
    }

    pub fn try_replace(&self, object: Value) -> Result<(), String> {
        let object = serde_json::from_value(object).unwrap();
        RUNTIME
            .block_on(
                self.api
                    .replace(&self.name, &PostParams::default(), &object),
            )
            .map(drop)
            .map_err(|error| error.to_string())
    }

    pub fn pause(&self, paused: bool) {
        self.patch(&json!({"metadata": {"annotations": {PAUSE: paused.then_some("true")}}}));
    }

    /// Requests the deletion, and does not wait for the object to go.
    pub fn delete(&self) {
        RUNTIME
            .block_on(self.api.delete_opt(&self.name, &DeleteParams::background()))
            .unwrap();
    }

    #[track_caller]
    pub fn wait_until_gone(&self) {
        eventually(&format!("{} to go", self.name), || {
            self.get().map_or(Ok(()), |object| Err(object.to_string()))
        });
    }

    #[track_caller]
    pub fn remove(&self) {
        self.delete();
        self.wait_until_gone();
    }

    /// Polls the object, and returns the first status that passes `test`.
    #[track_caller]
    pub fn wait(&self, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{} {what}", self.name), || {
            let status = self.get().ok_or("no such object")?["status"].take();
            if test(&status) {
                Ok(status)
            } else {
                Err(status.to_string())
            }
        })
    }

    #[track_caller]
    pub fn wait_for_phase(&self, phase: &str) -> Value {
        self.wait(&format!("to be {phase}"), |status| status["phase"] == phase)
    }
}

/// Returns whether the condition of this type is True, and its message.
pub fn condition<'a>(status: &'a Value, kind: &str) -> (bool, &'a str) {
    let found = status["conditions"].as_array().and_then(|conditions| {
        conditions
            .iter()
            .find(|condition| condition["type"] == kind)
    });
    found.map_or((false, ""), |found| {
        (
            found["status"] == "True",
            found["message"].as_str().unwrap_or_default(),
        )
    })
}

pub fn records(status: &Value) -> &[Value] {
    status["experiment"]["containerRecords"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}
