//! A pod or a workload that a user names, as in `deployment/web`.

use faultline_plan::cluster::owner::Owner;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta};

use super::cluster::{self, Cluster};

/// Each kind with its API group and kubectl's short name.
const KINDS: [(&str, &str, &str); 5] = [
    ("Pod", "", "po"),
    ("Deployment", "apps", "deploy"),
    ("StatefulSet", "apps", "sts"),
    ("DaemonSet", "apps", "ds"),
    ("Job", "batch", "job"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// Returns `None` unless the text starts with one of the kinds and a slash.
    pub fn parse(text: &str) -> Option<anyhow::Result<Self>> {
        let (word, name) = text.split_once('/')?;
        let word = word.to_lowercase();
        let word = word.split('.').next()?;
        let is_meant = |(kind, _, short): &(&str, &str, &str)| {
            word == *short || kind.eq_ignore_ascii_case(word.strip_suffix('s').unwrap_or(word))
        };
        let (kind, ..) = KINDS.into_iter().find(is_meant)?;
        let name =
            cluster::name(name).map_err(|advice| anyhow::anyhow!("the name {name:?} {advice}"));
        Some(name.map(|name| Self {
            kind: kind.into(),
            name,
        }))
    }

    /// Returns the workload of a pod, or the pod itself if it has none.
    pub fn of_pod(pod: &ObjectMeta) -> Self {
        let Some(owner) = Owner::of(pod) else {
            return Self {
                kind: "Pod".into(),
                name: pod.name.clone().unwrap_or_default(),
            };
        };
        // A ReplicaSet's name is its Deployment's name plus the template hash, so no right to read
        // ReplicaSets is needed.
        let hash = pod
            .labels
            .as_ref()
            .and_then(|labels| labels.get("pod-template-hash"));
        match hash.and_then(|hash| owner.name.strip_suffix(&format!("-{hash}"))) {
            Some(name) => Self {
                kind: "Deployment".into(),
                name: name.into(),
            },
            None => Self {
                kind: owner.kind,
                name: owner.name,
            },
        }
    }

    pub fn is_pod(&self) -> bool {
        self.kind == "Pod"
    }

    pub fn label(&self) -> String {
        format!("{}/{}", self.kind.to_lowercase(), self.name)
    }

    /// Returns the API of its kind, in the user's namespace.
    pub fn api(&self, cluster: &Cluster) -> Api<DynamicObject> {
        let group = KINDS
            .iter()
            .find(|(kind, ..)| *kind == self.kind)
            .map_or("", |(_, group, _)| group);
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &self.kind));
        Api::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_has_the_spellings_that_kubectl_takes() {
        for (text, expected) in [
            ("po/a", Some("pod/a")),
            ("Pods/a", Some("pod/a")),
            ("deployment.apps/a", Some("deployment/a")),
            ("sts/a", Some("statefulset/a")),
            ("pod/../a", Some("error")),
            ("podchaos/a", None),
            ("pod", None),
        ] {
            let label = Workload::parse(text)
                .map(|found| found.map_or("error".into(), |found| found.label()));
            assert_eq!(label.as_deref(), expected, "{text}");
        }
    }
}
