//! The controller's side of the sync protocol with one node: which faults the node should hold, and
//! what is known of those that it does hold. There is no I/O here.

mod clocks;
mod definitions;
mod desired;
mod fault;
mod observation;
mod older_daemons;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use faultline_api::values::Time;
use faultline_proto::fault_report::State;
use faultline_proto::sync_reply::Verdict;
use faultline_proto::{Fault, FaultReport, SyncReply, SyncRequest};
use tokio::time::Instant;

use self::clocks::LastReply;
use self::definitions::Undefined;
use self::desired::{Desired, OVER_SHARE};
use self::fault::fault_id;
use self::observation::{change_key, observed_state};

pub use self::clocks::Now;
pub use self::definitions::RequestSize;
pub use self::fault::NodeFault;
pub use self::observation::{Changed, Observation, ObservedState};

/// How often a daemon that holds faults is asked for their state.
pub const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How soon a daemon that has work left is asked again.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(50);
/// How long a daemon may go on starting work for one request. It bounds how long one tenant's work
/// keeps the next request waiting.
const TIME_BUDGET_NANOS: u64 = 250_000_000;
/// The extra wait before a lease counts as expired, because two clocks may tick at different rates.
const CLOCK_DRIFT_MARGIN: Duration = Duration::from_secs(5);
/// How long the last report of an ended fault is kept for its experiment to read.
const ENDED_REPORT_TTL: Duration = Duration::from_mins(5);

/// Builds the requests for one node's daemon, and interprets its replies.
pub struct NodeSession {
    epoch: u64,
    lease: Duration,
    sequence: u64,
    desired: Desired,
    /// Whether the last request left out definitions that the daemon lacks.
    has_unsent_definitions: bool,
    /// Whether the last reply had faults that were pending or ending.
    has_backlog: bool,
    last_reply: Option<LastReply>,
    /// Why the daemon is unreachable. It is cleared when the daemon next applies a request.
    last_error: Option<String>,
    /// Whether the last request was a handshake, which lists no faults and only asks for the
    /// daemon's incarnation and clock.
    is_handshake: bool,
    /// When the lease ends on the daemon's clock, and when that end was chosen.
    lease_end: Option<(u64, Instant)>,
    /// The IDs of the faults in the last request that was not a handshake.
    listed: BTreeSet<String>,
    /// The faults that the same request left out because the daemon is too old, each with why.
    withheld: BTreeMap<String, String>,
    /// The faults that may be in force, each with when it was last sent.
    sent: HashMap<String, Now>,
    /// When this controller was elected. Until the daemon applies a first request, the previous
    /// leader's faults may be in force, and they count as sent at this time.
    previous_leader_until: Option<Now>,
    /// The latest report of each listed fault, by ID.
    reports: HashMap<String, FaultReport>,
    /// The final report of each fault that is no longer listed, and when it arrived.
    ended: HashMap<String, (FaultReport, Instant)>,
}

impl NodeSession {
    pub fn new(epoch: u64, lease: Duration, elected_at: Now) -> Self {
        Self {
            epoch,
            lease,
            sequence: 0,
            desired: Desired::default(),
            has_unsent_definitions: false,
            has_backlog: false,
            last_reply: None,
            last_error: None,
            is_handshake: true,
            lease_end: None,
            listed: BTreeSet::new(),
            withheld: BTreeMap::new(),
            sent: HashMap::new(),
            previous_leader_until: Some(elected_at),
            reports: HashMap::new(),
            ended: HashMap::new(),
        }
    }

    /// Replaces an experiment's desired faults. Returns whether they changed, and so must be sent.
    pub fn set_desired(
        &mut self,
        experiment: &str,
        namespace: &str,
        faults: BTreeMap<String, NodeFault>,
    ) -> bool {
        self.desired.set(experiment, namespace, faults)
    }

    /// Whether the next request should be large, and follow as soon as it may.
    pub fn has_unsent_definitions(&self) -> bool {
        self.has_unsent_definitions && self.last_reply.is_some()
    }

    /// Drops the final reports of an experiment that is gone, since nothing will read them.
    pub fn forget(&mut self, experiment: &str) {
        self.ended
            .retain(|id, _| id.split('/').next() != Some(experiment));
    }

    /// Makes the next request a handshake, since a new connection may lead to a different daemon.
    pub fn reconnected(&mut self) {
        self.last_reply = None;
    }

    /// Builds the next request, which is a handshake unless the daemon has just answered.
    ///
    /// No fault therefore counts as sent to a daemon that died or hung while it was idle, and
    /// deleting an experiment does not have to wait for a lease to expire on that node.
    pub fn request(&mut self, now: Now, size: RequestSize) -> SyncRequest {
        let last_reply = self
            .last_reply
            .filter(|last_reply| now.monotonic - last_reply.at < 2 * POLL_INTERVAL);
        self.is_handshake = last_reply.is_none();
        let Some(last_reply) = last_reply else {
            return SyncRequest::default();
        };

        // The lease is extended only after a quarter of it has passed, because each extension
        // rewrites the rules of every targeted pod.
        self.lease_end
            .take_if(|(_, set)| now.monotonic - *set >= self.lease / 4);
        let (lease_end, _) = *self.lease_end.get_or_insert((
            last_reply.clock_at(now.monotonic + self.lease),
            now.monotonic,
        ));
        self.sequence += 1;
        let mut request = SyncRequest {
            incarnation: last_reply.incarnation,
            epoch: self.epoch,
            sequence: self.sequence,
            lease_end,
            time_budget: TIME_BUDGET_NANOS,
            ..SyncRequest::default()
        };

        let was_withheld = std::mem::take(&mut self.withheld);
        let mut undefined = Vec::new();
        for (experiment, wanted) in &self.desired.experiments {
            for (target, (revision, fault)) in &wanted.faults {
                let id = fault_id(experiment, target);
                let effect = &fault.effect.effect.value;
                if let Some(why) = older_daemons::objection(effect, last_reply.protocol_version) {
                    if !was_withheld.contains_key(&id) {
                        self.desired.to_wake.insert(experiment.clone());
                    }
                    self.withheld.insert(id, why);
                    continue;
                }
                if self
                    .reports
                    .get(&id)
                    .is_none_or(|report| report.revision != *revision)
                {
                    undefined.push(Undefined {
                        index: request.faults.len(),
                        namespace: &wanted.namespace,
                        fault,
                    });
                }
                self.sent.insert(id.clone(), now);
                self.ended.remove(&id);
                request.faults.push(Fault {
                    id,
                    revision: *revision,
                    definition: None,
                });
            }
        }
        self.has_unsent_definitions =
            definitions::add(&mut request, undefined, size, last_reply, now);
        self.listed = request
            .faults
            .iter()
            .map(|fault| fault.id.clone())
            .collect();
        self.reports.retain(|id, _| self.listed.contains(id));
        request
    }

    /// Records the daemon's reply. The caller must pass any error on to `failed`.
    pub fn replied(&mut self, reply: SyncReply, now: Now) -> Result<Changed, String> {
        let verdict = reply.verdict();
        match verdict {
            Verdict::Superseded => return Err("the daemon obeys a newer controller".into()),
            Verdict::Applied => {}
            _ if self.is_handshake => {}
            _ => return Err("the daemon restarted".into()),
        }
        let before = std::mem::take(&mut self.reports);
        let is_same = self
            .last_reply
            .is_some_and(|last_reply| last_reply.incarnation == reply.incarnation);
        self.last_reply = Some(LastReply {
            incarnation: reply.incarnation,
            clock: reply.clock,
            protocol_version: reply.protocol_version,
            at: now.monotonic,
        });
        if verdict != Verdict::Applied {
            // The reply may come from a new daemon on a rebooted node, whose clock has restarted.
            self.lease_end = None;
            self.reports = if is_same { before } else { HashMap::new() };
            return Ok(Changed::For(BTreeSet::new()));
        }

        self.ended
            .retain(|_, (_, at)| now.monotonic - *at < ENDED_REPORT_TTL);
        self.has_backlog = reply
            .faults
            .iter()
            .any(|report| matches!(report.state(), State::Pending | State::Ending));
        let mut ending = BTreeSet::new();
        for report in reply.faults {
            if self.listed.contains(&report.id) {
                self.reports.insert(report.id.clone(), report);
            } else if report.state() == State::Ending {
                // It may be the previous leader's, and so not be among those that were sent.
                self.sent.entry(report.id.clone()).or_insert(now);
                ending.insert(report.id);
            } else {
                self.ended
                    .insert(report.id.clone(), (report, now.monotonic));
            }
        }
        let has_ended = |id: &String| !self.listed.contains(id) && !ending.contains(id);
        let changed = self
            .sent
            .keys()
            .filter(|id| has_ended(id) || change_key(&before, id) != change_key(&self.reports, id));
        let mut experiments = std::mem::take(&mut self.desired.to_wake);
        experiments.extend(
            changed
                .filter_map(|id| id.split('/').next())
                .map(str::to_owned),
        );
        self.sent.retain(|id, _| !has_ended(id));
        let was_unknown =
            self.last_error.take().is_some() | self.previous_leader_until.take().is_some();
        Ok(if was_unknown {
            Changed::ForAll
        } else {
            Changed::For(experiments)
        })
    }

    /// Records that the daemon is unreachable. Only a new error counts as a change.
    pub fn failed(&mut self, error: String) -> Changed {
        self.last_reply = None;
        if self.last_error.replace(error) == self.last_error {
            Changed::For(BTreeSet::new())
        } else {
            Changed::ForAll
        }
    }

    /// Returns how long to wait after a reply before the next request, or `None` if there is no
    /// lease to renew.
    pub fn next_request_in(&self) -> Option<Duration> {
        if self.is_handshake {
            Some(Duration::ZERO)
        } else if self.has_backlog {
            Some(BACKLOG_INTERVAL)
        } else {
            (!self.listed.is_empty() || !self.withheld.is_empty()).then_some(POLL_INTERVAL)
        }
    }

    /// Returns when a fault that was last sent at `sent` has certainly ended, on both clocks.
    fn lease_expiry(&self, sent: Now) -> (Instant, Time) {
        (
            sent.monotonic + self.lease + CLOCK_DRIFT_MARGIN,
            sent.wall.plus(self.lease + CLOCK_DRIFT_MARGIN),
        )
    }

    /// Returns whether no fault is desired on the node, and none can still be in force.
    pub fn is_idle(&self, now: Now) -> bool {
        self.desired.experiments.is_empty()
            && self
                .sent
                .values()
                .chain(&self.previous_leader_until)
                .all(|sent| self.lease_expiry(*sent).0 <= now.monotonic)
    }

    /// Returns what is known of an experiment's fault on one target.
    pub fn observe(&self, experiment: &str, target: &str, now: Now) -> Observation {
        let id = fault_id(experiment, target);
        let wanted = self.desired.experiments.get(experiment);
        let desired = wanted.and_then(|wanted| wanted.faults.get(target));
        let ended = self.ended.get(&id).map(|(report, _)| report);
        let report = self.reports.get(&id);
        let expiry = self
            .sent
            .get(&id)
            .or(self.previous_leader_until.as_ref())
            .map(|sent| self.lease_expiry(*sent));
        let state = match (
            desired,
            expiry.filter(|(monotonic, _)| now.monotonic < *monotonic),
            &self.last_error,
        ) {
            _ if wanted.is_some_and(|wanted| wanted.refused.contains(target)) => {
                ObservedState::Failed(OVER_SHARE.into())
            }
            (Some(_), _, Some(error)) => ObservedState::Unreachable(error.clone(), None),
            (Some(_), _, None) if let Some(why) = self.withheld.get(&id) => {
                ObservedState::Failed(why.clone())
            }
            (Some((revision, _)), _, None) => report
                .filter(|report| report.revision == *revision)
                .map_or(ObservedState::Pending, observed_state),
            (None, Some((_, wall)), Some(error)) => {
                ObservedState::Unreachable(error.clone(), Some(wall))
            }
            (None, Some(_), None) => ObservedState::Pending,
            (None, None, _) => match ended.map(observed_state) {
                Some(ObservedState::InForce(_)) => ObservedState::Struck,
                Some(gone @ ObservedState::TargetGone(_)) => gone,
                _ => ObservedState::Absent,
            },
        };
        Observation {
            state,
            counts: report
                .or(ended)
                .and_then(|report| report.counts)
                .unwrap_or_default(),
        }
    }
}
