//! Stops and resumes threads, as the rules and the holds require.

use std::time::Duration;

use faultline_ledger::BootTime;

use super::table::{State, Thread, Tracees};
use crate::clock;
use crate::kernel::ptrace::Tid;
use crate::kernel::threads::Blocked;
use crate::worker::tracer::doorbell::{Doorbell, Health, Interception};
use crate::worker::tracer::{arch, waits};

/// A thread in a throttled cgroup cannot stop until it may run again.
const PARK_TIMEOUT: Duration = Duration::from_millis(500);
/// After this time, a thread that sleeps in the kernel is no longer waited for.
const SLEEPER_TIMEOUT: Duration = Duration::from_millis(20);
const DOORBELL_RETRY: Duration = Duration::from_millis(500);
const NO_DOORBELL: &str = "tracing slows every system call of some threads, since they block or \
    handle the signals that would stop them only at the named calls";
const MISSED: &str = "a thread's first calls escaped the fault, since it blocked signals around them; \
    tracing now slows every system call of that thread";

impl Tracees {
    /// Brings every thread in line with the rules, after these have changed.
    pub fn follow_rules(&mut self) {
        self.is_frozen = self.rules.has_freeze();
        let interception = Interception::of(&self.rules);
        if interception != self.interception {
            self.interception = interception;
            for thread in self.threads.values_mut() {
                thread.doorbell = None;
                thread.next_doorbell_attempt = BootTime::default();
            }
        }
        self.steer_all();
    }

    /// Takes the doorbell from each thread that it does not suit.
    pub fn check_doorbells(&mut self) {
        for tid in self.threads_of(&self.processes()) {
            let Some(thread) = self.threads.get_mut(&tid) else {
                continue;
            };
            match thread.doorbell.as_mut().map(|doorbell| doorbell.check(tid)) {
                None | Some(Health::Sound) => continue,
                Some(Health::Unsuited) => thread.doorbell = None,
                Some(Health::Missed) => self.give_up_doorbell(tid),
            }
            self.steer(tid);
        }
    }

    /// Makes a thread that has missed a ring stop at every call from now on, since it would miss more.
    pub(super) fn give_up_doorbell(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.doorbell = None;
            thread.next_doorbell_attempt = BootTime(u64::MAX);
            self.rules
                .live_io()
                .for_each(|rule| rule.add_caveat(MISSED));
        }
    }

    pub(super) fn steer_all(&mut self) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.steer(tid);
        }
    }

    pub(super) fn steer(&mut self, tid: Tid) {
        let must_park = self.must_park(tid);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        match thread.state {
            State::Running => {
                let misses_calls =
                    needs_call_stops(&self.interception, thread) && !thread.stops_at_calls;
                if must_park || misses_calls {
                    if !arch::KEEPS_ARGUMENTS {
                        thread.before_interrupt = Blocked::of(tid).or(thread.before_interrupt);
                    }
                    _ = tid.interrupt();
                }
            }
            State::Delayed(_) => self.delay_or_proceed(tid),
            State::Parked { .. } if self.is_leaving => {
                waits::reread_deadline(tid);
                _ = tid.detach(0);
                self.forget(tid);
            }
            State::Parked { .. } if must_park => {}
            State::Parked {
                is_by_job_control: true,
            } => {
                thread.state = State::Running;
                _ = tid.listen();
            }
            State::Parked {
                is_by_job_control: false,
            } => {
                waits::reread_deadline(tid);
                self.resume(tid, 0);
            }
        }
    }

    /// Keeps a thread that is in a file operation stopped for as long as the rules delay it. A
    /// thread that must park cannot wait.
    pub(super) fn delay_or_proceed(&mut self, tid: Tid) {
        let must_park = self.must_park(tid);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        if let Some(operation) = &mut thread.operation {
            let end = operation.delay_end(&self.rules);
            if let Some(end) = end.filter(|end| !must_park && clock::now() < *end) {
                thread.state = State::Delayed(end);
                self.delays.insert((end, tid));
                return;
            }
            if thread.entered.is_some() {
                operation.enter(&mut self.rules);
            } else {
                // The doorbell rang after the call, so nothing is left to do.
                thread.operation = None;
            }
        }
        self.resume(tid, 0);
    }

    /// Lets a stopped thread go on. One that must park stops again before it runs its own code.
    pub(super) fn resume(&mut self, tid: Tid, signal: i32) {
        if self.must_park(tid) {
            _ = tid.interrupt();
        } else {
            self.try_doorbell(tid);
        }
        self.run(tid, signal);
    }

    /// Lets a stopped thread go on, whatever holds it.
    pub(super) fn run(&mut self, tid: Tid, signal: i32) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        thread.state = State::Running;
        thread.stops_at_calls = needs_call_stops(&self.interception, thread);
        thread.entered = thread.entered.filter(|_| thread.stops_at_calls);
        _ = tid.resume(signal, thread.stops_at_calls);
    }

    /// A thread that is inside a call keeps its stops, or that call would be hit twice.
    fn try_doorbell(&mut self, tid: Tid) {
        let Interception::Doorbell { filter } = &self.interception else {
            return;
        };
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        if thread.doorbell.is_some()
            || thread.entered.is_some()
            || clock::now() < thread.next_doorbell_attempt
        {
            return;
        }
        thread.next_doorbell_attempt = clock::after(DOORBELL_RETRY);
        thread.doorbell = Doorbell::install(tid, filter);
        if let Some(doorbell) = &thread.doorbell {
            thread.doorbell_signal = Some(doorbell.signal);
            thread.failed_doorbell_attempts = 0;
            return;
        }
        // Many threads block their signals for a moment.
        thread.failed_doorbell_attempts += 1;
        if thread.failed_doorbell_attempts > 2 {
            self.rules
                .live_io()
                .for_each(|rule| rule.add_caveat(NO_DOORBELL));
        }
    }

    /// Stops the threads of these processes until `release`. Returns whether none of them can run.
    pub fn hold(&mut self, processes: &[Tid]) -> bool {
        self.set_held(processes, true);
        self.await_parking(processes)
    }

    pub fn release(&mut self, processes: &[Tid]) {
        self.set_held(processes, false);
    }

    fn set_held(&mut self, processes: &[Tid], is_held: bool) {
        for process in processes {
            self.processes
                .entry(*process)
                .and_modify(|process| process.is_held = is_held);
        }
        for tid in self.threads_of(processes) {
            self.steer(tid);
        }
    }

    /// A thread that sleeps in the kernel, on a disk or in `vfork`, may take long to stop. It has
    /// been interrupted, so it will run none of its own code before that.
    pub fn await_parking(&mut self, processes: &[Tid]) -> bool {
        let start = clock::now();
        loop {
            let waited = clock::now().since(start);
            let is_still = |tid: &Tid| {
                self.threads.get(tid).is_some_and(|thread| {
                    let is_asleep = || thread.borrowed.is_none() && Blocked::of(*tid).is_some();
                    thread.is_parked() || waited > SLEEPER_TIMEOUT && is_asleep()
                })
            };
            let are_still = self.threads_of(processes).iter().all(is_still);
            if are_still || waited > PARK_TIMEOUT {
                return are_still;
            }
            self.pump(SLEEPER_TIMEOUT / 4, &[]);
        }
    }

    /// Lets some parked threads of held processes run for about `time`. `hold` stops them again.
    pub fn run_briefly(&mut self, threads: &[Tid], time: Duration) {
        for &tid in threads {
            if self.threads.get(&tid).is_some_and(Thread::is_parked) {
                self.run(tid, 0);
            }
        }
        std::thread::sleep(time);
    }
}

fn needs_call_stops(interception: &Interception, thread: &Thread) -> bool {
    thread.operation.is_some() || *interception != Interception::None && thread.doorbell.is_none()
}
