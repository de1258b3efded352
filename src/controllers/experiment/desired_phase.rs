//! Owns `desiredPhase`: `Running`, unless there is a reason to stop.

use faultline_api::status::{ChaosMeshDesiredPhase, DesiredPhase, Record};

use super::Experiment;

/// In order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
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

pub fn decide(experiment: &Experiment, expired: bool, records: &[Record]) -> Option<StopReason> {
    let is_spent =
        |record: &Record| record.has_struck(true) || (record.gone && !record.may_be_in_force(true));
    // A kill with checks is watched until its duration ends.
    let is_watched = !expired
        && experiment
            .spec
            .is_ok_and(|spec| spec.common.duration.is_some())
        && !experiment.checks().is_empty();
    [
        (StopReason::Aborted, experiment.stored.verdict.is_some()),
        (
            StopReason::Struck,
            experiment.is_one_shot()
                && !is_watched
                && !records.is_empty()
                && records.iter().all(is_spent),
        ),
        (StopReason::Deleted, experiment.deleting),
        (
            StopReason::Invalid,
            experiment.spec.is_err() || experiment.refusal.is_some(),
        ),
        (StopReason::Expired, expired),
        (StopReason::Halted, experiment.halt.is_some()),
        (StopReason::Paused, experiment.paused),
    ]
    .into_iter()
    .find_map(|(stop, applies)| applies.then_some(stop))
}

/// In our words and in Chaos Mesh's.
pub fn words(stop: Option<StopReason>) -> (DesiredPhase, ChaosMeshDesiredPhase) {
    if stop.is_some() {
        (DesiredPhase::Finished, ChaosMeshDesiredPhase::Stop)
    } else {
        (DesiredPhase::Running, ChaosMeshDesiredPhase::Run)
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::status::RecordPhase;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::tests::Fixture;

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
            ("pod-failure", "paused", vec![], Some(StopReason::Paused)),
            (
                "pod-failure",
                "paused halted",
                vec![],
                Some(StopReason::Halted),
            ),
            (
                "pod-failure",
                "halted expired",
                vec![],
                Some(StopReason::Expired),
            ),
            (
                "pod-failure",
                "paused expired",
                vec![],
                Some(StopReason::Expired),
            ),
            (
                "pod-failure",
                "paused expired deleting",
                vec![],
                Some(StopReason::Deleted),
            ),
            (
                "no-such-action",
                "paused",
                vec![],
                Some(StopReason::Invalid),
            ),
            ("pod-kill", "", vec![], None),
            ("pod-kill", "paused", vec![], Some(StopReason::Paused)),
            ("pod-kill", "", vec![struck.clone(), waiting], None),
            (
                "pod-kill",
                "paused",
                vec![struck, gone],
                Some(StopReason::Struck),
            ),
        ] {
            let fixture = Fixture::new(&json!({"action": action}));
            let experiment = Experiment {
                paused: facts.contains("paused"),
                halt: facts.contains("halted").then_some("why"),
                deleting: facts.contains("deleting"),
                ..fixture.experiment()
            };
            assert_eq!(
                decide(&experiment, facts.contains("expired"), &records),
                expected,
                "{action} {facts}"
            );
        }
    }
}
