use faultline_api::schedule::{SchedulePhase, SkipReason};
use faultline_api::testing::at;
use serde_json::json;

use super::child::State::*;
use super::child::{self, Child};
use super::testing::{Fixture, child};

#[test]
fn every_combination_of_policy_history_deadline_pause_and_zone() {
    // Each zone's 06:00 and 18:00, of which the first after the Schedule's creation is in seconds.
    let zones = [("UTC", 6 * 3600), ("Asia/Kolkata", 1800)];
    let policies = ["Forbid", "Allow", "Replace"];
    for case in 0..2 * 3 * 3 * 2 * 2 * 2 {
        let (zone, first) = zones[case % 2];
        let policy = policies[case / 2 % 3];
        let earlier = [Busy, Stalled, Finished][case / 6 % 3];
        let history = case / 18 % 2;
        let is_late = case / 36 % 2 == 1;
        let suspend = case / 72 == 1;
        let spec = json!({
            "schedule": "0 6,18 * * *",
            "timeZone": zone,
            "concurrencyPolicy": policy,
            "historyLimit": history,
            "startingDeadlineSeconds": 60,
        });
        let mut fixture = Fixture::new(&spec);
        fixture.reconcile(first);
        fixture.children[0].state = earlier;
        fixture.spec["suspend"] = suspend.into();
        let tick = first + 12 * 3600;
        (0..2).for_each(|_| fixture.reconcile(tick + if is_late { 61 } else { 60 }));

        let is_due = !suspend && !is_late;
        let runs = is_due && (earlier != Busy || policy != "Forbid");
        let keeps = match earlier {
            Finished => history == 1,
            Stalled => !is_due,
            Busy => !is_due || policy != "Replace",
        };
        let expected: Vec<i64> = [keeps.then_some(first), runs.then_some(tick)]
            .into_iter()
            .flatten()
            .collect();
        let context = format!("{spec} after {earlier:?}, late {is_late}, suspended {suspend}");
        assert_eq!(fixture.ticks(), expected, "{context}");
        assert_eq!(
            fixture.skipped(),
            (is_late && !suspend).then_some((tick, SkipReason::TooLate)),
            "{context}"
        );
        assert_eq!(
            fixture.status.next_schedule_time,
            (!suspend).then(|| at(tick + 12 * 3600)),
            "{context}"
        );
        assert!(
            fixture
                .children
                .iter()
                .all(|child| child.paused_by_schedule == (suspend && child.state != Finished)),
            "{context}"
        );
    }
}

#[test]
fn every_does_not_drift_however_late_each_reconcile_is() {
    let mut fixture = Fixture::new(&json!({"concurrencyPolicy": "Allow"}));
    fixture.reconcile_at_each([9, 13, 19, 29, 30]);
    assert_eq!(
        (fixture.runs, fixture.status.next_schedule_time),
        (vec![10, 20, 30], Some(at(40)))
    );
}

#[test]
fn any_number_of_missed_ticks_gives_one_late_run() {
    let mut fixture =
        Fixture::new(&json!({"schedule": "* * * * * *", "concurrencyPolicy": "Allow"}));
    fixture.paused = true;
    fixture.reconcile(5);
    let while_paused = fixture.status.clone();
    fixture.reconcile(900_000_000);
    assert_eq!(fixture.status, while_paused);
    fixture.paused = false;
    fixture.reconcile_at_each([900_000_000, 900_000_000, 900_000_001]);
    assert_eq!(
        (fixture.skipped(), fixture.runs),
        (
            Some((899_999_999, SkipReason::Paused)),
            vec![900_000_000, 900_000_001]
        )
    );
}

#[test]
fn a_held_up_tick_runs_as_soon_as_it_can() {
    let mut fixture = Fixture::new(&json!({}));
    fixture.reconcile_at_each([10, 20, 30]);
    assert_eq!(
        (fixture.status.phase, fixture.skipped()),
        (
            Some(SchedulePhase::Waiting),
            Some((20, SkipReason::StillRunning))
        )
    );
    fixture.children[0].state = Finished;
    fixture.reconcile(34);
    assert_eq!(
        (fixture.status.phase, fixture.runs),
        (Some(SchedulePhase::Active), vec![10, 30])
    );
}

#[test]
fn a_deadline_shorter_than_the_interval_still_fires() {
    let mut fixture = Fixture::new(&json!({"startingDeadlineSeconds": 1}));
    fixture.reconcile(10);
    assert_eq!(fixture.runs, [10]);
}

#[test]
fn a_fixed_time_runs_once_on_both_nights_when_the_clocks_change() {
    const DAY: i64 = 86_400;
    // Paris changes on 28 March and 31 October 2027, which are days 86 and 303.
    for (day, expected) in [(86, 3600), (303, 1800)] {
        let mut fixture = Fixture::new(&json!({
            "schedule": "CRON_TZ=Europe/Paris 30 2 * * *",
            "concurrencyPolicy": "Allow",
            "startingDeadlineSeconds": 60,
        }));
        (day * DAY - 7200..day * DAY + 6 * 3600)
            .step_by(60)
            .for_each(|now| fixture.reconcile(now));
        assert_eq!(fixture.runs, [day * DAY + expected]);
    }
}

#[test]
fn a_clock_that_steps_back_repeats_no_tick() {
    let mut fixture = Fixture::new(&json!({"concurrencyPolicy": "Allow"}));
    fixture.reconcile_at_each([10, 20]);
    fixture.children.clear();
    fixture.reconcile(5);
    assert_eq!(fixture.status.next_schedule_time, Some(at(30)));
    fixture.reconcile_at_each([10, 20, 30]);
    assert_eq!(fixture.runs, [10, 20, 30]);
}

#[test]
fn an_edit_counts_from_when_it_was_made() {
    for first in ["@every 1h", "not a schedule"] {
        let mut fixture = Fixture::new(&json!({"schedule": first}));
        fixture.spec["schedule"] = "@every 10s".into();
        fixture.reconcile_at_each([95, 96, 100]);
        assert_eq!(
            (fixture.skipped(), fixture.runs),
            (None, vec![100]),
            "{first}"
        );
    }
}

#[test]
fn the_children_of_a_predecessor_are_waited_for_and_never_touched() {
    for (policy, runs) in [("Forbid", vec![]), ("Replace", vec![]), ("Allow", vec![10])] {
        let mut fixture = Fixture::new(&json!({"concurrencyPolicy": policy, "historyLimit": 0}));
        let inherited = [child(-20, Finished), child(-10, Stalled)].map(|child| Child {
            is_own: false,
            ..child
        });
        fixture.children = inherited.to_vec();
        fixture.reconcile(10);
        fixture.paused = true;
        fixture.reconcile(11);
        assert_eq!(
            (&fixture.children[..2], &fixture.runs),
            (&inherited[..], &runs),
            "{policy}"
        );
        assert_eq!(fixture.status.active.len(), runs.len());
    }
}

#[test]
fn no_tick_runs_twice_or_overlaps_through_crashes_and_a_pruned_history() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let policy = ["Forbid", "Allow", "Replace"][random.usize(..3)];
        let mut fixture =
            Fixture::new(&json!({"concurrencyPolicy": policy, "historyLimit": random.u8(..2)}));
        let mut now = 0;
        for _ in 0..100 {
            now += random.i64(-1..6);
            fixture.reconcile_until_crash(now, random.usize(..6));
            fixture
                .children
                .iter_mut()
                .filter(|_| random.bool())
                .for_each(|child| child.state = Finished);
            assert!(
                policy == "Allow"
                    || fixture
                        .children
                        .iter()
                        .filter(|child| child.state == Busy)
                        .count()
                        <= 1,
                "seed {seed}"
            );
        }
        assert!(
            fixture.runs.len() > 5 && fixture.runs.is_sorted_by(|a, b| a < b),
            "seed {seed}: {:?}",
            fixture.runs
        );
    }
}

#[test]
fn the_longest_name_gives_a_valid_child_name_and_label() {
    let long = format!("{}.{}", "a".repeat(42), "b".repeat(210));
    let name = child::name(&long, "0f6c1a52-7b1e", at(0));
    assert_eq!(name, format!("{}-1798761600-0f6c1a52", "a".repeat(42)));
    assert_eq!(
        (
            child::name(&"a".repeat(253), "0f6c1a52-7b1e", at(0)).len(),
            child::label(&long).len()
        ),
        (63, 63)
    );
}

#[test]
fn a_run_created_just_before_a_crash_reaches_the_status() {
    let mut fixture = Fixture::new(&json!({}));
    fixture.reconcile_until_crash(10, 2);
    fixture.reconcile(15);
    assert_eq!(
        (
            fixture.status.time,
            fixture.status.last_schedule_time,
            fixture.runs
        ),
        (Some(at(10)), Some(at(10)), vec![10])
    );
}

#[test]
fn a_child_that_is_created_after_its_tick_was_dealt_with_is_deleted_and_never_listed() {
    let mut fixture = Fixture::new(&json!({"historyLimit": 0}));
    fixture.reconcile(10);
    fixture.children[0].state = Finished;
    fixture.reconcile_at_each([11, 12]);
    fixture.children.push(Child {
        uid: "late".into(),
        ..child(10, Busy)
    });
    fixture.reconcile(13);
    assert!(fixture.children.is_empty() && fixture.status.active.is_empty());
}
