//! The tracer's main loop: the daemon's requests, and the work that is due from time to time.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::Context;
use faultline_ledger::BootTime;

use super::arch::Registers;
use super::io::escapes;
use super::io::rule::IoRule;
use super::operation::objection_to_skipping;
use super::rules::{Phase, Rule};
use super::time::Clocks;
use super::tracees::Tracees;
use crate::clock;
use crate::kernel::ptrace::Tid;
use crate::kernel::threads;
use crate::worker::control::{
    ControlSocket, Incoming, RuleReport, TracerRequest, WorkerReport, WorkerRequest,
};

/// How long a tracer stays after its last rule has ended, to tidy up and to report its counts.
pub const LINGER: Duration = Duration::from_secs(10);
/// How long it goes on trying to remove clock stubs, and then to detach.
const TIDY_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a request may wait for its work. The rest is done after the reply.
const REPLY_BUDGET: Duration = Duration::from_millis(1500);
const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SCAN: usize = 5;
/// How often a tracer that never sleeps looks for a request.
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// How many processes are searched for IO that escapes when a rule starts. The rest follow in turn.
const FIRST_SEARCHED: usize = 16;
const SLOWS_CONTAINER: &str = "tracing slows every system call in the container, matched or not";

struct Tracer {
    tracees: Tracees,
    clocks: Clocks,
    ticks: usize,
    next_tick: BootTime,
    /// When the tracer last had a rule, or was asked to sweep.
    last_needed: BootTime,
}

pub fn run(control: &mut ControlSocket, first: WorkerRequest) -> anyhow::Result<()> {
    let request = first.tracer.context("the daemon sent no rules")?;
    let mut tracer = Tracer {
        tracees: Tracees::new(&request.container_id, Tid(first.pid))
            .context("cannot find the container")?,
        clocks: Clocks::new().context("cannot prepare the clock pages")?,
        ticks: 0,
        next_tick: BootTime::default(),
        last_needed: clock::now(),
    };
    // Standard output is the container's pidfd.
    let container = io::stdout();
    let mut next = Some(request);
    while let Some(request) = next {
        let rules = tracer.apply(&request);
        _ = control.reply(&WorkerReport {
            rules,
            ..WorkerReport::default()
        });
        next = tracer.serve(control, container.as_fd());
    }
    tracer.apply(&TracerRequest::default());
    tracer.run_until(
        clock::plus(tracer.last_needed, 2 * TIDY_TIMEOUT),
        |tracer| tracer.tracees.is_empty(),
    );
    Ok(())
}

impl Tracer {
    /// Serves the container until the next request. Returns `None` if there will be none.
    fn serve(
        &mut self,
        control: &mut ControlSocket,
        container: BorrowedFd,
    ) -> Option<TracerRequest> {
        loop {
            let poll_at = clock::after(POLL_INTERVAL);
            while !self.turn(&[control.as_fd(), container]) && clock::now() < poll_at {}
            match control.next_within(Duration::ZERO, Some(container)) {
                Incoming::Request(request) => return request.tracer,
                Incoming::Nothing => {}
                Incoming::End => return None,
            }
        }
    }

    fn apply(&mut self, request: &TracerRequest) -> Vec<RuleReport> {
        let budget = clock::after(REPLY_BUDGET);
        let tracees = &mut self.tracees;
        let withdrawn = tracees
            .rules
            .update(&request.rules, &tracees.root, clock::now());
        tracees.follow_rules();
        self.clocks.publish(tracees);
        if request.sweeps || tracees.rules.starting().next().is_some() {
            self.start_rules(request.sweeps, budget);
        }
        self.run_until(budget, Self::has_settled);
        if self.tracees.is_frozen() {
            self.tracees.await_parking(&self.tracees.processes());
        }
        let is_slow = |report: &RuleReport| {
            let is_io = |rule: &Rule| rule.id == report.id && rule.io().is_some();
            self.tracees.stops_at_every_call() && self.tracees.rules.live().any(is_io)
        };
        let with_caveat = |mut report: RuleReport| {
            report
                .caveats
                .extend(is_slow(&report).then(|| SLOWS_CONTAINER.into()));
            report
        };
        self.tracees
            .rules
            .reports()
            .map(with_caveat)
            .chain(withdrawn)
            .collect()
    }

    /// Checks and prepares the container, and only then lets the new rules take effect.
    fn start_rules(&mut self, sweeps: bool, budget: BootTime) {
        self.last_needed = clock::now();
        let tracees = &mut self.tracees;
        let mut attached = tracees.attach();
        // The tracer that left the stubs may still be dying, and holds the threads until it has.
        while sweeps && attached.is_err() && clock::now() < budget {
            tracees.pump(TICK / 10, &[]);
            attached = tracees.attach();
        }
        if let Err(reason) = attached {
            tracees
                .rules
                .wanted_mut()
                .for_each(|rule| rule.object(&reason));
        }
        if sweeps || tracees.rules.starting().any(Rule::is_skew) {
            self.clocks.reconsider(tracees);
        }
        let mut held = Vec::new();
        if tracees.rules.starting().any(|rule| rule.io().is_some()) {
            held = tracees.processes();
            tracees.hold(&held);
            check_threads(tracees, &held);
        }
        tracees.rules.start(|rule| !rule.is_skew());
        tracees.follow_rules();
        tracees.release(&held);
        held.into_iter()
            .take(FIRST_SEARCHED)
            .for_each(|process| self.search_for_escapes(process));
        // A frozen process is patched after the thaw.
        self.run_until(
            budget,
            |Self {
                 tracees, clocks, ..
             }| {
                let is_starting = sweeps || tracees.rules.starting().next().is_some();
                !is_starting || tracees.is_frozen() || clocks.unsettled(tracees).is_empty()
            },
        );
        self.tracees.rules.start(Rule::is_skew);
        self.clocks.publish(&mut self.tracees);
    }

    fn has_settled(&self) -> bool {
        if self.tracees.rules.wanted().next().is_some() {
            !self.clocks.has_work(&self.tracees)
        } else {
            self.tracees.is_empty()
        }
    }

    fn run_until(&mut self, end: BootTime, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) && clock::now() < end {
            self.turn(&[]);
        }
    }

    /// Does a little of whatever is due. Returns whether one of `others` was found readable.
    fn turn(&mut self, others: &[BorrowedFd]) -> bool {
        let now = clock::now();
        if now >= self.next_tick {
            self.next_tick = clock::plus(now, TICK);
            self.tick();
        }
        let had_work = self.clocks.has_work(&self.tracees);
        self.clocks.publish(&mut self.tracees);
        self.clocks.step(&mut self.tracees);
        let has_left = self.leave_if_done(now);
        let wait = if had_work || has_left {
            Duration::ZERO
        } else {
            self.next_tick.since(now)
        };
        self.tracees.pump(wait, others)
    }

    fn leave_if_done(&mut self, now: BootTime) -> bool {
        if self.tracees.rules.wanted().next().is_some() {
            self.last_needed = now;
            return false;
        }
        let is_tidy = || {
            now.since(self.last_needed) > TIDY_TIMEOUT
                || self.clocks.unsettled(&self.tracees).is_empty()
        };
        let leaves = !self.tracees.is_leaving() && is_tidy();
        if leaves {
            self.tracees.leave();
        }
        leaves
    }

    fn tick(&mut self) {
        self.ticks += 1;
        if self.tracees.is_leaving() {
            self.tracees.forget_exited_leaders();
        } else if self.ticks.is_multiple_of(TICKS_PER_SCAN) {
            self.tracees.scan();
            self.tracees.check_doorbells();
            let processes = self.tracees.processes();
            if let Some(index) = (self.ticks / TICKS_PER_SCAN).checked_rem(processes.len()) {
                self.search_for_escapes(processes[index]);
            }
        }
        self.clocks.schedule(&mut self.tracees);
    }

    fn search_for_escapes(&mut self, process: Tid) {
        let Tracees { rules, root, .. } = &mut self.tracees;
        let mut affected: Vec<_> = rules.live_io().collect();
        let thread = threads::live_thread(process).filter(|_| !affected.is_empty());
        for mapping in thread.map(threads::mappings).unwrap_or_default() {
            for rule in &mut affected {
                if let Some(caveat) = rule
                    .io()
                    .and_then(|rule| escapes::caveat(&mapping, rule, root))
                {
                    rule.add_caveat(caveat);
                }
            }
        }
    }
}

/// Refuses each starting IO rule that could not work, or would do harm, in a thread of these held
/// processes.
fn check_threads(tracees: &mut Tracees, processes: &[Tid]) {
    let skips_calls = |rule: &Rule| rule.io().is_some_and(IoRule::skips_calls);
    let checks_seccomp = tracees.rules.starting().any(skips_calls);
    for tid in tracees.parked_threads_of(processes) {
        let starting = (tracees.rules.wanted_mut())
            .filter(|rule| rule.phase == Phase::Starting && rule.io().is_some());
        match Registers::of(tid) {
            Ok(None) => starting.for_each(|rule| rule.object(threads::NOT_64_BIT)),
            Ok(Some(registers)) if checks_seccomp => {
                if let Some(reason) = objection_to_skipping(tid, &registers, [0; 6]) {
                    starting
                        .filter(|rule| skips_calls(rule))
                        .for_each(|rule| rule.object(&reason));
                }
            }
            _ => {}
        }
    }
}
