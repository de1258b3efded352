//! The boot clock, on which every deadline is stated. It never jumps, and it keeps counting while
//! the machine is suspended.

use std::time::Duration;

use faultline_ledger::BootTime;
use nix::time::{ClockId, clock_gettime};

/// If the clock cannot be read, this returns the latest possible time, which ends every fault.
pub fn now() -> BootTime {
    let nanos = clock_gettime(ClockId::CLOCK_BOOTTIME).map(|time| Duration::from(time).as_nanos());
    BootTime(
        nanos
            .ok()
            .and_then(|nanos| nanos.try_into().ok())
            .unwrap_or(u64::MAX),
    )
}

pub fn after(time: Duration) -> BootTime {
    plus(now(), time)
}

pub fn plus(start: BootTime, time: Duration) -> BootTime {
    let nanos = u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
    BootTime(start.0.saturating_add(nanos))
}
