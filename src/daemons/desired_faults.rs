//! One experiment's desired faults, which are withdrawn when the experiment's task ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::handle::Daemons;
use super::session::NodeFault;

/// Desired faults by node name, and then by target.
pub type NodeFaults = BTreeMap<String, BTreeMap<String, NodeFault>>;

/// The faults that one experiment wants on all nodes. Dropping this value withdraws them.
pub struct DesiredFaults {
    daemons: Arc<Daemons>,
    experiment: String,
    namespace: String,
    /// The nodes on which the experiment wants a fault now.
    current_nodes: Vec<String>,
    /// The nodes on which the experiment has ever wanted a fault.
    all_nodes: BTreeSet<String>,
}

impl Daemons {
    /// Returns an empty set of desired faults for the experiment with this UID.
    pub fn desired_faults(self: &Arc<Self>, experiment: &str, namespace: &str) -> DesiredFaults {
        DesiredFaults {
            daemons: self.clone(),
            experiment: experiment.into(),
            namespace: namespace.into(),
            current_nodes: Vec::new(),
            all_nodes: BTreeSet::new(),
        }
    }
}

impl DesiredFaults {
    /// Replaces the faults that were set before, and wakes the task of each node that changed.
    pub fn set(&mut self, mut faults: NodeFaults) {
        for node in std::mem::replace(&mut self.current_nodes, faults.keys().cloned().collect()) {
            faults.entry(node).or_default();
        }
        for (name, faults) in faults {
            let node = self.daemons.node(&name);
            if node
                .session
                .lock()
                .set_desired(&self.experiment, &self.namespace, faults)
            {
                node.wake.notify_one();
                self.all_nodes.insert(name);
            }
        }
    }
}

impl Drop for DesiredFaults {
    fn drop(&mut self) {
        self.set(NodeFaults::new());
        for name in &self.all_nodes {
            let node = self.daemons.existing_node(name);
            node.inspect(|node| node.session.lock().forget(&self.experiment));
        }
    }
}
