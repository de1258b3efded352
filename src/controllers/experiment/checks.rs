//! The checks controller. Nothing is injected until every check has passed, at the start and again
//! after a pause. A check that fails ends the experiment for good.
//!
//! Writes `checksPassedAt`, `checkResults`, `verdict` and `cause`.

use faultline_api::status::{Record, RecordPhase, Status};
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
        let is_in_force = record.may_be_in_force(false) && record.phase != RecordPhase::Recovering;
        is_in_force || record.has_struck(experiment.is_one_shot())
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

/// Sets the verdict of an experiment that has ended without a check failing.
pub fn conclude(experiment: &Experiment, stop: Option<StopReason>, status: &mut Status) {
    if status.verdict.is_some() || experiment.checks().is_empty() {
        return;
    }
    // This is judged as the time runs out, since the recovery that follows can take minutes.
    let has_just_expired = stop == Some(StopReason::Expired) && !experiment.stored.expired;
    let is_out_of_force =
        !experiment.is_one_shot() && (experiment.paused || experiment.halt.is_some());
    let (verdict, cause) = match stop {
        _ if has_just_expired && is_out_of_force && status.injected_at.is_some() => (
            Verdict::Aborted,
            "its time ran out during a pause, with the fault out of force".into(),
        ),
        _ if status.finished_at.is_none() => return,
        Some(StopReason::Deleted) => (Verdict::Aborted, "it was deleted".into()),
        Some(StopReason::Invalid) => (Verdict::Failed, status.message.clone()),
        _ if status.injected_at.is_none() => (Verdict::Failed, status.message.clone()),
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
    use crate::controllers::experiment::testing::Fixture;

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

    fn running_for_a_minute() -> Fixture {
        let checks =
            json!([{"type": "Kubernetes", "kubernetes": {"labelSelectors": {}, "minReady": 1}}]);
        let mut fixture =
            Fixture::new(&json!({"action": "partition", "duration": "1m", "checks": checks}))
                .with_pods(1);
        fixture.health = vec![Health::Passing];
        assert_eq!(fixture.settle(), Phase::Running);
        fixture
    }

    #[test]
    fn a_pause_counts_against_the_verdict_only_if_the_time_runs_out_during_it() {
        for (recovers_slowly, paused_at_expiry, paused_at_finish, verdict) in [
            (false, true, true, Verdict::Aborted),
            (true, true, false, Verdict::Aborted),
            (true, false, true, Verdict::Passed),
        ] {
            let mut fixture = running_for_a_minute();
            fixture.recovers_slowly = recovers_slowly;
            fixture.paused = paused_at_expiry;
            fixture.now = 60;
            fixture.settle();
            fixture.recovers_slowly = false;
            fixture.paused = paused_at_finish;
            assert_eq!(
                (fixture.settle(), fixture.status.verdict),
                (Phase::Finished, Some(verdict)),
                "{recovers_slowly} {paused_at_expiry} {paused_at_finish}"
            );
        }
    }

    #[test]
    fn a_resume_during_a_slow_recovery_waits_for_the_checks() {
        let mut fixture = running_for_a_minute();
        fixture.recovers_slowly = true;
        fixture.paused = true;
        assert_eq!(fixture.settle(), Phase::Recovering);
        fixture.paused = false;
        fixture.health = vec![Health::Undecided];
        fixture.settle();
        assert!(fixture.requested.is_empty());
        fixture.health = vec![Health::Passing];
        assert_eq!(fixture.settle(), Phase::Running);
    }
}
