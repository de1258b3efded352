//! Tells which nodes `faultline halt` is waiting for, and for how long.

use std::collections::BTreeMap;
use std::time::Duration;

use faultline_api::values::Time;

use crate::shared::object::Object;
use crate::shared::output::format_duration;

/// These lines go to logs too, so they are not redrawn but repeated now and then.
const REMINDER_PERIOD: Duration = Duration::from_secs(15);

/// When each node was last mentioned.
#[derive(Default)]
pub struct SilentNodes(BTreeMap<String, Time>);

impl SilentNodes {
    /// Returns a line for each silent node that has not been mentioned lately.
    pub fn news(&mut self, experiments: &[Object], now: Time) -> Vec<String> {
        let mut deadlines = BTreeMap::new();
        for status in experiments.iter().filter_map(|object| object.status().ok()) {
            for (node, until) in status
                .experiment()
                .iter()
                .flat_map(|status| &status.silent_nodes)
            {
                let latest = deadlines.entry(node.clone()).or_insert(*until);
                *latest = (*until).max(*latest);
            }
        }
        deadlines.retain(|node, _| self.is_reminder_due(node, now));
        let line = |(node, until): (String, Time)| {
            let left = format_duration(until.since(now));
            format!("Node {node} does not answer. Waiting up to {left} for its lease to run out.")
        };
        deadlines.into_iter().map(line).collect()
    }

    /// The empty name stands for all nodes.
    pub fn is_reminder_due(&mut self, node: &str, now: Time) -> bool {
        let is_due = self
            .0
            .get(node)
            .is_none_or(|last| now.since(*last) >= REMINDER_PERIOD);
        if is_due {
            self.0.insert(node.into(), now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use serde_json::json;

    use super::*;
    use crate::shared::testing::object;

    #[test]
    fn a_node_is_named_once_with_its_latest_deadline_and_again_after_a_while() {
        let waiting = |second| object("PodChaos", "a", &json!({"silentNodes": {"n1": at(second)}}));
        let experiments = [waiting(50), waiting(40)];
        let mut nodes = SilentNodes::default();
        let line = |left| {
            [format!(
                "Node n1 does not answer. Waiting up to {left} for its lease to run out."
            )]
        };
        assert_eq!(nodes.news(&experiments, at(0)), line("50s"));
        assert!(nodes.news(&experiments, at(14)).is_empty());
        assert_eq!(nodes.news(&experiments, at(15)), line("35s"));
    }
}
