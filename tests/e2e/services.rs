//! NetworkChaos where the other end is reached through a Service or by name.

use std::collections::HashSet;
use std::fs;
use std::net::SocketAddr;

use faultline_probe::{PORTS, Stream};
use serde_json::{Value, json};

use crate::harness::{
    Namespace, Pod, assert_delays, check, eventually, merged, named, sandbox_state,
};
use crate::network::delay;

/// Creates a Service whose port 80 leads to the first probe port of `backends`. Returns the
/// Service's addresses once `client` can reach them.
fn expose(
    namespace: &Namespace,
    name: &str,
    backends: &[&Pod],
    client: &Pod,
    spec: Value,
) -> Vec<String> {
    for pod in backends {
        pod.object
            .patch(&json!({"metadata": {"labels": {name: "member"}}}));
    }
    let ports = ["UDP", "TCP"].map(|protocol| {
        json!({
            "name": protocol.to_lowercase(),
            "protocol": protocol,
            "port": 80,
            "targetPort": PORTS[0],
        })
    });
    let spec = merged(
        json!({"selector": {name: "member"}, "ports": ports, "ipFamilyPolicy": "RequireDualStack"}),
        spec,
    );
    let ips = namespace.create("Service", name, spec).get().unwrap()["spec"]["clusterIPs"].take();
    let address = |ip: &Value| Some(SocketAddr::new(ip.as_str()?.parse().ok()?, 80).to_string());
    let addresses: Vec<String> = ips.as_array().unwrap().iter().filter_map(address).collect();
    for address in &addresses {
        eventually("the Service to work", || {
            check(client.send(address, Stream::of(1, 1)), |echoes| {
                echoes.loss() == 0.0
            })
        });
    }
    addresses
}

fn warnings(status: &Value) -> String {
    status["warnings"].to_string()
}

#[test]
fn traffic_to_a_target_is_hit_once_by_pod_ip_cluster_ip_or_headless_name() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    expose(
        &namespace,
        "headless",
        &[&server],
        &client,
        json!({"clusterIP": "None"}),
    );
    let routes = [
        expose(&namespace, "whole", &[&server], &client, json!({})),
        server.addresses(),
        vec![format!("headless:{}", PORTS[0])],
    ]
    .concat();
    let both_ways = json!({"direction": "both", "target": named(&["server"])});

    let chaos = namespace.inject("slow", &["client"], delay(60, both_ways.clone()));
    for route in &routes {
        assert_delays(&client.ping(route), 60, 60);
    }
    // The warnings that nothing has matched go with the next counts.
    chaos.wait("to have no warning", |status| status["warnings"].is_null());
    chaos.remove();

    namespace.inject(
        "cut",
        &["client"],
        merged(json!({"action": "partition"}), both_ways),
    );
    assert!(
        routes
            .iter()
            .all(|route| client.ping(route).replies.is_empty())
    );
}

#[test]
fn the_other_backends_of_a_service_are_spared() {
    let namespace = Namespace::new();
    let [client, target, other] = namespace.pods([("client", 1), ("target", 2), ("other", 1)]);
    let addresses = expose(
        &namespace,
        "partial",
        &[&target, &other],
        &client,
        json!({}),
    );
    // A 20 ms delay identifies the replies of the backend that should be spared.
    namespace.inject(
        "marker",
        &["other"],
        delay(20, json!({"ports": [{"port": PORTS[0]}]})),
    );

    for is_partition in [false, true] {
        let action = if is_partition {
            json!({"action": "partition"})
        } else {
            delay(100, json!({}))
        };
        let chaos = namespace.inject(
            "fault",
            &["client"],
            merged(action, json!({"target": named(&["target"])})),
        );
        assert!(warnings(&chaos.status()).contains(&format!("Service {}/partial", namespace.name)));
        for address in &addresses {
            let mut reached = HashSet::new();
            eventually("calls to reach both backends", || {
                let echoes = client.ping(address);
                let is_other = !echoes.replies.is_empty() && echoes.network_delays_ms().1 > 10.0;
                match (is_other, is_partition) {
                    (true, _) => assert_delays(&echoes, 0, 20),
                    (false, false) => assert_delays(&echoes, 100, 0),
                    (false, true) => assert!(echoes.replies.is_empty()),
                }
                reached.insert(is_other);
                check(reached.len(), |backends| *backends == 2)
            });
        }
        if !is_partition {
            assert_delays(&client.ping(&target.address()), 100, 0);
        }
        chaos.remove();
    }
}

#[test]
fn a_service_can_be_an_external_target_even_one_created_later() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    let name = format!("ledger.{}.svc.cluster.local", namespace.name);
    let chaos = namespace.create(
        "NetworkChaos",
        "slow",
        merged(
            named(&["client"]),
            delay(60, json!({"externalTargets": [name]})),
        ),
    );
    assert!(
        warnings(&chaos.wait_for_phase("Injecting"))
            .contains(&format!("external target {name} is not covered"))
    );

    let addresses = expose(&namespace, "ledger", &[&server], &client, json!({}));
    chaos.wait_for_phase("Running");
    for address in &addresses {
        assert_delays(&client.ping(address), 60, 0);
    }
    assert_delays(
        &client.ping(&format!("{}:{}", server.ips[0], PORTS[1])),
        0,
        0,
    );
}

#[test]
fn a_host_name_is_followed_as_its_records_change() {
    let namespace = Namespace::new();
    let [client, old, new] = namespace.pods([("client", 1), ("old", 2), ("new", 2)]);
    let name = format!("{}.example", namespace.name);
    let point_at = |pod: &Pod| {
        fs::write(
            sandbox_state().join("hosts"),
            format!("{} {name}\n{} {name}\n", pod.ips[0], pod.ips[1]),
        )
        .unwrap()
    };
    point_at(&old);
    let chaos = namespace.inject(
        "cut",
        &["client"],
        json!({"action": "partition", "externalTargets": [name]}),
    );
    assert!(
        old.addresses()
            .iter()
            .all(|address| client.ping(address).replies.is_empty())
    );
    assert_delays(&client.ping(&new.address()), 0, 0);

    point_at(&new);
    chaos.wait("to list the new addresses", |status| {
        new.ips.iter().all(|ip| {
            status["resolvedHosts"][&name]
                .as_array()
                .unwrap()
                .contains(&json!(ip))
        })
    });
    for address in new.addresses() {
        eventually("the new address to be cut", || {
            check(client.ping(&address), |echoes| echoes.replies.is_empty())
        });
    }
}
