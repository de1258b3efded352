//! NetworkChaos hits what is meant and nothing else, and shows that it did.

use faultline_probe::{PORTS, Stream};
use serde_json::json;

use crate::harness::{Namespace, Pod, assert_delays, check, eventually, merged, named, pod_spec};
use crate::network::delay;

#[test]
fn ports_limit_a_fault_to_conversations_with_them_at_either_end() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    for (source, protocol) in [("client", None), ("server", Some("TCP"))] {
        let ports = json!([{"port": PORTS[0] - 5, "endPort": PORTS[0], "protocol": protocol}]);
        let chaos = namespace.inject(
            "cut",
            &[source],
            json!({"action": "partition", "ports": ports}),
        );
        for meant in server.addresses() {
            let spared = meant.replace(&format!(":{}", PORTS[0]), &format!(":{}", PORTS[1]));
            assert_eq!(client.ping(&meant).replies.is_empty(), protocol.is_none());
            assert_eq!(
                client.transfer(&meant, 10).unwrap_err(),
                "connection timed out"
            );
            assert_delays(&client.ping(&spared), 0, 0);
            assert!(client.transfer(&spared, 10).unwrap().intact);
        }
        chaos.remove();
    }
}

#[test]
fn an_external_targets_port_means_tcp_to_that_port() {
    let namespace = Namespace::new();
    let [client, server] = namespace.pods([("client", 1), ("server", 2)]);
    namespace.inject(
        "cut",
        &["client"],
        json!({"action": "partition", "externalTargets": server.addresses()}),
    );
    for address in server.addresses() {
        assert!(client.transfer(&address, 10).is_err());
        assert_delays(&client.ping(&address), 0, 0);
    }
}

#[test]
fn probes_fail_under_a_fault_unless_they_are_exempt() {
    let namespace = Namespace::new();
    let probe = json!({
        "tcpSocket": {"port": PORTS[0]},
        "periodSeconds": 1,
        "timeoutSeconds": 2,
        "failureThreshold": 2,
    });
    let probed = json!({
        "containers": [merged(pod_spec()["containers"][0].take(), json!({"livenessProbe": probe}))],
    });
    let [exempt, plain, peer] = namespace.custom_pods([
        ("exempt", 1, probed.clone()),
        ("plain", 1, probed),
        ("peer", 1, json!({})),
    ]);
    for (name, is_exempt) in [("exempt", true), ("plain", false)] {
        namespace.inject(
            name,
            &[name],
            delay(
                5000,
                json!({"direction": "both", "exemptKubeletProbes": is_exempt}),
            ),
        );
    }
    let slow = Stream {
        patience: std::time::Duration::from_secs(11),
        ..Stream::of(21, 100)
    };
    assert_delays(&peer.send(&exempt.address(), slow), 5000, 5000);
    eventually("the other pod to restart", || {
        check(plain.restarts()[0], |restarts| *restarts > 0)
    });
    assert_eq!(exempt.restarts(), [0]);
}

#[test]
fn experiments_stack_and_end_independently() {
    let namespace = Namespace::new();
    let [source, first, second] = namespace.pods([("source", 1), ("first", 2), ("second", 2)]);
    let wide = namespace.inject(
        "wide",
        &["source"],
        delay(30, json!({"target": named(&["first", "second"])})),
    );
    let lossy = namespace.inject(
        "lossy",
        &["source"],
        json!({"action": "loss", "loss": {"loss": "40"}, "target": named(&["first"])}),
    );
    namespace.inject(
        "narrow",
        &["source"],
        delay(50, json!({"target": named(&["first"])})),
    );
    assert_delays(&source.ping(&second.address()), 30, 0);

    for (ended, milliseconds) in [(wide, 80.0), (lossy, 50.0)] {
        let loss = source.send(&first.address(), Stream::of(3800, 2000)).loss();
        let (out, _) = source.ping(&first.address()).network_delays_ms();
        assert!(
            (loss - 0.4).abs() < 0.04 && (out - milliseconds).abs() < 5.0,
            "lost {loss}, and took {out} ms"
        );
        ended.remove();
    }
    assert_delays(&source.ping(&first.address()), 50, 0);
    assert_delays(&source.ping(&second.address()), 0, 0);
}

#[test]
fn pods_in_both_groups_are_hit_once() {
    let namespace = Namespace::new();
    let [a, b] = namespace.pods([("a", 1), ("b", 2)]);
    for other_end in [json!({"target": named(&["a", "b"])}), json!({})] {
        let chaos = namespace.inject(
            "mesh",
            &["a", "b"],
            delay(40, merged(json!({"direction": "both"}), other_end)),
        );
        assert_delays(&a.ping(&b.address()), 40, 40);
        chaos.remove();
    }
}

#[test]
fn a_pod_in_crash_loop_back_off_is_injected() {
    let namespace = Namespace::new();
    let [client] = namespace.pods([("client", 2)]);
    let crashing = json!({
        "nodeName": "node1",
        "containers": [merged(pod_spec()["containers"][0].take(), json!({"command": ["false"]}))],
    });
    let pod = namespace.object("Pod", "crashing").create(
        json!({"metadata": {"labels": {"name": "crashing"}}, "spec": merged(pod_spec(), crashing)}),
    );
    let status = pod.wait("to back off", |status| {
        status["containerStatuses"][0]["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    });
    let address = format!("{}:{}", status["podIP"].as_str().unwrap(), PORTS[0]);
    // Nothing listens, but the pod's kernel answers until it is cut off.
    assert!(
        client
            .transfer(&address, 10)
            .unwrap_err()
            .contains("refused")
    );
    namespace.inject("cut", &["crashing"], json!({"action": "partition"}));
    assert_eq!(
        client.transfer(&address, 10).unwrap_err(),
        "connection timed out"
    );
}

#[test]
fn the_pods_own_qdisc_and_firewall_keep_working_and_are_unchanged() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    source.sh_in_netns(&format!(
        "tc qdisc add dev eth0 root handle 7: tbf rate 1gbit burst 1m limit 1m
        nft add table inet own
        nft 'add chain inet own input {{ type filter hook input priority 0; policy drop; }}'
        nft add rule inet own input iifname eth0 udp sport {} ct state established accept",
        PORTS[0]
    ));
    let before = source.network_state();
    let chaos = namespace.inject("slow", &["source"], delay(30, json!({"direction": "both"})));
    assert_delays(&source.ping(&target.address()), 30, 30);
    assert!(
        source
            .ping(&format!("{}:{}", target.ips[0], PORTS[1]))
            .replies
            .is_empty()
    );
    chaos.remove();
    assert_eq!(source.network_state(), before);
}

/// Joins the two pods by a veth pair named `sig1`, and returns the target's addresses on it.
fn add_second_link(source: &Pod, target: &Pod) -> [String; 2] {
    source.sh_in_netns(&format!(
        "ip link add sig1 type veth peer name sig1 netns {}",
        target.processes()[0]
    ));
    for (pod, host) in [(source, 1), (target, 2)] {
        pod.sh_in_netns(&format!(
            "ip address add 10.99.0.{host}/24 dev sig1; \
             ip address add fd99::{host}/64 dev sig1 nodad; ip link set sig1 up"
        ));
    }
    let second_nic = [
        format!("10.99.0.2:{}", PORTS[0]),
        format!("[fd99::2]:{}", PORTS[0]),
    ];
    for address in &second_nic {
        eventually("the link to work", || {
            check(source.ping(address), |echoes| echoes.loss() == 0.0)
        });
    }
    second_nic
}

#[test]
fn a_target_device_is_the_only_one_of_the_targets_that_is_hit() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 1)]);
    add_second_link(&source, &target);
    let selection =
        json!({"direction": "from", "target": named(&["target"]), "targetDevice": "sig1"});
    namespace.inject("slow", &["source"], delay(30, selection));
    assert_delays(&source.ping(&target.address()), 0, 0);
    target.sh_in_netns(&format!("ip route add {} via 10.99.0.1", source.ips[0]));
    assert_delays(&source.ping(&target.address()), 0, 30);
}

#[test]
fn a_named_device_is_the_only_one_hit() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 1)]);
    let second_nic = add_second_link(&source, &target);
    namespace.inject(
        "deaf",
        &["source"],
        json!({"action": "partition", "direction": "from", "device": "sig1@if7"}),
    );
    assert!(
        second_nic
            .iter()
            .all(|address| source.ping(address).replies.is_empty())
    );
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn the_status_counts_the_packets_and_says_when_there_were_none() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let chaos = namespace.inject(
        "slow",
        &["source"],
        delay(10, json!({"target": named(&["target"])})),
    );
    assert_eq!(
        chaos.status()["warnings"],
        json!(["no packet has matched the fault"])
    );
    let mut sent = source.ping(&target.address()).sent;
    chaos.wait("to see packets", |status| {
        status["matchedPackets"].as_u64() > Some(0) && status.get("warnings").is_none()
    });

    for _ in 0..2 {
        sent += source.ping(&target.address()).sent;
        chaos.pause(true);
        assert_eq!(chaos.wait_for_phase("Paused")["matchedPackets"], sent);
        chaos.pause(false);
        chaos.wait_for_phase("Running");
    }
}

#[test]
fn duplicate_corrupt_and_bandwidth_reach_real_pods() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    let sample = Stream::of(3800, 2000);
    let chaos = namespace.inject(
        "twice",
        &["source"],
        json!({"action": "duplicate", "duplicate": {"duplicate": "40"}}),
    );
    let duplication = source.send(&target.address(), sample).duplication();
    chaos.remove();
    let chaos = namespace.inject(
        "garbled",
        &["source"],
        json!({"action": "corrupt", "corrupt": {"corrupt": "40"}}),
    );
    let garbled = source.send(&target.addresses()[1], sample);
    chaos.remove();
    namespace.inject(
        "narrow",
        &["source"],
        json!({
            "action": "bandwidth",
            "bandwidth": {"rate": "20 mbit", "limit": 5_000_000, "buffer": 10_000},
        }),
    );
    let speed = source.transfer(&target.address(), 3000).unwrap().megabits();
    assert!((duplication - 0.4).abs() < 0.04, "{duplication}");
    assert!(
        (garbled.loss() - 0.4).abs() < 0.04 && garbled.damaged == 0,
        "{} lost, {} damaged",
        garbled.loss(),
        garbled.damaged
    );
    assert!((speed - 20.0).abs() < 2.0, "{speed} Mbit/s");
}
