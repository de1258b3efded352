//! What the nodes and the API server are asked to do.

use std::collections::BTreeMap;

use faultline_api::status::{Channel, Record, RecordPhase};
use faultline_api::values::Time;
use faultline_client::pod_actions::PodRequest;
use faultline_plan::faults::{Injection, PodAction};

use crate::daemons::{NodeFault, NodeFaults};

#[derive(Default)]
pub struct Actions {
    pub nodes: NodeFaults,
    /// The requests to the API server, by target.
    pub pods: BTreeMap<String, PodRequest>,
}

impl Actions {
    /// Adds the action for a record that may be in force. Recovery on a node needs no action,
    /// because a daemon ends every fault that a request leaves out.
    pub fn add(&mut self, record: &Record, injection: Option<Injection>, expires_at: Option<Time>) {
        let action = match (record.phase, record.via, injection) {
            (RecordPhase::Recovering, Some(Channel::ApiServer), _) => PodAction::Restore,
            (_, Some(Channel::ApiServer), Some(Injection::Pod(action))) => action,
            (_, Some(Channel::Daemon), Some(Injection::Node(effect))) => {
                let fault = NodeFault {
                    effect: *effect,
                    expires_at,
                    counts: super::packets::recorded(record),
                };
                self.nodes
                    .entry(record.node.clone())
                    .or_default()
                    .entry(record.target())
                    .or_insert(fault);
                return;
            }
            _ => return,
        };
        self.pods
            .insert(record.target(), PodRequest::for_record(record, action));
    }
}
