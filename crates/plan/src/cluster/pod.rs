//! A pod, reduced to what selection, injection and recovery need.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{self, Container, ContainerStatus, PodStatus};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::json;

use super::interner::{Interner, intern};
use super::owner::Owner;
use crate::hash;
use crate::pod_failure::{self, Failure, Images};

/// The annotation that protects a pod from every fault when it is `"true"`.
const PROTECTED: &str = "faultline/protected";

const DEFAULT_GRACE_SECONDS: i64 = 30;
const MIRROR: &str = "kubernetes.io/config.mirror";
/// Multus lists a pod's networks here.
const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

type Pairs = Box<[(Arc<str>, Arc<str>)]>;

/// The pairs are boxed so that each pod holds a pointer with no length.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(Arc<Pairs>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(known, _)| **known == *key)
            .map(|(_, value)| &**value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn include(&self, wanted: &BTreeMap<String, String>) -> bool {
        wanted
            .iter()
            .all(|(key, value)| self.get(key) == Some(value))
    }
}

impl From<Option<BTreeMap<String, String>>> for Labels {
    fn from(labels: Option<BTreeMap<String, String>>) -> Self {
        static SETS: Interner<Pairs> = Interner::new();
        let pairs = labels.iter().flatten();
        let pairs: Pairs = pairs
            .map(|(key, value)| (intern(key), intern(value)))
            .collect();
        Self(SETS.intern(pairs))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(
    clippy::struct_excessive_bools,
    reason = "each is an independent fact about the pod"
)]
pub struct Pod {
    pub namespace: Arc<str>,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub labels: Labels,
    /// A hash of each annotation's key and value. The values themselves can be large.
    annotations: Box<[u64]>,
    pub node: Arc<str>,
    pub phase: Arc<str>,
    pub terminating: bool,
    pub is_ready: bool,
    /// Whether the kubelet is waiting before it starts a container again.
    pub is_backing_off: bool,
    /// Whether the pod has an `obstacle_to_start`. It is kept so that a watch reports the change.
    pub cannot_start: bool,
    /// Whether the pod has an address that its status does not list.
    pub has_second_network: bool,
    pub ips: Box<[IpAddr]>,
    /// The IDs of the template's containers, between spaces. An ID is empty unless its container runs.
    container_ids: Box<str>,
    /// The state of a pod-failure, while the pod has the annotation that records its true images.
    pub failure: Option<Box<Failure>>,
    pub template: Arc<Template>,
    rare: Option<Box<Rare>>,
}

/// What few pods have, so that the others need no room for it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rare {
    static_uid: Option<Box<str>>,
    nominated_node: Box<str>,
    oom_killed: Box<[Box<str>]>,
}

/// What the replicas of a workload have in common. They share one copy.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Template {
    /// Sidecars are included.
    container_names: Box<[Arc<str>]>,
    pub scheduler: Arc<str>,
    pub service_account: Arc<str>,
    pub restart_policy: Arc<str>,
    pub runtime_class: Arc<str>,
    pub host_network: bool,
    pub grace_seconds: u32,
    /// The sum of the containers' limits on ephemeral storage, if any has one.
    pub storage_limit: Option<u64>,
    pub probe_ports: Box<[u16]>,
    /// Why pod-failure must not touch the pod, if that is so.
    pub failure_refusal: Option<Arc<str>>,
    /// The pod's controller as JSON, or nothing.
    owner: Box<str>,
    /// The true images as JSON.
    images: Box<str>,
}

impl Pod {
    /// For a static pod, returns the UID that its kubelet knows it by.
    pub fn static_uid(&self) -> Option<&str> {
        self.rare.as_ref()?.static_uid.as_deref()
    }

    pub fn nominated_node(&self) -> &str {
        self.rare.as_ref().map_or("", |rare| &rare.nominated_node)
    }

    /// Whether the kubelet remembers this container as killed for lack of memory.
    pub fn was_oom_killed(&self, container_id: &str) -> bool {
        let mut killed = self.rare.iter().flat_map(|rare| &rare.oom_killed);
        killed.any(|id| **id == *container_id)
    }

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

    /// Returns the images that the containers have when no pod-failure is in force.
    pub fn true_images(&self) -> Images {
        serde_json::from_str(&self.template.images).unwrap_or_default()
    }

    pub fn owner(&self) -> Option<Owner> {
        serde_json::from_str(&self.template.owner).ok()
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
        self.containers()
            .find(|(known, _)| *known == name)
            .map(|(_, id)| id)
    }

    /// Returns each container's name, with its ID while it runs. Sidecars are included.
    pub fn containers(&self) -> impl Iterator<Item = (&str, &str)> {
        let names = self.template.container_names.iter().map(|name| &**name);
        names.zip(self.container_ids.split(' '))
    }
}

/// Returns the reason and the message, if the scheduler or the kubelet cannot start a pending pod.
pub fn obstacle_to_start(status: &v1::PodStatus) -> Option<(&str, &str)> {
    let unscheduled = (status.conditions.iter().flatten())
        .filter(|condition| condition.type_ == "PodScheduled" && condition.status == "False")
        .map(|condition| (&condition.reason, &condition.message));
    let waiting = container_statuses(status)
        .filter_map(|container| container.state.as_ref()?.waiting.as_ref())
        .map(|waiting| (&waiting.reason, &waiting.message));
    unscheduled
        .chain(waiting)
        .filter_map(|(reason, message)| {
            Some((reason.as_deref()?, message.as_deref().unwrap_or_default()))
        })
        .find(|(reason, _)| !["ContainerCreating", "PodInitializing"].contains(reason))
        .filter(|_| status.phase.as_deref() == Some("Pending"))
}

impl Template {
    fn of(pod: &v1::Pod) -> Arc<Self> {
        static TEMPLATES: Interner<Template> = Interner::new();
        let no_spec = v1::PodSpec::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let interned = |text: &Option<String>| intern(text.as_deref().unwrap_or_default());
        let sidecars = (spec.init_containers.iter().flatten())
            .filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let long_running = || spec.containers.iter().chain(sidecars.clone());
        let grace_seconds = spec
            .termination_grace_period_seconds
            .unwrap_or(DEFAULT_GRACE_SECONDS);
        let owner = Owner::of(&pod.metadata).map(|owner| json!(owner).to_string());
        TEMPLATES.intern(Self {
            container_names: long_running()
                .map(|container| intern(&container.name))
                .collect(),
            scheduler: interned(&spec.scheduler_name),
            service_account: interned(&spec.service_account_name),
            restart_policy: interned(&spec.restart_policy),
            runtime_class: interned(&spec.runtime_class_name),
            host_network: spec.host_network.unwrap_or(false),
            grace_seconds: grace_seconds.try_into().unwrap_or(u32::MAX),
            storage_limit: long_running()
                .filter_map(storage_limit)
                .reduce(u64::saturating_add),
            probe_ports: long_running().flat_map(probe_ports).collect(),
            failure_refusal: pod_failure::refusal(pod).map(|why| intern(&why)),
            owner: owner.unwrap_or_default().into(),
            images: json!(pod_failure::true_images(pod, &Images::new()))
                .to_string()
                .into(),
        })
    }
}

impl From<v1::Pod> for Pod {
    fn from(pod: v1::Pod) -> Self {
        let failure = Failure::of(&pod).map(Box::new);
        let template = Template::of(&pod);
        let meta = pod.metadata;
        let status = pod.status.unwrap_or_default();
        let text = |text: Option<String>| text.unwrap_or_default().into_boxed_str();
        let interned = |text: Option<String>| intern(&text.unwrap_or_default());
        let annotations = meta.annotations.unwrap_or_default();

        let ids = running_ids(&status);
        let ids: Vec<&str> = (template.container_names.iter())
            .map(|name| {
                ids.get(&**name)
                    .copied()
                    .filter(|id| !id.contains(' '))
                    .unwrap_or_default()
            })
            .collect();
        let container_ids = ids.join(" ").into();
        let is_backing_off = container_statuses(&status)
            .filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.as_ref())
            .any(|reason| reason == "CrashLoopBackOff");
        let cannot_start = obstacle_to_start(&status).is_some();
        let is_ready = status
            .conditions
            .iter()
            .flatten()
            .any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let pod_ips = status.pod_ips.iter().flatten();
        let ips: Vec<IpAddr> = pod_ips.filter_map(|ip| ip.ip.parse().ok()).collect();
        let rare = Rare {
            // Anyone who may create a pod can forge the mirror annotation. A real one holds 32 hex
            // digits, so removing dashes keeps a forged one from naming an ordinary pod, whose UID
            // has dashes.
            static_uid: annotations
                .get(MIRROR)
                .map(|uid| uid.replace('-', "").into()),
            oom_killed: oom_killed_ids(&status),
            nominated_node: text(status.nominated_node_name),
        };

        Self {
            namespace: interned(meta.namespace),
            name: text(meta.name),
            uid: text(meta.uid),
            labels: meta.labels.into(),
            annotations: annotations
                .iter()
                .map(|(key, value)| hash::of((key.as_str(), value.as_str())))
                .collect(),
            terminating: meta.deletion_timestamp.is_some(),
            is_ready,
            is_backing_off,
            cannot_start,
            has_second_network: annotations
                .get(NETWORK_STATUS)
                .is_some_and(|networks| lists_other_addresses(networks, &ips)),
            // A copy has the exact size. Shrinking the vector would leave a hole in the heap.
            ips: ips.as_slice().into(),
            container_ids,
            failure,
            template,
            node: interned(pod.spec.and_then(|spec| spec.node_name)),
            rare: (rare != Rare::default()).then(|| rare.into()),
            phase: interned(status.phase),
        }
    }
}

fn lists_other_addresses(network_status: &str, known: &[IpAddr]) -> bool {
    let networks: Vec<serde_json::Value> = serde_json::from_str(network_status).unwrap_or_default();
    let addresses = networks
        .iter()
        .filter_map(|network| network["ips"].as_array());
    addresses
        .flatten()
        .filter_map(|ip| ip.as_str()?.parse().ok())
        .any(|ip| !known.contains(&ip))
}

fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let lists = status.container_statuses.iter();
    lists.chain(&status.init_container_statuses).flatten()
}

/// Returns the ID of each running container, by its name.
fn running_ids(status: &PodStatus) -> BTreeMap<&str, &str> {
    let running = container_statuses(status).filter_map(|container| {
        container.state.as_ref()?.running.as_ref()?;
        Some((&*container.name, container.container_id.as_deref()?))
    });
    running.collect()
}

fn oom_killed_ids(status: &PodStatus) -> Box<[Box<str>]> {
    let known =
        container_statuses(status).flat_map(|container| [&container.state, &container.last_state]);
    known
        .filter_map(|state| state.as_ref()?.terminated.as_ref())
        .filter(|end| end.reason.as_deref() == Some("OOMKilled"))
        .filter_map(|end| end.container_id.as_deref().map(Box::from))
        .collect()
}

fn storage_limit(container: &Container) -> Option<u64> {
    let limits = container.resources.as_ref()?.limits.as_ref()?;
    let quantity = &limits.get("ephemeral-storage")?.0;
    // In a quantity, m is a thousandth and not a million.
    match quantity.strip_suffix('m') {
        Some(thousandths) => Some(thousandths.parse::<u64>().ok()? / 1000),
        None => parse_size::parse_size(quantity).ok(),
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
