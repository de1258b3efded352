use faultline_api::status::Phase;
use serde_json::json;

use super::*;
use crate::controllers::experiment::testing::Fixture;
use faultline_plan::testing::{add_pod, pod};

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
            // It has passed its gate, and no probe has followed.
            Some(Verdict::Failed),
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
    fixture.probe(&"+".repeat(59));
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

fn watched(action: &str, check: &serde_json::Value, duration: Option<&str>) -> Fixture {
    let ready = json!({"name": "db", "intervalSeconds": 1, "type": "Kubernetes", "kubernetes": {"labelSelectors": {}, "minReady": 1}});
    let spec = json!({
        "action": action,
        "containerNames": (action == "container-kill").then_some(["app"]),
        "duration": duration,
        "checks": [faultline_api::testing::merged(&ready, check)],
    });
    let mut fixture = Fixture::new(&spec).with_pods(2);
    fixture.probe("+");
    fixture
}

#[track_caller]
fn assert_verdict(fixture: &Fixture, verdict: Verdict, cause: &str) {
    let status = &fixture.status;
    assert!(
        status.verdict == Some(verdict)
            && status.cause.contains(cause)
            && status.finished_at.is_some(),
        "{status:#?}"
    );
}

#[test]
fn a_check_that_ends_failing_holds_the_finish_for_its_next_probe() {
    for (next, verdict, cause) in [
        ("+", Verdict::Passed, ""),
        ("-", Verdict::Failed, "the check db was undecided"),
    ] {
        let mut fixture = watched("partition", &json!({}), Some("10s"));
        fixture.probe("++++++++-");
        assert_eq!(fixture.settle(), Phase::Recovering);
        assert!(fixture.status.message.contains("waiting for the check db") && !fixture.finalizer);
        fixture.probe(next);
        assert_verdict(&fixture, verdict, cause);
    }
}

#[test]
fn time_with_no_controller_is_no_evidence() {
    let mut fixture = watched("partition", &json!({}), Some("1m"));
    fixture.probe("++++");
    fixture.probes.results.clear();
    fixture.now = 40;
    fixture.probe("+");
    assert_eq!(
        fixture.settle(),
        Phase::Running,
        "a gap does not interrupt the fault"
    );
    fixture.probe(&"+".repeat(20));
    assert_verdict(
        &fixture,
        Verdict::Failed,
        "no controller probed it for 39.0 s",
    );
}

#[test]
fn a_kill_with_no_duration_is_watched_for_a_minute_even_in_a_pause() {
    let mut fixture = watched("container-kill", &json!({}), None);
    fixture.probe(&"+".repeat(58));
    assert_eq!(fixture.status.phase, Some(Phase::Running));
    fixture.probe("++");
    assert_verdict(&fixture, Verdict::Passed, "");

    let mut fixture = watched("container-kill", &json!({}), None);
    fixture.paused = true;
    fixture.probe("+---");
    assert_verdict(
        &fixture,
        Verdict::Aborted,
        "the check db failed during the run",
    );
}

#[test]
fn a_recovery_check_does_not_abort_and_must_pass_in_time() {
    for (after, verdict, cause) in [
        ("---+", Verdict::Passed, ""),
        ("-------", Verdict::Failed, "did not pass again within 5s"),
    ] {
        let mut fixture = watched("partition", &json!({"recoverWithin": "5s"}), Some("10s"));
        fixture.probe("---------");
        assert_eq!(fixture.status.phase, Some(Phase::Running));
        fixture.probe(after);
        assert_verdict(&fixture, verdict, cause);
        assert_eq!(
            fixture.status.checks[0].time_to_recover == "3.050s",
            verdict == Verdict::Passed
        );
    }
}

#[test]
fn steady_probes_are_stored_every_ten_seconds() {
    let mut fixture = watched("partition", &json!({}), Some("1h"));
    fixture.probe("+");
    fixture.writes = 0;
    fixture.probe(&"+".repeat(100));
    assert_eq!(
        (fixture.writes, fixture.status.checks[0].series.len()),
        (10, 60)
    );
}

#[test]
fn a_victim_that_is_lost_fails_the_run_and_one_that_completes_does_not() {
    for (change, verdict, cause) in [
        (
            json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}),
            Verdict::Failed,
            "shop/p1 was deleted or evicted; set followPods",
        ),
        (
            json!({"status": {"phase": "Failed"}}),
            Verdict::Failed,
            "shop/p1 was deleted",
        ),
        (
            json!({"status": {"phase": "Succeeded"}}),
            Verdict::Passed,
            "",
        ),
    ] {
        let mut fixture = watched("partition", &json!({}), Some("10s"));
        add_pod(&mut fixture.cluster, pod("p1", &change));
        fixture.probe("++++++++++");
        assert_verdict(&fixture, verdict, cause);
    }
}

#[test]
fn a_fault_that_matched_nothing_says_so_or_fails() {
    for (require_effect, verdict) in [(false, Verdict::Passed), (true, Verdict::Failed)] {
        let spec =
            json!({"action": "partition", "duration": "1s", "requireEffect": require_effect});
        let mut fixture = Fixture::new(&spec).with_pods(1);
        fixture.settle();
        fixture.now = 1;
        assert_eq!(fixture.settle(), Phase::Finished);
        assert_verdict(&fixture, verdict, "no packet matched the fault");
        assert!(fixture.status.message.contains("no packet matched"));
    }
}
