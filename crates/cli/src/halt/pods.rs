//! Restores the pods that pod-failure has changed, without the help of a controller.

use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::faults::PodAction;
use faultline_plan::pod_failure::Undo;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};

use super::report::{POD_PREFIX, Recovery};
use crate::shared::cluster::{Cluster, explain, list_map};

const CONCURRENCY: usize = 16;

/// Restores every failed pod. The pods are found by their own annotations, so those whose
/// experiment was deleted are restored too.
pub async fn restore_pods(
    cluster: &Cluster,
    target_namespace: Option<&str>,
) -> anyhow::Result<Vec<(String, Recovery)>> {
    let client = &cluster.client;
    let pods: Api<PartialObjectMeta<Pod>> = target_namespace.map_or_else(
        || Api::all(client.clone()),
        |target_namespace| Api::namespaced(client.clone(), target_namespace),
    );
    let failed = |pod: PartialObjectMeta<Pod>| {
        let pod_request = PodRequest::new(
            (&pod.namespace()?, &pod.name_any()),
            &pod.uid()?,
            PodAction::Restore,
        );
        Some((
            pod_request,
            Undo::of(&Pod {
                metadata: pod.metadata,
                ..Pod::default()
            })?
            .holders,
        ))
    };
    let restore =
        async |(pod_request, holders): (PodRequest, std::collections::BTreeSet<String>)| {
            let mut state = Recovery::new(true, "its images are restored".into());
            for holder in holders {
                if let Outcome::Failed { error, .. } =
                    pod_actions::perform(client, &holder, &pod_request).await
                {
                    state = Recovery::new(false, error);
                }
            }
            (
                format!("{POD_PREFIX}{}/{}", pod_request.namespace, pod_request.name),
                state,
            )
        };
    Ok(
        stream::iter(list_map(&pods, "", failed).await.map_err(explain)?)
            .map(restore)
            .buffer_unordered(CONCURRENCY)
            .collect()
            .await,
    )
}
