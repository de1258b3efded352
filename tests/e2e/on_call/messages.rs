//! Messages that need a cluster to give their fix, and manifests that `faultline new` aims.

use serde_json::{Value, json};

use crate::examples::{deploy, wait_for_ready_pods};
use crate::harness::{Namespace, merged};

fn partition(change: Value) -> Value {
    merged(
        json!({"action": "partition", "mode": "all", "selector": {}}),
        change,
    )
}

#[test]
fn a_slip_in_a_name_is_answered_with_what_exists() {
    let namespace = Namespace::new();
    let name = &namespace.name;
    deploy(&namespace, "redis", 1);
    namespace.create(
        "Service",
        "redis",
        json!({"selector": {"app": "redis"}, "ports": [{"port": 6379}]}),
    );
    wait_for_ready_pods(&namespace, 1);

    let http = json!({"url": "http://redis:6379", "criteria": {"statusCode": "200"}});
    let check = json!({"http": http, "failureThreshold": 1, "timeoutSeconds": 30});
    for (number, (change, advice)) in [
        (
            json!({"selector": {"labelSelectors": {"app": "reddis"}}}),
            "(app=reddis); did you mean app=redis?".into(),
        ),
        (
            json!({"selector": {"namespaces": ["defualt"]}}),
            "no namespace defualt; did you mean default?".into(),
        ),
        (
            json!({"selector": {"namespaces": ["*"]}}),
            "* is not a namespace".into(),
        ),
        (
            json!({"checks": [check]}),
            format!("does not resolve; did you mean redis.{name}?"),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let chaos = namespace.create("NetworkChaos", &format!("slip-{number}"), partition(change));
        chaos.wait(&advice, |status| {
            status["message"].to_string().contains(&advice)
        });
    }

    let two = partition(json!({"selector": {"namespaces": [name, "defualt"]}}));
    namespace
        .create("NetworkChaos", "two", two)
        .wait("a warning", |status| {
            status["warnings"]
                .to_string()
                .contains("no namespace defualt")
        });

    let preview = |targets: &[&str]| {
        let spec = partition(json!({"externalTargets": targets}));
        namespace.faultline(
            "preview -f -",
            &namespace.manifest("NetworkChaos", "cut", spec),
        )
    };
    preview(&["reddis"]).says(
        1,
        &["external target reddis: nothing", "did you mean redis?"],
    );
    preview(&["redis:1"]).says(1, &["has no such port"]);
    preview(&["redis", "localhost", "192.0.2.0/24"]).says(
        0,
        &[
            &format!("redis: Service {name}/redis"),
            "localhost: 127.0.0.1",
            "192.0.2.0/24: an address",
        ],
    );
}

#[test]
fn isolating_one_of_three_members_counts_three_pods() {
    let namespace = Namespace::new();
    namespace.pods([("leader", 1), ("b", 1), ("c", 2)]);
    let isolate = partition(json!({
        "direction": "both",
        "selector": {"labelSelectors": {"name": "leader"}},
        "target": {"mode": "all", "selector": {}},
    }));
    let chaos = namespace.create("NetworkChaos", "isolate", isolate);
    assert_eq!(chaos.wait_for_phase("Running")["injected"], "4/4");
    let shown = namespace.faultline("status", "").says(
        0,
        &[
            "3/3",
            "1 of 1 source pod and 2 of 2 target pods",
            "leader source",
            "/b target",
        ],
    );
    assert!(
        shown.out.matches("/leader").count() == 1 && !shown.out.contains("0 packets"),
        "{shown:?}"
    );

    chaos.patch(&json!({"spec": {"duration": "1s"}}));
    assert_eq!(chaos.wait_for_phase("Finished")["injected"], "0/4");
    let columns = namespace.kubectl(&["get", "chaos", "-owide"], "").unwrap();
    assert!(
        columns.contains("3/3 recovered") && columns.contains("ran on 3 of 3 pods"),
        "{columns}"
    );
}

#[test]
fn a_new_manifest_of_each_kind_is_accepted_and_finds_its_workload() {
    let namespace = Namespace::new();
    deploy(&namespace, "web", 1);
    wait_for_ready_pods(&namespace, 1);
    let new = |kind: &str| {
        namespace
            .faultline(&format!("new {kind} deployment/web"), "")
            .says(0, &[])
            .out
    };
    let all: Vec<String> = faultline_api::catalog::names().map(new).collect();
    let shown = namespace
        .faultline("preview -f -", &all.join("---\n"))
        .says(0, &[])
        .out;
    // A StatusCheck hits nothing.
    let workload = format!("Deployment {}/web (1)", namespace.name);
    assert_eq!(shown.matches(&workload).count(), all.len() - 1, "{shown}");
    namespace
        .faultline("new iochaos sts/web", "")
        .says(2, &["has no statefulset/web"]);
}
