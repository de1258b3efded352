//! Fetches the rights, pods, workloads and namespaces that pages have asked for.

use std::rc::Rc;
use std::time::Duration;

use faultline_client::Error;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::dashboard::app::App;
use crate::dashboard::state::{Pods, Right, Workloads};
use crate::new::Aim;
use crate::shared::cluster::{Cluster, list_map};
use crate::shared::workload::Workload;

/// A namespace may have thousands of pods, so they are not listed more often than this.
const POD_LIST_PAUSE: Duration = Duration::from_secs(1);

pub async fn serve(app: Rc<App>) {
    let App { cluster, state, .. } = &*app;
    let touch = || state.touch();
    let review = async |right: Right| right.review(cluster).await.ok();
    let pods = async |namespace: String| pods(cluster, &namespace).await.ok().map(Rc::new);
    let workloads = async |namespace: String| Some(Rc::new(workloads(cluster, &namespace).await));
    let namespaces = async |()| Some(Rc::new(namespaces(cluster).await));
    tokio::join!(
        state.rights.serve(Duration::ZERO, review, touch),
        state.pods.serve(POD_LIST_PAUSE, pods, touch),
        state.workloads.serve(Duration::ZERO, workloads, touch),
        state.namespaces.serve(Duration::ZERO, namespaces, touch),
    );
}

async fn pods(cluster: &Cluster, namespace: &str) -> Result<Pods, Error> {
    // The name comes from a status, and goes into a URL.
    if !faultline_api::is_object_name(namespace) {
        return Ok(None);
    }
    let api = Api::<PartialObjectMeta<Pod>>::namespaced(cluster.client.clone(), namespace);
    let reduce = |pod: PartialObjectMeta<Pod>| {
        Some((
            pod.uid()?,
            (pod.name_any(), Workload::of_pod(&pod.metadata)),
        ))
    };
    match list_map(&api, "", reduce).await {
        Ok(pods) => Ok(Some(pods.into_iter().collect())),
        Err(error) if error.refusal() == Some(403) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Lists the kinds of workload that the user may, and fails only if that is none.
async fn workloads(cluster: &Cluster, namespace: &str) -> Workloads {
    let mut found = Vec::new();
    let mut failure = None;
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", kind));
        let api = Api::namespaced_with(cluster.client.clone(), namespace, &resource);
        let reduce = |object: DynamicObject| {
            let workload = Workload {
                kind: kind.into(),
                name: object.name_any(),
            };
            let aim = Aim::of(&workload, namespace, &json!(object));
            Some((workload, aim))
        };
        match list_map(&api, "", reduce).await {
            Ok(listed) => found.extend(listed),
            Err(error) if error.refusal() == Some(403) => {
                failure = Some("you may not list them".into())
            }
            Err(error) => failure = Some(error.to_string()),
        }
    }
    failure.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}

async fn namespaces(cluster: &Cluster) -> Vec<String> {
    let api = Api::<PartialObjectMeta<Namespace>>::all(cluster.client.clone());
    list_map(&api, "", |namespace| namespace.metadata.name)
        .await
        .unwrap_or_default()
}
