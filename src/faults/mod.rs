//! What a spec means for each of its targets. One module per kind, with no I/O.

mod network;
mod pod;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use faultline_proto::{AddressSet, definition::Effect};

use crate::{
    api::{selector::Group, status::Channel},
    cluster::{pod::Pod, view::View},
};

/// The `selectorKey` of the pods that a spec's own selector chose.
pub const SOURCE: &str = ".";

pub trait Fault: Send + Sync {
    /// A second group of pods to choose, with its `selectorKey`.
    fn second_group(&self) -> Option<(&'static str, &Group)> {
        None
    }

    /// With any, each of these containers is a target of its own.
    fn containers(&self) -> &[String] {
        &[]
    }

    /// What `plan` needs beyond pods, for an experiment in `namespace`.
    fn needs(&self, _namespace: &str, _view: &View) -> Needs {
        Needs::default()
    }

    /// The parts of the spec that have no effect.
    fn warnings(&self) -> Vec<String>;

    fn plan(&self, scene: &Scene) -> Plan;
}

#[derive(Default)]
pub struct Needs {
    /// Names to look up in DNS.
    pub hosts: BTreeSet<String>,
    /// The Services of the targets' namespaces.
    pub services: bool,
    /// The Services of these namespaces.
    pub service_namespaces: BTreeSet<String>,
}

/// The addresses of each name, or why it has none.
pub type Hosts = BTreeMap<String, Result<BTreeSet<IpAddr>, String>>;

pub struct Scene<'a> {
    pub namespace: &'a str,
    pub targets: &'a [Target<'a>],
    pub view: &'a View,
    pub hosts: &'a Hosts,
}

pub struct Target<'a> {
    pub key: &'a str,
    pub pod: &'a Pod,
    /// With the runtime's prefix. Empty unless the fault names containers and this one runs.
    pub container_id: &'a str,
}

#[derive(Default)]
pub struct Plan {
    /// One for each of the scene's targets, in order.
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub counts_packets: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The target takes part without being touched, as the other end of a fault.
    Nothing,
    /// It cannot be injected now, for this reason.
    Refuse(String),
    Node(Box<NodeEffect>),
    Pod(PodAction),
}

impl Step {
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
    fn step(pod: &Pod, effect: Effect, sets: BTreeMap<u64, Arc<AddressSet>>) -> Step {
        Step::Node(Box::new(Self { pod_uid: pod.static_uid.as_ref().unwrap_or(&pod.uid).to_string(), effect, sets }))
    }
}

/// What is done through the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodAction {
    Delete { grace_seconds: u32, evict: bool },
    Fail,
    Restore,
}
