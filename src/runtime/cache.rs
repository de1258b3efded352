//! All that the controllers know of the cluster, kept up to date by watches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use faultline_plan::cluster::pod::Pod;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::cluster::store::Store;
use kube::api::DynamicObject;

#[derive(Default)]
pub struct Cache {
    /// The pods, nodes, namespaces and Services that experiments aim at.
    pub cluster: ClusterState,
    /// The daemons' pods. They are watched apart, since `cluster` may cover one other namespace.
    pub daemons: Store<Pod>,
    /// The reason for the emergency stop, while it is on.
    pub halts: Store<String>,
    /// Chaos Mesh's running controllers, as namespace/name.
    pub chaos_mesh_controllers: BTreeSet<String>,
    /// Our own resources by kind. They are unparsed, so that an unreadable one cannot fail a list.
    pub objects: BTreeMap<String, Store<Arc<DynamicObject>>>,
}

impl Cache {
    pub fn object(&self, kind: &str, namespace: &str, name: &str) -> Option<&Arc<DynamicObject>> {
        self.objects.get(kind)?.get(namespace, name)
    }
}
