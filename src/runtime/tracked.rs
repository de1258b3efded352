//! One of our own objects, identified by its UID, and the writes that its reconciler makes to it.

use std::sync::Arc;

use faultline_api::{FINALIZER, object};
use faultline_client::{Error, request};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::cache::Cache;
use super::events::Event;

pub struct Tracked {
    client: Client,
    api: Api<DynamicObject>,
    pub resource: ApiResource,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The last version that the API server gave us directly, which the watch may not have yet.
    from_api_server: Option<Arc<DynamicObject>>,
    /// Whether we removed the last finalizer while the object was being deleted, so that it is
    /// gone.
    is_released: bool,
}

impl Tracked {
    pub fn new(client: Client, resource: ApiResource, object: &DynamicObject) -> Self {
        let namespace = object.namespace().unwrap_or_default();
        Self {
            api: Api::namespaced_with(client.clone(), &namespace, &resource),
            client,
            resource,
            namespace,
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            from_api_server: None,
            is_released: false,
        }
    }

    fn has_same_uid(&self, object: &DynamicObject) -> bool {
        object.metadata.uid.as_ref() == Some(&self.uid)
    }

    /// Returns the object, in a version never older than our own last write, or `None` once it is
    /// gone.
    pub fn latest(&mut self, cache: &Cache) -> Option<Arc<DynamicObject>> {
        let watched = cache
            .object(&self.resource.kind, &self.namespace, &self.name)
            .filter(|object| self.has_same_uid(object) && !self.is_released)?;
        self.from_api_server
            .take_if(|from_api_server| !is_newer(from_api_server, watched));
        // A reply has the whole spec even if the cache had no room for it.
        if let Some(newer) = &mut self.from_api_server
            && object::spec(watched).is_err()
            && object::spec(newer).is_ok()
            && newer.metadata.generation == watched.metadata.generation
        {
            Arc::make_mut(newer).data["spec"] = watched.data["spec"].clone();
        }
        Some(self.from_api_server.as_ref().unwrap_or(watched).clone())
    }

    /// Records an Event on the object, in the background.
    pub fn publish(&self, object: &DynamicObject, event: Event) {
        event.publish(&self.client, &self.resource, object);
    }

    /// Replaces the status and returns the new version of the object. Fails if the object has
    /// changed since `seen`.
    pub async fn write_status(
        &mut self,
        seen: &DynamicObject,
        status: &impl Serialize,
    ) -> Result<Arc<DynamicObject>, Error> {
        let body = json!({
            "apiVersion": self.resource.api_version,
            "kind": self.resource.kind,
            "metadata": {
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": seen.resource_version(),
            },
            "status": status,
        });
        let written = request(self.api.replace_subresource(
            "status",
            &self.name,
            &PostParams::default(),
            &body,
        ))
        .await;
        self.record_write(written).await
    }

    /// Adds or removes our finalizer, and leaves any others as they are.
    /// Fails if the object has changed since `seen`.
    pub async fn set_finalizer(
        &mut self,
        seen: &DynamicObject,
        held: bool,
    ) -> Result<Arc<DynamicObject>, Error> {
        let others = seen
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|other| *other != FINALIZER);
        let finalizers: Vec<&str> = others.chain(held.then_some(FINALIZER)).collect();
        let patch = json!({
            "metadata": {
                "uid": self.uid,
                "resourceVersion": seen.resource_version(),
                "finalizers": finalizers,
            },
        });
        let written = request(self.api.patch(
            &self.name,
            &PatchParams::default(),
            &Patch::Merge(patch),
        ))
        .await;
        self.is_released =
            written.is_ok() && finalizers.is_empty() && seen.metadata.deletion_timestamp.is_some();
        self.record_write(written).await
    }

    /// Applies a merge patch to the spec. Fails if the object has changed since `seen`.
    pub async fn patch_spec(
        &mut self,
        seen: &DynamicObject,
        spec: &Value,
    ) -> Result<Arc<DynamicObject>, Error> {
        let metadata = json!({"uid": self.uid, "resourceVersion": seen.resource_version()});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": spec}));
        let written = request(self.api.patch(&self.name, &PatchParams::default(), &patch)).await;
        self.record_write(written).await
    }

    async fn record_write(
        &mut self,
        written: Result<DynamicObject, Error>,
    ) -> Result<Arc<DynamicObject>, Error> {
        match written {
            Ok(object) => Ok(self.from_api_server.insert(Arc::new(object)).clone()),
            Err(error) => {
                // A write whose reply was lost may have succeeded, and the watch may be slow to
                // show it.
                if let Ok(object) = request(self.api.get(&self.name)).await
                    && self.has_same_uid(&object)
                {
                    self.from_api_server = Some(Arc::new(object));
                }
                Err(error)
            }
        }
    }
}

pub fn has_finalizer(object: &DynamicObject) -> bool {
    object.finalizers().iter().any(|name| name == FINALIZER)
}

/// The versions of one resource are decimal numbers that only rise.
pub fn is_newer(object: &DynamicObject, other: &DynamicObject) -> bool {
    let version = |object: &DynamicObject| {
        object
            .resource_version()
            .map(|version| (version.len(), version))
    };
    version(object) > version(other)
}
