//! The boot clock, on which every deadline is stated. It never steps, and it counts suspend.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(pub u64);

impl BootTime {
    /// An unreadable clock reads as the end of time, which ends every fault.
    pub fn now() -> Self {
        let nanos = clock_gettime(ClockId::CLOCK_BOOTTIME).map(|time| Duration::from(time).as_nanos());
        Self(nanos.ok().and_then(|nanos| nanos.try_into().ok()).unwrap_or(u64::MAX))
    }

    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
