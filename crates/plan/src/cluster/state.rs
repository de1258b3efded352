//! The part of the cluster that selection and planning read.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use faultline_api::SHIELD;

use super::pod::{Labels, Pod};
use super::service::{Route, Service, Slice};
use super::store::Store;

#[derive(Default)]
pub struct ClusterState {
    pub pods: Store<Arc<Pod>>,
    /// The labels of each node, stored under the empty namespace.
    pub nodes: Store<Labels>,
    /// Whether each namespace has opted in, stored under the empty namespace. The store is empty
    /// where namespaces may not be listed.
    pub opted_in: Store<bool>,
    /// The ConfigMaps that shield their namespaces, each reduced to its namespace's name.
    pub shields: Store<String>,
    pub services: Store<Service>,
    pub slices: Store<Slice>,
}

impl ClusterState {
    /// Returns the pod with this name and UID, or `None` if it was deleted or replaced.
    pub fn pod(&self, (namespace, name): (&str, &str), uid: &str) -> Option<&Pod> {
        self.pods
            .get(namespace, name)
            .map(|pod| &**pod)
            .filter(|pod| *pod.uid == *uid)
    }

    pub fn is_shielded(&self, namespace: &str) -> bool {
        self.shields.get(namespace, SHIELD).is_some()
    }

    /// Returns each port of each Service in a namespace, with the Service's name.
    pub(crate) fn routes_in(
        &self,
        namespace: &str,
    ) -> impl Iterator<Item = (&str, Route)> + use<'_> {
        let mut slices: BTreeMap<&str, Vec<&Slice>> = BTreeMap::new();
        for (_, slice) in self.slices.within(namespace) {
            slices.entry(&slice.service).or_default().push(slice);
        }
        self.services
            .within(namespace)
            .flat_map(move |(name, service)| {
                let routes = service.routes(slices.get(name).map_or(&[], Vec::as_slice));
                routes.into_iter().map(move |route| (name, route))
            })
    }

    /// Returns the addresses of a Service's backends, or only of those with `hostname` if it is
    /// given.
    pub fn backends_of(
        &self,
        namespace: &str,
        service: &str,
        hostname: Option<&str>,
    ) -> impl Iterator<Item = IpAddr> {
        let slices = self
            .slices
            .within(namespace)
            .filter(move |(_, slice)| slice.service == service);
        let backends = slices.flat_map(|(_, slice)| &slice.backends);
        backends
            .filter(move |(_, name)| hostname.is_none() || name.as_deref() == hostname)
            .map(|(ip, _)| *ip)
    }
}
