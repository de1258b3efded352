//! The state machine of one record. It moves the record toward what is wanted of its target.
//!
//! ```text
//!   Not Injected ──► Not Injected/Wait ◄──► Injected
//!        ▲                 ▲   │               │
//!        │                 │   ▼               │
//!        └──────────── Injected/Wait ◄─────────┘
//! ```
//!
//! A target is touched only once its `Not Injected/Wait` is stored, so `Not Injected` always means
//! that nothing is in force. A kill goes no further than `Injected`.

use faultline_api::status::{Channel, Operation, Outcome, Record, RecordEvent, RecordPhase};
use faultline_api::values::Time;
use faultline_plan::cluster::pod::Pod;
use faultline_plan::faults::{Injection, PodAction};

use crate::daemons::{self, ObservedState};

const MAX_EVENTS: usize = 8;
const MAX_ERROR_CHARS: usize = 240;
const UNSEEN_GAP: &str =
    "it was not in force for a while: its daemon or pod restarted, or its lease ran out";

/// Everything that is known about one target.
pub struct TargetState<'a> {
    /// The pod is `None` if it is gone or has completed, or if pods could not be listed.
    pub pod: Option<&'a Pod>,
    /// Whether the pod is known to be gone or completed.
    pub is_gone: bool,
    /// The injection is `None` if the target should not be injected now.
    pub injection: Option<&'a Injection>,
    pub container_id: &'a str,
    pub has_daemon: bool,
    pub state: &'a ObservedState,
    /// How many times the node has put the fault in force, or 0 if no node reports it.
    pub injection_count: u32,
    pub one_shot: bool,
    pub now: Time,
}

pub fn advance(record: &mut Record, target: &TargetState) {
    if record.has_struck(target.one_shot) {
        return;
    }
    if let (Some(Injection::Pod(PodAction::Fail)), Some(pod)) = (target.injection, target.pod) {
        record.images.extend(pod.true_images());
    }
    match (target.injection, record.may_be_in_force(target.one_shot)) {
        (_, true) if target.one_shot => follow_strike(record, target),
        (Some(Injection::Nothing), _) if record.phase != RecordPhase::Injected => {
            mark_injected(record, target.now)
        }
        (Some(Injection::Nothing), _) => {}
        (Some(Injection::Node(_) | Injection::Pod(_)), true) => follow_injection(record, target),
        (Some(injection @ (Injection::Node(_) | Injection::Pod(_))), false) => {
            begin_injection(record, injection, target)
        }
        (Some(Injection::Refuse(_)) | None, _) => recover(record, target),
    }
}

fn begin_injection(record: &mut Record, injection: &Injection, target: &TargetState) {
    let Some(pod) = target.pod else { return };
    record.node = pod.node.to_string();
    if injection.channel() == Some(Channel::Daemon) && !target.has_daemon {
        record.phase = RecordPhase::NotInjected;
        return record_failure(
            record,
            Operation::Apply,
            &daemons::no_daemon_message(&pod.node),
            target.now,
        );
    }
    record.phase = RecordPhase::Applying;
    record.via = injection.channel();
    record.container_id = target.container_id.into();
    record.last_error.clear();
}

fn follow_injection(record: &mut Record, target: &TargetState) {
    match (record.phase, target.state) {
        // The observed state is ignored here, because it still describes the recovery.
        (RecordPhase::Recovering, _) => record.phase = RecordPhase::Applying,
        (RecordPhase::Applying, ObservedState::InForce(_)) => confirm_injection(record, target),
        (RecordPhase::Injected, ObservedState::InForce(_))
            if target.injection_count > record.injected_count =>
        {
            record_failure(record, Operation::Apply, UNSEEN_GAP, target.now);
            confirm_injection(record, target);
        }
        (
            _,
            ObservedState::Failed(why)
            | ObservedState::TargetGone(why)
            | ObservedState::Unreachable(why, _),
        ) => {
            record.phase = RecordPhase::Applying;
            record_failure(record, Operation::Apply, why, target.now);
        }
        _ => {}
    }
}

fn follow_strike(record: &mut Record, target: &TargetState) {
    let is_dying = target.is_gone || target.pod.is_some_and(|pod| pod.terminating);
    match target.state {
        ObservedState::InForce(_) | ObservedState::Struck => mark_injected(record, target.now),
        // A controller that crashed after deleting the pod leaves a dying pod and no outcome, so
        // that counts as a strike. It does not if the last request that was recorded had failed.
        ObservedState::Absent if is_dying && record.via == Some(Channel::ApiServer) => {
            if record.last_error.is_empty() {
                return mark_injected(record, target.now);
            }
            record.phase = RecordPhase::NotInjected;
            record.gone = true;
            let why = format!("the pod was removed, after {}", record.last_error);
            record_failure(record, Operation::Apply, &why, target.now);
        }
        ObservedState::TargetGone(why) => {
            record.phase = RecordPhase::NotInjected;
            record.gone = true;
            record_failure(record, Operation::Apply, why, target.now);
        }
        ObservedState::Absent | ObservedState::Unreachable(..) if target.is_gone => {
            mark_not_injected(record, target)
        }
        ObservedState::Absent
            if target
                .injection
                .is_none_or(|injection| injection.channel().is_none()) =>
        {
            mark_not_injected(record, target)
        }
        ObservedState::Failed(why) | ObservedState::Unreachable(why, _) => {
            record_failure(record, Operation::Apply, why, target.now)
        }
        ObservedState::Absent
        | ObservedState::Pending
        | ObservedState::Restarting(_)
        | ObservedState::NotRestarted(_) => {}
    }
}

fn recover(record: &mut Record, target: &TargetState) {
    if target.is_gone || !record.may_be_in_force(target.one_shot) {
        return mark_not_injected(record, target);
    }
    // The fault took effect, although the experiment stopped before that was recorded.
    if record.phase == RecordPhase::Applying && matches!(target.state, ObservedState::InForce(_)) {
        mark_injected(record, target.now);
    }
    match (record.phase, target.state) {
        (
            _,
            ObservedState::Absent
            | ObservedState::NotRestarted(_)
            | ObservedState::Struck
            | ObservedState::TargetGone(_),
        ) => mark_not_injected(record, target),
        (
            RecordPhase::Recovering,
            ObservedState::Failed(why) | ObservedState::Unreachable(why, _),
        ) => {
            record_failure(record, Operation::Recover, why, target.now);
        }
        _ => record.phase = RecordPhase::Recovering,
    }
}

/// Records that nothing is in force on the target.
fn mark_not_injected(record: &mut Record, target: &TargetState) {
    record.images.clear();
    let was_active = std::mem::take(&mut record.phase) != RecordPhase::NotInjected;
    if was_active && record.injected_count > record.recovered_count {
        record.recovered_count += 1;
        record.last_error.clear();
        push_event(record, Operation::Recover, Outcome::Succeeded, target.now);
    }
    if let Some(Injection::Refuse(why)) = target.injection {
        record_failure(record, Operation::Apply, why, target.now);
    } else if target.is_gone && !record.gone {
        record.gone = true;
        record.last_error = "the pod is gone".into();
    }
}

fn mark_injected(record: &mut Record, now: Time) {
    record.phase = RecordPhase::Injected;
    record.injected_count = record.injected_count.saturating_add(1);
    record.last_error.clear();
    push_event(record, Operation::Apply, Outcome::Succeeded, now);
}

/// Records an injection, and prefers the daemon's own count, because a daemon that only hung has
/// not injected again.
fn confirm_injection(record: &mut Record, target: &TargetState) {
    let before = record.injected_count;
    record.container_id = target.container_id.into();
    mark_injected(record, target.now);
    if target.injection_count > 0 {
        record.injected_count = target
            .injection_count
            .max(before)
            .max(record.recovered_count.saturating_add(1));
    }
}

/// A repeat of the last failure changes nothing, so that retries cause no writes.
fn record_failure(record: &mut Record, operation: Operation, why: &str, now: Time) {
    let why: String = why.chars().take(MAX_ERROR_CHARS).collect();
    if record.last_error != why {
        record.last_error = why;
        push_event(record, operation, Outcome::Failed, now);
    }
}

fn push_event(record: &mut Record, operation: Operation, outcome: Outcome, timestamp: Time) {
    record.events.push(RecordEvent {
        outcome,
        operation,
        timestamp,
        message: record.last_error.clone(),
    });
    record
        .events
        .drain(..record.events.len().saturating_sub(MAX_EVENTS));
}

#[cfg(test)]
mod tests;
