//! A pod that is reduced as it is decoded.
//!
//! The watch does not use `v1::Pod`, because a whole pod can take 100 KB and each page of a listing
//! has hundreds of them.

use std::borrow::Cow;
use std::sync::Arc;

use faultline_plan::cluster::pod::Pod;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "v1::Pod")]
pub struct WatchedPod {
    /// The metadata has only the fields that a watch needs.
    metadata: ObjectMeta,
    pub reduced: Arc<Pod>,
}

impl From<v1::Pod> for WatchedPod {
    fn from(pod: v1::Pod) -> Self {
        let ObjectMeta {
            name,
            namespace,
            resource_version,
            ..
        } = &pod.metadata;
        let metadata = ObjectMeta {
            name: name.clone(),
            namespace: namespace.clone(),
            resource_version: resource_version.clone(),
            ..ObjectMeta::default()
        };
        Self {
            metadata,
            reduced: Arc::new(pod.into()),
        }
    }
}

impl Resource for WatchedPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        v1::Pod::kind(&())
    }

    fn group((): &()) -> Cow<'_, str> {
        v1::Pod::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        v1::Pod::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        v1::Pod::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
