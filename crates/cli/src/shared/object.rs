//! One of Faultline's objects, as the API server stores it.

use std::time::Duration;

use anyhow::anyhow;
use faultline_api::kinds::Kind;
use faultline_api::{GROUP, catalog};
use faultline_client::request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, DynamicObject, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::clock::POLL_INTERVAL;
use super::cluster::{Cluster, call, explain};
use super::object_status::ObjectStatus;

/// A status that does not fit its kind's type, for example because a newer controller wrote it.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the status of {label} in {namespace}: {cause}")]
pub struct UnreadableStatus {
    label: String,
    namespace: String,
    cause: serde_json::Error,
}

#[derive(Clone)]
pub struct Object {
    pub kind: &'static str,
    pub stored: DynamicObject,
}

impl Object {
    /// Returns `kind/name`, as kubectl prints it.
    pub fn label(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.stored.name_any())
    }

    pub fn namespace(&self) -> &str {
        self.stored
            .metadata
            .namespace
            .as_deref()
            .unwrap_or_default()
    }

    pub fn api(&self, cluster: &Cluster) -> Api<DynamicObject> {
        cluster.api(self.kind, Some(self.namespace()))
    }

    pub fn spec(&self) -> &Value {
        &self.stored.data["spec"]
    }

    pub fn status(&self) -> Result<ObjectStatus, UnreadableStatus> {
        ObjectStatus::read(self.kind, &self.stored).map_err(|cause| UnreadableStatus {
            label: self.label(),
            namespace: self.namespace().into(),
            cause,
        })
    }

    /// An object whose status cannot be read has not ended, because its fault may be in force.
    pub fn has_ended(&self) -> bool {
        self.status()
            .is_ok_and(|status| status.ended_at().is_some())
    }

    pub fn is_experiment(&self) -> bool {
        Kind::named(self.kind).is_some()
    }

    pub fn is_one_shot(&self) -> bool {
        is_one_shot(self.kind, self.spec())
    }

    /// Returns the spec's `action`, or its `type` or `target` for the kinds that have no action.
    pub fn action(&self) -> &str {
        ["action", "type", "target"]
            .iter()
            .find_map(|field| self.spec()[field].as_str())
            .unwrap_or_default()
    }

    /// Returns the Schedule or the Workflow that created the object.
    pub fn parent(&self) -> Option<&OwnerReference> {
        let mut owners = self.stored.owner_references().iter();
        owners.find(|owner| owner.controller == Some(true) && owner.api_version.starts_with(GROUP))
    }

    /// Creates the object, and returns it as the API server has stored it.
    pub async fn create(&self, cluster: &Cluster) -> anyhow::Result<Self> {
        let stored = call(
            self.api(cluster)
                .create(&PostParams::default(), &self.stored),
        )
        .await?;
        Ok(Self {
            kind: self.kind,
            stored,
        })
    }

    /// Fetches the object again. Returns `None` if it was deleted, even if another now has its
    /// name.
    pub async fn reread(&self, cluster: &Cluster) -> anyhow::Result<Option<Self>> {
        let found = call(self.api(cluster).get_opt(&self.stored.name_any())).await?;
        Ok(found
            .filter(|found| found.metadata.uid == self.stored.metadata.uid)
            .map(|stored| Self {
                kind: self.kind,
                stored,
            }))
    }

    /// Deletes the object, and waits until it is gone.
    pub async fn remove(&self, cluster: &Cluster, timeout: Duration) -> anyhow::Result<()> {
        let this_one = DeleteParams::background().preconditions(Preconditions {
            uid: self.stored.uid(),
            resource_version: None,
        });
        let deadline = Instant::now() + timeout;
        loop {
            // Repeating the deletion shows whether the object still exists, and survives an outage.
            let last_error =
                match request(self.api(cluster).delete(&self.stored.name_any(), &this_one)).await {
                    Err(error) if error.is_stale() => return Ok(()),
                    Err(error) if error.refusal().is_some_and(|code| code != 429) => {
                        return Err(explain(error));
                    }
                    result => result.err().map_or_else(
                        || anyhow!("it has not recovered in time: see faultline status"),
                        explain,
                    ),
                };
            if Instant::now() >= deadline {
                return Err(last_error);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Fetches the objects that the status of a Schedule or a Workflow lists as active.
    pub async fn children(&self, cluster: &Cluster) -> anyhow::Result<Vec<Self>> {
        let mut children = Vec::new();
        for listed in self.status()?.active() {
            let Some(kind) = kind_named(&listed.kind) else {
                continue;
            };
            let found = call(
                cluster
                    .api(kind, Some(self.namespace()))
                    .get_opt(&listed.name),
            )
            .await?;
            children.extend(
                found
                    .filter(|found| found.metadata.uid.as_ref() == Some(&listed.uid))
                    .map(|stored| Self { kind, stored }),
            );
        }
        Ok(children)
    }
}

pub fn is_one_shot(kind: &str, spec: &Value) -> bool {
    Kind::named(kind).is_some_and(|kind| (kind.parse)(spec).is_ok_and(|spec| spec.one_shot))
}

/// Finds a kind by any spelling that kubectl accepts.
pub fn kind_named(word: &str) -> Option<&'static str> {
    let word = word.to_lowercase();
    let word = word
        .strip_suffix(&format!(".{GROUP}"))
        .unwrap_or(if word == "wf" { "workflow" } else { &word });
    catalog::names().find(|kind| {
        kind.eq_ignore_ascii_case(word) || faultline_api::resource(kind).plural == word
    })
}
