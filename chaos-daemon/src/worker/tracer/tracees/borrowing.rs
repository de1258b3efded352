//! Makes a parked thread run one system call for the tracer, and then go on as if it had not.

use std::time::Duration;

use nix::libc;

use super::table::{BorrowedCall, State, Tracees};
use crate::clock;
use crate::kernel::ptrace::{Call, Event, SyscallStop, Tid};
use crate::worker::tracer::arch::Registers;

const TIMEOUT: Duration = Duration::from_millis(500);

pub enum Borrowing {
    Returned(i64),
    /// A signal came first, and the thread is parked again without having made the call.
    Signalled,
    /// The thread has gone, or has not got to run in time and may still use the call's code.
    Unfinished,
}

impl Tracees {
    /// Returns a parked thread that can make a call, with its registers. One that waits is
    /// preferred, since it is certainly at a harmless place.
    pub fn borrowable(&self, process: Tid) -> Option<(Tid, Registers)> {
        let parked = self.parked_threads_of(&[process]).into_iter();
        let mut usable = parked
            .filter_map(|tid| Some((tid, Registers::of(tid).ok()??)))
            // The kernel's io_uring workers are threads with no code of their own.
            .filter(|(tid, registers)| {
                registers.instruction() != 0 && !is_in_restartable_sequence(*tid, registers)
            });
        let first = usable.next()?;
        let is_waiting =
            |(tid, registers): &(Tid, Registers)| registers.waiting_call(*tid).is_some();
        [first]
            .into_iter()
            .chain(usable)
            .find(is_waiting)
            .or(Some(first))
    }

    /// `address` must hold the thread's `borrowed_call_code`. The thread gets its registers back
    /// whatever the outcome.
    pub fn borrow_call(
        &mut self,
        tid: Tid,
        saved: &Registers,
        address: u64,
        call: &Call,
    ) -> Borrowing {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return Borrowing::Unfinished;
        };
        if saved.for_call(address, call).write(tid).is_err() {
            return Borrowing::Unfinished;
        }
        thread.borrowed = Some(BorrowedCall {
            saved: *saved,
            result: None,
        });
        thread.state = State::Running;
        _ = tid.resume(0, true);
        let end = clock::after(TIMEOUT);
        while let Some(thread) = self.threads.get(&tid).filter(|_| clock::now() < end) {
            if thread.is_parked() {
                return thread
                    .borrowed_result
                    .map_or(Borrowing::Signalled, Borrowing::Returned);
            }
            self.pump(TIMEOUT / 10, &[]);
        }
        Borrowing::Unfinished
    }

    /// Returns whether the event belonged to a borrowed call, and needs no other answer.
    pub(super) fn continue_borrowed_call(&mut self, tid: Tid, event: Event) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else {
            return false;
        };
        let Some(borrowed) = &mut thread.borrowed else {
            return false;
        };
        match (event, borrowed.result) {
            (Event::Syscall, _) | (Event::Stopped { .. }, None) => {
                if let Ok(SyscallStop::Exit { result }) = tid.syscall_stop() {
                    borrowed.result = Some(result);
                    // The registers are put back at the same kind of stop as they were taken at,
                    // from which the kernel restarts the thread's own call.
                    _ = tid.interrupt();
                }
                _ = tid.resume(0, true);
                true
            }
            (Event::Stopped { .. } | Event::Signal(_), result) => {
                _ = borrowed.saved.write(tid);
                thread.borrowed = None;
                thread.borrowed_result = result;
                // A program that emulates its own system calls gets this signal for the borrowed one.
                let is_caused = event == Event::Signal(libc::SIGSYS)
                    && tid.signal_code().is_ok_and(|code| code > 0);
                if is_caused {
                    self.resume(tid, 0);
                }
                is_caused
            }
            _ => false,
        }
    }
}

/// The kernel aborts such a sequence only if it finds the thread inside. It would find it in the
/// borrowed call instead, and the sequence would then go on with stale data.
fn is_in_restartable_sequence(tid: Tid, registers: &Registers) -> bool {
    let area = tid.rseq_address().unwrap_or(0);
    let [_, sequence] = tid.read_words(area, 2)[..] else {
        return false;
    };
    let [_, start, length] = tid.read_words(sequence, 3)[..] else {
        return false;
    };
    registers.instruction().wrapping_sub(start) < length
}
