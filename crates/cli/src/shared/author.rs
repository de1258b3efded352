//! Records who creates an object, so that its victims can be told.

use faultline_api::AUTHOR;
use faultline_client::request;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{DynamicObject, PostParams};
use kube::{Api, ResourceExt};

use super::cluster::Cluster;

/// The user's name as the API server knows it. A kubeconfig's own name for the user can be anything.
pub struct Author(Option<String>);

impl Author {
    /// Every user may ask this by default. Where that is forbidden, the author stays unknown.
    pub async fn ask(cluster: &Cluster) -> Self {
        let api = Api::<SelfSubjectReview>::all(cluster.client.clone());
        let review =
            request(api.create(&PostParams::default(), &SelfSubjectReview::default())).await;
        Self(
            review
                .ok()
                .and_then(|review| review.status?.user_info?.username),
        )
    }

    pub fn sign(&self, object: &mut DynamicObject) {
        let name = self.0.clone();
        object
            .annotations_mut()
            .extend(name.map(|name| (AUTHOR.into(), name)));
    }
}
