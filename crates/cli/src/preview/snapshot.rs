//! Reads the parts of the cluster that the previewed specs can select from.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;

use faultline_api::SHIELD;
use faultline_api::kinds::Spec;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::faults;
use faultline_plan::safety::{Safety, has_opted_in};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::PartialObjectMeta;
use kube::core::{Selector, SelectorExt};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use crate::shared::cluster::{Cluster, call, explain, list, list_map};
use crate::shared::shield;
use crate::shared::workload::Workload;

/// The facts about a pod that a preview shows and that the controller's cache does not keep.
pub struct PodDetails {
    pub workload: String,
    /// The PodDisruptionBudgets that cover the pod, each with the disruptions that it allows now.
    pub budgets: Vec<(String, i32)>,
}

pub struct ClusterSnapshot<'a> {
    cluster: &'a Cluster,
    loaded: BTreeSet<String>,
    /// The namespaces whose Services were asked for, each with whether they could be listed.
    has_services: BTreeMap<String, bool>,
    pub state: ClusterState,
    /// The details of each pod, by its UID.
    pub pod_details: BTreeMap<Box<str>, PodDetails>,
    pub notes: Vec<String>,
}

impl<'a> ClusterSnapshot<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            loaded: BTreeSet::new(),
            has_services: BTreeMap::new(),
            state: ClusterState::default(),
            pod_details: BTreeMap::new(),
            notes: Vec::new(),
        }
    }

    pub async fn load(&mut self, spec: &Spec, own: &str, safety: &Safety) -> anyhow::Result<()> {
        let client = &self.cluster.client;
        if self.loaded.is_empty() {
            self.load_namespace_names().await;
        }
        for (_, group) in spec.groups() {
            let goes_by_nodes =
                !(group.selector.nodes.is_empty() && group.selector.node_selectors.is_empty());
            if goes_by_nodes && self.state.nodes.all().next().is_none() {
                for node in
                    list(&Api::<PartialObjectMeta<v1::Node>>::all(client.clone()), "").await?
                {
                    self.state
                        .nodes
                        .put("", &node.name_any(), node.metadata.labels.into());
                }
            }
            // Skip invalid names: no namespace can have one, and they are not safe to put into a
            // URL.
            for namespace in group
                .selector
                .scope(own)
                .into_iter()
                .filter(|name| crate::shared::cluster::name(name).is_ok())
            {
                if !self.loaded.insert(namespace.into()) {
                    continue;
                }
                self.load_namespace(namespace).await?;
                if safety.filter_namespaces {
                    let found =
                        call(Api::<v1::Namespace>::all(client.clone()).get_metadata_opt(namespace))
                            .await?;
                    if let Some(found) = found {
                        self.state.opted_in.put("", namespace, has_opted_in(&found));
                    }
                }
            }
        }
        // Any label of a host name may be a namespace, so a refusal here is not worth a note.
        let dependencies = faults::of(spec).dependencies(own, &self.state);
        for namespace in &dependencies.service_namespaces {
            let may_exist = self.state.opted_in.all().next().is_none()
                || self.state.opted_in.get("", namespace).is_some();
            if may_exist && crate::shared::cluster::name(namespace).is_ok() {
                let notes = self.notes.len();
                self.load_services(namespace).await;
                self.notes.truncate(notes);
            }
        }
        Ok(())
    }

    pub fn has_services_of(&self, namespace: &str) -> bool {
        self.has_services.get(namespace) == Some(&true)
    }

    /// Lets a message say that a namespace does not exist, if the user may list them.
    async fn load_namespace_names(&mut self) {
        let api = Api::<PartialObjectMeta<v1::Namespace>>::all(self.cluster.client.clone());
        for namespace in list(&api, "").await.unwrap_or_default() {
            self.state
                .opted_in
                .put("", &namespace.name_any(), has_opted_in(&namespace));
        }
    }

    async fn load_namespace(&mut self, namespace: &str) -> anyhow::Result<()> {
        match shield::is_on(self.cluster, namespace).await {
            Ok(true) => _ = self.state.shields.put(namespace, SHIELD, namespace.into()),
            Ok(false) => {}
            Err(error) => self.notes.push(format!(
                "a shield on {namespace} would not be seen: {error}"
            )),
        }
        let budgets: Vec<PodDisruptionBudget> = self.list_if_allowed(namespace).await;
        let reduce = |pod: v1::Pod| {
            let covers = |budget: &&PodDisruptionBudget| {
                let selector = budget
                    .spec
                    .as_ref()
                    .and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
                selector.is_some_and(|selector| selector.matches(pod.labels()))
            };
            let allowance = |budget: &PodDisruptionBudget| {
                (
                    format!("{namespace}/{}", budget.name_any()),
                    budget
                        .status
                        .as_ref()
                        .map_or(0, |status| status.disruptions_allowed),
                )
            };
            Some((
                PodDetails {
                    workload: workload(&pod),
                    budgets: budgets.iter().filter(covers).map(allowance).collect(),
                },
                Pod::from(pod),
            ))
        };
        for (details, pod) in list_map(
            &Api::namespaced(self.cluster.client.clone(), namespace),
            "",
            reduce,
        )
        .await
        .map_err(explain)?
        {
            self.pod_details.insert(pod.uid.clone(), details);
            self.state
                .pods
                .put(namespace, &pod.name.clone(), Arc::new(pod));
        }
        self.load_services(namespace).await;
        Ok(())
    }

    async fn load_services(&mut self, namespace: &str) {
        if self.has_services.contains_key(namespace) {
            return;
        }
        let notes = self.notes.len();
        let services = self.list_if_allowed::<v1::Service>(namespace).await;
        self.has_services
            .insert(namespace.into(), self.notes.len() == notes);
        for service in services {
            self.state
                .services
                .put(namespace, &service.name_any(), service.into());
        }
        for slice in self.list_if_allowed::<EndpointSlice>(namespace).await {
            self.state
                .slices
                .put(namespace, &slice.name_any(), slice.into());
        }
    }

    async fn list_if_allowed<
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned,
    >(
        &mut self,
        namespace: &str,
    ) -> Vec<K> {
        let listed = list(
            &Api::<K>::namespaced(self.cluster.client.clone(), namespace),
            "",
        )
        .await;
        listed
            .inspect_err(|error| {
                self.notes
                    .push(format!("{} are left out: {error}", K::plural(&())))
            })
            .unwrap_or_default()
    }
}

fn workload(pod: &v1::Pod) -> String {
    let Workload { kind, name } = Workload::of_pod(&pod.metadata);
    format!("{kind} {}/{name}", pod.namespace().unwrap_or_default())
}
