//! The desired-phase controller. An experiment should be `Running` unless it has a reason to stop,
//! and then it should be `Finished`. [`StopReason`] lists the reasons, and the first that applies
//! is the one reported.
//!
//! Writes `desiredPhase`, and Chaos Mesh's `experiment.desiredPhase`.

use faultline_api::status::{ChaosMeshDesiredPhase, DesiredPhase, Record, Status};

use super::input::Experiment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// It has its verdict before its end, from a failed check, an abort or a shield.
    Aborted,
    /// Every target of a kill has been struck, or is gone.
    Struck,
    Deleted,
    /// The spec is invalid, or exceeds a safety limit.
    Invalid,
    Expired,
    /// The whole cluster is halted. The experiment resumes when the halt is lifted.
    Halted,
    /// The experiment resumes when the pause annotation is removed.
    Paused,
}

/// Returns the reason to stop, if there is one.
pub fn reconcile(experiment: &Experiment, status: &mut Status) -> Option<StopReason> {
    let stop = stop_reason(experiment, status, status.expired);
    if stop.is_some() {
        status.desired_phase = Some(DesiredPhase::Finished);
        status.experiment.desired_phase = Some(ChaosMeshDesiredPhase::Stop);
    } else {
        status.desired_phase = Some(DesiredPhase::Running);
        status.experiment.desired_phase = Some(ChaosMeshDesiredPhase::Run);
    }
    stop
}

/// Whether there is no reason to stop, going by the status as it is so far.
pub fn is_running(experiment: &Experiment, status: &Status) -> bool {
    stop_reason(experiment, status, status.expired).is_none()
}

pub fn stop_reason(experiment: &Experiment, status: &Status, expired: bool) -> Option<StopReason> {
    // A kill with checks goes on being watched until it expires, unless it never struck.
    let is_watched = experiment.is_watched_kill() && !expired && status.injected_at.is_some();
    let has_struck = experiment.is_one_shot() && !is_watched && all_struck(status.records());
    let is_invalid = experiment.spec.is_err() || experiment.refusal.is_some();
    [
        (StopReason::Aborted, status.verdict.is_some()),
        (StopReason::Struck, has_struck),
        (StopReason::Deleted, experiment.deleting),
        (StopReason::Invalid, is_invalid),
        (StopReason::Expired, expired),
        (StopReason::Halted, experiment.halt.is_some()),
        (StopReason::Paused, experiment.paused),
    ]
    .into_iter()
    .find_map(|(stop, applies)| applies.then_some(stop))
}

pub fn all_struck(records: &[Record]) -> bool {
    let is_done =
        |record: &Record| record.has_struck(true) || (record.gone && !record.may_be_in_force(true));
    !records.is_empty() && records.iter().all(is_done)
}

#[cfg(test)]
mod tests {
    use faultline_api::status::RecordPhase;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::testing::Fixture;

    #[test]
    fn the_first_reason_to_stop_wins() {
        let struck = Record {
            phase: RecordPhase::Injected,
            ..Record::default()
        };
        let gone = Record {
            gone: true,
            ..Record::default()
        };
        let waiting = Record::default();
        for (action, flags, records, expected) in [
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
                paused: flags.contains("paused"),
                halt: flags.contains("halted").then_some("why"),
                deleting: flags.contains("deleting"),
                ..fixture.experiment()
            };
            let mut status = Status {
                expired: flags.contains("expired"),
                ..Status::default()
            };
            status.experiment.container_records = records;
            assert_eq!(
                reconcile(&experiment, &mut status),
                expected,
                "{action} {flags}"
            );
        }
    }
}
