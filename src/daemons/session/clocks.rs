//! The controller's two clocks, and the conversion of its times to a daemon's clock.

use faultline_api::values::Time;
use tokio::time::Instant;

use crate::runtime::clock;

/// One moment, read from both the monotonic clock and the wall clock.
#[derive(Clone, Copy)]
pub struct Now {
    pub monotonic: Instant,
    pub wall: Time,
}

impl Now {
    pub fn read() -> Self {
        Self {
            monotonic: Instant::now(),
            wall: clock::now(),
        }
    }
}

/// The incarnation and the clock reading from a daemon's last reply.
#[derive(Clone, Copy)]
pub struct LastReply {
    pub incarnation: u64,
    pub protocol_version: u32,
    pub clock: u64,
    /// When the reply arrived, which is after the daemon read its clock.
    pub at: Instant,
}

impl LastReply {
    /// Converts a local time to the daemon's clock. The result is never later than what that clock
    /// will really read then, so a deadline can be early but never late.
    pub fn clock_at(self, time: Instant) -> u64 {
        self.clock.saturating_add(
            time.saturating_duration_since(self.at)
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
        )
    }
}
