//! Looks up the ConfigMap with which a namespace shields itself from every experiment.

use faultline_api::SHIELD;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use super::cluster::{Cluster, call};

pub async fn is_on(cluster: &Cluster, namespace: &str) -> anyhow::Result<bool> {
    let config_maps = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace);
    Ok(call(config_maps.get_metadata_opt(SHIELD)).await?.is_some())
}
