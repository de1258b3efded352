//! What the nodes and the API server are asked to do.

use std::collections::BTreeMap;

use faultline_api::status::{Channel, Record, RecordPhase};
use faultline_api::values::Time;
use faultline_client::pod_actions::PodOrder;
use faultline_plan::faults::{PodAction, Step};

use crate::daemons::{NodeOrder, NodeOrders};

#[derive(Default)]
pub struct Orders {
    pub nodes: NodeOrders,
    /// By target.
    pub pods: BTreeMap<String, PodOrder>,
}

impl Orders {
    /// For a record that may be in force. A node needs no order to recover.
    pub fn add(&mut self, record: &Record, step: Option<Step>, expires_at: Option<Time>) {
        let action = match (record.phase, record.via, step) {
            (RecordPhase::Recovering, Some(Channel::ApiServer), _) => PodAction::Restore,
            (_, Some(Channel::ApiServer), Some(Step::Pod(action))) => action,
            (_, Some(Channel::Daemon), Some(Step::Node(effect))) => {
                let order = NodeOrder {
                    effect: *effect,
                    expires_at,
                    counts: super::packets::recorded(record),
                };
                self.nodes
                    .entry(record.node.clone())
                    .or_default()
                    .entry(record.target())
                    .or_insert(order);
                return;
            }
            _ => return,
        };
        self.pods.insert(
            record.target(),
            PodOrder::new(record.pod(), &record.pod_uid, action),
        );
    }
}
