//! The workload that controls a pod.

use faultline_api::is_object_name;
use kube_core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// No real reference comes near this length.
const MAX_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl Owner {
    /// Returns the object's controller. Anyone may write any text there, so only a name that is
    /// safe in a URL counts. A static pod's owner is its Node, which is no workload.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let mut references = metadata.owner_references.iter().flatten();
        let owner = references.find(|owner| owner.controller == Some(true))?;
        let is_usable = owner.kind != "Node"
            && is_object_name(&owner.name)
            && owner.api_version.len() + owner.kind.len() + owner.uid.len() <= MAX_BYTES;
        is_usable.then(|| Self {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
        })
    }

    pub fn is_replica_set(&self) -> bool {
        self.api_version == "apps/v1" && self.kind == "ReplicaSet"
    }
}
