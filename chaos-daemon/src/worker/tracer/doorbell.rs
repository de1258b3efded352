//! The cheaper way to intercept a few kinds of system call. The kernel signals a thread after each
//! of them, and the tracer swallows that signal. Other calls do not stop the thread at all.

use std::ffi::CString;
use std::fs;
use std::os::fd::OwnedFd;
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
    _event: OwnedFd,
}

impl Doorbell {
    pub fn install(tid: Tid, filter: &CString) -> Option<Self> {
        let signal = signal_for(tid)?;
        let event = sys::signal_at_tracepoint(tid.0, (*TRACEPOINT)?, filter, signal).ok()?;
        Some(Self {
            signal,
            _event: event,
        })
    }

    /// Whether the signal is still the right one. A thread that blocks it would escape.
    pub fn suits(&self, tid: Tid) -> bool {
        signal_for(tid) == Some(self.signal)
    }
}

fn signal_for(tid: Tid) -> Option<i32> {
    Status::of(tid).and_then(|status| choose_signal(status.blocked, status.caught))
}

/// Both signals are ignored by default, so one that arrives after the tracer's death does no harm.
///
/// A Go program catches every signal. It gets SIGWINCH, since the kernel could merge a SIGURG with
/// the one that preempts a goroutine.
fn choose_signal(blocked: Signals, caught: Signals) -> Option<i32> {
    let is_free = |signal: &i32| !blocked.contains(*signal) && !caught.contains(*signal);
    let catches_both = caught.contains(SIGURG) && caught.contains(SIGWINCH);
    let last_resort = Some(SIGWINCH).filter(|_| catches_both && !blocked.contains(SIGWINCH));
    [SIGURG, SIGWINCH].into_iter().find(is_free).or(last_resort)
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
            ("tini", &[SIGURG, SIGWINCH], &[], None),
        ] {
            assert_eq!(
                choose_signal(set(blocked), set(caught)),
                expected,
                "{program}"
            );
        }
    }
}
