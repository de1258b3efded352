//! Restores the pods that pod-failure has changed, without the help of a controller.

use std::collections::BTreeMap;

use faultline_api::status::Status;
use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::faults::PodAction;
use faultline_plan::pod_failure::Undo;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};

use super::report::{POD_PREFIX, Recovery};
use crate::shared::cluster::{Cluster, explain, list_map};
use crate::shared::object::Object;

const CONCURRENCY: usize = 16;

/// Restores every failed pod. The pods are found by their own annotations, so those whose
/// experiment was deleted are restored too. The records of `experiments` cover a pod that has lost
/// its annotation.
pub async fn restore_pods(
    cluster: &Cluster,
    target_namespace: Option<&str>,
    experiments: &[Object],
) -> anyhow::Result<Vec<(String, Recovery)>> {
    let client = &cluster.client;
    let pods: Api<PartialObjectMeta<Pod>> = target_namespace.map_or_else(
        || Api::all(client.clone()),
        |target_namespace| Api::namespaced(client.clone(), target_namespace),
    );
    let failed = |pod: PartialObjectMeta<Pod>| {
        let uid = pod.uid()?;
        let request = PodRequest::new(
            (&pod.namespace()?, &pod.name_any()),
            &uid,
            PodAction::Restore,
        );
        let undo = Undo::of(&Pod {
            metadata: pod.metadata,
            ..Pod::default()
        })?;
        Some((uid, (request, Vec::from_iter(undo.holders))))
    };
    let annotated = list_map(&pods, "", failed).await.map_err(explain)?;
    let mut failed = BTreeMap::from_iter(annotated);
    for status in experiments
        .iter()
        .filter_map(|experiment| experiment.status().ok())
    {
        let records = status.experiment().into_iter().flat_map(Status::records);
        for record in records.filter(|record| !record.images.is_empty()) {
            let request = PodRequest::for_record(record, PodAction::Restore);
            failed
                .entry(record.pod_uid.clone())
                .or_insert((request, Vec::new()));
        }
    }
    let restore = async |(request, holders): (PodRequest, Vec<String>)| {
        let state = match pod_actions::restore(client, &holders, &request).await {
            Outcome::Failed { error, .. } => Recovery::new(false, error),
            Outcome::Done | Outcome::Gone => Recovery::new(true, "its images are restored".into()),
        };
        (
            format!("{POD_PREFIX}{}/{}", request.namespace, request.name),
            state,
        )
    };
    let restores = stream::iter(failed.into_values()).map(restore);
    Ok(restores.buffer_unordered(CONCURRENCY).collect().await)
}
