//! What a kind implements to plan its fault, and the input and output of that plan.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use faultline_api::status::{Channel, TrafficDirection};
use faultline_proto::definition::Effect;
use faultline_proto::{AddressSet, ContainerKill};
use k8s_openapi::ByteString;

use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::hash;

pub const HOST_NETWORK: &str = "the pod uses hostNetwork, so the fault would hit the whole node";
pub const NO_ADDRESS: &str = "the pod has no address yet";

pub trait Fault: Send + Sync {
    fn containers(&self) -> Containers<'_> {
        Containers::WholePod
    }

    /// Whether the plan depends on the cluster's Services.
    fn reads_services(&self) -> bool {
        false
    }

    /// Returns what `plan` needs besides pods, for an experiment in `namespace`.
    fn dependencies(&self, _namespace: &str, _cluster: &ClusterState) -> Dependencies {
        Dependencies::default()
    }

    fn plan(&self, input: &PlanInput) -> Plan;
}

/// Whether a fault targets whole pods or containers, and which containers.
#[derive(Clone, Copy, PartialEq)]
pub enum Containers<'a> {
    WholePod,
    First,
    /// Each of the pod's containers is a target, sidecars included.
    All,
    /// Each named container is a target. A pod that has none of them is not a candidate.
    Named(&'a [String]),
}

impl<'a> Containers<'a> {
    pub(super) fn named_or_first(names: &'a [String]) -> Self {
        if names.is_empty() {
            Self::First
        } else {
            Self::Named(names)
        }
    }

    pub fn names(self) -> &'a [String] {
        if let Self::Named(names) = self {
            names
        } else {
            &[]
        }
    }
}

#[derive(Default)]
pub struct Dependencies {
    /// The name of a Secret to read from the experiment's namespace.
    pub secret: Option<String>,
    /// The host names to look up in DNS.
    pub hosts: BTreeSet<String>,
    /// The namespaces, besides the targets' own, whose Services the plan needs.
    pub service_namespaces: BTreeSet<String>,
}

/// The addresses of each host name, or why the name has none.
pub type Hosts = BTreeMap<String, Result<BTreeSet<IpAddr>, String>>;

/// The data that the reconciler has fetched for a fault's `Dependencies`.
#[derive(Default)]
pub struct FetchedDependencies {
    pub hosts: Hosts,
    /// The Secret's data, or why it could not be read.
    pub secret: Option<Result<BTreeMap<String, ByteString>, String>>,
}

pub struct PlanInput<'a> {
    pub namespace: &'a str,
    pub targets: &'a [Target<'a>],
    pub cluster: &'a ClusterState,
    pub fetched: &'a FetchedDependencies,
}

pub struct Target<'a> {
    pub key: &'a str,
    pub pod: &'a Pod,
    /// The container's ID, with the runtime's prefix. It is empty unless the fault targets
    /// containers and this container is running.
    pub container_id: &'a str,
}

impl Target<'_> {
    /// Returns the injection of an effect on the target's container. `effect` receives the
    /// container's ID without the runtime's prefix.
    pub(super) fn in_container(&self, effect: impl FnOnce(String) -> Effect) -> Injection {
        match self.container_id.split_once("://") {
            Some((_, id)) => NodeEffect::injection(
                self.pod,
                SharedEffect::new(effect(id.into())),
                AddressSets::new(),
                Vec::new(),
            ),
            None => Injection::Refuse("the container is not running".into()),
        }
    }

    pub(super) fn in_network(&self, effect: &Arc<SharedEffect>, sets: &AddressSets) -> Injection {
        if self.pod.template.host_network {
            Injection::Refuse(HOST_NETWORK.into())
        } else if self.pod.ips.is_empty() {
            Injection::Refuse(NO_ADDRESS.into())
        } else {
            let expected = vec![TrafficDirection::Either];
            NodeEffect::injection(self.pod, effect.clone(), sets.clone(), expected)
        }
    }
}

#[derive(Default)]
pub struct Plan {
    /// One injection for each of `PlanInput::targets`, in the same order.
    pub injections: Vec<Injection>,
    pub warnings: Vec<String>,
    pub counts_packets: bool,
    pub counts_operations: bool,
}

impl Plan {
    /// Gives each target's container the effect that `effect` makes from its ID.
    pub(super) fn in_containers(input: &PlanInput, effect: impl Fn(String) -> Effect) -> Self {
        let targets = input.targets.iter();
        Self {
            injections: targets.map(|target| target.in_container(&effect)).collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Injection {
    /// The target needs no change, because it is only the other end of the fault.
    Nothing,
    /// The target cannot be injected now, for this reason.
    Refuse(String),
    Node(Box<NodeEffect>),
    Pod(PodAction),
}

impl Injection {
    pub fn channel(&self) -> Option<Channel> {
        match self {
            Self::Nothing | Self::Refuse(_) => None,
            Self::Node(_) => Some(Channel::Daemon),
            Self::Pod(_) => Some(Channel::ApiServer),
        }
    }
}

/// An effect that many targets may have. It can take a megabyte, so it is stored and hashed once.
#[derive(Debug, PartialEq)]
pub struct SharedEffect {
    pub value: Effect,
    pub hash: u64,
    pub encoded_bytes: usize,
}

impl SharedEffect {
    pub fn new(value: Effect) -> Arc<Self> {
        let mut encoded = Vec::new();
        value.encode(&mut encoded);
        Arc::new(Self {
            value,
            hash: hash::of(&encoded),
            encoded_bytes: encoded.len(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeEffect {
    /// The UID that the pod's kubelet knows it by.
    pub pod_uid: String,
    pub effect: Arc<SharedEffect>,
    pub sets: AddressSets,
    /// The pod's traffic that the fault should match if there is any. The daemon is not told.
    pub expected: Vec<TrafficDirection>,
}

/// The address sets that an effect refers to, keyed by a hash of their contents.
pub type AddressSets = BTreeMap<u64, Arc<AddressSet>>;

impl NodeEffect {
    /// Kills one container of a pod that is not static. The ID has the runtime's prefix.
    pub fn container_kill(pod: &Pod, container_id: &str) -> Self {
        let container_id = container_id.rsplit("://").next().unwrap_or_default().into();
        Self {
            pod_uid: pod.uid.to_string(),
            effect: SharedEffect::new(Effect::ContainerKill(ContainerKill { container_id })),
            sets: AddressSets::new(),
            expected: Vec::new(),
        }
    }

    pub(super) fn injection(
        pod: &Pod,
        effect: Arc<SharedEffect>,
        sets: AddressSets,
        expected: Vec<TrafficDirection>,
    ) -> Injection {
        Injection::Node(Box::new(Self {
            pod_uid: pod.static_uid().unwrap_or(&pod.uid).to_string(),
            effect,
            sets,
            expected,
        }))
    }
}

/// An action on a pod that is performed through the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAction {
    Delete { grace_seconds: u32, evict: bool },
    Fail,
    Restore,
}
