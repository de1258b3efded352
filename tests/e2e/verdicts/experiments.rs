//! The verdicts of experiments and StatusChecks.

use std::time::Instant;

use serde_json::json;

use super::{Run, time_to_recover};
use crate::harness::shop::{Shop, cut};
use crate::harness::{Namespace, check, eventually, merged, named};
use crate::network::delay;

#[test]
fn an_outage_under_the_threshold_does_not_pass_however_short_the_command_is() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let checks = json!({"checks": [shop.check("/api", json!({}))]});
    for (name, script) in [("long", "sleep 12"), ("short", "true")] {
        let results = Run::start(
            &namespace,
            "NetworkChaos",
            name,
            cut(checks.clone()),
            script,
        )
        .ends(
            "Failed",
            "the check shop was undecided: it was failing at the end, under its threshold",
        );
        let summary = &results.status["checks"][0];
        assert!(
            summary["probes"] == summary["failures"] && summary["probes"] != 0,
            "{summary}"
        );
        assert_eq!(results.seconds_of("command") >= 12.0, name == "long");
        assert!(
            results.seconds_of(&format!("networkchaos/{name}")) > results.seconds_of("command")
        );
    }
    let harmless = delay(50, merged(named(&["web"]), checks));
    let results =
        Run::start(&namespace, "NetworkChaos", "harmless", harmless, "true").ends("Passed", "");
    let last = results.status["checks"][0]["series"]
        .as_array()
        .unwrap()
        .last()
        .unwrap();
    assert!(
        last["value"].as_str().unwrap().parse::<f64>().unwrap() >= 0.1,
        "{last}"
    );
    for part in [
        "NetworkChaos delay on all pods",
        "/api answers 200",
        r#"<rect class="fault""#,
        r#"class="curve""#,
    ] {
        assert!(
            results.report.contains(part),
            "{part} is not in {}",
            results.report
        );
    }
}

#[test]
fn a_probe_that_hangs_for_the_whole_fault_is_no_evidence() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let patient = shop.check(
        "/patient",
        json!({"intervalSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1}),
    );
    let spec = cut(json!({"duration": "12s", "checks": [patient]}));
    let experiment = Run::start(&namespace, "NetworkChaos", "cut", spec, "");
    namespace
        .object("NetworkChaos", "cut")
        .wait_for_phase("Running");
    let continuous = merged(patient, json!({"mode": "Continuous", "duration": "3s"}));
    Run::start(&namespace, "StatusCheck", "watch", continuous, "")
        .ends("Failed", "its last probe had no answer at the end");
    experiment.ends("Failed", "its last probe had no answer at the end");
}

#[test]
fn a_stray_failure_passes() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let lenient = shop.check("/api", json!({"intervalSeconds": 2, "failureThreshold": 5}));
    let spec = delay(
        10,
        merged(
            named(&["web"]),
            json!({"duration": "25s", "checks": [lenient]}),
        ),
    );
    let run = Run::start(&namespace, "NetworkChaos", "slow", spec, "");
    let slow = namespace.object("NetworkChaos", "slow");
    slow.wait_for_phase("Running");
    let blip = namespace.create("NetworkChaos", "blip", cut(json!({})));
    slow.wait("to see a failure", |status| {
        status["checks"][0]["failures"] != 0
    });
    blip.remove();
    run.ends("Passed", "");
}

#[test]
fn a_kill_with_no_duration_is_watched_and_its_abort_stops_the_command() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let strict = shop.check("/api", json!({"intervalSeconds": 1, "failureThreshold": 2}));
    let kill = merged(
        named(&["redis"]),
        json!({"action": "container-kill", "containerNames": ["app"], "checks": [strict]}),
    );
    Run::start(&namespace, "PodChaos", "alone", kill.clone(), "")
        .ends("Aborted", "the check shop failed during the run");

    eventually("Redis to return", || check(shop.works(), |works| *works));
    // The output is read to its end, so this would also wait for a `sleep` that was left running.
    let began = Instant::now();
    let kill = merged(kill, json!({"action": "pod-kill", "containerNames": null}));
    let results = Run::start(&namespace, "PodChaos", "beside", kill, "sleep 900; true")
        .ends("Aborted", "the check shop failed");
    results.output.says(
        1,
        &["Failed the command was stopped, because podchaos/beside was Aborted"],
    );
    assert!(began.elapsed().as_secs() < 900);
}

#[test]
fn a_victim_that_is_deleted_fails_the_run_unless_pods_are_followed() {
    let namespace = Namespace::new();
    namespace.pods([("stays", 1), ("first", 1), ("second", 2)]);
    for (victim, follows, verdict, words) in [
        (
            "first",
            false,
            "Failed",
            "/first was deleted or evicted; set followPods",
        ),
        ("second", true, "Passed", ""),
    ] {
        let spec = delay(
            10,
            merged(named(&["stays", victim]), json!({"followPods": follows})),
        );
        let script = format!("kubectl -n {} delete pod {victim}", namespace.name);
        Run::start(&namespace, "NetworkChaos", victim, spec, &script).ends(verdict, words);
    }
}

#[test]
fn a_fault_that_matches_nothing_says_so_or_fails() {
    let namespace = Namespace::new();
    namespace.pods([("web", 1)]);
    for (name, required, verdict) in [("lax", false, "Passed"), ("strict", true, "Failed")] {
        let more =
            json!({"externalTargets": ["192.0.2.1"], "duration": "4s", "requireEffect": required});
        Run::start(
            &namespace,
            "NetworkChaos",
            name,
            delay(10, merged(named(&["web"]), more)),
            "",
        )
        .ends(verdict, "no packet matched the fault");
    }
}

#[test]
fn a_killed_database_that_returns_passes_its_recovery_check_with_the_true_time() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let kill = |within: &str| {
        let recovers = shop.check(
            "/api",
            json!({"intervalSeconds": 1, "recoverWithin": within}),
        );
        merged(
            named(&["redis"]),
            json!({"action": "container-kill", "containerNames": ["app"], "duration": "10s", "checks": [recovers]}),
        )
    };
    let run = Run::start(&namespace, "PodChaos", "returns", kill("60s"), "");
    let [went, came] = [false, true].map(|wanted| {
        eventually("a change", || check(shop.works(), |works| *works == wanted));
        Instant::now()
    });
    let results = run.ends("Passed", "");
    let measured = time_to_recover(&results.status["checks"][0]);
    let outside = (came - went).as_secs_f64();
    // The outside measurement polls too, about every 0.15 s at each end.
    assert!(
        outside > 2.0 && (measured - outside).abs() <= 1.3,
        "{measured} s, and {outside} s from outside"
    );
    assert_eq!(shop.redis.restarts(), [1]);
    for text in [&results.output.out, &results.junit, &results.report] {
        assert!(
            text.contains(&format!("recovered in {measured:.3}s")),
            "{text}"
        );
    }
    println!("time to recover: {measured} s, and {outside:.3} s from outside");

    Run::start(&namespace, "PodChaos", "late", kill("2s"), "")
        .ends("Failed", "it did not pass again within 2s");
}
