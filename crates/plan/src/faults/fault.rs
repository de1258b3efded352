//! What a kind implements to plan its fault, and the input and output of that plan.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use faultline_api::status::Channel;
use faultline_proto::AddressSet;
use faultline_proto::definition::Effect;
use k8s_openapi::ByteString;

use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;

pub const HOST_NETWORK: &str = "the pod uses hostNetwork, so the fault would hit the whole node";
pub const NO_ADDRESS: &str = "the pod has no address yet";

pub trait Fault: Send + Sync {
    fn containers(&self) -> Containers<'_> {
        Containers::WholePod
    }

    /// What `plan` needs beyond pods, for an experiment in `namespace`.
    fn dependencies(&self, _namespace: &str, _view: &ClusterState) -> Dependencies {
        Dependencies::default()
    }

    fn plan(&self, input: &PlanInput) -> Plan;
}

/// What one target is.
#[derive(Clone, Copy, PartialEq)]
pub enum Containers<'a> {
    WholePod,
    First,
    /// Each of these. A pod with none of them is no candidate.
    Named(&'a [String]),
}

impl<'a> Containers<'a> {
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
    /// A Secret in the experiment's own namespace.
    pub secret: Option<String>,
    /// Names to look up in DNS.
    pub hosts: BTreeSet<String>,
    /// The Services of the targets' namespaces.
    pub services: bool,
    /// The Services of these namespaces.
    pub service_namespaces: BTreeSet<String>,
}

/// The addresses of each name, or why it has none.
pub type Hosts = BTreeMap<String, Result<BTreeSet<IpAddr>, String>>;

/// What the shell has fetched for a fault's needs.
#[derive(Default)]
pub struct FetchedDependencies {
    pub hosts: Hosts,
    /// Its data, or why that could not be read.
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
    /// With the runtime's prefix. Empty unless the fault names containers and this one runs.
    pub container_id: &'a str,
}

impl Target<'_> {
    /// For an effect on the container with the ID given.
    pub(super) fn in_container(&self, effect: impl FnOnce(String) -> Effect) -> Injection {
        match self.container_id.split_once("://") {
            Some((_, id)) => NodeEffect::injection(self.pod, effect(id.into()), BTreeMap::new()),
            None => Injection::Refuse("the container is not running".into()),
        }
    }

    pub(super) fn in_network(&self, effect: &Effect) -> Injection {
        if self.pod.host_network {
            Injection::Refuse(HOST_NETWORK.into())
        } else if self.pod.ips.is_empty() {
            Injection::Refuse(NO_ADDRESS.into())
        } else {
            NodeEffect::injection(self.pod, effect.clone(), BTreeMap::new())
        }
    }
}

#[derive(Default)]
pub struct Plan {
    /// One for each of the scene's targets, in order.
    pub injections: Vec<Injection>,
    pub warnings: Vec<String>,
    pub counts_packets: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Injection {
    /// The target takes part without being touched, as the other end of a fault.
    Nothing,
    /// It cannot be injected now, for this reason.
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

#[derive(Clone, Debug, PartialEq)]
pub struct NodeEffect {
    /// As the node knows it.
    pub pod_uid: String,
    pub effect: Effect,
    /// The sets that it refers to, by a hash of their contents.
    pub sets: BTreeMap<u64, Arc<AddressSet>>,
}

impl NodeEffect {
    pub(super) fn injection(
        pod: &Pod,
        effect: Effect,
        sets: BTreeMap<u64, Arc<AddressSet>>,
    ) -> Injection {
        Injection::Node(Box::new(Self {
            pod_uid: pod.static_uid.as_ref().unwrap_or(&pod.uid).to_string(),
            effect,
            sets,
        }))
    }
}

/// What is done through the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAction {
    Delete { grace_seconds: u32, evict: bool },
    Fail,
    Restore,
}
