//! A desired fault, and how the sync protocol identifies it.

use faultline_api::values::Time;
use faultline_plan::faults::NodeEffect;
use faultline_plan::hash;
use faultline_proto::{Counts, Definition};
use prost::Message;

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
        let effect = Definition {
            effect: Some(self.effect.effect.clone()),
            ..Definition::default()
        };
        hash::of((
            &self.effect.pod_uid,
            effect.encode_to_vec(),
            self.expires_at,
        ))
    }
}

/// Returns the ID under which a daemon knows an experiment's fault on one target.
pub fn fault_id(experiment: &str, target: &str) -> String {
    format!("{experiment}/{target}")
}
