//! The controllers' entry point, which tracks the daemons' pods and starts a task for each node.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use faultline_plan::cluster::pod::Pod;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::registry::{Node, NodeRegistry, Settings};
use super::session::{NodeSession, Now, Observation};
use super::task;
use crate::runtime::health::Health;
use crate::runtime::spawner;
use crate::runtime::term::Term;
use crate::runtime::triggers::{Change, Triggers};

const MAX_LARGE_REQUESTS: usize = 4;
const MAX_FIRST_SYNCS: usize = 8;
/// A connection takes about 60 KiB. A node that has none pays for a TLS handshake at its next fault.
const MAX_IDLE_CONNECTIONS: usize = 32;

/// The controllers' handle on the daemons of all nodes.
pub struct Daemons {
    registry: Arc<NodeRegistry>,
}

impl Daemons {
    pub fn new(
        settings: Settings,
        term: Term,
        triggers: Arc<Triggers>,
        health: Arc<Health>,
    ) -> Arc<Self> {
        let registry = Arc::new(NodeRegistry {
            settings,
            term,
            triggers,
            health,
            elected_at: Now::read(),
            may_sync: false.into(),
            large_requests: Semaphore::new(MAX_LARGE_REQUESTS),
            first_syncs: Semaphore::new(MAX_FIRST_SYNCS),
            idle_connections: Semaphore::new(MAX_IDLE_CONNECTIONS),
            nodes: Mutex::default(),
        });
        Arc::new(Self { registry })
    }

    /// Lets the nodes' tasks send requests. Every experiment that existed at start must have set
    /// its desired faults by now.
    pub fn start_syncing(&self) {
        self.registry.may_sync.store(true, Ordering::SeqCst);
        self.registry
            .nodes
            .lock()
            .values()
            .for_each(|node| node.wake.notify_one());
    }

    /// Returns the node with this name, and starts its task if the node is new.
    pub(super) fn node(&self, name: &str) -> Arc<Node> {
        let mut nodes = self.registry.nodes.lock();
        if let Some(node) = nodes.get(name) {
            return node.clone();
        }
        let session = NodeSession::new(
            self.registry.term.epoch,
            self.registry.settings.lease,
            self.registry.elected_at,
        )
        .into();
        let node = Arc::new(Node {
            name: name.into(),
            session,
            daemon_ips: Mutex::default(),
            wake: Notify::new(),
        });
        nodes.insert(name.into(), node.clone());
        spawner::spawn(task::run(self.registry.clone(), node.clone()));
        node
    }

    /// Returns the node with this name, unless it is unknown or has been removed.
    pub(super) fn existing_node(&self, name: &str) -> Option<Arc<Node>> {
        self.registry.nodes.lock().get(name).cloned()
    }

    /// Updates the daemons' addresses after a pod has changed. Pods that are not running daemons
    /// are ignored.
    pub fn pod_changed(self: &Arc<Self>, old: Option<&Pod>, new: Option<&Pod>) {
        let daemon = |pod: Option<&Pod>| {
            let pod = pod.filter(|pod| {
                *pod.namespace == self.registry.settings.namespace
                    && pod.component() == Some("daemon")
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
        self.registry.triggers.announce(Change::Daemons);
    }

    pub fn has_daemon(&self, node: &str) -> bool {
        self.registry
            .nodes
            .lock()
            .get(node)
            .is_some_and(|node| !node.daemon_ips.lock().is_empty())
    }

    /// Returns what is known of an experiment's fault on one target.
    pub fn observe(self: &Arc<Self>, node: &str, experiment: &str, target: &str) -> Observation {
        self.node(node)
            .session
            .lock()
            .observe(experiment, target, Now::read())
    }
}
