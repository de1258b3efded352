//! The daemons' side: one task per node sends it the faults that should hold there.

pub mod certificates;
pub mod dialer;
mod session;
mod task;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use faultline_plan::cluster::pod::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::dialer::Dialer;
use self::session::{NodeSession, Now};
use crate::runtime::spawner;
use crate::runtime::term::Term;
use crate::runtime::triggers::{Change, Triggers};

pub use self::session::{NodeFault, Observation, ObservedState};

pub struct Settings {
    /// The namespace of the daemons' pods.
    pub namespace: String,
    pub port: u16,
    pub dialer: Box<dyn Dialer>,
    /// How long a node keeps a fault without hearing from the controller.
    pub lease: Duration,
}

/// The controllers' handle on the daemons of all nodes.
pub struct Daemons {
    settings: Settings,
    term: Term,
    triggers: Arc<Triggers>,
    /// When this controller became the leader.
    elected_at: Now,
    /// Whether requests may be sent. A request lists all of a node's faults, so one sent before
    /// every experiment has placed its desired faults would end those that are running.
    is_open: AtomicBool,
    nodes: Mutex<BTreeMap<String, Arc<Node>>>,
}

/// The state that a node's task shares with the controllers.
struct Node {
    name: String,
    session: Mutex<NodeSession>,
    /// The IP of each daemon pod on the node, by the pod's UID. There are two pods only while one
    /// is replacing the other.
    daemon_ips: Mutex<BTreeMap<Box<str>, IpAddr>>,
    wake: Notify,
}

impl Daemons {
    pub fn new(settings: Settings, term: Term, triggers: Arc<Triggers>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            term,
            triggers,
            elected_at: Now::read(),
            is_open: false.into(),
            nodes: Mutex::default(),
        })
    }

    /// Lets the nodes' tasks send requests. Every experiment that existed at start must have placed
    /// its desired faults by now.
    pub fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
        self.nodes
            .lock()
            .values()
            .for_each(|node| node.wake.notify_one());
    }

    /// Returns the node with this name, and starts its task if the node is new.
    fn node(self: &Arc<Self>, name: &str) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.get(name) {
            return node.clone();
        }
        let session =
            NodeSession::new(self.term.epoch, self.settings.lease, self.elected_at).into();
        let node = Arc::new(Node {
            name: name.into(),
            session,
            daemon_ips: Mutex::default(),
            wake: Notify::new(),
        });
        nodes.insert(name.into(), node.clone());
        spawner::spawn(task::run(self.clone(), node.clone()));
        node
    }

    /// Removes the node if nothing refers to it, so that autoscaling does not grow the map. Returns
    /// whether the node was removed.
    fn remove_if_unused(&self, node: &Arc<Node>) -> bool {
        let mut nodes = self.nodes.lock();
        // The map holds one reference, and the node's task holds the other.
        let unused = Arc::strong_count(node) == 2
            && node.daemon_ips.lock().is_empty()
            && node.session.lock().is_idle(Now::read());
        unused && nodes.remove(&node.name).is_some()
    }

    /// Updates the daemons' addresses after a pod has changed. Pods that are not running daemons
    /// are ignored.
    pub fn pod_changed(self: &Arc<Self>, old: Option<&Pod>, new: Option<&Pod>) {
        let daemon = |pod: Option<&Pod>| {
            let pod = pod.filter(|pod| {
                *pod.namespace == self.settings.namespace && pod.component() == Some("daemon")
            })?;
            let ip = pod
                .ips
                .first()
                .filter(|_| &*pod.phase == "Running" && !pod.terminating)?;
            Some((self.node(&pod.node), pod.uid.clone(), *ip))
        };
        let old = daemon(old);
        let new = daemon(new);
        if old.is_none() && new.is_none() {
            return;
        }
        if let Some((node, uid, ip)) = &new {
            node.daemon_ips.lock().insert(uid.clone(), *ip);
        }
        if let Some((node, uid, _)) = old
            .as_ref()
            .filter(|old| new.as_ref().is_none_or(|new| new.1 != old.1))
        {
            node.daemon_ips.lock().remove(uid);
        }
        old.iter()
            .chain(&new)
            .for_each(|(node, ..)| node.wake.notify_one());
        self.triggers.announce(Change::Daemons);
    }

    pub fn has_daemon(&self, node: &str) -> bool {
        self.nodes
            .lock()
            .get(node)
            .is_some_and(|node| !node.daemon_ips.lock().is_empty())
    }

    fn address(&self, node: &Node) -> Option<SocketAddr> {
        node.daemon_ips
            .lock()
            .values()
            .next()
            .map(|ip| (*ip, self.settings.port).into())
    }

    /// Returns what is known of an experiment's fault on one target.
    pub fn observe(self: &Arc<Self>, node: &str, experiment: &str, target: &str) -> Observation {
        self.node(node)
            .session
            .lock()
            .observe(experiment, target, Now::read())
    }

    /// Returns an empty set of desired faults for the experiment with this UID.
    pub fn desired_faults(self: &Arc<Self>, experiment: &str) -> DesiredFaults {
        DesiredFaults {
            daemons: self.clone(),
            experiment: experiment.into(),
            current_nodes: Vec::new(),
            all_nodes: BTreeSet::new(),
        }
    }
}

/// The faults that one experiment wants on all nodes. Dropping this value withdraws them.
pub struct DesiredFaults {
    daemons: Arc<Daemons>,
    experiment: String,
    /// The nodes on which the experiment wants a fault now.
    current_nodes: Vec<String>,
    /// The nodes on which the experiment has ever wanted a fault.
    all_nodes: BTreeSet<String>,
}

/// Desired faults by node name, and then by target.
pub type NodeFaults = BTreeMap<String, BTreeMap<String, NodeFault>>;

impl DesiredFaults {
    /// Replaces the faults that were placed before, and wakes the task of each node that changed.
    pub fn place(&mut self, mut faults: NodeFaults) {
        for node in std::mem::replace(&mut self.current_nodes, faults.keys().cloned().collect()) {
            faults.entry(node).or_default();
        }
        for (name, faults) in faults {
            let node = self.daemons.node(&name);
            if node.session.lock().set_desired(&self.experiment, faults) {
                node.wake.notify_one();
                self.all_nodes.insert(name);
            }
        }
    }
}

impl Drop for DesiredFaults {
    fn drop(&mut self) {
        self.place(NodeFaults::new());
        for name in &self.all_nodes {
            let node = self.daemons.nodes.lock().get(name).cloned();
            node.inspect(|node| node.session.lock().forget(&self.experiment));
        }
    }
}

/// Returns the status message for a node that has no running daemon.
pub fn no_daemon(node: &str) -> String {
    format!("no Faultline daemon is running on node {node}")
}
