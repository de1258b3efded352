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
use faultline_plan::faults::Injection;

use crate::daemons::{self, ObservedState};

const MAX_EVENTS: usize = 8;
const MAX_ERROR_CHARS: usize = 240;
const UNSEEN_GAP: &str =
    "it was not in force for a while: its daemon or pod restarted, or its lease ran out";

/// Everything that is known about one target.
pub struct TargetState<'a> {
    /// The pod is `None` if it is gone or has completed.
    pub pod: Option<&'a Pod>,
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
            &daemons::no_daemon(&pod.node),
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
    let is_dying = target.pod.is_none_or(|pod| pod.terminating);
    match target.state {
        ObservedState::InForce(_) | ObservedState::Struck => mark_injected(record, target.now),
        // A controller that crashed after deleting the pod leaves a dying pod and no outcome, so
        // that counts as a strike.
        ObservedState::Absent if is_dying && record.via == Some(Channel::ApiServer) => {
            mark_injected(record, target.now)
        }
        ObservedState::TargetGone(why) => {
            record.phase = RecordPhase::NotInjected;
            record.gone = true;
            record_failure(record, Operation::Apply, why, target.now);
        }
        ObservedState::Absent | ObservedState::Unreachable(..) if target.pod.is_none() => {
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
        ObservedState::Absent | ObservedState::Pending | ObservedState::TakingEffect => {}
    }
}

fn recover(record: &mut Record, target: &TargetState) {
    if target.pod.is_none() || !record.may_be_in_force(target.one_shot) {
        return mark_not_injected(record, target);
    }
    // The fault took effect, although the experiment stopped before that was recorded.
    if record.phase == RecordPhase::Applying
        && matches!(
            target.state,
            ObservedState::InForce(_) | ObservedState::TakingEffect
        )
    {
        mark_injected(record, target.now);
    }
    match (record.phase, target.state) {
        (_, ObservedState::Absent | ObservedState::Struck | ObservedState::TargetGone(_)) => {
            mark_not_injected(record, target)
        }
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
    let was_active = std::mem::take(&mut record.phase) != RecordPhase::NotInjected;
    if was_active && record.injected_count > record.recovered_count {
        record.recovered_count += 1;
        record.last_error.clear();
        push_event(record, Operation::Recover, Outcome::Succeeded, target.now);
    }
    if let Some(Injection::Refuse(why)) = target.injection {
        record_failure(record, Operation::Apply, why, target.now);
    } else if target.pod.is_none() && !record.gone {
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
mod tests {
    use faultline_api::testing::at;
    use faultline_plan::faults::PodAction;
    use faultline_plan::testing::pod;
    use serde_json::json;

    use super::RecordPhase::*;
    use super::{ObservedState as Observed, *};

    /// Returns the phase and the error after one transition. The record counts as requested unless
    /// it is `NotInjected`.
    fn after(
        one_shot: bool,
        phase: RecordPhase,
        injection: Option<&Injection>,
        pod: Option<&Pod>,
        state: &ObservedState,
    ) -> (RecordPhase, String) {
        let mut record = Record {
            phase,
            via: (phase != NotInjected).then_some(Channel::ApiServer),
            ..Record::default()
        };
        advance(
            &mut record,
            &TargetState {
                pod,
                injection,
                container_id: "",
                has_daemon: true,
                state,
                injection_count: 0,
                one_shot,
                now: at(0),
            },
        );
        (record.phase, record.last_error)
    }

    #[test]
    fn a_lasting_fault_moves_toward_what_is_wanted() {
        let pod = pod("a", &json!({}));
        let no = || "no".to_owned();
        let inject = Some(&Injection::Pod(PodAction::Fail));
        let refused = Injection::Refuse(no());
        for (phase, injection, state, expected, error) in [
            (NotInjected, inject, Observed::Absent, Applying, ""),
            (
                NotInjected,
                Some(&Injection::Nothing),
                Observed::Absent,
                Injected,
                "",
            ),
            (
                NotInjected,
                Some(&refused),
                Observed::Absent,
                NotInjected,
                "no",
            ),
            (
                NotInjected,
                None,
                Observed::Unreachable(no(), None),
                NotInjected,
                "",
            ),
            (Applying, inject, Observed::Pending, Applying, ""),
            (
                Applying,
                inject,
                Observed::InForce(String::new()),
                Injected,
                "",
            ),
            (Applying, inject, Observed::Failed(no()), Applying, "no"),
            (Applying, None, Observed::Absent, NotInjected, ""),
            (Applying, None, Observed::Pending, Recovering, ""),
            (Injected, inject, Observed::Pending, Injected, ""),
            (
                Injected,
                inject,
                Observed::Unreachable(no(), None),
                Applying,
                "no",
            ),
            (
                Injected,
                Some(&refused),
                Observed::InForce(String::new()),
                Recovering,
                "",
            ),
            (
                Recovering,
                inject,
                Observed::InForce(String::new()),
                Applying,
                "",
            ),
            (
                Recovering,
                None,
                Observed::Unreachable(no(), Some(at(9))),
                Recovering,
                "no",
            ),
            (Recovering, None, Observed::Absent, NotInjected, ""),
        ] {
            assert_eq!(
                after(false, phase, injection, Some(&pod), &state),
                (expected, error.into()),
                "{phase:?} {injection:?} {state:?}"
            );
        }
        assert_eq!(
            after(
                false,
                Injected,
                None,
                None,
                &Observed::Unreachable(no(), None)
            ),
            (NotInjected, "the pod is gone".into())
        );
    }

    #[test]
    fn a_gap_that_no_reconcile_saw_is_still_recorded() {
        let pod = pod("a", &json!({}));
        let injection = Injection::Pod(PodAction::Fail);
        let mut record = Record {
            phase: Injected,
            via: Some(Channel::Daemon),
            injected_count: 1,
            ..Record::default()
        };
        for (injection_count, outcomes) in
            [(1, &[][..]), (2, &[Outcome::Failed, Outcome::Succeeded])]
        {
            let pod = Some(&pod);
            let injection = Some(&injection);
            let state = &Observed::InForce(String::new());
            advance(
                &mut record,
                &TargetState {
                    pod,
                    injection,
                    container_id: "",
                    has_daemon: true,
                    state,
                    injection_count,
                    one_shot: false,
                    now: at(0),
                },
            );
            assert_eq!(
                record
                    .events
                    .iter()
                    .map(|event| event.outcome)
                    .collect::<Vec<_>>(),
                outcomes
            );
            assert_eq!(
                (record.phase, record.injected_count),
                (Injected, injection_count)
            );
        }
    }

    #[test]
    fn a_one_shot_is_struck_only_if_it_was() {
        let pod = pod("a", &json!({}));
        let no = || "no".to_owned();
        let inject = Some(&Injection::Pod(PodAction::Delete {
            grace_seconds: 0,
            evict: false,
        }));
        let alive = Some(&pod);
        for (phase, injection, pod, state, expected, error) in [
            (
                NotInjected,
                None,
                None,
                Observed::Absent,
                NotInjected,
                "the pod is gone",
            ),
            (Applying, inject, alive, Observed::Absent, Applying, ""),
            (Applying, None, alive, Observed::Struck, Injected, ""),
            (Applying, None, None, Observed::Absent, Injected, ""),
            (
                Applying,
                None,
                None,
                Observed::TargetGone(no()),
                NotInjected,
                "no",
            ),
            (Applying, None, alive, Observed::Pending, Applying, ""),
            (Applying, None, alive, Observed::Absent, NotInjected, ""),
            (Injected, None, None, Observed::Absent, Injected, ""),
        ] {
            assert_eq!(
                after(true, phase, injection, pod, &state),
                (expected, error.into()),
                "{phase:?} {injection:?} {state:?}"
            );
        }
    }
}
