//! A desired fault, and how the sync protocol identifies it.

use std::collections::BTreeSet;

use faultline_api::values::Time;
use faultline_plan::faults::NodeEffect;
use faultline_plan::hash;
use faultline_proto::Counts;

/// What a definition takes besides its effect.
const DEFINITION_BYTES: usize = 128;
/// What an IPv6 network takes in an address set.
const NETWORK_BYTES: usize = 24;

/// A fault that an experiment wants a daemon to apply to one target.
#[derive(Clone, Debug)]
pub struct NodeFault {
    pub effect: NodeEffect,
    pub expires_at: Option<Time>,
    /// The fault's counters as they were last recorded in the experiment's status.
    pub counts: Counts,
}

impl NodeFault {
    /// Returns a hash that changes whenever the daemon needs the fault's definition again.
    pub fn revision(&self) -> u64 {
        hash::of((
            &self.effect.pod_uid,
            self.effect.effect.hash,
            self.expires_at,
        ))
    }

    /// Returns about how many bytes the definition takes, with those of its address sets that are
    /// not in `counted_sets`.
    pub fn bytes(&self, counted_sets: &BTreeSet<u64>) -> usize {
        let sets = self
            .effect
            .sets
            .iter()
            .filter(|(id, _)| !counted_sets.contains(id));
        let networks: usize = sets.map(|(_, set)| set.networks.len()).sum();
        DEFINITION_BYTES + self.effect.effect.encoded_bytes + networks * NETWORK_BYTES
    }
}

/// Returns the ID under which a daemon knows an experiment's fault on one target.
pub fn fault_id(experiment: &str, target: &str) -> String {
    format!("{experiment}/{target}")
}
