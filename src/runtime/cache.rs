//! Everything that the controllers know of the cluster, kept up to date by watches.
//!
//! kube's `Store` is not used, because it keeps whole objects and a pod can take 100 KB. This cache
//! keeps only our own resources whole, and of the others only the fields that the controllers read.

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
    /// The namespace and name of each of those pods that has a pod-failure.
    pub pods_with_failure: BTreeSet<(Arc<str>, Box<str>)>,
    /// The daemons' pods. They have a watch of their own, because `cluster` may be limited to a
    /// namespace other than Faultline's.
    pub daemons: Store<Pod>,
    /// The reason for the emergency stop, while it is on.
    pub halts: Store<String>,
    /// Chaos Mesh's running controllers, as namespace/name.
    pub chaos_mesh_controllers: BTreeSet<String>,
    /// Our own resources by kind. Their specs and statuses are unparsed.
    pub objects: BTreeMap<String, Store<Arc<DynamicObject>>>,
}

impl Cache {
    pub fn object(&self, kind: &str, namespace: &str, name: &str) -> Option<&Arc<DynamicObject>> {
        self.objects.get(kind)?.get(namespace, name)
    }
}
