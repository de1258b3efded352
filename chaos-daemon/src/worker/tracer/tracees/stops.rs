//! Answers each event of a thread.

use nix::libc;

use super::table::{Change, State, Tracees};
use crate::kernel::ptrace::{Event, RESTART_UNLESS_HANDLED, SyscallStop, Tid};
use crate::kernel::threads::{self, Status};
use crate::worker::tracer::arch::{AUDIT_ARCHITECTURE, Registers};
use crate::worker::tracer::io::calls;
use crate::worker::tracer::operation::Operation;
use crate::worker::tracer::{doorbell, waits};

impl Tracees {
    pub(super) fn handle(&mut self, tid: Tid, event: Event) {
        if event == Event::Exited {
            return self.forget(tid);
        }
        let Some(process) = self.adopt(tid) else {
            // With no entry nothing would resume the thread, so it goes back to running untraced.
            _ = tid.detach(if let Event::Signal(signal) = event {
                signal
            } else {
                0
            });
            return;
        };
        if self.continue_borrowed_call(tid, event) {
            return;
        }
        match event {
            Event::Syscall => self.at_syscall(tid),
            Event::Signal(signal) => self.at_signal(tid, signal),
            Event::Stopped { is_by_job_control } => self.at_stop(tid, is_by_job_control),
            Event::Spawned => {
                let child = tid.other_thread().ok().and_then(|child| self.adopt(child));
                let child = child.filter(|child| *child != process);
                self.changes.extend(child.map(|child| Change::Forked {
                    parent: process,
                    child,
                }));
                self.resume(tid, 0);
            }
            Event::Executed | Event::Exited => {
                self.restart_process(tid);
                self.resume(tid, 0);
            }
        }
    }

    fn at_syscall(&mut self, tid: Tid) {
        // This fails only for a thread that has been killed.
        let Ok(stop) = tid.syscall_stop() else { return };
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        match stop {
            SyscallStop::Entry { architecture, .. } if architecture != AUDIT_ARCHITECTURE => {
                self.rules
                    .live_io()
                    .for_each(|rule| rule.object(threads::NOT_64_BIT));
                self.resume(tid, 0);
            }
            SyscallStop::Entry { call, .. } => {
                thread.entered = Some(call.number);
                thread.operation = Operation::begin(tid, &call, &mut self.rules, &self.root);
                self.delay_or_proceed(tid);
            }
            SyscallStop::Exit { result } => {
                let is_repeatable = thread.entered.take().is_some_and(waits::is_repeatable);
                let operation = thread.operation.take();
                if let Some(operation) = &operation {
                    operation.finish(thread.process, result, &mut self.rules, &self.root);
                }
                let is_failed = operation.is_some_and(|operation| operation.was_skipped());
                if result == waits::INTERRUPTED && is_repeatable && !is_failed {
                    repeat_from_exit(tid);
                }
                self.resume(tid, 0);
            }
        }
    }

    fn at_signal(&mut self, tid: Tid, signal: i32) {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        if thread.doorbell_signal == Some(signal) && tid.signal_code() == Ok(doorbell::SIGNAL_CODE)
        {
            return self.at_doorbell(tid);
        }
        if is_crashing(tid, signal) {
            _ = tid.detach(signal);
            return self.forget(tid);
        }
        waits::repeat_if_interrupted(tid, thread.before_interrupt.take());
        waits::reread_deadline(tid);
        self.resume(tid, signal);
    }

    fn at_doorbell(&mut self, tid: Tid) {
        match tid.take_event() {
            Some(Event::Signal(_)) => {}
            Some(other) => return self.handle(tid, other),
            None => return,
        }
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        let registers = Registers::of(tid).ok().flatten();
        let finished =
            registers.and_then(|registers| Some((registers.finished_call()?, registers.result())));
        if let Some(doorbell) = &mut thread.doorbell {
            doorbell.heard += 1;
            match finished {
                // The signal was blocked when the call that rang ended.
                Some((call, _)) if calls::decode(&call, |_| 0).is_none() => {
                    self.give_up_doorbell(tid)
                }
                Some((call, result)) => {
                    thread.operation = Operation::begin(tid, &call, &mut self.rules, &self.root);
                    if let Some(operation) = &thread.operation {
                        operation.finish(thread.process, result, &mut self.rules, &self.root);
                    }
                }
                None => {}
            }
        }
        if finished.is_some_and(|(_, result)| result == waits::INTERRUPTED) {
            waits::repeat_if_interrupted(tid, None);
        }
        self.delay_or_proceed(tid);
    }

    fn at_stop(&mut self, tid: Tid, is_by_job_control: bool) {
        let must_park = self.must_park(tid);
        let Some(thread) = self.threads.get_mut(&tid) else {
            return;
        };
        waits::repeat_if_interrupted(tid, thread.before_interrupt.take());
        // The doorbell's signal must not be left for the program, so the thread stops for it first.
        let is_due = |signal| {
            Status::of(tid).is_some_and(|status| {
                status.pending.contains(signal) && !status.blocked.contains(signal)
            })
        };
        if must_park && thread.doorbell_signal.is_some_and(is_due) {
            return self.run(tid, 0);
        }
        thread.state = State::Parked { is_by_job_control };
        self.steer(tid);
    }
}

/// The kernel acts on the new result only on its way to deliver a signal, so the interrupt must
/// come first. The program would otherwise see that result.
fn repeat_from_exit(tid: Tid) {
    if let Ok(Some(mut registers)) = tid.interrupt().and_then(|()| Registers::of(tid)) {
        registers.set_result(RESTART_UNLESS_HANDLED);
        _ = registers.write(tid);
    }
}

/// Whether the thread has faulted with no handler. The kernel does not kill a container's first
/// process for that while it is traced, so it would fault again for ever.
fn is_crashing(tid: Tid, signal: i32) -> bool {
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE].contains(&signal)
        && tid.signal_code().is_ok_and(|code| code > 0)
        && Status::of(tid).is_some_and(|status| !status.caught.contains(signal))
}
