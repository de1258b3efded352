//! The wait before a retry.
//!
//! kube's default back-off is not used, because it would leave a watch stale for up to a minute
//! after an outage.

use std::time::Duration;

/// A delay that doubles from 40 milliseconds up to five seconds.
#[derive(Default)]
pub struct Backoff(u32);

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.0 = (self.0 + 1).min(8);
        Duration::from_millis(20 << self.0).min(Duration::from_secs(5))
    }

    pub fn is_retrying(&self) -> bool {
        self.0 > 0
    }

    pub fn reset(&mut self) {
        self.0 = 0;
    }
}
