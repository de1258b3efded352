//! Runs a relay at real-time priority, so that busy pods do not make its packets late.
//!
//! All relays share a budget of real-time CPU. One that has used up its part runs as an ordinary
//! thread of the daemon for a while, so a flood of packets cannot starve the node.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::{self, available_parallelism};
use std::time::Duration;

use super::budget::Budget;
use crate::kernel::scheduler::{self, Scheduler};

/// The budget is for a period of this length.
const PERIOD: Duration = Duration::from_millis(100);
const PERIOD_MICROSECONDS: usize = 100_000;
/// A fault leaves half of a core to the kernel's threads that are bound to that core.
const MAX_FAULT_MICROSECONDS: usize = PERIOD_MICROSECONDS / 2;
/// How long a relay stays ordinary. On an old kernel, moving between cgroups holds up the node's
/// forks for a moment, so it must be rare.
const PENALTY: Duration = Duration::from_millis(500);
/// Less is carried over. Waking up to release a charge then makes no new one, so an idle relay sleeps.
const MIN_CHARGE: Duration = Duration::from_micros(200);

/// The real-time CPU of the node's relays, or one fault's part of it.
#[derive(Clone)]
pub struct RealTimeShare {
    budget: Budget,
    scheduler: Arc<Scheduler>,
    is_off: bool,
}

impl RealTimeShare {
    /// `percent` is of all the cores that the daemon may use.
    pub fn new(percent: u8, scheduler: Scheduler) -> Self {
        let cores = available_parallelism().map_or(1, NonZero::get);
        Self {
            budget: Budget::new(cores * PERIOD_MICROSECONDS * usize::from(percent) / 100),
            scheduler: scheduler.into(),
            is_off: percent == 0,
        }
    }

    pub fn for_fault(&self, tenant: &str) -> Self {
        Self {
            budget: self.budget.for_fault(tenant, MAX_FAULT_MICROSECONDS),
            ..self.clone()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    RealTime,
    OverBudget,
    /// The kernel does not allow real-time scheduling.
    Refused,
    /// The budget is zero.
    Off,
}

/// The scheduling of the thread that calls it.
pub struct Priority {
    scheduler: Arc<Scheduler>,
    meter: Meter,
    level: Level,
    thread_time: Duration,
}

impl Priority {
    pub fn new(share: RealTimeShare) -> Self {
        Self {
            scheduler: share.scheduler,
            meter: Meter::new(share.budget),
            level: if share.is_off {
                Level::Off
            } else {
                Level::OverBudget
            },
            thread_time: Duration::ZERO,
        }
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// Charges for the work since the last call, and sets the priority for the work to come.
    /// After an error the thread may still be real-time, so it must end.
    pub fn update(&mut self, now: Duration) -> io::Result<()> {
        let before = std::mem::replace(&mut self.thread_time, scheduler::thread_time());
        let used = match self.level {
            Level::RealTime => self.thread_time.saturating_sub(before),
            Level::OverBudget => Duration::ZERO,
            Level::Refused | Level::Off => return Ok(()),
        };
        match (self.level, self.meter.charge(now, used)) {
            (Level::RealTime, false) => {
                self.level = Level::OverBudget;
                self.scheduler.make_ordinary()?;
            }
            (Level::OverBudget, true) => {
                let granted = self.scheduler.make_real_time();
                self.level = granted.map_or(Level::Refused, |()| Level::RealTime);
            }
            _ => {}
        }
        Ok(())
    }

    /// Lets the other relays on this core run. Threads of one real-time priority do not preempt
    /// each other.
    pub fn take_turns(&self) {
        if self.level == Level::RealTime {
            thread::yield_now();
        }
    }

    /// When `update` must next be called, even if there is no work.
    pub fn due_at(&self) -> Option<Duration> {
        match self.level {
            Level::RealTime | Level::OverBudget => self.meter.due_at(),
            Level::Refused | Level::Off => None,
        }
    }
}

/// Decides whether one thread may be real-time, given only the time and what the thread has used.
struct Meter {
    budget: Budget,
    charged_microseconds: usize,
    /// When the charges are released, if there are any.
    period_end: Option<Duration>,
    uncharged: Duration,
    penalty_end: Option<Duration>,
}

impl Meter {
    fn new(budget: Budget) -> Self {
        Self {
            budget,
            charged_microseconds: 0,
            period_end: None,
            uncharged: Duration::ZERO,
            penalty_end: None,
        }
    }

    /// Returns whether the thread may be real-time from now.
    fn charge(&mut self, now: Duration, used: Duration) -> bool {
        if self.period_end.take_if(|end| *end <= now).is_some() {
            self.release();
        }
        self.uncharged += used;
        if self.uncharged >= MIN_CHARGE {
            let amount = std::mem::take(&mut self.uncharged).as_micros();
            let amount = amount.try_into().unwrap_or(PERIOD_MICROSECONDS);
            self.budget.reserve(amount);
            self.charged_microseconds += amount;
            self.period_end.get_or_insert(now + PERIOD);
        }
        self.penalty_end.take_if(|end| *end <= now);
        if !self.budget.has_room() {
            self.penalty_end.get_or_insert(now + PENALTY);
        }
        self.penalty_end.is_none()
    }

    fn due_at(&self) -> Option<Duration> {
        self.period_end.into_iter().chain(self.penalty_end).min()
    }

    fn release(&mut self) {
        self.budget
            .release(std::mem::take(&mut self.charged_microseconds));
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STEP: Duration = Duration::from_micros(250);
    const STEPS: u32 = 20_000;
    /// A fifth of two cores.
    const NODE_MICROSECONDS: usize = 40_000;

    #[test]
    fn floods_stay_within_the_budget_and_leave_another_tenant_real_time() {
        for floods in [1, 2, 10, 100] {
            let node = Budget::new(NODE_MICROSECONDS);
            let meter = |tenant| Meter::new(node.for_fault(tenant, MAX_FAULT_MICROSECONDS));
            let mut flooded: Vec<_> = (0..floods).map(|_| meter("loud")).collect();
            let mut quiet = meter("quiet");
            let mut random = fastrand::Rng::with_seed(1);
            let mut real_time = Duration::ZERO;
            for now in (0..STEPS).map(|step| STEP * step) {
                for _core in 0..2 {
                    let meter = &mut flooded[random.usize(..floods)];
                    if meter.charge(now, Duration::ZERO) {
                        real_time += STEP;
                        meter.charge(now, STEP);
                    }
                }
                assert!(quiet.charge(now, STEP / 100), "{floods} floods, at {now:?}");
            }
            let cores = real_time.div_duration_f64(STEP * STEPS);
            assert!(
                (0.03..=0.4).contains(&cores),
                "{floods} floods took {cores}"
            );
        }
    }

    #[test]
    fn an_idle_relay_wakes_to_give_its_charge_back_and_to_end_its_penalty() {
        let node = Budget::new(1000);
        let mut meter = Meter::new(node.clone());
        assert!(!meter.charge(Duration::ZERO, Duration::from_millis(1)));
        assert!(!node.has_room());
        assert_eq!(meter.due_at(), Some(PERIOD));
        assert!(!meter.charge(PERIOD, Duration::from_micros(10)));
        assert!(node.has_room());
        assert_eq!(meter.due_at(), Some(PENALTY));
        assert!(meter.charge(PENALTY, Duration::ZERO));
        assert_eq!(meter.due_at(), None);
    }

    #[test]
    fn with_no_budget_a_relay_is_never_real_time() {
        let mut priority =
            Priority::new(RealTimeShare::new(0, Scheduler::default()).for_fault("a"));
        priority.update(PENALTY).unwrap();
        assert_eq!((priority.level(), priority.due_at()), (Level::Off, None));
    }
}
