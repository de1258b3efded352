//! What the tracer knows of each thread and process.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use faultline_ledger::BootTime;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::watchdog::Watchdog;
use crate::kernel::cgroups::Cgroups;
use crate::kernel::container_root::ContainerRoot;
use crate::kernel::ptrace::Tid;
use crate::kernel::threads::Blocked;
use crate::worker::tracer::arch::Registers;
use crate::worker::tracer::doorbell::{Doorbell, Interception};
use crate::worker::tracer::operation::Operation;
use crate::worker::tracer::rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The thread runs, or waits for something other than the tracer.
    Running,
    /// The thread is stopped in a file operation, until this time.
    Delayed(BootTime),
    /// The thread is stopped on its way back to its own code, where its registers may be changed.
    Parked { is_by_job_control: bool },
}

/// A system call that a thread makes for the tracer.
pub(super) struct BorrowedCall {
    pub saved: Registers,
    pub result: Option<i64>,
}

pub(super) struct Thread {
    pub process: Tid,
    pub state: State,
    /// Whether the thread was last resumed to stop at system calls.
    pub stops_at_calls: bool,
    /// The number of the call that the thread is in, if it will stop at that call's exit.
    pub entered: Option<i64>,
    pub operation: Option<Operation>,
    pub before_interrupt: Option<Blocked>,
    pub doorbell: Option<Doorbell>,
    /// The signal of the thread's last doorbell, which may be pending after the doorbell has gone.
    pub doorbell_signal: Option<i32>,
    pub next_doorbell_attempt: BootTime,
    pub failed_doorbell_attempts: u32,
    pub borrowed: Option<BorrowedCall>,
    /// The result of the last borrowed call, once the thread has its own registers back.
    pub borrowed_result: Option<i64>,
}

impl Thread {
    pub fn new(process: Tid, next_doorbell_attempt: BootTime) -> Self {
        Self {
            process,
            state: State::Running,
            stops_at_calls: false,
            entered: None,
            operation: None,
            before_interrupt: None,
            doorbell: None,
            doorbell_signal: None,
            next_doorbell_attempt,
            failed_doorbell_attempts: 0,
            borrowed: None,
            borrowed_result: None,
        }
    }

    pub fn is_parked(&self) -> bool {
        matches!(self.state, State::Parked { .. })
    }
}

pub(super) struct Process {
    pub parent: Tid,
    pub threads: BTreeSet<Tid>,
    /// Whether its threads must stay parked while the tracer works on it.
    pub is_held: bool,
}

/// Something that has happened to a process's address space.
pub enum Change {
    Forked {
        parent: Tid,
        child: Tid,
    },
    /// While a rule needs clock stubs, the process is now held, and must be released.
    Executed(Tid),
    Gone(Tid),
}

pub struct Tracees {
    pub rules: Rules,
    pub root: ContainerRoot,
    pub changes: Vec<Change>,
    pub(super) cgroups: Cgroups,
    pub(super) container_id: String,
    pub(super) threads: BTreeMap<Tid, Thread>,
    pub(super) processes: BTreeMap<Tid, Process>,
    /// The processes that the last scan found in the container, and did not trace yet.
    pub(super) newcomers: BTreeSet<Tid>,
    /// An entry is stale unless its thread is delayed until that very time.
    pub(super) delays: BTreeSet<(BootTime, Tid)>,
    pub(super) interception: Interception,
    pub(super) is_frozen: bool,
    /// Whether each thread is to be detached at its next stop.
    pub(super) is_leaving: bool,
    pub(super) last_event: BootTime,
    /// It is readable once a thread has stopped or exited.
    pub(super) child_signals: SignalFd,
    pub(super) watchdog: Watchdog,
}

impl Tracees {
    /// `member` is any process of the container.
    pub fn new(container_id: &str, member: Tid) -> io::Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        Ok(Self {
            rules: Rules::default(),
            root: ContainerRoot::of(member)?,
            changes: Vec::new(),
            cgroups: Cgroups::of(member.0)?,
            container_id: container_id.into(),
            threads: BTreeMap::new(),
            processes: BTreeMap::new(),
            newcomers: BTreeSet::new(),
            delays: BTreeSet::new(),
            interception: Interception::None,
            is_frozen: false,
            is_leaving: true,
            last_event: BootTime::default(),
            child_signals: SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?,
            watchdog: Watchdog::new()?,
        })
    }

    pub fn processes(&self) -> Vec<Tid> {
        self.processes.keys().copied().collect()
    }

    pub fn threads_of(&self, processes: &[Tid]) -> Vec<Tid> {
        let known = processes
            .iter()
            .filter_map(|process| self.processes.get(process));
        known
            .flat_map(|process| &process.threads)
            .copied()
            .collect()
    }

    pub fn parked_threads_of(&self, processes: &[Tid]) -> Vec<Tid> {
        let mut threads = self.threads_of(processes);
        threads.retain(|tid| self.threads.get(tid).is_some_and(Thread::is_parked));
        threads
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn is_frozen(&self) -> bool {
        self.is_frozen
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving
    }

    pub fn stops_at_every_call(&self) -> bool {
        self.interception == Interception::EveryCall
    }

    pub(super) fn must_park(&self, tid: Tid) -> bool {
        let process = self
            .threads
            .get(&tid)
            .and_then(|thread| self.processes.get(&thread.process));
        self.is_frozen || self.is_leaving || process.is_some_and(|process| process.is_held)
    }
}
