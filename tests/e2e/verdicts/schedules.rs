//! What a Schedule remembers of its runs' verdicts.

use serde_json::{Value, json};

use crate::harness::shop::Shop;
use crate::harness::{Namespace, check, eventually, leader_pod, merged, metrics, named};
use crate::network::delay;

#[test]
fn a_schedule_remembers_a_failure_keeps_its_run_and_suspends_itself() {
    let namespace = Namespace::new();
    let shop = Shop::start(&namespace);
    let quick = shop.check("/api", json!({"intervalSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 1, "http": {"criteria": {"maxLatency": "600ms"}}}));
    let template = delay(
        1,
        merged(
            named(&["web"]),
            json!({"duration": "4s", "checks": [quick]}),
        ),
    );
    let spec = json!({
        "schedule": "@every 5s",
        "type": "NetworkChaos",
        "historyLimit": 1,
        "suspendOnFailure": true,
        "requireEffect": true,
        "networkChaos": template,
    });
    let schedule = namespace.create("Schedule", "nightly", spec);
    let set_latency = |latency| {
        schedule.patch(&json!({"spec": {"networkChaos": {"delay": {"latency": latency}}}}))
    };
    let passed = |status: &Value| status["verdicts"]["passed"].as_u64().unwrap_or(0);
    schedule.wait("to pass", |status| passed(status) >= 1);
    set_latency("400ms");
    let status = schedule.wait_for_phase("Paused");
    let aborted = status["recentRuns"]
        .as_array()
        .unwrap()
        .last()
        .unwrap()
        .clone();
    assert_eq!(
        (&aborted["verdict"], &status["suspendedBy"]),
        (&json!("Aborted"), &aborted["name"])
    );
    assert!(
        status["message"]
            .as_str()
            .unwrap()
            .contains("the check shop failed")
    );
    assert_eq!(schedule.get().unwrap()["spec"]["suspend"], true);
    assert!(
        namespace
            .kubectl(&["get", "schedules"], "")
            .unwrap()
            .contains("Aborted")
    );

    set_latency("1ms");
    namespace.faultline("resume nightly", "").says(0, &[]);
    schedule.wait("to pass again", |later| {
        passed(later) >= passed(&status) + 2
    });
    eventually("a pause between runs", || {
        let runs = namespace.list("NetworkChaos");
        let verdicts: Vec<_> = runs
            .iter()
            .map(|run| run["status"]["verdict"].clone())
            .collect();
        assert!(runs.iter().all(|run| run["spec"]["requireEffect"] == true));
        check(verdicts, |verdicts| {
            verdicts.starts_with(&[json!("Aborted"), json!("Passed")])
                && verdicts.get(2) != Some(&json!("Passed"))
        })
    });
    assert_events_and_metrics(&namespace);
    assert_history_outlives(&namespace, aborted["name"].as_str().unwrap());
}

fn assert_events_and_metrics(namespace: &Namespace) {
    let reasons = namespace.event_reasons("nightly");
    for reason in ["RunPassed", "RunAborted", "Suspended"] {
        assert!(reasons.iter().any(|found| found == reason), "{reasons:?}");
    }
    let own = format!(r#"namespace="{}""#, namespace.name);
    let scraped = namespace
        .kubectl(
            &[
                "get",
                "--raw",
                &format!(
                    "/api/v1/namespaces/faultline/pods/{}:10080/proxy/metrics",
                    leader_pod().object.name
                ),
            ],
            "",
        )
        .unwrap();
    let sum = |name, label| metrics::sum(&scraped, &[name, &own, label]);
    assert!(
        (sum(
            "faultline_schedule_runs_total",
            r#"schedule="nightly",verdict="Aborted""#
        ) - 1.0)
            .abs()
            < 0.1,
        "{scraped}"
    );
    assert!(
        sum("faultline_schedule_last_verdict", "Passed") > 0.0
            && sum("faultline_check_passing", r#"check="shop""#) > 0.0
    );
}

fn assert_history_outlives(namespace: &Namespace, name: &str) {
    namespace.object("NetworkChaos", name).remove();
    let line = format!("nightly networkchaos/{name} Aborted the check shop failed");
    namespace
        .faultline("history", "")
        .says(0, &[&line, "Passed"]);
    let listed = namespace
        .faultline("history nightly --since 24h -o json", "")
        .json();
    assert_eq!(
        listed
            .as_array()
            .unwrap()
            .iter()
            .filter(|run| run["verdict"] == "Aborted")
            .count(),
        1
    );
    assert!(
        !namespace
            .faultline("history nightly --since 1s", "")
            .out
            .contains("Aborted")
    );
    namespace
        .faultline("report nightly", "")
        .says(0, &[name, "1 Aborted", "the check shop failed"]);
}
