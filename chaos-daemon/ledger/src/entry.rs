//! The state of one fault on this node, from its first definition until it ends.

use std::sync::Arc;
use std::time::Duration;

use faultline_proto::fault_report::State;
use faultline_proto::{Counts, Definition, FaultReport};

use crate::injector::{ActiveFault, AddressSets, Batch, BootTime, DesiredFault, Error};
use crate::totals::Totals;

/// How often an unchanged fault is checked against the kernel, or a failed one is tried again.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Entry {
    id: String,
    revision: u64,
    definition: Definition,
    sets: Arc<AddressSets>,
    state: State,
    message: String,
    /// Whether the latest request listed the fault.
    is_listed: bool,
    /// Whether `active` has been told to drain.
    is_draining: bool,
    active: Option<Box<dyn ActiveFault>>,
    /// The end time that the kernel was last given.
    active_until: BootTime,
    /// When the fault last converged. A new definition resets this to `None`.
    converged_at: Option<BootTime>,
    /// The counts from before the current `active` fault was injected.
    earlier_counts: Counts,
    /// The packets that were counted before this daemon knew the fault.
    inherited_packets: u64,
    lease_expiries: u64,
}

impl Entry {
    pub fn new(id: &str, counts: Counts) -> Self {
        Self {
            id: id.to_owned(),
            revision: 0,
            definition: Definition::default(),
            sets: Arc::default(),
            state: State::Unspecified,
            message: String::new(),
            is_listed: true,
            is_draining: false,
            active: None,
            active_until: BootTime::default(),
            converged_at: None,
            earlier_counts: counts,
            inherited_packets: counts.matched_packets,
            lease_expiries: 0,
        }
    }

    pub fn pod_uid(&self) -> &str {
        &self.definition.pod_uid
    }

    pub fn tenant(&self) -> &str {
        &self.definition.tenant
    }

    /// An unlisted fault that holds no resources ends at once.
    pub fn set_listed(&mut self, is_listed: bool) {
        self.is_listed = is_listed;
        if self.has_ended() {
            self.end();
        }
    }

    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn is_ending(&self) -> bool {
        !self.is_listed && self.active.is_some()
    }

    pub fn is_draining(&self) -> bool {
        !self.is_listed && self.is_draining
    }

    pub fn has_ended(&self) -> bool {
        !self.is_listed && self.active.is_none()
    }

    pub fn define(&mut self, revision: u64, definition: Definition, sets: Arc<AddressSets>) {
        if definition.pod_uid != self.definition.pod_uid {
            self.release();
        }
        self.revision = revision;
        self.definition = definition;
        self.sets = sets;
        self.converged_at = None;
    }

    fn end_time(&self, lease_end: BootTime) -> BootTime {
        self.definition
            .deadline
            .map_or(lease_end, |deadline| BootTime(deadline).min(lease_end))
    }

    /// Whether the outcome can no longer change. A one-shot fault that has run holds no resources,
    /// and must never run again.
    fn is_final(&self) -> bool {
        self.state == State::TargetGone || (self.state == State::Held && self.active.is_none())
    }

    pub fn is_due(&self, lease_end: BootTime, now: BootTime) -> bool {
        let fresh = |at| {
            self.active_until == self.end_time(lease_end)
                && now < self.active_until
                && now.since(at) < RECHECK_INTERVAL
        };
        if !self.is_listed {
            return self.is_ending() && !self.is_draining;
        }
        !self.is_final() && (self.is_draining || !self.converged_at.is_some_and(fresh))
    }

    /// Orders the work: recoveries, then renewals, then new definitions, then the oldest checks.
    pub fn urgency(&self, lease_end: BootTime) -> impl Ord + use<> {
        let needs_renewal = self.active.is_some() && self.active_until != self.end_time(lease_end);
        (self.is_listed, !needs_renewal, self.converged_at)
    }

    pub fn is_overdue(&self, lease_end: BootTime, now: BootTime) -> bool {
        self.active.is_some() && self.end_time(lease_end).min(self.active_until) <= now
    }

    pub fn converge(
        &mut self,
        batch: &impl Batch,
        lease_end: BootTime,
        clock: &impl Fn() -> BootTime,
    ) {
        // The fault was listed again while it was being recovered.
        if self.is_draining {
            self.release();
        }
        let now = clock();
        let until = self.end_time(lease_end);
        let previous = std::mem::replace(&mut self.active_until, until);
        self.converged_at = Some(now);
        if until <= now {
            return self.expire();
        }
        // The kernel ended the fault before this renewal came, so restoring it is a new injection.
        if previous <= now {
            self.lease_expiries += u64::from(self.active.is_some());
            self.release();
        }
        let is_renewal = self.active.is_some() && previous < until;
        let result = self.inject_or_converge(batch, until);
        // The kernel may also have ended it while the renewal was under way.
        if result.is_ok() && is_renewal && previous <= clock() {
            self.lease_expiries += 1;
            self.earlier_counts.injections = self.earlier_counts.injections.saturating_add(1);
        }
        if let Err(error) = result {
            self.release();
            let message = error.to_string();
            if message != self.message {
                tracing::warn!(fault = self.id, "not in force: {message}");
            }
            self.state = if matches!(error, Error::TargetGone(_)) {
                State::TargetGone
            } else {
                State::Failed
            };
            self.message = message;
        }
    }

    fn inject_or_converge(&mut self, batch: &impl Batch, until: BootTime) -> Result<(), Error> {
        let effect = self
            .definition
            .effect
            .as_ref()
            .ok_or(Error::UnknownEffect)?;
        let desired = DesiredFault {
            id: &self.id,

            pod_uid: &self.definition.pod_uid,
            effect,
            sets: &self.sets,
            until,
        };
        if let Some(active) = &mut self.active {
            active.converge(&desired)?;
        } else {
            self.active = batch.inject_for(&self.definition.tenant, &desired)?;
            self.earlier_counts.injections = self.earlier_counts.injections.saturating_add(1);
            tracing::info!(fault = self.id, "injected");
        }
        self.state = State::Held;
        self.message = self
            .active
            .as_ref()
            .map(|active| active.caveat())
            .unwrap_or_default();
        Ok(())
    }

    pub fn expire(&mut self) {
        let was_early = self
            .definition
            .deadline
            .is_none_or(|deadline| self.active_until.0 < deadline);
        self.lease_expiries += u64::from(self.active.is_some() && was_early);
        self.release();
        self.state = State::Lapsed;
        self.message = String::new();
    }

    /// Recovers the fault if it has drained within `wait`.
    pub fn drain(&mut self, wait: Duration) {
        self.is_draining = true;
        if self.active.as_mut().is_none_or(|active| active.drain(wait)) {
            self.end();
        }
    }

    /// Recovers the fault. A one-shot fault keeps its outcome, in case the reply that first
    /// reported that outcome was lost.
    pub fn end(&mut self) {
        if !self.is_final() {
            self.release();
            self.state = State::Ended;
            self.message = String::new();
        }
    }

    fn release(&mut self) {
        self.is_draining = false;
        if let Some(active) = self.active.take() {
            self.earlier_counts = sum(self.earlier_counts, active.recover());
            tracing::info!(fault = self.id, "recovered");
        }
    }

    pub fn add_to(&self, totals: Totals) -> Totals {
        let matched = self
            .counts()
            .matched_packets
            .saturating_sub(self.inherited_packets);
        Totals {
            held: totals.held + u64::from(self.active.is_some()),
            failing: totals.failing + u64::from(self.state == State::Failed),
            lease_expiries: totals.lease_expiries + self.lease_expiries,
            matched_packets: totals.matched_packets.saturating_add(matched),
        }
    }

    fn counts(&self) -> Counts {
        let current = self.active.as_ref().map(|active| active.counts());
        sum(self.earlier_counts, current.unwrap_or_default())
    }

    pub fn report(&self, now: BootTime) -> FaultReport {
        let is_untried = self.converged_at.is_none() && !self.is_final();
        let state = match self.state {
            _ if self.is_ending() => State::Ending,
            _ if self.is_listed && (is_untried || self.is_draining) => State::Pending,
            State::Held if self.active.is_some() && self.active_until <= now => State::Lapsed,
            state => state,
        };
        FaultReport {
            id: self.id.clone(),
            revision: self.revision,
            state: state.into(),
            message: self.message.clone(),
            counts: Some(self.counts()),
        }
    }
}

fn sum(one: Counts, other: Counts) -> Counts {
    Counts {
        matched_packets: one.matched_packets.saturating_add(other.matched_packets),
        overflowed_packets: one
            .overflowed_packets
            .saturating_add(other.overflowed_packets),
        hit_operations: one.hit_operations.saturating_add(other.hit_operations),
        injections: one.injections.saturating_add(other.injections),
        escaping_connections: other.escaping_connections,
        has_matched_outgoing: one.has_matched_outgoing || other.has_matched_outgoing,
        has_matched_incoming: one.has_matched_incoming || other.has_matched_incoming,
    }
}
