//! The names and timings of an installation that the operator and the command line both rely on.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The name of the controller's Deployment.
pub const DEPLOYMENT: &str = "faultline-controller";
/// The name of the Lease that the controller's replicas use to elect a leader.
pub const LEASE_NAME: &str = "faultline";
/// A leader that has not renewed the Lease for this long stops, well before another may take over.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// How often the leader renews the Lease, and a candidate tries to take it.
pub const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// The labels of virtual nodes, which the chart keeps the daemon off.
pub const VIRTUAL_NODE_LABELS: [(&str, &str); 2] = [
    ("eks.amazonaws.com/compute-type", "fargate"),
    ("type", "virtual-kubelet"),
];

/// The annotation on the Lease in which the leader lists its [`Problem`]s, as JSON.
pub const PROBLEMS: &str = "faultline/problems";

/// Something that keeps the leader from part of its work. `faultline doctor` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    pub subject: String,
    pub detail: String,
    pub fix: String,
    /// Whether experiments run as usual in spite of it.
    pub is_warning: bool,
    /// The resource that has not synced, if that is the problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsynced: Option<String>,
}
