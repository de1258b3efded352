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
    /// Where the daemons' pods are.
    pub namespace: String,
    pub port: u16,
    pub dialer: Box<dyn Dialer>,
    pub lease: Duration,
}

pub struct Daemons {
    settings: Settings,
    term: Term,
    triggers: Arc<Triggers>,
    elected: Now,
    /// Until every experiment has placed its orders, a request would end running faults.
    open: AtomicBool,
    by_name: Mutex<BTreeMap<String, Arc<Node>>>,
}

struct Node {
    name: String,
    session: Mutex<NodeSession>,
    /// The daemon's pods by UID. There are two only while one is being replaced.
    daemons: Mutex<BTreeMap<Box<str>, IpAddr>>,
    wake: Notify,
}

impl Daemons {
    pub fn new(settings: Settings, term: Term, triggers: Arc<Triggers>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            term,
            triggers,
            elected: Now::read(),
            open: false.into(),
            by_name: Mutex::default(),
        })
    }

    pub fn open(&self) {
        self.open.store(true, Ordering::SeqCst);
        self.by_name
            .lock()
            .values()
            .for_each(|node| node.wake.notify_one());
    }

    fn node(self: &Arc<Self>, name: &str) -> Arc<Node> {
        let mut nodes = self.by_name.lock();
        if let Some(node) = nodes.get(name) {
            return node.clone();
        }
        let session = NodeSession::new(self.term.epoch, self.settings.lease, self.elected).into();
        let node = Arc::new(Node {
            name: name.into(),
            session,
            daemons: Mutex::default(),
            wake: Notify::new(),
        });
        nodes.insert(name.into(), node.clone());
        spawner::spawn(task::run(self.clone(), node.clone()));
        node
    }

    /// Forgets a node that nothing refers to, so that autoscaling does not grow the map.
    fn retire(&self, node: &Arc<Node>) -> bool {
        let mut nodes = self.by_name.lock();
        // One reference is the map's, and one the task's.
        let unused = Arc::strong_count(node) == 2
            && node.daemons.lock().is_empty()
            && node.session.lock().is_spent(Now::read());
        unused && nodes.remove(&node.name).is_some()
    }

    /// Follows the daemons among all pods.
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
        let (old, new) = (daemon(old), daemon(new));
        if old.is_none() && new.is_none() {
            return;
        }
        if let Some((node, uid, ip)) = &new {
            node.daemons.lock().insert(uid.clone(), *ip);
        }
        if let Some((node, uid, _)) = old
            .as_ref()
            .filter(|old| new.as_ref().is_none_or(|new| new.1 != old.1))
        {
            node.daemons.lock().remove(uid);
        }
        old.iter()
            .chain(&new)
            .for_each(|(node, ..)| node.wake.notify_one());
        self.triggers.announce(Change::Daemons);
    }

    pub fn has_daemon(&self, node: &str) -> bool {
        self.by_name
            .lock()
            .get(node)
            .is_some_and(|node| !node.daemons.lock().is_empty())
    }

    fn address(&self, node: &Node) -> Option<SocketAddr> {
        node.daemons
            .lock()
            .values()
            .next()
            .map(|ip| (*ip, self.settings.port).into())
    }

    pub fn observe(self: &Arc<Self>, node: &str, experiment: &str, target: &str) -> Observation {
        self.node(node)
            .session
            .lock()
            .observe(experiment, target, Now::read())
    }

    pub fn desired_faults(self: &Arc<Self>, experiment: &str) -> DesiredFaults {
        DesiredFaults {
            nodes: self.clone(),
            experiment: experiment.into(),
            placed: Vec::new(),
            visited: BTreeSet::new(),
        }
    }
}

/// One experiment's orders on every node. Dropping it withdraws them.
pub struct DesiredFaults {
    nodes: Arc<Daemons>,
    experiment: String,
    placed: Vec<String>,
    /// Every node that has had an order.
    visited: BTreeSet<String>,
}

/// By node, then by target.
pub type NodeFaults = BTreeMap<String, BTreeMap<String, NodeFault>>;

impl DesiredFaults {
    /// Replaces the orders placed before.
    pub fn place(&mut self, mut orders: NodeFaults) {
        for node in std::mem::replace(&mut self.placed, orders.keys().cloned().collect()) {
            orders.entry(node).or_default();
        }
        for (name, orders) in orders {
            let node = self.nodes.node(&name);
            if node.session.lock().want(&self.experiment, orders) {
                node.wake.notify_one();
                self.visited.insert(name);
            }
        }
    }
}

impl Drop for DesiredFaults {
    fn drop(&mut self) {
        self.place(NodeFaults::new());
        for name in &self.visited {
            let node = self.nodes.by_name.lock().get(name).cloned();
            node.inspect(|node| node.session.lock().forget(&self.experiment));
        }
    }
}

pub fn no_daemon(node: &str) -> String {
    format!("no Faultline daemon is running on node {node}")
}
