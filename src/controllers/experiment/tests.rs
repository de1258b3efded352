//! Tests the controllers together, over many reconciles.

use faultline_api::status::{ConditionType, Phase, Record, RecordPhase};
use faultline_api::testing::{at, merged};
use faultline_plan::testing::{add_pod, pod};
use serde_json::{Value, json};

use super::decide;
use super::input::Experiment;
use super::testing::Fixture;

#[test]
fn a_whole_run_takes_four_status_writes_however_many_pods() {
    let mut fixture =
        Fixture::new(&json!({"action": "partition", "duration": "1m"})).with_pods(100);
    assert_eq!(
        (fixture.settle(), fixture.in_force.len(), fixture.writes),
        (Phase::Running, 100, 2)
    );
    assert!(
        fixture.holds(ConditionType::AllInjected) && !fixture.holds(ConditionType::AllRecovered)
    );
    fixture.now = 60;
    assert_eq!(
        (fixture.settle(), fixture.in_force.len(), fixture.writes),
        (Phase::Finished, 0, 4)
    );
    assert!(fixture.holds(ConditionType::AllRecovered) && !fixture.finalizer);
    assert_eq!(fixture.status.finished_at, Some(at(60)));
}

#[test]
fn nothing_is_touched_while_the_status_cannot_be_stored() {
    let mut fixture = Fixture::new(&json!({"action": "pod-kill"})).with_pods(1);
    assert!((0..3).all(|_| fixture.reconcile(false).pods.is_empty()));
    fixture.reconcile(true);
    assert_eq!(fixture.reconcile(false).pods.len(), 1);
}

#[test]
fn recovery_does_not_wait_for_the_status_to_be_stored() {
    let mut fixture = Fixture::new(&json!({"action": "partition"})).with_pods(1);
    fixture.settle();
    fixture.paused = true;
    assert!(fixture.reconcile(false).nodes.is_empty());
}

#[test]
fn an_experiment_created_paused_selects_nothing_and_is_not_done() {
    let mut fixture = Fixture::new(&json!({"action": "pod-kill"})).with_pods(1);
    fixture.paused = true;
    assert_eq!(fixture.settle(), Phase::Paused);
    assert!(
        fixture.status.records().is_empty()
            && !fixture.holds(ConditionType::AllRecovered)
            && fixture.status.finished_at.is_none()
    );
}

#[test]
fn a_record_outside_the_specs_namespaces_is_never_acted_on() {
    let mut fixture = Fixture::new(&json!({"action": "pod-kill"}));
    add_pod(
        &mut fixture.cluster,
        pod("vault", &json!({"metadata": {"namespace": "bank"}})),
    );
    let forged = Record {
        id: "bank/vault".into(),
        selector_key: ".".into(),
        pod_uid: "uid-vault".into(),
        ..Record::default()
    };
    fixture.status.experiment.container_records = vec![forged];
    fixture.settle();
    assert_eq!(
        (fixture.requested.len(), fixture.status.records()[0].phase),
        (0, RecordPhase::NotInjected)
    );
}

#[test]
fn a_pod_that_takes_a_victims_name_is_left_alone() {
    let mut fixture = Fixture::new(&json!({"action": "partition"})).with_pods(2);
    fixture.settle();
    add_pod(
        &mut fixture.cluster,
        pod("p0", &json!({"metadata": {"uid": "successor"}})),
    );
    assert_eq!(fixture.settle(), Phase::Running);
    assert_eq!(fixture.in_force, ["uid-p1".to_owned()].into());
    assert!(!fixture.holds(ConditionType::AllInjected) && fixture.status.records()[0].gone);
}

#[test]
fn a_container_kill_never_names_the_successor() {
    let mut fixture =
        Fixture::new(&json!({"action": "container-kill", "containerNames": ["app"]})).with_pods(1);
    fixture.reconcile(true);
    let restarted =
        json!([{"name": "app", "containerID": "containerd://second", "state": {"running": {}}}]);
    add_pod(
        &mut fixture.cluster,
        pod("p0", &json!({"status": {"containerStatuses": restarted}})),
    );
    let actions = fixture.reconcile(true);
    assert!(format!("{:?}", actions.nodes["n1"]["uid-p0/app"].effect).contains("\"first\""));
}

#[test]
fn a_finished_experiment_does_not_restart_from_an_edit() {
    let mut fixture = Fixture::new(&json!({"action": "partition", "duration": "10s"})).with_pods(1);
    fixture.settle();
    fixture.now = 10;
    fixture.settle();
    fixture.spec = Fixture::new(&json!({"action": "partition", "duration": "1h"})).spec;
    let decision = fixture.with_snapshot(|snapshot| {
        decide::decide(
            &Experiment {
                generation: 2,
                ..fixture.experiment()
            },
            snapshot,
        )
    });
    assert!(decision.actions.nodes.is_empty() && decision.status.phase == Some(Phase::Finished));
    assert!(
        decision
            .status
            .warnings
            .last()
            .unwrap()
            .contains("edited after")
    );
}

#[test]
fn counts_are_written_at_first_then_sparingly_then_in_full() {
    let mut fixture = Fixture::new(&json!({"action": "partition", "duration": "1m"})).with_pods(1);
    for (now, matched, shown, warns) in [
        (0, 0, 0, true),
        (1, 5, 5, false),
        (20, 50, 5, false),
        (31, 70, 70, false),
        (60, 99, 99, false),
    ] {
        fixture.now = now;
        fixture.matched = matched;
        fixture.settle();
        assert_eq!(
            (
                fixture.status.matched_packets,
                !fixture.status.warnings.is_empty()
            ),
            (Some(shown), warns),
            "at {now} s"
        );
    }
}

#[test]
fn file_operations_are_counted_apart_from_packets_and_are_evidence_of_effect() {
    use faultline_api::status::NO_OPERATION;
    use faultline_api::status_parts::Verdict;

    for (hit, verdict, cause) in [(7, Verdict::Passed, ""), (0, Verdict::Failed, NO_OPERATION)] {
        let spec = json!({
            "action": "fault", "errno": 5, "volumePath": "/data", "duration": "1m", "requireEffect": true,
        });
        let mut fixture = Fixture::new(&spec).with_pods(2);
        fixture.settle();
        fixture.hit = hit;
        fixture.settle();
        let status = &fixture.status;
        assert_eq!(
            (status.hit_operations, status.matched_packets),
            (Some(2 * hit), None)
        );
        assert_eq!(status.records()[0].hit_operations, hit);
        assert_eq!(status.warnings.len(), usize::from(hit == 0));
        fixture.now = 60;
        fixture.settle();
        assert_eq!(
            (fixture.status.verdict, &*fixture.status.cause),
            (Some(verdict), cause)
        );
    }
}

#[test]
fn following_holds_the_count_through_churn_and_keeps_the_living() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let spec = json!({
            "action": "partition",
            "mode": "fixed",
            "value": 2,
            "followPods": true,
            "selector": {"labelSelectors": {"app": "web"}},
        });
        let mut fixture = Fixture::new(&spec);
        let is_candidate =
            |fixture: &Fixture, uid: &str| {
                fixture.cluster.pods.all().any(|pod| {
                    *pod.uid == *uid && pod.labels.get("app").is_some() && !pod.terminating
                })
            };
        for _ in 0..60 {
            let name = format!("p{}", random.u8(..6));
            let meta = |more: Value| {
                json!({
                    "metadata": merged(&json!({
                        "uid": format!("{name}-{seed}"),
                        "labels": {"app": "web"},
                    }), &more),
                })
            };
            match random.u8(..10) {
                0 | 1 => add_pod(
                    &mut fixture.cluster,
                    pod(
                        &name,
                        &meta(json!({"uid": format!("{name}-{:08x}", random.u32(..))})),
                    ),
                ),
                2 if fixture.cluster.pods.get("shop", &name).is_some() => {
                    let uid = fixture.cluster.pods.get("shop", &name).unwrap().uid.clone();
                    let leaving = if random.bool() {
                        json!({"labels": null})
                    } else {
                        json!({"deletionTimestamp": at(0)})
                    };
                    add_pod(
                        &mut fixture.cluster,
                        pod(&name, &meta(merged(&leaving, &json!({"uid": uid})))),
                    );
                }
                3 => _ = fixture.cluster.pods.remove("shop", &name),
                4 | 5 => fixture.in_force.clone_from(&fixture.requested),
                _ => {
                    let living: Vec<String> = fixture
                        .requested
                        .iter()
                        .filter(|uid| is_candidate(&fixture, uid))
                        .cloned()
                        .collect();
                    fixture.reconcile(random.u8(..4) > 0);
                    assert!(
                        living.iter().all(|uid| fixture.requested.contains(uid)),
                        "seed {seed}: a living victim was let go"
                    );
                }
            }
            let victims = fixture.cluster.pods.all().filter(|pod| {
                fixture.in_force.contains(&*pod.uid) || fixture.requested.contains(&*pod.uid)
            });
            assert!(victims.count() <= 2, "seed {seed}");
        }
        fixture.settle();
        let wanted = fixture
            .cluster
            .pods
            .all()
            .filter(|pod| is_candidate(&fixture, &pod.uid))
            .count()
            .min(2);
        assert_eq!(
            (fixture.in_force.len(), fixture.status.records().len()),
            (wanted, wanted),
            "seed {seed}"
        );
    }
}

#[test]
fn following_survives_the_replacement_of_more_pods_than_fit_beside_their_successors() {
    let count = 6;
    let mut fixture =
        Fixture::new(&json!({"action": "pod-failure", "followPods": true})).with_pods(count);
    fixture.safety.max_targets = 10;
    fixture.reconcile(true);
    for name in (0..count).map(|number| format!("p{number}")) {
        add_pod(
            &mut fixture.cluster,
            pod(&name, &json!({"metadata": {"uid": format!("new-{name}")}})),
        );
    }
    (0..2).for_each(|_| _ = fixture.reconcile(true));
    assert!(
        fixture.status.records().len() == count
            && fixture
                .status
                .records()
                .iter()
                .all(|record| record.pod_uid.starts_with("new-"))
    );
}

#[test]
fn a_pod_that_leaves_one_group_keeps_its_fault_and_its_count_in_the_other() {
    let target = json!({"mode": "one", "selector": {"labelSelectors": {"role": "replica"}}});
    let mut fixture =
        Fixture::new(&json!({"action": "partition", "followPods": true, "target": target}))
            .with_pods(2);
    for replica in ["p0", "p1"] {
        fixture = fixture.with_pods(2);
        add_pod(
            &mut fixture.cluster,
            pod(
                replica,
                &json!({"metadata": {"labels": {"role": "replica"}}}),
            ),
        );
        fixture.matched = 10;
        assert_eq!(
            (
                fixture.settle(),
                fixture.status.injected.as_str(),
                fixture.status.matched_packets
            ),
            (Phase::Running, "3/3", Some(20))
        );
        assert_eq!(fixture.status.records()[2].pod().1, replica);
    }
}

#[test]
fn a_fault_that_is_confirmed_only_as_it_ends_still_counts() {
    let mut fixture = Fixture::new(&json!({"action": "partition", "duration": "5s"})).with_pods(1);
    (0..2).for_each(|_| _ = fixture.reconcile(true));
    fixture.in_force = fixture.requested.clone();
    fixture.now = 5;
    assert_eq!(fixture.settle(), Phase::Finished);
    assert!(fixture.holds(ConditionType::AllRecovered));
}

#[test]
fn a_choice_over_a_limit_injects_nothing_and_says_which() {
    let peers = json!({"mode": "all", "selector": {}});
    for (spec, max_targets, percent, expected) in [
        (json!({}), 4, 100, "4 of 4 pods injected"),
        (json!({}), 3, 100, "4 targets, and safety.maxTargets is 3"),
        (
            json!({"mode": "fixed", "value": 2}),
            9,
            26,
            "2 of 2 pods injected",
        ),
        (
            json!({"mode": "fixed", "value": 2}),
            9,
            25,
            "2 of 4 matching pods, and safety.maxTargetPercent is 25",
        ),
        (
            json!({"mode": "one", "target": peers}),
            9,
            25,
            "1 of 1 source pod and 3 of 3 target pods injected",
        ),
    ] {
        let mut fixture =
            Fixture::new(&merged(&json!({"action": "partition"}), &spec)).with_pods(4);
        fixture.safety.max_targets = max_targets;
        fixture.safety.max_target_percent = percent;
        assert_eq!(
            fixture.settle() == Phase::Failed,
            fixture.requested.is_empty()
        );
        assert!(
            fixture.status.message.contains(expected),
            "{spec}: {}",
            fixture.status.message
        );
    }
}

#[test]
fn following_stops_growing_at_a_limit_and_lets_go_of_a_pod_that_becomes_protected() {
    let mut fixture =
        Fixture::new(&json!({"action": "partition", "followPods": true})).with_pods(2);
    fixture.safety.max_targets = 2;
    fixture.settle();
    fixture = fixture.with_pods(3);
    assert_eq!(
        (fixture.settle(), fixture.in_force.len()),
        (Phase::Injecting, 2)
    );
    assert!(fixture.status.message.contains("safety.maxTargets is 2"));
    add_pod(
        &mut fixture.cluster,
        pod(
            "p0",
            &json!({"metadata": {"annotations": {"faultline/protected": "true"}}}),
        ),
    );
    fixture.settle();
    assert!(!fixture.in_force.contains("uid-p0"));
}

#[test]
fn a_container_kill_stays_requested_until_its_strike_is_stored() {
    let mut fixture =
        Fixture::new(&json!({"action": "container-kill", "containerNames": ["app"]})).with_pods(1);
    (0..2).for_each(|_| _ = fixture.reconcile(true));
    fixture.in_force.clone_from(&fixture.requested);
    let decision =
        fixture.with_snapshot(|snapshot| decide::decide(&fixture.experiment(), snapshot));
    assert!(decision.status.phase == Some(Phase::Finished) && !decision.actions.nodes.is_empty());
    fixture.status = decision.status;
    assert!(
        fixture
            .with_snapshot(|snapshot| decide::decide(&fixture.experiment(), snapshot))
            .actions
            .nodes
            .is_empty()
    );
}

#[test]
fn targets_that_were_chosen_under_a_higher_limit_are_not_resumed() {
    let mut fixture = Fixture::new(&json!({"action": "partition"})).with_pods(3);
    fixture.settle();
    fixture.safety.max_targets = 2;
    assert_eq!(
        (fixture.settle(), fixture.in_force.len()),
        (Phase::Failed, 0)
    );
    assert!(fixture.status.message.contains("safety.maxTargets is 2"));
}

#[test]
fn chaos_mesh_status_changes_two_fields_of_a_struck_kill_and_nothing_else() {
    let kill = json!({"action": "container-kill", "containerNames": ["app"]});
    let partition = json!({"action": "partition", "duration": "1s"});
    for (spec, is_changed) in [(kill, true), (partition, false)] {
        let [(own, own_writes), (mut theirs, their_writes)] = [false, true].map(|is_set| {
            let mut fixture = Fixture::new(&spec).with_pods(1);
            fixture.chaos_mesh_status = is_set;
            fixture.settle();
            fixture.now = 5;
            assert_eq!(fixture.settle(), Phase::Finished);
            (json!(fixture.status), fixture.writes)
        });
        if is_changed {
            assert_eq!(theirs["experiment"]["desiredPhase"], "Run");
            let condition = &theirs["conditions"][2];
            assert_eq!(
                [&condition["type"], &condition["status"]],
                ["AllRecovered", "False"]
            );
            theirs["experiment"]["desiredPhase"] = "Stop".into();
            theirs["conditions"][2] = own["conditions"][2].clone();
        }
        assert_eq!((theirs, their_writes), (own, own_writes));
    }
}

#[test]
fn a_victim_that_is_protected_during_the_run_is_a_lapse() {
    let mut fixture = Fixture::new(&json!({"action": "partition", "duration": "9s"})).with_pods(2);
    fixture.settle();
    let protected = json!({"metadata": {"annotations": {"faultline/protected": "true"}}});
    add_pod(&mut fixture.cluster, pod("p0", &protected));
    fixture.settle();
    fixture.now = 9;
    assert_eq!(fixture.settle(), Phase::Finished);
    let cause = &fixture.status.cause;
    assert!(cause.contains("shop/p0 was annotated"), "{cause}");
    assert_eq!(json!(fixture.status.verdict), "Failed");
}
