//! The cheaper way to intercept a few kinds of system call. The kernel signals a thread after each
//! of them, and the tracer swallows that signal. Other calls do not stop the thread at all.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::Read;
use std::sync::LazyLock;

use nix::libc::{SIGURG, SIGWINCH};

use super::arch;
use super::io::calls::{self, Methods};
use super::io::rule::IoRule;
use super::rules::{Rule, Rules};
use crate::kernel::container_root::link_to;
use crate::kernel::ptrace::Tid;
use crate::kernel::sys;
use crate::kernel::threads::{Signals, Status};

/// `POLL_IN`, which tells the doorbell from any other sender of its signal.
pub const SIGNAL_CODE: i32 = 1;

static TRACEPOINT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let tracefs = sys::mount_tracefs().ok()?;
    let id = fs::read_to_string(link_to(&tracefs).join("events/raw_syscalls/sys_exit/id"));
    id.ok()?.trim().parse().ok()
});

/// How the live IO rules need threads to stop.
#[derive(Debug, PartialEq, Eq)]
pub enum Interception {
    None,
    /// The filter chooses the calls that ring. A thread with no doorbell stops at every call.
    Doorbell {
        filter: CString,
    },
    EveryCall,
}

impl Interception {
    pub fn of(rules: &Rules) -> Self {
        let io_rules = || rules.live().filter_map(Rule::io);
        let methods = io_rules().fold(Methods::default(), |all, rule| all.and(rule.methods));
        if methods == Methods::default() {
            return Self::None;
        }
        if !arch::KEEPS_ARGUMENTS || !io_rules().all(IoRule::suits_doorbell) || TRACEPOINT.is_none()
        {
            return Self::EveryCall;
        }
        let terms = calls::numbers(methods)
            .iter()
            .map(|number| format!("id == {number}"))
            .collect::<Vec<_>>();
        CString::new(terms.join(" || ")).map_or(Self::EveryCall, |filter| Self::Doorbell { filter })
    }
}

pub struct Doorbell {
    pub signal: i32,
    /// Reading it gives the number of calls that have rung.
    event: File,
    is_go: bool,
    /// How many rings the tracer has heard.
    pub heard: u64,
    rung_at_last_check: u64,
}

pub enum Health {
    Sound,
    /// The thread now blocks or catches the signal.
    Unsuited,
    /// The thread has made a call while it blocked the signal for a moment.
    Missed,
}

impl Doorbell {
    pub fn install(tid: Tid, filter: &CString) -> Option<Self> {
        let is_go = is_go(tid);
        let signal = signal_for(tid, is_go)?;
        let event = sys::signal_at_tracepoint(tid.0, (*TRACEPOINT)?, filter, signal).ok()?;
        Some(Self {
            signal,
            event: event.into(),
            is_go,
            heard: 0,
            rung_at_last_check: 0,
        })
    }

    pub fn check(&mut self, tid: Tid) -> Health {
        let mut count = [0; 8];
        _ = self.event.read_exact(&mut count);
        // The latest ring may still be on its way, so only those before the last check count.
        let due = std::mem::replace(&mut self.rung_at_last_check, u64::from_ne_bytes(count));
        if self.heard < due {
            Health::Missed
        } else if signal_for(tid, self.is_go) == Some(self.signal) {
            Health::Sound
        } else {
            Health::Unsuited
        }
    }
}

/// Go's linker puts a note with the build ID in a program's first page.
fn is_go(tid: Tid) -> bool {
    const NOTE: &[u8] = b"\x04\0\0\0Go\0\0";
    let mut page = [0; 4096];
    _ = File::open(format!("/proc/{tid}/exe")).and_then(|mut program| program.read(&mut page));
    page.windows(NOTE.len()).any(|bytes| bytes == NOTE)
}

fn signal_for(tid: Tid, is_go: bool) -> Option<i32> {
    Status::of(tid).and_then(|status| choose_signal(status.blocked, status.caught, is_go))
}

/// The signal reaches the program if the tracer dies, so it must be one that the program ignores.
/// Both of these are ignored by default.
///
/// Go's runtime catches every signal, and drops those that the program has not asked for. It gets
/// SIGWINCH, since the kernel could merge a SIGURG with the one that preempts a goroutine.
fn choose_signal(blocked: Signals, caught: Signals, is_go: bool) -> Option<i32> {
    let is_ignored = |signal: i32| {
        if is_go {
            signal == SIGWINCH
        } else {
            !caught.contains(signal)
        }
    };
    [SIGURG, SIGWINCH]
        .into_iter()
        .find(|signal| is_ignored(*signal) && !blocked.contains(*signal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signal_is_one_that_the_program_gives_no_meaning() {
        let set = |signals: &[i32]| Signals(signals.iter().map(|signal| 1 << (signal - 1)).sum());
        for (program, blocked, caught, expected) in [
            ("Redis", &[][..], &[][..], Some(SIGURG)),
            ("nginx", &[], &[SIGWINCH], Some(SIGURG)),
            ("PostgreSQL", &[SIGURG], &[], Some(SIGWINCH)),
            ("Go", &[], &[SIGURG, SIGWINCH], Some(SIGWINCH)),
            ("a thread of nginx's pool", &[SIGURG], &[SIGWINCH], None),
            (
                "a C program that handles both",
                &[],
                &[SIGURG, SIGWINCH],
                None,
            ),
            ("tini", &[SIGURG, SIGWINCH], &[], None),
        ] {
            assert_eq!(
                choose_signal(set(blocked), set(caught), program == "Go"),
                expected,
                "{program}"
            );
        }
    }
}
