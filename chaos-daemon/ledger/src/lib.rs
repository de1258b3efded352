//! The faults that are in force on this node, and the fencing that decides who may change them.
//!
//! This is a crate of its own so that simulated nodes make the same decisions as real ones. It is
//! not a stable interface.
#![doc(hidden)]
#![allow(
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    clippy::return_self_not_must_use
)]

mod entry;
mod injector;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use faultline_proto::sync_reply::Verdict;
use faultline_proto::{SyncReply, SyncRequest};
use parking_lot::Mutex;

use self::entry::Entry;
pub use self::injector::{
    ActiveFault, AddressSets, Batch, BootTime, DesiredFault, Error, Injector,
};
pub use self::totals::Totals;

// The names that version 0.1.0 released.
pub use self::injector::{ActiveFault as Holding, Batch as Round, DesiredFault as Order};

pub struct Ledger<I> {
    /// The totals of the entries that have ended.
    ended_totals: Totals,
    injector: I,
    incarnation: u64,
    /// The highest (epoch, sequence) of any request that was applied.
    fence: (u64, u64),
    lease_end: BootTime,
    entries: BTreeMap<String, Entry>,
}

impl<I: Injector> Ledger<I> {
    /// `incarnation` must differ from that of every earlier daemon, and from 0.
    pub fn new(injector: I, incarnation: u64) -> Self {
        Self {
            ended_totals: Totals::default(),
            injector,
            incarnation,
            fence: (0, 0),
            lease_end: BootTime::default(),
            entries: BTreeMap::new(),
        }
    }

    pub fn sync(&mut self, request: SyncRequest, clock: impl Fn() -> BootTime) -> SyncReply {
        let verdict = if request.incarnation != self.incarnation {
            Verdict::OtherIncarnation
        } else if (request.epoch, request.sequence) <= self.fence {
            Verdict::Superseded
        } else {
            Verdict::Applied
        };
        let ended = if verdict == Verdict::Applied {
            self.apply(request, clock())
        } else {
            Vec::new()
        };
        SyncReply {
            verdict: verdict.into(),
            incarnation: self.incarnation,
            faults: self
                .entries
                .values()
                .chain(&ended)
                .map(Entry::report)
                .collect(),
            clock: clock().0,
        }
    }

    /// Returns the entries that the request ended.
    fn apply(&mut self, request: SyncRequest, now: BootTime) -> Vec<Entry> {
        self.fence = (request.epoch, request.sequence);
        self.lease_end = BootTime(request.lease_end);

        let listed: HashSet<&str> = request
            .faults
            .iter()
            .map(|fault| fault.id.as_str())
            .collect();
        let unlisted = self
            .entries
            .extract_if(.., |id, _| !listed.contains(id.as_str()));
        let mut ended: Vec<Entry> = unlisted.map(|(_, entry)| entry).collect();
        for_each_pod(I::WORKERS, ended.iter_mut(), Entry::end);
        self.ended_totals = ended
            .iter()
            .fold(self.ended_totals, |totals, entry| entry.add_to(totals));

        let sets: Arc<AddressSets> = Arc::new(request.address_sets);
        for fault in request.faults {
            // With no definition, the reply shows the old revision or none, so the controller sends
            // the definition again.
            let Some(definition) = fault.definition else {
                continue;
            };
            self.entries
                .entry(fault.id)
                .or_insert_with_key(|id| Entry::new(id, definition.counts.unwrap_or_default()))
                .define(fault.revision, definition, sets.clone());
        }

        let lease_end = self.lease_end;
        let batch = self.injector.round();
        let due = self
            .entries
            .values_mut()
            .filter(|entry| entry.is_due(lease_end, now));
        for_each_pod(I::WORKERS, due, |entry| {
            entry.converge(&batch, lease_end, now)
        });
        ended
    }

    /// Releases the resources of the faults that are past their deadline.
    pub fn reap(&mut self, now: BootTime) {
        let lease_end = self.lease_end;
        let overdue = self
            .entries
            .values_mut()
            .filter(|entry| entry.is_overdue(lease_end, now));
        for_each_pod(I::WORKERS, overdue, Entry::expire);
    }

    pub fn totals(&self) -> Totals {
        self.entries
            .values()
            .fold(self.ended_totals, |totals, entry| entry.add_to(totals))
    }

    /// Recovers everything and refuses every later request.
    pub fn close(&mut self) {
        self.fence = (u64::MAX, u64::MAX);
        for_each_pod(I::WORKERS, self.entries.values_mut(), Entry::end);
    }
}

/// Works on pods in parallel. The faults of one pod are worked on in turn, since they stack on each
/// other.
fn for_each_pod<'a>(
    workers: usize,
    entries: impl Iterator<Item = &'a mut Entry>,
    work: impl Fn(&mut Entry) + Sync,
) {
    let mut pods: BTreeMap<String, Vec<&mut Entry>> = BTreeMap::new();
    for entry in entries {
        pods.entry(entry.pod_uid().to_owned())
            .or_default()
            .push(entry);
    }
    let workers = pods.len().min(workers);
    let queue = Mutex::new(pods.into_values());
    let next = || queue.lock().next();
    let drain = || std::iter::from_fn(next).flatten().for_each(&work);
    std::thread::scope(|scope| {
        for _ in 1..workers {
            // If no thread can be started, the calling thread does all the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, drain);
        }
        drain();
    });
}
