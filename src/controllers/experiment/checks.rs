//! The checks controller. Nothing is injected until every check has passed, at the start and again
//! after a pause. A check that fails ends the experiment for good.
//!
//! Writes `checksPassedAt`, `checkResults`, `verdict` and `cause`.

use faultline_api::status::{Record, Status};
use faultline_api::status_parts::Verdict;
use faultline_plan::history;

use super::desired_phase::{self, StopReason};
use super::input::{Experiment, Snapshot};
use crate::probes::Health;

pub const WAITING: &str = "waiting for its checks to pass";

fn all_pass(experiment: &Experiment, snapshot: &Snapshot) -> bool {
    (0..experiment.checks().len()).all(|index| snapshot.health.get(index) == Some(&Health::Passing))
}

/// Whether injection must wait for the checks. A fault that is already in force is not held back,
/// because a new leader has no probe results yet.
pub fn block_injection(experiment: &Experiment, snapshot: &Snapshot) -> bool {
    let has_effect = |record: &Record| {
        record.may_be_in_force(false) || record.has_struck(experiment.is_one_shot())
    };
    !all_pass(experiment, snapshot) && !experiment.stored.records().iter().any(has_effect)
}

/// Records the probes, and sets the verdict if a check has failed.
pub fn reconcile(experiment: &Experiment, snapshot: &Snapshot, status: &mut Status) {
    if !desired_phase::is_running(experiment, status) {
        return;
    }

    let health = snapshot.health;
    let now = snapshot.now;
    for (index, probe_results) in snapshot.probe_results.iter().enumerate() {
        history::record_changes(
            &mut status.check_results,
            &format!("checks[{index}]"),
            probe_results,
            history::MAX_RESULTS,
        );
    }
    let has_begun = status.checks_passed_at.is_some();
    for (index, check) in experiment.checks().iter().enumerate() {
        // A check with a duration has that long to pass, however often it fails first.
        let is_overdue = check
            .duration
            .map(|duration| experiment.created.plus(duration.0) <= now);
        let why = match (health.get(index).unwrap_or(&Health::Undecided), is_overdue) {
            (Health::Failing(why), is_overdue) if has_begun || is_overdue != Some(false) => why,
            (Health::Undecided, Some(true)) if !has_begun => "it did not pass within its duration",
            _ => continue,
        };
        let (verdict, when) = if has_begun {
            (Verdict::Aborted, "during the run")
        } else {
            (Verdict::Failed, "before the injection")
        };
        status.verdict = Some(verdict);
        status.cause = format!("spec.checks[{index}] failed {when}: {why}");
        return;
    }
    if all_pass(experiment, snapshot) && !experiment.checks().is_empty() {
        status.checks_passed_at.get_or_insert(now);
    }
}

/// Sets the verdict of an experiment that has finished without a check failing.
pub fn conclude(experiment: &Experiment, stop: Option<StopReason>, status: &mut Status) {
    if status.finished_at.is_none() || status.verdict.is_some() || experiment.checks().is_empty() {
        return;
    }
    let (verdict, cause) = match stop {
        Some(StopReason::Deleted) => (Verdict::Aborted, "it was deleted".into()),
        Some(StopReason::Invalid) => (Verdict::Failed, status.message.clone()),
        _ if status.injected_at.is_none() => (Verdict::Failed, status.message.clone()),
        Some(StopReason::Expired)
            if !experiment.is_one_shot() && (experiment.paused || experiment.halt.is_some()) =>
        {
            (
                Verdict::Aborted,
                "its time ran out during a pause, with the fault out of force".into(),
            )
        }
        _ => (Verdict::Passed, String::new()),
    };
    status.verdict = Some(verdict);
    status.cause = cause;
}

#[cfg(test)]
mod tests {
    use faultline_api::status::Phase;
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::tests::Fixture;

    #[test]
    fn checks_gate_the_injection_and_a_failure_is_final() {
        let failing = || Health::Failing("no".into());
        for (action, health_changes, expected, verdict) in [
            (
                "partition",
                vec![(0, Health::Undecided)],
                Phase::Pending,
                None,
            ),
            (
                "partition",
                vec![(0, Health::Undecided), (60, Health::Undecided)],
                Phase::Failed,
                Some(Verdict::Failed),
            ),
            (
                "partition",
                vec![(0, failing()), (1, Health::Passing)],
                Phase::Failed,
                Some(Verdict::Failed),
            ),
            (
                "partition",
                vec![(0, Health::Passing), (1, Health::Undecided)],
                Phase::Running,
                None,
            ),
            (
                "partition",
                vec![(0, Health::Passing), (1, failing()), (2, Health::Passing)],
                Phase::Finished,
                Some(Verdict::Aborted),
            ),
            (
                "partition",
                vec![(0, Health::Passing), (60, Health::Passing)],
                Phase::Finished,
                Some(Verdict::Passed),
            ),
            (
                "container-kill",
                vec![(0, Health::Passing), (59, Health::Passing)],
                Phase::Running,
                None,
            ),
            (
                "container-kill",
                vec![(0, Health::Passing), (59, failing())],
                Phase::Finished,
                Some(Verdict::Aborted),
            ),
        ] {
            let checks = json!([{
                "type": "Kubernetes",
                "kubernetes": {"labelSelectors": {}, "minReady": 1},
            }]);
            let containers = (action == "container-kill").then_some(["app"]);
            let mut fixture = Fixture::new(&json!({
                "action": action,
                "containerNames": containers,
                "duration": "1m",
                "checks": checks,
            }))
            .with_pods(1);
            for (now, health) in &health_changes {
                fixture.now = *now;
                fixture.health = vec![health.clone()];
                fixture.settle();
            }
            assert_eq!(
                (fixture.status.phase, fixture.status.verdict),
                (Some(expected), verdict),
                "{action} {health_changes:?}"
            );
            assert_eq!(
                fixture.requested.is_empty(),
                expected != Phase::Running || containers.is_some(),
                "{action} {health_changes:?}"
            );
        }
    }

    #[test]
    fn one_whose_time_runs_out_during_a_pause_has_not_passed() {
        let checks =
            json!([{"type": "Kubernetes", "kubernetes": {"labelSelectors": {}, "minReady": 1}}]);
        let mut fixture =
            Fixture::new(&json!({"action": "partition", "duration": "1m", "checks": checks}))
                .with_pods(1);
        fixture.health = vec![Health::Passing];
        assert_eq!(fixture.settle(), Phase::Running);
        fixture.paused = true;
        fixture.now = 60;
        assert_eq!(
            (fixture.settle(), fixture.status.verdict),
            (Phase::Finished, Some(Verdict::Aborted))
        );
    }
}
