//! A pod, reduced to what selection, injection and recovery need.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self, Container, ContainerStatus};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::interner::intern;
use crate::hash;
use crate::pod_failure::Failure;

/// The annotation that protects a pod from every fault when it is `"true"`.
const PROTECTED: &str = "faultline/protected";

const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Box<[(Arc<str>, Arc<str>)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(known, _)| **known == *key)
            .map(|(_, value)| &**value)
    }

    pub fn include(&self, wanted: &BTreeMap<String, String>) -> bool {
        wanted
            .iter()
            .all(|(key, value)| self.get(key) == Some(value))
    }
}

impl From<Option<BTreeMap<String, String>>> for Labels {
    fn from(labels: Option<BTreeMap<String, String>>) -> Self {
        Self(
            labels
                .into_iter()
                .flatten()
                .map(|(key, value)| (intern(&key), intern(&value)))
                .collect(),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    /// For a static pod, the UID that its kubelet knows it by.
    pub static_uid: Option<Box<str>>,
    pub labels: Labels,
    /// A hash of each annotation's key and value. The values themselves can be large.
    annotations: Box<[u64]>,
    pub node: Arc<str>,
    pub nominated_node: Arc<str>,
    pub scheduler: Arc<str>,
    pub service_account: Arc<str>,
    pub restart_policy: Arc<str>,
    pub phase: Arc<str>,
    pub terminating: bool,
    pub is_ready: bool,
    pub host_network: bool,
    pub ips: Box<[IpAddr]>,
    pub probe_ports: Box<[u16]>,
    /// Each container's name, with its ID while it runs. Sidecars are included.
    pub containers: Box<[(Arc<str>, Box<str>)]>,
    /// The state of a pod-failure, while the pod has the annotation that records its true images.
    pub failure: Option<Box<Failure>>,
}

impl Pod {
    pub fn is_completed(&self) -> bool {
        matches!(&*self.phase, "Succeeded" | "Failed")
    }

    /// Returns the Faultline component that the pod's labels name. Anyone can set those labels, so
    /// trust the result only in Faultline's namespace.
    pub fn component(&self) -> Option<&str> {
        let is_ours = self.labels.get("app.kubernetes.io/name") == Some("faultline");
        self.labels
            .get("app.kubernetes.io/component")
            .filter(|_| is_ours)
    }

    pub fn is_protected(&self) -> bool {
        self.has_annotation(PROTECTED, "true")
    }

    pub fn is_chaos_mesh_controller(&self) -> bool {
        self.labels.get("app.kubernetes.io/name") == Some("chaos-mesh")
            && self.labels.get("app.kubernetes.io/component") == Some("controller-manager")
            && &*self.phase == "Running"
    }

    pub(crate) fn has_annotation(&self, key: &str, value: &str) -> bool {
        self.annotations.contains(&hash::of((key, value)))
    }

    /// Returns a container's ID, which is empty while the container is not running. Returns `None`
    /// if the pod has no such container.
    pub fn container_id(&self, name: &str) -> Option<&str> {
        self.containers
            .iter()
            .find(|(known, _)| **known == *name)
            .map(|(_, id)| &**id)
    }
}

impl From<v1::Pod> for Pod {
    fn from(pod: v1::Pod) -> Self {
        let failure = Failure::of(&pod);
        let meta = pod.metadata;
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let text = |text: Option<String>| text.unwrap_or_default().into_boxed_str();
        let interned = |text: Option<String>| intern(&text.unwrap_or_default());
        let annotations = meta.annotations.unwrap_or_default();

        let sidecars = spec
            .init_containers
            .iter()
            .flatten()
            .filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let long_running: Vec<&Container> = spec.containers.iter().chain(sidecars).collect();
        let running_id = |name: &str| {
            let is_it = |found: &&ContainerStatus| {
                found.name == name
                    && found
                        .state
                        .as_ref()
                        .is_some_and(|state| state.running.is_some())
            };
            let mut statuses = status
                .container_statuses
                .iter()
                .chain(&status.init_container_statuses)
                .flatten();
            text(
                statuses
                    .find(is_it)
                    .and_then(|found| found.container_id.clone()),
            )
        };
        let containers: Box<[(Arc<str>, Box<str>)]> = long_running
            .iter()
            .map(|container| (intern(&container.name), running_id(&container.name)))
            .collect();
        let is_ready = status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let is_down = !is_ready && containers.iter().all(|(_, id)| id.is_empty());

        Self {
            namespace: interned(meta.namespace),
            name: text(meta.name),
            uid: text(meta.uid),
            // Anyone who may create a pod can forge the mirror annotation. A real one holds 32 hex
            // digits, so removing dashes keeps a forged one from naming an ordinary pod, whose UID
            // has dashes.
            static_uid: annotations
                .get(MIRROR)
                .map(|uid| uid.replace('-', "").into()),
            labels: meta.labels.into(),
            annotations: annotations
                .iter()
                .map(|(key, value)| hash::of((key.as_str(), value.as_str())))
                .collect(),
            terminating: meta.deletion_timestamp.is_some(),
            is_ready,
            host_network: spec.host_network.unwrap_or(false),
            ips: status
                .pod_ips
                .iter()
                .flatten()
                .filter_map(|ip| ip.ip.parse().ok())
                .collect(),
            probe_ports: long_running
                .iter()
                .flat_map(|container| probe_ports(container))
                .collect(),
            containers,
            failure: failure.map(|failure| Box::new(Failure { is_down, ..failure })),
            node: interned(spec.node_name),
            nominated_node: interned(status.nominated_node_name),
            scheduler: interned(spec.scheduler_name),
            service_account: interned(spec.service_account_name),
            restart_policy: interned(spec.restart_policy),
            phase: interned(status.phase),
        }
    }
}

fn probe_ports(container: &Container) -> impl Iterator<Item = u16> {
    let number = |port: &IntOrString| match port {
        IntOrString::Int(number) => Some(*number),
        IntOrString::String(name) => container
            .ports
            .iter()
            .flatten()
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| port.container_port),
    };
    [
        &container.liveness_probe,
        &container.readiness_probe,
        &container.startup_probe,
    ]
    .into_iter()
    .flatten()
    .filter_map(move |probe| {
        let port = probe
            .http_get
            .as_ref()
            .map(|get| &get.port)
            .or(probe.tcp_socket.as_ref().map(|socket| &socket.port));
        port.and_then(number)
            .or(probe.grpc.as_ref().map(|grpc| grpc.port))?
            .try_into()
            .ok()
    })
}
