//! The current time, and how often the commands poll.

use std::time::Duration;

use faultline_api::values::Time;
use k8s_openapi::jiff::Timestamp;

/// How often a command that waits reads the cluster again.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub fn now() -> Time {
    Time::truncated(Timestamp::now())
}
