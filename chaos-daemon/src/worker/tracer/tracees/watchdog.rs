//! A tracer that hangs would hang every thread that stops for it, so the kernel kills it.

use std::io;
use std::time::Duration;

use faultline_ledger::BootTime;

use crate::clock;
use crate::worker::control::KillTimer;

/// With the timer's grace period, a tracer is killed about a second after it has hung.
const PATIENCE: Duration = Duration::from_millis(750);
const RENEWAL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Watchdog {
    timer: KillTimer,
    set_for: BootTime,
}

impl Watchdog {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            timer: KillTimer::new()?,
            set_for: BootTime::default(),
        })
    }

    /// `deadline` is when the tracer must next end a fault.
    pub fn renew(&mut self, now: BootTime, deadline: Option<BootTime>) {
        let latest = clock::plus(now, PATIENCE);
        let wanted = deadline.map_or(latest, |deadline| deadline.min(latest));
        let is_due = wanted < self.set_for
            || wanted.since(self.set_for) > RENEWAL_INTERVAL
            || self.set_for <= now;
        if is_due && self.timer.set(wanted).is_ok() {
            self.set_for = wanted;
        }
    }
}
