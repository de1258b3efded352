//! What the operator and the command line both know of an installation.

use std::time::Duration;

/// The controller's Deployment.
pub const DEPLOYMENT: &str = "faultline-controller";
/// The Lease that the controller's replicas elect a leader with.
pub const LEASE_NAME: &str = "faultline";
/// A leader that has not renewed the Lease for this long stops, well before another may take over.
pub const RENEW_DEADLINE: Duration = Duration::from_secs(10);
/// How often the leader renews the Lease, and a candidate tries to take it.
pub const RETRY_PERIOD: Duration = Duration::from_secs(2);
