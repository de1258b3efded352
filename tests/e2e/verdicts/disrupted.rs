//! Verdicts when Faultline itself is stopped, replaced or configured otherwise.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use super::Run;
use super::prometheus::{query_check, when_it_answers};
use crate::harness::prometheus::Prometheus;
use crate::harness::shop::Shop;
use crate::harness::{Namespace, Release, ScaledToZero, merged, named, replace_leader};
use crate::network::delay;
use crate::workflows::templates::{slow, workflow};

/// Starts an experiment, a StatusCheck and a Workflow with a precondition, which each last this long.
fn start_each_kind<'a>(
    namespace: &'a Namespace,
    shop: &Shop,
    name: &'a str,
    duration: &str,
) -> [Run<'a>; 3] {
    let check = shop.check("/api", json!({"intervalSeconds": 1}));
    let experiment = delay(
        1,
        merged(
            named(&["web"]),
            json!({"duration": duration, "checks": [check]}),
        ),
    );
    let continuous = merged(
        check.clone(),
        json!({"mode": "Continuous", "duration": duration}),
    );
    let steps = json!([{"name": "slow", "template": "slow", "precondition": check}]);
    let guarded = workflow(
        &json!([{"name": "main", "templateType": "DAG", "steps": steps}, slow("slow", 1, Some(duration))]),
    );
    let runs = [
        ("NetworkChaos", experiment),
        ("StatusCheck", continuous),
        ("Workflow", guarded),
    ]
    .map(|(kind, spec)| Run::start(namespace, kind, name, spec, ""));
    for run in &runs {
        namespace.object(run.kind, name).wait_for_phase("Running");
    }
    runs
}

#[test]
fn time_with_no_controller_fails_the_run_and_a_quick_handover_does_not() {
    let namespace = Namespace::exclusive();
    let shop = Shop::start(&namespace);
    let runs = start_each_kind(&namespace, &shop, "handover", "14s");
    // By now the stored probes are older than a gap may be, so the leader must store the rest.
    thread::sleep(Duration::from_secs(7));
    replace_leader();
    for run in runs {
        run.ends("Passed", "");
    }

    let runs = start_each_kind(&namespace, &shop, "gap", "20s");
    let stopped = ScaledToZero::new();
    thread::sleep(Duration::from_secs(10));
    drop(stopped);
    for run in runs {
        run.ends("Failed", "was undecided: no controller probed it for ");
    }
}

#[test]
fn values_can_be_kept_out_of_statuses() {
    let namespace = Namespace::exclusive();
    let _release = Release::with_flags(&namespace, &["--set=safety.recordCheckValues=false"]);
    let [monitor] = namespace.pods([("monitor", 2)]);
    let _server = Prometheus::start(&monitor, &json!({}), &json!({}));
    let query = "vector(123 * 100001)";
    let url = when_it_answers(&monitor, query, "12300123");
    let results = Run::start(
        &namespace,
        "StatusCheck",
        "private",
        query_check(&url, query, json!({})),
        "",
    )
    .ends("Failed", "gave a value, which does not meet");
    let series = results.status["summary"]["series"].as_array().unwrap();
    assert!(
        series.len() == 3 && series.iter().all(|point| point["value"] == Value::Null),
        "{series:?}"
    );
}
