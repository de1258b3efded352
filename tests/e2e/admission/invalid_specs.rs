//! Experiment specs with one mistake each, and what the refusal of each must say.

use serde_json::{Value, json};

use crate::harness::merged;
use crate::network::delay;

/// A kind, the field that holds its spec in a Schedule, and a spec to patch.
type Base = (&'static str, &'static str, Value);

/// A base, the patch that makes it invalid, and the field and the fix that the refusal must name.
type Case = (Base, Value, &'static str, &'static str);

pub fn all() -> Vec<Case> {
    [
        bad_shared_and_pod_fields(),
        bad_stress_dns_and_http_fields(),
        bad_io_and_time_fields(),
        bad_responses(),
        bad_value_formats(),
        bad_checks(),
    ]
    .concat()
}

fn kill() -> Base {
    (
        "PodChaos",
        "podChaos",
        json!({"action": "pod-kill", "mode": "one", "selector": {}}),
    )
}

fn slow() -> Base {
    (
        "NetworkChaos",
        "networkChaos",
        delay(1, json!({"mode": "one", "selector": {}})),
    )
}

fn one_pod() -> Value {
    json!({"mode": "one", "selector": {}})
}

fn stress() -> Base {
    ("StressChaos", "stressChaos", one_pod())
}

fn dns() -> Base {
    (
        "DNSChaos",
        "dnsChaos",
        merged(one_pod(), json!({"action": "error"})),
    )
}

fn http() -> Base {
    (
        "HTTPChaos",
        "httpChaos",
        merged(one_pod(), json!({"target": "Request", "port": 80})),
    )
}

/// Mistakes in the fields that every kind has, in those of PodChaos, and in sizes.
fn bad_shared_and_pod_fields() -> Vec<Case> {
    vec![
        (
            kill(),
            json!({"duration": "5 minutes"}),
            "duration",
            "such as 30s",
        ),
        (kill(), json!({"duration": ""}), "duration", "such as 30s"),
        (
            kill(),
            json!({"duration": "9999999h"}),
            "duration",
            "such as 30s",
        ),
        (
            kill(),
            json!({"mode": "fixed"}),
            "value",
            "needs a value of at least 1",
        ),
        (
            kill(),
            json!({"mode": "fixed", "value": 0}),
            "value",
            "needs a value of at least 1",
        ),
        (
            kill(),
            json!({"mode": "fixed-percent", "value": "150"}),
            "value",
            "from 1 to 100",
        ),
        (
            kill(),
            json!({"mode": "random-max-percent", "value": "50%"}),
            "value",
            "no % sign",
        ),
        (
            kill(),
            json!({"action": "container-kill"}),
            "containerNames",
            "containerNames: [app]",
        ),
        (
            kill(),
            json!({"action": "pod-failure", "respectDisruptionBudget": true}),
            "respectDisruptionBudget",
            "only pod-kill",
        ),
        (
            kill(),
            json!({"selector": {"labelSelectors": {"app": "x".repeat(100_000)}}}),
            "selector.labelSelectors.app",
            "63",
        ),
        (
            slow(),
            json!({"externalTargets": vec!["a"; 1025]}),
            "externalTargets",
            "at most 1024",
        ),
        (
            kill(),
            json!({"followPods": true}),
            "followPods",
            "remove followPods",
        ),
        (
            kill(),
            json!({"scheduler": {"cron": "@hourly"}}),
            "scheduler",
            "kind Schedule",
        ),
        (
            kill(),
            json!({"remoteCluster": "east"}),
            "remoteCluster",
            "install Faultline there",
        ),
        (
            kill(),
            json!({"selector": {"fieldSelectors": {"spec.node": "a"}}}),
            "selector.fieldSelectors",
            "spec.nodeName",
        ),
        (
            kill(),
            json!({"selector": {"labelSelector": {"a": "b"}}}),
            "selector.labelSelector",
            "write labelSelectors",
        ),
    ]
}

fn bad_responses() -> Vec<Case> {
    let respond = |respond: Value, fix| (http(), json!({"respond": respond}), "respond", fix);
    vec![
        respond(json!({}), "either code"),
        respond(json!({"code": 503, "grpcStatus": 14}), "either code"),
        respond(
            json!({"code": 503, "grpcMessage": "down"}),
            "needs grpcStatus",
        ),
        respond(json!({"code": 503, "body": "try later!"}), "must be base64"),
        (
            http(),
            json!({"target": "Response", "respond": {"code": 503}}),
            "respond",
            "needs target: Request",
        ),
    ]
}

/// Mistakes in the fields of IOChaos and TimeChaos.
fn bad_io_and_time_fields() -> Vec<Case> {
    let failure = json!({"action": "fault", "errno": 5, "volumePath": "/data"});
    let io = || ("IOChaos", "ioChaos", merged(one_pod(), failure.clone()));
    let time = ("TimeChaos", "timeChaos", one_pod());
    vec![
        (io(), json!({"errno": null}), "errno", "such as errno: 5"),
        (
            io(),
            json!({"action": "latency", "delay": "-1s"}),
            "delay",
            "not negative",
        ),
        (
            io(),
            json!({"action": "fill"}),
            "size",
            "such as size: 10Gi",
        ),
        (
            io(),
            json!({"volumePath": "data"}),
            "volumePath",
            "absolute path",
        ),
        (
            io(),
            json!({"path": "/data/**.log"}),
            "path",
            "whole component",
        ),
        (
            io(),
            json!({"methods": ["sync"]}),
            "methods",
            "must be one of access",
        ),
        (
            time,
            json!({"timeOffset": "1d"}),
            "timeOffset",
            "numbers with units",
        ),
    ]
}

/// Mistakes in the fields of StressChaos, DNSChaos and HTTPChaos.
fn bad_stress_dns_and_http_fields() -> Vec<Case> {
    vec![
        (stress(), json!({}), "stressors", "at least one worker"),
        (
            stress(),
            json!({"stressngStressors": "--cpu 1 --io 2"}),
            "stressngStressors",
            "the only options are --cpu",
        ),
        (
            stress(),
            json!({"stressors": {"memory": {"workers": 1, "size": "150%"}}}),
            "stressors.memory.size",
            "such as 256MB",
        ),
        (
            dns(),
            json!({"action": "delay"}),
            "delay",
            "such as delay: 2s",
        ),
        (
            dns(),
            json!({"patterns": ["https://a"]}),
            "patterns[0]",
            "must be a host name",
        ),
        (http(), json!({"method": "get"}), "method", "in capitals"),
        (
            http(),
            json!({"replace": {"method": "put"}}),
            "replace.method",
            "in capitals",
        ),
    ]
}

/// Values that are missing or malformed, most of them in a NetworkChaos.
fn bad_value_formats() -> Vec<Case> {
    vec![
        (
            slow(),
            json!({"device": "my interface"}),
            "device",
            "such as eth0",
        ),
        (
            slow(),
            json!({"targetDevice": "a/b"}),
            "targetDevice",
            "such as eth0",
        ),
        (
            http(),
            json!({"replace": {"body": "{}"}}),
            "replace.body",
            "must be base64",
        ),
        (
            slow(),
            json!({"action": "loss"}),
            "loss",
            "needs its parameters, such as loss:",
        ),
        (
            slow(),
            json!({"loss": {"loss": "100.5"}}),
            "loss.loss",
            "from 0 to 100",
        ),
        (
            slow(),
            json!({"loss": {"loss": 101}}),
            "loss.loss",
            "from 0 to 100",
        ),
        (
            slow(),
            json!({"delay": {"latency": "100"}}),
            "delay.latency",
            "such as 100ms",
        ),
        (
            slow(),
            json!({"rate": {"rate": "10mb"}}),
            "rate.rate",
            "such as 10mbit",
        ),
        (
            slow(),
            json!({"externalTargets": ["https://example.com/"]}),
            "externalTargets[0]",
            "no scheme or path",
        ),
        (
            slow(),
            json!({"target": {"mode": "fixed", "selector": {}}}),
            "target.value",
            "needs a value of at least 1",
        ),
    ]
}

fn bad_checks() -> Vec<Case> {
    let http = json!({"url": "http://cart.shop", "criteria": {"statusCode": "200"}});
    let check = |change| merged(json!({"name": "cart", "http": http}), change);
    let with_secret = |secret| json!({"checks": [check(json!({"http": {"secret": secret}}))]});
    vec![
        (
            kill(),
            json!({"checks": [check(json!({})), check(json!({}))]}),
            "checks",
            "give each its own",
        ),
        (
            kill(),
            json!({"checks": [check(json!({"recoverWithin": "0s"}))]}),
            "checks[0].recoverWithin",
            "at least 1s",
        ),
        (
            kill(),
            with_secret(json!({"name": "a/b", "caKey": "ca"})),
            "checks[0].http.secret.name",
            "the name of a Secret",
        ),
        (
            kill(),
            with_secret(json!({"name": "unused"})),
            "checks[0].http.secret",
            "give headers, caKey or both",
        ),
    ]
}
