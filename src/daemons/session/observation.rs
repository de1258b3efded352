//! What the controller knows of a fault, from the daemon's reports.

use std::collections::{BTreeSet, HashMap};

use faultline_api::values::Time;
use faultline_proto::fault_report::State;
use faultline_proto::{Counts, FaultReport};

/// What is known of one target's fault.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ObservedState {
    /// The fault is certainly not in force.
    #[default]
    Absent,
    /// The fault was requested or withdrawn, and there is no answer yet.
    Pending,
    /// A failed pod is restored and does not run again yet, for the given reason.
    Restarting(String),
    /// A failed pod is restored, and the wait for it to run again has ended with this warning.
    NotRestarted(String),
    /// The fault is in force or, if it is a one-shot such as a kill, has been carried out. Each line
    /// of the text says how the effect falls short of what was requested.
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

/// Returns the fields of a fault's report whose change should wake its experiment.
pub fn change_key<'a>(
    reports: &'a HashMap<String, FaultReport>,
    id: &str,
) -> Option<impl PartialEq + use<'a>> {
    let report = reports.get(id)?;
    let counts = report.counts.unwrap_or_default();
    Some((
        report.revision,
        report.state,
        &report.message,
        counts.injections,
        [
            counts.matched_packets > 0,
            counts.has_matched_outgoing,
            counts.has_matched_incoming,
            counts.overflowed_packets > 0,
            counts.hit_operations > 0,
        ],
        counts.escaping_connections,
    ))
}

pub fn observed_state(report: &FaultReport) -> ObservedState {
    let message = report.message.clone();
    match report.state() {
        State::Held => ObservedState::InForce(message),
        State::Failed => ObservedState::Failed(message),
        State::TargetGone => ObservedState::TargetGone(message),
        State::Lapsed => ObservedState::Failed("its deadline or lease ran out".into()),
        State::Pending | State::Ending => ObservedState::Pending,
        State::Ended => ObservedState::Absent,
        State::Unspecified => ObservedState::Failed(
            "the daemon gave a state that this controller does not know".into(),
        ),
    }
}
