//! Checks, both in an experiment's spec and as StatusCheck objects.

use serde_json::{Value, json};

use crate::harness::prometheus::{Prometheus, scrape};
use crate::harness::{Namespace, Pod, assert_delays, condition, merged, named, web};
use crate::network::delay;

pub fn pod_is_ready(name: &str) -> Value {
    json!({
        "type": "Kubernetes",
        "intervalSeconds": 1,
        "kubernetes": {"labelSelectors": {"name": name}, "minReady": 1},
    })
}

pub fn http_check(server: &Pod, criteria: &Value) -> Value {
    let criteria = merged(json!({"statusCode": "200-299"}), criteria.clone());
    json!({
        "type": "HTTP",
        "intervalSeconds": 1,
        "http": {"url": web::url(server, 0, "/health"), "criteria": criteria},
    })
}

fn outcomes(status: &Value) -> Vec<&str> {
    status["checkResults"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| result["outcome"].as_str().unwrap())
        .collect()
}

#[test]
fn checks_gate_the_injection_and_a_later_failure_recovers_for_good() {
    let namespace = Namespace::new();
    let [web, db] = namespace.pods([("web", 1), ("db", 2)]);
    let quick = merged(
        http_check(&web, &json!({"maxLatency": "900ms"})),
        json!({"duration": "1m", "timeoutSeconds": 5}),
    );
    let chaos = namespace.create(
        "NetworkChaos",
        "slow",
        merged(delay(20, named(&["web"])), json!({"checks": [quick]})),
    );
    let status = chaos.wait("to have probed", |status| status["checkResults"].is_array());
    assert_eq!(
        (&status["phase"], &status["checkResults"][0]["message"]),
        (
            &json!("Pending"),
            &json!("cannot connect: connection refused")
        )
    );
    assert_delays(&web.ping(&db.address()), 0, 0);

    let _server = web::serve(&web);
    chaos.wait_for_phase("Running");
    assert_delays(&web.ping(&db.address()), 20, 0);
    chaos.patch(&json!({"spec": {"delay": {"latency": "600ms"}}}));
    let status = chaos.wait_for_phase("Finished");
    assert_delays(&web.ping(&db.address()), 0, 0);
    assert_eq!(
        (&status["verdict"], outcomes(&status)),
        (&json!("Aborted"), vec!["Failure", "Success", "Failure"])
    );
    assert_eq!(
        status["cause"],
        "spec.checks[0] failed during the run: it took more than 900ms"
    );

    chaos.patch(&json!({"spec": {"delay": {"latency": "20ms"}}}));
    chaos.wait("to say that the edit has no effect", |status| {
        status["warnings"]
            .to_string()
            .contains("after the experiment had finished")
    });
    assert_delays(&web.ping(&db.address()), 0, 0);
}

#[test]
fn a_kill_with_a_check_passes_or_never_strikes() {
    let namespace = Namespace::new();
    let [victim, _other] = namespace.pods([("victim", 1), ("other", 2)]);
    let kill = |name, ready| {
        namespace.create(
            "PodChaos",
            name,
            merged(
                named(&["victim"]),
                json!({"action": "pod-kill", "checks": [pod_is_ready(ready)]}),
            ),
        )
    };
    assert_eq!(
        kill("unsafe", "absent").wait_for_phase("Failed")["verdict"],
        "Failed"
    );
    assert!(victim.is_ready());
    let status = kill("safe", "other").wait_for_phase("Finished");
    assert_eq!(status["verdict"], "Passed");
    let probes = status["checks"][0]["probes"].as_u64().unwrap();
    assert!(
        (50..=61).contains(&probes),
        "it is watched for a minute: {status}"
    );
    victim.object.wait_until_gone();
}

#[test]
fn a_status_check_sends_its_request_and_tells_nothing_of_the_answer() {
    let namespace = Namespace::new();
    let [web] = namespace.pods([("web", 1)]);
    let _server = web::serve(&web);
    let request = json!({
        "timeoutSeconds": 5,
        "http": {"method": "POST", "body": "ping", "headers": {"x-team": ["a", "b"]}},
    });
    for (name, criteria, url, message) in [
        (
            "sent",
            json!({"bodyContains": r#""x-team":["a","b"]},"method":"POST""#}),
            None,
            "the last probe succeeded",
        ),
        (
            "agent",
            json!({"bodyContains": r#""user-agent":["faultline/"#}),
            None,
            "the last probe succeeded",
        ),
        (
            "body",
            json!({"bodyContains": "pong"}),
            None,
            "the body lacks the text in bodyContains",
        ),
        (
            "code",
            json!({"statusCode": 204}),
            None,
            "the status is 200, not 204",
        ),
        // This is the controller's own port, which would answer if the probe were allowed.
        (
            "local",
            json!({}),
            Some("http://localhost:10080/healthz"),
            "it leads to a loopback or link-local address, \
             which safety.allowLocalProbes would allow",
        ),
    ] {
        let mut spec = merged(http_check(&web, &criteria), request.clone());
        if let Some(url) = url {
            spec["http"]["url"] = url.into();
        }
        let status = namespace
            .create("StatusCheck", name, spec)
            .wait("to end", |status| condition(status, "Completed").0);
        assert_eq!(
            (
                &status["message"],
                condition(&status, "SuccessThresholdExceed").0
            ),
            (&json!(message), ["sent", "agent"].contains(&name))
        );
    }
}

#[test]
fn a_query_to_a_real_prometheus_aborts_an_experiment_when_it_crosses_its_threshold() {
    let namespace = Namespace::new();
    let [web, db, monitor] = namespace.pods([("web", 1), ("db", 2), ("monitor", 2)]);
    let _prometheus = Prometheus::start(&monitor, &scrape("127.0.0.1:9090"), &json!({}));
    let url = format!("http://{}:9090", monitor.ips[0]);
    // The query has no sample before the first scrape. After that scrape, it counts the requests
    // for /-/healthy that the test sends.
    let query = r#"sum(prometheus_http_requests_total{handler="/-/healthy"}) or sum(up) * 0"#;
    let check = json!({
        "type": "Prometheus",
        "intervalSeconds": 1,
        "timeoutSeconds": 5,
        "duration": "80s",
        "prometheus": {"url": url, "query": query, "operator": "<", "threshold": "1.5"},
    });
    let chaos = namespace.inject("slow", &["web"], delay(50, json!({"checks": [check]})));
    assert_delays(&web.ping(&db.address()), 50, 0);

    for _ in 0..2 {
        web::curl(&db, &format!("{url}/-/healthy"), &[]).unwrap();
    }
    assert_eq!(
        chaos.wait_for_phase("Finished")["cause"],
        format!(
            "spec.checks[0] failed during the run: the query {query} gave 2, which does not meet the threshold of < 1.5"
        )
    );
    assert_delays(&web.ping(&db.address()), 0, 0);
}
