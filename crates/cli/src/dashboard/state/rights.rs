//! What the user may do. It decides only what a page offers, since the API server enforces it.

use faultline_api::GROUP;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::Api;
use kube::api::PostParams;

use crate::shared::cluster::{Cluster, call};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    verb: &'static str,
    group: &'static str,
    resource: String,
    /// It is empty for the whole cluster.
    namespace: String,
    /// It is empty for every object.
    name: &'static str,
}

impl Right {
    pub fn on_kind(verb: &'static str, kind: &str, namespace: &str) -> Self {
        Self {
            group: GROUP,
            ..Self::on_core(verb, &faultline_api::resource(kind).plural, namespace, "")
        }
    }

    pub fn on_core(
        verb: &'static str,
        resource: &str,
        namespace: &str,
        name: &'static str,
    ) -> Self {
        Self {
            verb,
            group: "",
            resource: resource.into(),
            namespace: namespace.into(),
            name,
        }
    }

    pub fn everywhere(&self) -> Self {
        Self {
            namespace: String::new(),
            ..self.clone()
        }
    }

    pub fn is_write(&self) -> bool {
        !["get", "list"].contains(&self.verb)
    }

    /// Asks the API server. A review of all rules would take fewer requests, but a cloud's own
    /// authorizer leaves that incomplete.
    pub async fn review(self, cluster: &Cluster) -> anyhow::Result<bool> {
        let attributes = ResourceAttributes {
            verb: Some(self.verb.into()),
            group: Some(self.group.into()),
            resource: Some(self.resource),
            namespace: Some(self.namespace),
            name: Some(self.name.into()),
            ..ResourceAttributes::default()
        };
        let review = SelfSubjectAccessReview {
            spec: SelfSubjectAccessReviewSpec {
                resource_attributes: Some(attributes),
                non_resource_attributes: None,
            },
            ..SelfSubjectAccessReview::default()
        };
        let api = Api::<SelfSubjectAccessReview>::all(cluster.client.clone());
        let answer = call(api.create(&PostParams::default(), &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
