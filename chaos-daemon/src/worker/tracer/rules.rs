//! The faults that one tracer serves, in the order in which they apply.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use faultline_ledger::BootTime;
use faultline_proto::TimeSkew;
use faultline_proto::definition::Effect;
use nix::libc::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
use nix::time::{ClockId, clock_gettime};

use super::io::rule::IoRule;
use crate::kernel::container_root::ContainerRoot;
use crate::worker::control::{RuleReport, RuleRequest};

/// Each process may give a caveat of its own.
const MAX_CAVEATS: usize = 8;

/// Nanoseconds to add to each clock, by the clock's number.
pub type Offsets = [i64; 10];

pub enum Action {
    Freeze,
    Skew(Offsets),
    Io(Box<IoRule>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The container is being checked and prepared. The rule has no effect yet.
    Starting,
    Live,
    /// The rule has expired or failed, and is kept for its report.
    Over,
}

pub struct Rule {
    pub id: u64,
    effect: Option<Effect>,
    /// It is `None` if the effect could not be understood.
    pub action: Option<Action>,
    pub until: BootTime,
    pub phase: Phase,
    pub hits: u64,
    caveats: BTreeSet<String>,
    error: String,
}

impl Rule {
    pub fn io(&self) -> Option<&IoRule> {
        match &self.action {
            Some(Action::Io(rule)) => Some(rule),
            _ => None,
        }
    }

    pub fn is_skew(&self) -> bool {
        matches!(self.action, Some(Action::Skew(_)))
    }

    pub fn add_caveat(&mut self, caveat: &str) {
        if self.caveats.len() < MAX_CAVEATS && !self.caveats.contains(caveat) {
            self.caveats.insert(caveat.into());
        }
    }

    /// Refuses the container if the rule is starting. Later, the rule goes on without the process.
    pub fn object(&mut self, reason: &str) {
        if self.phase == Phase::Starting {
            self.fail(reason.into());
        } else {
            self.add_caveat(&format!("a process escapes the fault: {reason}"));
        }
    }

    fn fail(&mut self, error: String) {
        self.phase = Phase::Over;
        self.error = error;
    }

    fn report(&self) -> RuleReport {
        RuleReport {
            id: self.id,
            error: self.error.clone(),
            caveats: self.caveats.iter().cloned().collect(),
            hits: self.hits,
        }
    }
}

#[derive(Default)]
pub struct Rules(Vec<Rule>);

impl Rules {
    /// Takes over a request's rules. Returns the last reports of those that it leaves out.
    pub fn update(
        &mut self,
        requests: &[RuleRequest],
        root: &ContainerRoot,
        now: BootTime,
    ) -> Vec<RuleReport> {
        let is_withdrawn = |rule: &mut Rule| requests.iter().all(|request| request.id != rule.id);
        let withdrawn = self
            .0
            .extract_if(.., is_withdrawn)
            .map(|rule| rule.report())
            .collect();
        for request in requests {
            let known = self.0.iter().position(|rule| rule.id == request.id);
            let index = known.unwrap_or_else(|| {
                self.0.push(Rule {
                    id: request.id,
                    effect: None,
                    action: None,
                    until: now,
                    phase: Phase::Over,
                    hits: 0,
                    caveats: BTreeSet::new(),
                    error: String::new(),
                });
                self.0.len() - 1
            });
            let rule = &mut self.0[index];
            rule.until = request.until();
            if rule.phase == Phase::Over && rule.error.is_empty() && now < rule.until {
                rule.phase = Phase::Starting;
            }
            if rule.effect.as_ref() != request.effect() {
                rule.effect = request.effect().cloned();
                match action(request.effect(), root) {
                    Ok(action) => rule.action = Some(action),
                    Err(error) => rule.fail(format!("{error:#}")),
                }
            }
        }
        withdrawn
    }

    /// Returns whether any rule has just ended.
    pub fn expire(&mut self, now: BootTime) -> bool {
        let due = self.wanted_mut().filter(|rule| rule.until <= now);
        due.map(|rule| rule.phase = Phase::Over).count() > 0
    }

    /// Puts the starting rules in force, of the kinds that `is_ready` accepts.
    pub fn start(&mut self, is_ready: impl Fn(&Rule) -> bool) {
        for rule in self.wanted_mut().filter(|rule| is_ready(rule)) {
            rule.phase = Phase::Live;
        }
    }

    /// The rules that are starting or live.
    pub fn wanted(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(|rule| rule.phase != Phase::Over)
    }

    pub fn wanted_mut(&mut self) -> impl Iterator<Item = &mut Rule> {
        self.0.iter_mut().filter(|rule| rule.phase != Phase::Over)
    }

    pub fn starting(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(|rule| rule.phase == Phase::Starting)
    }

    pub fn live(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(|rule| rule.phase == Phase::Live)
    }

    pub fn live_mut(&mut self) -> impl Iterator<Item = &mut Rule> {
        self.0.iter_mut().filter(|rule| rule.phase == Phase::Live)
    }

    pub fn live_io(&mut self) -> impl Iterator<Item = &mut Rule> {
        self.live_mut().filter(|rule| rule.io().is_some())
    }

    pub fn next_deadline(&self) -> Option<BootTime> {
        self.wanted().map(|rule| rule.until).min()
    }

    pub fn has_freeze(&self) -> bool {
        self.live()
            .any(|rule| matches!(rule.action, Some(Action::Freeze)))
    }

    pub fn wants_stubs(&self) -> bool {
        self.wanted().any(Rule::is_skew)
    }

    /// Returns the sum of the live skews, and when the last of them ends.
    pub fn skew(&self) -> (Offsets, BootTime) {
        let mut sum = Offsets::default();
        let mut last_end = BootTime::default();
        for rule in self.live() {
            if let Some(Action::Skew(offsets)) = &rule.action {
                sum = std::array::from_fn(|clock| sum[clock].saturating_add(offsets[clock]));
                last_end = last_end.max(rule.until);
            }
        }
        (sum, last_end)
    }

    pub fn reports(&self) -> impl Iterator<Item = RuleReport> {
        self.0.iter().map(Rule::report)
    }
}

fn action(effect: Option<&Effect>, root: &ContainerRoot) -> anyhow::Result<Action> {
    Ok(match effect {
        Some(Effect::Freeze(_)) => Action::Freeze,
        Some(Effect::Time(skew)) => Action::Skew(offsets(skew)?),
        Some(Effect::Io(fault)) => Action::Io(IoRule::new(fault, root)?.into()),
        _ => bail!("a tracer cannot do this"),
    })
}

fn offsets(skew: &TimeSkew) -> anyhow::Result<Offsets> {
    let mut offsets = Offsets::default();
    for &clock in &skew.clocks {
        *offsets
            .get_mut(clock as usize)
            .context("the controller sent an unknown clock")? = skew.offset;
        let id = clock.cast_signed();
        // A clock of processor time starts at zero in every process, and stays there under the stub.
        if ![CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID].contains(&id)
            && let Ok(now) = clock_gettime(ClockId::from_raw(id))
        {
            ensure!(
                now.tv_sec()
                    .saturating_mul(1_000_000_000)
                    .saturating_add(skew.offset)
                    > 0,
                "timeOffset would take a clock below zero, which crashes programs: a monotonic \
                 clock cannot go back by more than the node's uptime, nor the date before 1970"
            );
        }
    }
    Ok(offsets)
}
