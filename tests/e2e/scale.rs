//! Counts and sizes that must not grow with the cluster, and the metrics that show them.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{
    FakeNodes, Frozen, Namespace, Object, Pod, assert_delays, check, eventually, leader, merged,
    metrics, named, records, run,
};
use crate::network::delay;

fn group(name: &str) -> Value {
    json!({"mode": "all", "selector": {"labelSelectors": {"group": name}}})
}

fn create_partition(namespace: &Namespace, selection: Value) -> Object {
    namespace.create(
        "NetworkChaos",
        "cut",
        merged(json!({"action": "partition"}), selection),
    )
}

#[test]
fn a_hundred_pods_on_a_hundred_nodes_take_at_most_twenty_writes_and_none_at_rest() {
    let namespace = Namespace::exclusive();
    let nodes = FakeNodes::start(&namespace, 100);
    let _pods = nodes.pods(&namespace, "web", 100, |_| json!({}));
    let before = metrics::writes(&namespace);
    let chaos = create_partition(&namespace, group("web"));
    chaos.wait_for_phase("Running");
    eventually("its Events", || {
        check(namespace.event_reasons("cut"), |reasons| {
            reasons.contains(&"Applied".into())
        })
    });
    let settled = metrics::writes(&namespace);
    thread::sleep(Duration::from_secs(5));
    assert_eq!(
        (metrics::writes(&namespace), nodes.faults()),
        (settled, 100)
    );
    chaos.remove();
    let writes = metrics::writes(&namespace) - before;
    assert!(
        (4.0..=20.0).contains(&writes) && nodes.faults() == 0,
        "{writes} writes"
    );
}

#[test]
fn two_large_groups_are_stored_compactly_sent_once_to_each_node_and_survive_a_handover() {
    let namespace = Namespace::exclusive();
    let nodes = FakeNodes::start(&namespace, 10);
    let _pods = ["web", "db"].map(|name| nodes.pods(&namespace, name, 1000, |_| json!({})));
    let chaos = create_partition(
        &namespace,
        merged(
            group("web"),
            json!({"direction": "both", "target": group("db")}),
        ),
    );
    let status = chaos.wait_for_phase("Running");
    assert_eq!(
        (&status["injected"], records(&status).len(), nodes.faults()),
        (&json!("2000/2000"), 0, 2000)
    );
    assert!(status.to_string().len() < 2000 * 40);
    // A request holds 200 faults and two sets of 1,000 addresses. With a copy of a set in each
    // fault, it would be 2 MB.
    assert!(
        nodes.largest_request() < 100_000,
        "{} bytes",
        nodes.largest_request()
    );

    // These pods have no workload, so their namespace stands in for one.
    eventually("one Event for all the victims", || {
        check(crate::on_call::told_kinds(&namespace), |kinds| {
            !kinds.is_empty() && kinds.iter().all(|kind| kind == "Namespace")
        })
    });

    let first = leader();
    Object::new("faultline", "Pod", &first).delete();
    eventually("another leader", || {
        check(leader(), |new| !new.is_empty() && *new != first)
    });
    chaos.pause(true);
    let groups = chaos.wait_for_phase("Paused")["experiment"]["recordGroups"].take();
    assert!(
        groups
            .as_array()
            .unwrap()
            .iter()
            .all(|group| group["injectedCount"] == 1 && group["recoveredCount"] == 1)
    );
    assert_eq!(nodes.faults(), 0);
    chaos.remove();
    drop(nodes);
    let rolled_out = [
        "rollout",
        "status",
        "deployment/faultline-controller",
        "--namespace=faultline",
    ];
    run("kubectl", &rolled_out, "").unwrap();
}

#[test]
fn a_hung_node_delays_no_other() {
    let namespace = Namespace::exclusive();
    let [_, healthy, target] = namespace.pods([("hung", 1), ("healthy", 2), ("target", 2)]);
    let _frozen = Frozen::daemon(1);
    let chaos = namespace.create(
        "NetworkChaos",
        "slow",
        delay(50, named(&["hung", "healthy"])),
    );
    let status = chaos.wait("to inject one", |status| status["injected"] == "1/2");
    assert!(
        records(&status)
            .iter()
            .all(|record| record.get("lastError").is_none()),
        "it waited for the call to time out"
    );
    assert_delays(&healthy.ping(&target.address()), 50, 0);
}

#[test]
fn both_programs_serve_metrics_and_log_json() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject("slow", &["source"], delay(5, json!({})));
    source.ping(&target.address());
    chaos.pause(true);
    chaos.wait_for_phase("Paused");
    let own = format!("namespace=\"{}\"", namespace.name);
    let controller = [
        vec![
            "chaos_controller_manager_chaos_experiments",
            &own,
            "kind=\"NetworkChaos\"",
            "phase=\"paused\"",
        ],
        vec![
            "chaos_controller_manager_emitted_event_total",
            &own,
            "reason=\"Applied\"",
        ],
        vec!["faultline_experiments", &own, "phase=\"Paused\""],
        vec!["faultline_inject_seconds_count"],
        vec!["faultline_recover_seconds_count"],
        vec!["faultline_matched_packets_total"],
    ];
    let daemon = [
        vec!["faultline_daemon_matched_packets_total"],
        vec!["chaos_daemon_grpc_server_handling_seconds_count"],
    ];
    for (pod, port, expected) in [
        (leader(), 10080, &controller[..]),
        (Pod::daemon(1).object.name, 31766, &daemon),
    ] {
        let path = format!("/api/v1/namespaces/faultline/pods/{pod}:{port}/proxy/metrics");
        let has_all = |text: &String| {
            expected
                .iter()
                .all(|series| metrics::sum(text, series) >= 1.0)
        };
        eventually("every series", || {
            check(run("kubectl", &["get", "--raw", &path], "")?, has_all)
        });
        let log = run("kubectl", &["logs", "--namespace=faultline", &pod], "").unwrap();
        assert!(
            !log.is_empty()
                && log.lines().all(|line| line
                    .parse::<Value>()
                    .is_ok_and(|line| line["message"].is_string())),
            "{log}"
        );
    }
}
