//! Keeps a stub in each process for as long as a rule skews the clocks, and in none afterwards.
//!
//! It works on one process at a time, so that the others wait only briefly for the tracer.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use nix::time::{ClockId, clock_gettime};

use super::image::{IMAGE, Image};
use super::obstacle::Obstacle;
use super::pages::Pages;
use super::patching::Vdso;
use crate::kernel::ptrace::Tid;
use crate::kernel::threads;
use crate::worker::tracer::rules::Offsets;
use crate::worker::tracer::tracees::{Change, Tracees};
use crate::worker::tracer::waits::TimedWait;

/// After this many attempts in a row, the status says that a process escapes.
const MAX_QUIET_ATTEMPTS: u32 = 10;
const BY_SYSCALL: &str =
    "on this kernel a skewed clock is read with a system call, which is slower";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stub {
    #[default]
    Unknown,
    Absent,
    Installed {
        page: u64,
    },
    /// The process cannot be skewed, and may have part of a stub.
    Refused,
}

/// Offsets, with the true time of each clock when they took effect.
#[derive(Clone, Copy, Default)]
struct Period {
    offsets: Offsets,
    began: [i128; 10],
}

#[derive(Clone, Default)]
struct Process {
    stub: Stub,
    attempts: u32,
    /// The period that has ended, if threads may still wait for times that they worked out in it.
    stale: Option<Period>,
    /// The waits that are right by the true clock.
    true_waits: BTreeSet<TimedWait>,
}

pub struct Clocks {
    pages: Pages,
    period: Period,
    processes: BTreeMap<Tid, Process>,
    due: BTreeSet<Tid>,
    /// Whether a process that has not been looked at may have a stub.
    suspects_stubs: bool,
}

impl Clocks {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            pages: Pages::new()?,
            period: Period::default(),
            processes: BTreeMap::new(),
            due: BTreeSet::new(),
            suspects_stubs: false,
        })
    }

    /// Makes every process that has no stub of this tracer's get another look.
    pub fn reconsider(&mut self, tracees: &mut Tracees) {
        self.suspects_stubs = true;
        self.processes
            .retain(|_, process| matches!(process.stub, Stub::Installed { .. }));
        for rule in tracees.rules.wanted_mut().filter(|rule| rule.is_skew()) {
            match &*IMAGE {
                Ok(image) if image.makes_syscalls => rule.add_caveat(BY_SYSCALL),
                Ok(_) => {}
                Err(reason) => rule.object(reason),
            }
        }
        self.schedule(tracees);
    }

    /// Gives the stubs the live rules' offsets, which take effect at once.
    pub fn publish(&mut self, tracees: &mut Tracees) {
        let (offsets, deadline) = tracees.rules.skew();
        self.pages.publish(offsets, deadline);
        if offsets == self.period.offsets {
            return;
        }
        let began = std::array::from_fn(|clock| {
            let now = i32::try_from(clock)
                .ok()
                .and_then(|id| clock_gettime(ClockId::from_raw(id)).ok());
            now.map_or(0, |now| {
                i128::from(now.tv_sec()) * 1_000_000_000 + i128::from(now.tv_nsec())
            })
        });
        let ended = std::mem::replace(&mut self.period, Period { offsets, began });
        // Under a negative offset a wait ends early, and leaves nothing to correct.
        if ended.offsets.iter().any(|offset| *offset > 0) {
            self.follow_changes(tracees);
            for process in self.processes.values_mut() {
                process.stale.get_or_insert(ended);
            }
        }
        self.schedule(tracees);
    }

    /// Queues every process that needs work, and gives up the pages that none reads.
    pub fn schedule(&mut self, tracees: &mut Tracees) {
        self.follow_changes(tracees);
        self.due.extend(self.unsettled(tracees));
        let pages = self
            .processes
            .values()
            .filter_map(|process| match process.stub {
                Stub::Installed { page } => Some(page),
                _ => None,
            });
        self.pages.retain(&pages.collect());
    }

    pub fn unsettled(&self, tracees: &Tracees) -> Vec<Tid> {
        let wants_stubs = tracees.rules.wants_stubs();
        let needs_work = |id: &Tid| match self
            .processes
            .get(id)
            .map_or((Stub::Unknown, None), |process| {
                (process.stub, process.stale)
            }) {
            (Stub::Unknown, _) => self.suspects_stubs,
            (Stub::Absent, _) => wants_stubs,
            (Stub::Installed { .. }, stale) => !wants_stubs || stale.is_some(),
            (Stub::Refused, _) => !wants_stubs,
        };
        tracees.processes().into_iter().filter(needs_work).collect()
    }

    /// A frozen process must not run, so its turn comes after the thaw.
    pub fn has_work(&self, tracees: &Tracees) -> bool {
        !self.due.is_empty() && !tracees.is_frozen() && !tracees.is_leaving()
    }

    fn follow_changes(&mut self, tracees: &mut Tracees) {
        for change in std::mem::take(&mut tracees.changes) {
            match change {
                Change::Forked { parent, child } => {
                    let inherited = self.processes.get(&parent).map(|parent| parent.stub);
                    let stub = inherited.unwrap_or_default();
                    self.processes.entry(child).or_insert_with(|| Process {
                        stub,
                        ..Process::default()
                    });
                }
                Change::Executed(process) => {
                    self.processes.insert(
                        process,
                        Process {
                            stub: Stub::Absent,
                            ..Process::default()
                        },
                    );
                    self.due
                        .extend(Some(process).filter(|_| self.suspects_stubs));
                }
                Change::Gone(process) => {
                    self.processes.remove(&process);
                    self.due.remove(&process);
                }
            }
        }
    }

    /// Works on the next process that is due, if there is one.
    pub fn step(&mut self, tracees: &mut Tracees) {
        self.follow_changes(tracees);
        if !self.has_work(tracees) {
            return;
        }
        let Some(id) = self.due.pop_first() else {
            return;
        };
        let mut sharers = vec![id];
        let mut process = self.processes.remove(&id).unwrap_or_default();
        let result = match &*IMAGE {
            Ok(_) if process.stub == Stub::Absent && !tracees.rules.wants_stubs() => {
                Ok(Stub::Absent)
            }
            Ok(image) if hold_sharers(tracees, id, &mut sharers) => {
                self.settle(tracees, image, id, &sharers, &mut process)
            }
            Ok(_) => Err(Obstacle::Busy),
            Err(_) => Ok(Stub::Absent),
        };
        tracees.release(&sharers);
        process.attempts += 1;
        let wants_stubs = tracees.rules.wants_stubs();
        let skews = tracees.rules.wanted_mut().filter(|rule| rule.is_skew());
        match result {
            Ok(stub) => {
                process.stub = stub;
                process.attempts = 0;
            }
            Err(Obstacle::Busy) => {
                // The attempt may have left part of a stub.
                if process.stub == Stub::Absent {
                    process.stub = Stub::Unknown;
                }
                if process.attempts == MAX_QUIET_ATTEMPTS && process.stub == Stub::Unknown {
                    let caveat = format!(
                        "{} saw the true time for a while, since it could not be stopped safely",
                        threads::name(id)
                    );
                    skews.for_each(|rule| rule.add_caveat(&caveat));
                }
            }
            Err(Obstacle::Refusal(reason)) => {
                process.stub = if wants_stubs {
                    Stub::Refused
                } else {
                    Stub::Absent
                };
                let reason = format!(
                    "the clocks of {} cannot be skewed: {reason}",
                    threads::name(id)
                );
                skews.for_each(|rule| rule.object(&reason));
            }
        }
        self.processes.insert(id, process);
    }

    fn settle(
        &mut self,
        tracees: &mut Tracees,
        image: &Image,
        id: Tid,
        sharers: &[Tid],
        process: &mut Process,
    ) -> Result<Stub, Obstacle> {
        correct_waits(process, &tracees.parked_threads_of(&[id]));
        let wants_stub = tracees.rules.wants_stubs();
        let mut vdso = Vdso::open(tracees, image, id, sharers, self.pages.page_bytes)?;
        if !wants_stub {
            return vdso.remove().map(|()| Stub::Absent);
        }
        let address = vdso.prepare()?;
        let page = (self.pages.add(vdso.tid, address))
            .map_err(|error| Obstacle::Refusal(format!("its page cannot be shared: {error}")))?;
        vdso.redirect().map(|()| Stub::Installed { page })
    }
}

/// Holds a process, and every other that runs in its memory. Each of those may start another until
/// it is held.
fn hold_sharers(tracees: &mut Tracees, id: Tid, held: &mut Vec<Tid>) -> bool {
    while tracees.hold(held) {
        let mut others = tracees.sharing_memory_with(id);
        others.retain(|other| !held.contains(other));
        if others.is_empty() {
            return true;
        }
        held.extend(others);
    }
    false
}

/// Moves back each wait for a time that was worked out under an offset that has ended. It would
/// otherwise last longer by that offset.
fn correct_waits(process: &mut Process, threads: &[Tid]) {
    let waits = || {
        threads
            .iter()
            .filter_map(|tid| Some((TimedWait::of(*tid)?, *tid)))
    };
    if let Some(period) = process.stale.take() {
        // Several threads may wait for one time in one place, which must move only once.
        for (wait, tid) in waits().collect::<BTreeMap<_, _>>() {
            if let Some(deadline) = period
                .true_deadline(&wait)
                .filter(|_| !process.true_waits.contains(&wait))
            {
                wait.move_to(tid, deadline);
            }
        }
    } else if matches!(process.stub, Stub::Installed { .. }) {
        return;
    }
    process.true_waits = waits().map(|(wait, _)| wait).collect();
}

impl Period {
    /// Returns `None` if the wait cannot have begun under a positive offset of this period.
    fn true_deadline(&self, wait: &TimedWait) -> Option<i128> {
        let offset = self.offsets.get(wait.clock).filter(|offset| **offset > 0)?;
        Some(wait.deadline - i128::from(*offset))
            .filter(|deadline| *deadline >= self.began[wait.clock])
    }
}
