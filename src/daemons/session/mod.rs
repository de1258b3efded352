//! The controller's side of the sync protocol with one node: which faults the node should hold, and
//! what is known of those that it does hold. There is no I/O here.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use faultline_api::values::Time;
use faultline_plan::faults::NodeEffect;
use faultline_plan::hash;
use faultline_proto::fault_report::State;
use faultline_proto::sync_reply::Verdict;
use faultline_proto::{AddressSet, Counts, Definition, Fault, FaultReport, SyncReply, SyncRequest};
use prost::Message;
use tokio::time::Instant;

use crate::runtime::clock;

/// How often a daemon that holds faults is asked for their state.
pub const POLL: Duration = Duration::from_secs(2);
/// The extra wait before a lease counts as expired, because two clocks may tick at different rates.
const MARGIN: Duration = Duration::from_secs(5);
/// How long the last report of an ended fault is kept for its experiment to read.
const KEEP_ENDED: Duration = Duration::from_mins(5);

/// One moment, read from both the monotonic clock and the wall clock.
#[derive(Clone, Copy)]
pub struct Now {
    steady: Instant,
    wall: Time,
}

impl Now {
    pub fn read() -> Self {
        Self {
            steady: Instant::now(),
            wall: clock::now(),
        }
    }
}

/// A fault that an experiment wants a daemon to apply to one target.
#[derive(Clone, Debug)]
pub struct NodeFault {
    pub effect: NodeEffect,
    pub expires_at: Option<Time>,
    /// The fault's counters as they were last recorded in the experiment's status.
    pub counts: Counts,
}

impl NodeFault {
    /// Returns a hash that changes whenever the daemon needs the fault's definition again.
    fn revision(&self) -> u64 {
        let effect = Definition {
            effect: Some(self.effect.effect.clone()),
            ..Definition::default()
        };
        hash::of((
            &self.effect.pod_uid,
            effect.encode_to_vec(),
            self.expires_at,
        ))
    }
}

/// What is known of one target's fault.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ObservedState {
    /// The fault is certainly not in force.
    #[default]
    Absent,
    /// The fault was requested or withdrawn, and there is no answer yet.
    Pending,
    /// The fault was applied, and part of its effect is still to come.
    TakingEffect,
    /// The fault is in force or, if it is a one-shot such as a kill, has been carried out. Any text
    /// says how the effect falls short of what was requested.
    InForce(String),
    /// A one-shot fault was carried out, and is no longer requested.
    Struck,
    /// The fault is not in force for the given reason, and is being retried.
    Failed(String),
    /// The fault's pod or container no longer exists.
    TargetGone(String),
    /// The fault's state is unknown for the given reason. If the fault has been withdrawn, it is
    /// certainly over by the given time.
    Unreachable(String, Option<Time>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub state: ObservedState,
    pub counts: Counts,
}

/// The experiments whose observations have changed, by UID.
#[derive(Debug, PartialEq, Eq)]
pub enum Changed {
    For(BTreeSet<String>),
    ForAll,
}

/// The incarnation and the clock reading from a daemon's last reply.
#[derive(Clone, Copy)]
struct Contact {
    incarnation: u64,
    clock: u64,
    /// When the reply arrived, which is after the daemon read its clock.
    at: Instant,
}

impl Contact {
    /// Converts a local time to the daemon's clock. The result is never later than what that clock
    /// will really read then, so a deadline can be early but never late.
    fn clock_at(self, time: Instant) -> u64 {
        self.clock.saturating_add(
            time.saturating_duration_since(self.at)
                .as_nanos()
                .try_into()
                .unwrap_or(u64::MAX),
        )
    }
}

/// Builds the requests for one node's daemon, and interprets its replies.
pub struct NodeSession {
    epoch: u64,
    lease: Duration,
    sequence: u64,
    /// The desired faults and their revisions, by experiment UID and then by target.
    wanted: BTreeMap<String, BTreeMap<String, (u64, NodeFault)>>,
    contact: Option<Contact>,
    /// Why the daemon is unreachable. It is cleared when the daemon next applies a request.
    trouble: Option<String>,
    /// Whether the last request was a handshake, which lists no faults and only asks for the
    /// daemon's incarnation and clock.
    greeting: bool,
    /// When the lease ends on the daemon's clock, and when that end was chosen.
    lease_end: Option<(u64, Instant)>,
    /// The IDs of the faults in the last request that was not a handshake.
    listed: BTreeSet<String>,
    /// The faults that may be in force, each with when it was last sent.
    sent: HashMap<String, Now>,
    /// When this controller was elected. Until the daemon applies a first request, the previous
    /// leader's faults may be in force, and they count as sent at this time.
    inherited: Option<Now>,
    /// The latest report of each listed fault, by ID.
    reports: HashMap<String, FaultReport>,
    /// The final report of each fault that is no longer listed, and when it arrived.
    ended: HashMap<String, (FaultReport, Instant)>,
}

fn fault_id(experiment: &str, target: &str) -> String {
    format!("{experiment}/{target}")
}

impl NodeSession {
    pub fn new(epoch: u64, lease: Duration, elected: Now) -> Self {
        Self {
            epoch,
            lease,
            sequence: 0,
            wanted: BTreeMap::new(),
            contact: None,
            trouble: None,
            greeting: true,
            lease_end: None,
            listed: BTreeSet::new(),
            sent: HashMap::new(),
            inherited: Some(elected),
            reports: HashMap::new(),
            ended: HashMap::new(),
        }
    }

    /// Replaces an experiment's desired faults. Returns whether they changed, and so must be sent.
    pub fn want(&mut self, experiment: &str, orders: BTreeMap<String, NodeFault>) -> bool {
        let new: BTreeMap<_, _> = orders
            .into_iter()
            .map(|(target, order)| (target, (order.revision(), order)))
            .collect();
        let old = self.wanted.remove(experiment).unwrap_or_default();
        let changed = !old
            .iter()
            .map(|(target, order)| (target, order.0))
            .eq(new.iter().map(|(target, order)| (target, order.0)));
        if !new.is_empty() {
            self.wanted.insert(experiment.into(), new);
        }
        changed
    }

    /// Drops the final reports of an experiment that is gone, since nothing will read them.
    pub fn forget(&mut self, experiment: &str) {
        self.ended
            .retain(|id, _| id.split('/').next() != Some(experiment));
    }

    /// Makes the next request a handshake, since a new connection may lead to a different daemon.
    pub fn reconnected(&mut self) {
        self.contact = None;
    }

    /// Builds the next request, which is a handshake unless the daemon has just answered.
    ///
    /// No fault therefore counts as sent to a daemon that died or hung while it was idle, and
    /// deleting an experiment does not have to wait for a lease to expire on that node.
    pub fn request(&mut self, now: Now) -> SyncRequest {
        let contact = self
            .contact
            .filter(|contact| now.steady - contact.at < 2 * POLL);
        self.greeting = contact.is_none();
        let Some(contact) = contact else {
            return SyncRequest::default();
        };

        // The lease is extended only after a quarter of it has passed, because each extension
        // rewrites the rules of every targeted pod.
        self.lease_end
            .take_if(|(_, set)| now.steady - *set >= self.lease / 4);
        let (lease_end, _) = *self
            .lease_end
            .get_or_insert((contact.clock_at(now.steady + self.lease), now.steady));
        self.sequence += 1;
        let mut request = SyncRequest {
            incarnation: contact.incarnation,
            epoch: self.epoch,
            sequence: self.sequence,
            lease_end,
            ..SyncRequest::default()
        };

        for (experiment, orders) in &self.wanted {
            for (target, (revision, order)) in orders {
                let id = fault_id(experiment, target);
                let is_known = self
                    .reports
                    .get(&id)
                    .is_some_and(|report| report.revision == *revision);
                let definition = (!is_known).then(|| {
                    for (id, set) in &order.effect.sets {
                        request
                            .address_sets
                            .entry(*id)
                            .or_insert_with(|| AddressSet::clone(set));
                    }
                    Definition {
                        pod_uid: order.effect.pod_uid.clone(),
                        deadline: order
                            .expires_at
                            .map(|end| contact.clock_at(now.steady + end.since(now.wall))),
                        counts: Some(order.counts),
                        effect: Some(order.effect.effect.clone()),
                    }
                });
                self.sent.insert(id.clone(), now);
                self.ended.remove(&id);
                request.faults.push(Fault {
                    id,
                    revision: *revision,
                    definition,
                });
            }
        }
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
            _ if self.greeting => {}
            _ => return Err("the daemon restarted".into()),
        }
        let before = std::mem::take(&mut self.reports);
        let is_same = self
            .contact
            .is_some_and(|contact| contact.incarnation == reply.incarnation);
        self.contact = Some(Contact {
            incarnation: reply.incarnation,
            clock: reply.clock,
            at: now.steady,
        });
        if verdict != Verdict::Applied {
            // The reply may come from a new daemon on a rebooted node, whose clock has restarted.
            self.lease_end = None;
            self.reports = if is_same { before } else { HashMap::new() };
            return Ok(Changed::For(BTreeSet::new()));
        }

        self.ended
            .retain(|_, (_, at)| now.steady - *at < KEEP_ENDED);
        for report in reply.faults {
            if self.listed.contains(&report.id) {
                self.reports.insert(report.id.clone(), report);
            } else {
                self.ended.insert(report.id.clone(), (report, now.steady));
            }
        }
        let changed = self.sent.keys().filter(|id| {
            !self.listed.contains(*id) || change_key(&before, id) != change_key(&self.reports, id)
        });
        let experiments = changed
            .filter_map(|id| id.split('/').next())
            .map(str::to_owned)
            .collect();
        self.sent.retain(|id, _| self.listed.contains(id));
        let was_in_doubt = self.trouble.take().is_some() | self.inherited.take().is_some();
        Ok(if was_in_doubt {
            Changed::ForAll
        } else {
            Changed::For(experiments)
        })
    }

    /// Records that the daemon is unreachable. Only a new error counts as a change.
    pub fn failed(&mut self, trouble: String) -> Changed {
        self.contact = None;
        if self.trouble.replace(trouble) == self.trouble {
            Changed::For(BTreeSet::new())
        } else {
            Changed::ForAll
        }
    }

    /// Returns how long to wait after a reply before the next request, or `None` if there is no
    /// lease to renew.
    pub fn next_request_in(&self) -> Option<Duration> {
        if self.greeting {
            Some(Duration::ZERO)
        } else {
            (!self.listed.is_empty()).then_some(POLL)
        }
    }

    /// Returns when a fault that was last sent at `sent` has certainly ended, on both clocks.
    fn certainly_over(&self, sent: Now) -> (Instant, Time) {
        (
            sent.steady + self.lease + MARGIN,
            sent.wall.plus(self.lease + MARGIN),
        )
    }

    /// Returns whether no fault is desired on the node, and none can still be in force.
    pub fn is_spent(&self, now: Now) -> bool {
        self.wanted.is_empty()
            && self
                .sent
                .values()
                .chain(&self.inherited)
                .all(|sent| self.certainly_over(*sent).0 <= now.steady)
    }

    /// Returns what is known of an experiment's fault on one target.
    pub fn observe(&self, experiment: &str, target: &str, now: Now) -> Observation {
        let id = fault_id(experiment, target);
        let wanted = self
            .wanted
            .get(experiment)
            .and_then(|orders| orders.get(target));
        let ended = self.ended.get(&id).map(|(report, _)| report);
        let report = self.reports.get(&id);
        let over = self
            .sent
            .get(&id)
            .or(self.inherited.as_ref())
            .map(|sent| self.certainly_over(*sent));
        let state = match (
            wanted,
            over.filter(|(steady, _)| now.steady < *steady),
            &self.trouble,
        ) {
            (Some(_), _, Some(trouble)) => ObservedState::Unreachable(trouble.clone(), None),
            (Some((revision, _)), _, None) => report
                .filter(|report| report.revision == *revision)
                .map_or(ObservedState::Pending, state),
            (None, Some((_, wall)), Some(trouble)) => {
                ObservedState::Unreachable(trouble.clone(), Some(wall))
            }
            (None, Some(_), None) => ObservedState::Pending,
            (None, None, _) => match ended.map(state) {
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

/// Returns the fields of a fault's report whose change should wake its experiment.
fn change_key<'a>(
    reports: &'a HashMap<String, FaultReport>,
    id: &str,
) -> Option<(u64, i32, &'a str, bool, bool)> {
    let report = reports.get(id)?;
    let counts = report.counts.unwrap_or_default();
    Some((
        report.revision,
        report.state,
        &report.message,
        counts.matched_packets > 0,
        counts.overflowed_packets > 0,
    ))
}

fn state(report: &FaultReport) -> ObservedState {
    let message = report.message.clone();
    match report.state() {
        State::Held => ObservedState::InForce(message),
        State::Failed => ObservedState::Failed(message),
        State::TargetGone => ObservedState::TargetGone(message),
        State::Lapsed => ObservedState::Failed("its deadline or lease ran out".into()),
        State::Ended => ObservedState::Absent,
        State::Unspecified => ObservedState::Failed(
            "the daemon gave a state that this controller does not know".into(),
        ),
    }
}
