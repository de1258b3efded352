//! Keeps a thread's wait as it would have been with no tracer and no skew.

use nix::errno::Errno;
use nix::libc;

use super::arch::Registers;
use crate::kernel::ptrace::{Call, Tid};
use crate::kernel::threads::Blocked;

/// Whether a call can give `EINTR` with no signal handler having run, and can then be repeated. An
/// interrupt by the tracer does that, and so does an ignored signal, which a traced thread receives.
pub fn is_repeatable(number: i64) -> bool {
    const IO_PGETEVENTS: i64 = if cfg!(target_arch = "x86_64") {
        333
    } else {
        292
    };
    #[cfg(target_arch = "x86_64")]
    if [libc::SYS_epoll_wait, libc::SYS_sendfile].contains(&number) {
        return true;
    }
    [
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_connect,
        libc::SYS_epoll_pwait,
        libc::SYS_epoll_pwait2,
        libc::SYS_io_getevents,
        IO_PGETEVENTS,
        libc::SYS_io_uring_enter,
        libc::SYS_read,
        libc::SYS_readv,
        libc::SYS_recvfrom,
        libc::SYS_recvmmsg,
        libc::SYS_recvmsg,
        libc::SYS_rt_sigtimedwait,
        libc::SYS_semop,
        libc::SYS_semtimedop,
        libc::SYS_sendmmsg,
        libc::SYS_sendmsg,
        libc::SYS_sendto,
        libc::SYS_splice,
        libc::SYS_write,
        libc::SYS_writev,
    ]
    .contains(&number)
}

pub const INTERRUPTED: i64 = -(Errno::EINTR as i64);

/// Makes a stopped thread repeat a call that has just failed with `EINTR`. `before` is where it was
/// when the tracer interrupted it, for an architecture on which the registers do not tell.
pub fn repeat_if_interrupted(tid: Tid, before: Option<Blocked>) {
    let Ok(Some(mut registers)) = Registers::of(tid) else {
        return;
    };
    let is_same = |before: &Blocked| {
        (before.instruction, before.stack) == (registers.instruction(), registers.stack())
    };
    let call = registers
        .finished_call()
        .or_else(|| before.filter(is_same)?.call);
    if let Some(call) =
        call.filter(|call| registers.result() == INTERRUPTED && is_repeatable(call.number))
    {
        registers.repeat_call(&call);
        _ = registers.write(tid);
    }
}

/// Makes a stopped thread that waits until a time read that time from its memory again. The kernel
/// would otherwise keep a copy, and the wait could be neither recognised nor corrected.
pub fn reread_deadline(tid: Tid) {
    if let Ok(Some(mut registers)) = Registers::of(tid)
        && let Some(call) = registers
            .waiting_call(tid)
            .filter(|call| deadline_of(call).is_some())
    {
        registers.reread_deadline(&call);
        _ = registers.write(tid);
    }
}

/// Returns the clock and the address of the time until which a call waits.
fn deadline_of(call: &Call) -> Option<(u64, u64)> {
    const COMMAND: u64 = 0x7f;
    let [first, second, third, fourth, ..] = call.arguments;
    let has = |flag: i32| second & u64::from(flag.cast_unsigned()) != 0;
    match call.number {
        libc::SYS_futex if second & COMMAND == libc::FUTEX_WAIT_BITSET as u64 && fourth != 0 => {
            let clock = if has(libc::FUTEX_CLOCK_REALTIME) {
                libc::CLOCK_REALTIME
            } else {
                libc::CLOCK_MONOTONIC
            };
            Some((clock.cast_unsigned().into(), fourth))
        }
        libc::SYS_clock_nanosleep if has(libc::TIMER_ABSTIME) => Some((first, third)),
        _ => None,
    }
}

/// A wait until a time, which the kernel judges by the true clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimedWait {
    pub clock: usize,
    address: u64,
    pub deadline: i128,
}

const NANOS_PER_SECOND: i128 = 1_000_000_000;

impl TimedWait {
    /// The thread must be stopped.
    pub fn of(tid: Tid) -> Option<Self> {
        let (clock, address) = deadline_of(&Registers::of(tid).ok()??.waiting_call(tid)?)?;
        let [seconds, nanos] = tid.read_words(address, 2).try_into().ok()?;
        Some(Self {
            clock: clock.try_into().ok()?,
            address,
            deadline: i128::from(seconds) * NANOS_PER_SECOND + i128::from(nanos),
        })
    }

    pub fn move_to(&self, tid: Tid, deadline: i128) {
        let parts = [deadline / NANOS_PER_SECOND, deadline % NANOS_PER_SECOND];
        let parts = parts.map(|part| i64::try_from(part).unwrap_or(i64::MAX).to_ne_bytes());
        _ = tid.write(self.address, parts.as_flattened());
    }
}
