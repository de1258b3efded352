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
mod scheduler;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod time_tests;
mod totals;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_proto::sync_reply::Verdict;
use faultline_proto::{SyncReply, SyncRequest};

use self::entry::Entry;
pub use self::injector::{
    ActiveFault, AddressSets, Batch, BootTime, DesiredFault, Error, Injector,
};
pub use self::totals::Totals;

// The names that version 0.1.0 released.
pub use self::injector::{ActiveFault as Holding, Batch as Round, DesiredFault as Order};

/// How long a request with a time budget waits for connections to drain. An idle proxy needs less.
const DRAIN_WAIT: Duration = Duration::from_millis(100);
/// How long `reap` may go on starting work, since requests wait for it.
const REAP_BUDGET: Duration = Duration::from_millis(100);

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
        let now = clock();
        let entries = self.entries.values().chain(&ended);
        SyncReply {
            verdict: verdict.into(),
            incarnation: self.incarnation,
            faults: entries.map(|entry| entry.report(now)).collect(),
            clock: now.0,
            protocol_version: faultline_proto::PROTOCOL_VERSION,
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
        for (id, entry) in &mut self.entries {
            entry.set_listed(listed.contains(id.as_str()));
        }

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

        let budget = (request.time_budget > 0).then(|| Duration::from_nanos(request.time_budget));
        self.converge(now, budget);
        self.await_drains(now, budget);
        let ended = self.entries.extract_if(.., |_, entry| entry.has_ended());
        let ended: Vec<Entry> = ended.map(|(_, entry)| entry).collect();
        self.ended_totals = ended
            .iter()
            .fold(self.ended_totals, |totals, entry| entry.add_to(totals));
        ended
    }

    /// Recovers, renews and injects whatever is due, for as long as the budget lasts.
    fn converge(&mut self, start: BootTime, budget: Option<Duration>) {
        let lease_end = self.lease_end;
        let clock = || self.injector.now().unwrap_or(start);
        let batch = self.injector.round();
        let mut due: Vec<_> = self
            .entries
            .values_mut()
            .filter(|entry| entry.is_due(lease_end, start))
            .collect();
        due.sort_by_key(|entry| entry.urgency(lease_end));
        let is_late = || budget.is_some_and(|budget| clock().since(start) >= budget);
        scheduler::run(I::WORKERS, due, is_late, |entry| {
            if entry.is_listed() {
                entry.converge(&batch, lease_end, &clock);
            } else {
                entry.drain(Duration::ZERO);
            }
        });
    }

    /// Ends the faults that are draining. They all began to drain before this, so their waits
    /// overlap.
    fn await_drains(&mut self, start: BootTime, budget: Option<Duration>) {
        let clock = || self.injector.now().unwrap_or(start);
        let began = clock();
        let draining = self
            .entries
            .values_mut()
            .filter(|entry| entry.is_draining());
        let wait = || budget.map(|_| DRAIN_WAIT.saturating_sub(clock().since(began)));
        let is_late = || wait() == Some(Duration::ZERO);
        scheduler::run(
            I::WORKERS,
            draining.collect(),
            is_late,
            |entry| match wait() {
                Some(wait) => entry.drain(wait),
                None => entry.end(),
            },
        );
    }

    /// Releases the resources of the faults that are past their deadline, and goes on with the
    /// recoveries that a request left unfinished.
    pub fn reap(&mut self, now: BootTime) {
        let lease_end = self.lease_end;
        let due = self
            .entries
            .values_mut()
            .filter(|entry| entry.is_overdue(lease_end, now) || entry.is_ending());
        let is_late = || self.injector.now().unwrap_or(now).since(now) >= REAP_BUDGET;
        scheduler::run(I::WORKERS, due.collect(), is_late, |entry| {
            if entry.is_listed() {
                entry.expire();
            } else {
                entry.drain(Duration::ZERO);
            }
        });
    }

    pub fn totals(&self) -> Totals {
        self.entries
            .values()
            .fold(self.ended_totals, |totals, entry| entry.add_to(totals))
    }

    /// Recovers everything and refuses every later request.
    pub fn close(&mut self) {
        self.fence = (u64::MAX, u64::MAX);
        for entry in self.entries.values_mut() {
            entry.set_listed(false);
        }
        self.converge(BootTime::default(), None);
        self.await_drains(BootTime::default(), None);
    }
}
