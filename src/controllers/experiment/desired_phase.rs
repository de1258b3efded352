//! Owns `desiredPhase`: `Running`, unless there is a reason to stop.

use faultline_api::status::{DesiredPhase, Record, RunOrStop};

use super::Subject;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// A check has failed.
    Aborted,
    /// Every target of a one-shot has been struck, or is gone.
    Struck,
    Deleted,
    /// Or over a safety limit.
    Invalid,
    Expired,
    /// This and the next can be undone.
    Halted,
    Paused,
}

pub fn decide(subject: &Subject, expired: bool, records: &[Record]) -> Option<Stop> {
    let is_spent =
        |record: &Record| record.has_struck(true) || (record.gone && !record.may_be_in_force(true));
    // A kill with checks is watched until its duration ends.
    let is_watched = !expired
        && subject
            .spec
            .is_ok_and(|spec| spec.common.life.duration.is_some())
        && !subject.checks().is_empty();
    [
        (Stop::Aborted, subject.stored.verdict.is_some()),
        (
            Stop::Struck,
            subject.is_one_shot()
                && !is_watched
                && !records.is_empty()
                && records.iter().all(is_spent),
        ),
        (Stop::Deleted, subject.deleting),
        (
            Stop::Invalid,
            subject.spec.is_err() || subject.refusal.is_some(),
        ),
        (Stop::Expired, expired),
        (Stop::Halted, subject.halt.is_some()),
        (Stop::Paused, subject.paused),
    ]
    .into_iter()
    .find_map(|(stop, applies)| applies.then_some(stop))
}

/// In our words and in Chaos Mesh's.
pub fn words(stop: Option<Stop>) -> (DesiredPhase, RunOrStop) {
    if stop.is_some() {
        (DesiredPhase::Finished, RunOrStop::Stop)
    } else {
        (DesiredPhase::Running, RunOrStop::Run)
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::status::RecordPhase;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::tests::Rig;

    #[test]
    fn the_first_reason_to_stop_wins() {
        let struck = Record {
            phase: RecordPhase::Injected,
            ..Record::default()
        };
        let (gone, waiting) = (
            Record {
                gone: true,
                ..Record::default()
            },
            Record::default(),
        );
        for (action, facts, records, expected) in [
            ("pod-failure", "", vec![struck.clone()], None),
            ("pod-failure", "paused", vec![], Some(Stop::Paused)),
            ("pod-failure", "paused halted", vec![], Some(Stop::Halted)),
            ("pod-failure", "halted expired", vec![], Some(Stop::Expired)),
            ("pod-failure", "paused expired", vec![], Some(Stop::Expired)),
            (
                "pod-failure",
                "paused expired deleting",
                vec![],
                Some(Stop::Deleted),
            ),
            ("no-such-action", "paused", vec![], Some(Stop::Invalid)),
            ("pod-kill", "", vec![], None),
            ("pod-kill", "paused", vec![], Some(Stop::Paused)),
            ("pod-kill", "", vec![struck.clone(), waiting], None),
            ("pod-kill", "paused", vec![struck, gone], Some(Stop::Struck)),
        ] {
            let rig = Rig::new(&json!({"action": action}));
            let subject = Subject {
                paused: facts.contains("paused"),
                halt: facts.contains("halted").then_some("why"),
                deleting: facts.contains("deleting"),
                ..rig.subject()
            };
            assert_eq!(
                decide(&subject, facts.contains("expired"), &records),
                expected,
                "{action} {facts}"
            );
        }
    }
}
