//! Finds the container's threads, attaches to them, and lets them go.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::getppid;

use super::table::{Change, Process, Thread, Tracees};
use crate::clock;
use crate::kernel::ptrace::Tid;
use crate::kernel::threads::{self, Status};

/// A new thread starts with its signals blocked, and many end soon.
const FIRST_DOORBELL_DELAY: Duration = Duration::from_millis(10);

impl Tracees {
    /// Attaches to every process of the container, or says why one cannot be traced.
    pub fn attach(&mut self) -> Result<(), String> {
        self.is_leaving = false;
        // A process can fork until it is attached, so the list is read until it has nothing new.
        let mut tried = BTreeSet::new();
        for _ in 0..8 {
            let mut untried = self.untraced();
            untried.retain(|process| tried.insert(*process));
            if untried.is_empty() {
                break;
            }
            untried
                .into_iter()
                .try_for_each(|process| self.attach_process(process))?;
        }
        Ok(())
    }

    /// Attaches to processes that no traced one has made, such as those of `kubectl exec`. Each is
    /// left alone the first time that it is seen, while the runtime may still be setting it up.
    pub fn scan(&mut self) {
        let untraced = self.untraced();
        let seen_before = std::mem::replace(&mut self.newcomers, untraced.clone());
        for &process in untraced.intersection(&seen_before) {
            if let Err(reason) = self.attach_process(process) {
                self.rules.live_mut().for_each(|rule| rule.object(&reason));
            }
        }
    }

    fn untraced(&self) -> BTreeSet<Tid> {
        let members = self
            .cgroups
            .container_members(&self.container_id)
            .into_iter()
            .map(Tid);
        // The daemon's other workers join the container's cgroups, and are its children.
        let is_target = |status: Status| {
            status.parent.0 != getppid().as_raw() && !status.name.starts_with("runc:[")
        };
        members
            .filter(|process| !self.processes.contains_key(process))
            .filter(|process| Status::of(*process).is_some_and(is_target))
            .collect()
    }

    fn attach_process(&mut self, process: Tid) -> Result<(), String> {
        let mut tried = BTreeSet::new();
        loop {
            let mut untried = threads::of_process(process);
            untried.retain(|tid| !self.threads.contains_key(tid) && tried.insert(*tid));
            if untried.is_empty() {
                return Ok(());
            }
            untried
                .into_iter()
                .try_for_each(|tid| self.attach_thread(tid))?;
            // Threads that are attached already must not wait for all the others.
            self.pump(Duration::ZERO, &[]);
        }
    }

    fn attach_thread(&mut self, tid: Tid) -> Result<(), String> {
        let seized = tid.seize();
        let Some(status) = Status::of(tid).filter(|status| !status.has_exited) else {
            return Ok(());
        };
        match (seized, status.tracer) {
            _ if status.is_traced_by_us() => {
                self.register(tid, &status, Duration::ZERO);
                self.steer(tid);
                Ok(())
            }
            (Ok(()) | Err(Errno::ESRCH), _) => Ok(()),
            (Err(_), Some(tracer)) => Err(format!(
                "{} is already traced by {}, which is process {tracer} on the node",
                status.name,
                threads::name(tracer)
            )),
            (Err(error), None) => Err(format!(
                "the kernel does not let {} be traced: {error}",
                status.name
            )),
        }
    }

    /// Adds a thread that the kernel has attached, since a traced one made it. Returns its process.
    pub(super) fn adopt(&mut self, tid: Tid) -> Option<Tid> {
        if let Some(thread) = self.threads.get(&tid) {
            return Some(thread.process);
        }
        let status = Status::of(tid).filter(Status::is_traced_by_us)?;
        self.register(tid, &status, FIRST_DOORBELL_DELAY);
        Some(status.process)
    }

    fn register(&mut self, tid: Tid, status: &Status, doorbell_delay: Duration) {
        self.threads.insert(
            tid,
            Thread::new(status.process, clock::after(doorbell_delay)),
        );
        let process = self
            .processes
            .entry(status.process)
            .or_insert_with(|| Process {
                parent: status.parent,
                threads: BTreeSet::new(),
                is_held: false,
            });
        process.threads.insert(tid);
    }

    /// Handles an `exec`, after which the thread is its process's only one, and has its ID.
    pub(super) fn restart_process(&mut self, tid: Tid) {
        for other in self
            .threads_of(&[tid])
            .into_iter()
            .filter(|other| *other != tid)
        {
            self.forget(other);
        }
        self.threads
            .insert(tid, Thread::new(tid, clock::after(FIRST_DOORBELL_DELAY)));
        if let Some(process) = self.processes.get_mut(&tid) {
            process.is_held |= self.rules.wants_stubs();
        }
        self.changes.push(Change::Executed(tid));
    }

    pub(super) fn forget(&mut self, tid: Tid) {
        let Some(Thread { process: id, .. }) = self.threads.remove(&tid) else {
            return;
        };
        let Some(process) = self.processes.get_mut(&id) else {
            return;
        };
        process.threads.remove(&tid);
        if process.threads.is_empty() {
            self.processes.remove(&id);
            self.changes.push(Change::Gone(id));
        }
    }

    /// Detaches from each thread as soon as it stops.
    pub fn leave(&mut self) {
        self.is_leaving = true;
        self.steer_all();
    }

    /// A first thread that has exited reports nothing while its process lives, and never stops.
    pub fn forget_exited_leaders(&mut self) {
        for process in self.processes() {
            if Status::of(process).is_none_or(|status| status.has_exited) {
                self.forget(process);
            }
        }
    }

    /// Returns the process and its relatives that run in the same memory, as after `vfork`.
    pub fn sharing_memory_with(&self, process: Tid) -> Vec<Tid> {
        let parent = self.processes.get(&process).map(|process| process.parent);
        let shares = |other: &Tid| {
            self.processes.contains_key(other) && process.may_share_memory_with(*other)
        };
        let eldest = parent.filter(shares).unwrap_or(process);
        let children = self
            .processes
            .iter()
            .filter(|(_, child)| child.parent == eldest);
        [eldest]
            .into_iter()
            .chain(children.map(|(id, _)| *id).filter(shares))
            .collect()
    }
}
