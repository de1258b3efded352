//! The state that the controllers share with the nodes' tasks.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::dialer::Dialer;
use super::session::{NodeSession, Now};
use crate::runtime::health::Health;
use crate::runtime::term::Term;
use crate::runtime::triggers::Triggers;

pub struct Settings {
    /// The namespace of the daemons' pods.
    pub namespace: String,
    pub port: u16,
    pub dialer: Box<dyn Dialer>,
    /// How long a node keeps a fault without hearing from the controller.
    pub lease: Duration,
}

/// Every known node, and what the nodes' tasks have in common.
pub struct NodeRegistry {
    pub settings: Settings,
    pub term: Term,
    pub triggers: Arc<Triggers>,
    pub health: Arc<Health>,
    /// When this controller became the leader.
    pub elected_at: Now,
    /// Whether requests may be sent. A request lists all of a node's faults, so one sent before
    /// every experiment has set its desired faults would end those that are running.
    pub may_sync: AtomicBool,
    /// A permit for each large request that may be under way, over all nodes.
    pub large_requests: Semaphore,
    /// A permit for each node that may be synced for the first time.
    pub first_syncs: Semaphore,
    /// A permit for each connection that may stay open to a node with no fault.
    pub idle_connections: Semaphore,
    pub nodes: Mutex<BTreeMap<String, Arc<Node>>>,
}

/// The state that a node's task shares with the controllers.
pub struct Node {
    pub name: String,
    pub session: Mutex<NodeSession>,
    /// The IP of each daemon pod on the node, by the pod's UID. There are two pods only while one
    /// is replacing the other.
    pub daemon_ips: Mutex<BTreeMap<Box<str>, IpAddr>>,
    pub wake: Notify,
}

impl NodeRegistry {
    /// Removes the node if nothing refers to it, so that autoscaling does not grow the map. Returns
    /// whether the node was removed.
    pub fn remove_if_unused(&self, node: &Arc<Node>) -> bool {
        let mut nodes = self.nodes.lock();
        // The map holds one reference, and the node's task holds the other.
        let unused = Arc::strong_count(node) == 2
            && node.daemon_ips.lock().is_empty()
            && node.session.lock().is_idle(Now::read());
        unused && nodes.remove(&node.name).is_some()
    }

    /// Returns the address of the node's daemon, if one is running.
    pub fn address(&self, node: &Node) -> Option<SocketAddr> {
        node.daemon_ips
            .lock()
            .values()
            .next()
            .map(|ip| (*ip, self.settings.port).into())
    }
}

/// Returns the status message for a node that has no running daemon.
pub fn no_daemon_message(node: &str) -> String {
    format!("no Faultline daemon is running on node {node}")
}
