//! NetworkChaos, measured by packets between real pods.

use faultline_probe::Stream;
use serde_json::{Value, json};

use crate::harness::{Namespace, assert_delays, merged, named};

pub fn delay(milliseconds: u32, rest: Value) -> Value {
    merged(
        json!({"action": "delay", "delay": {"latency": format!("{milliseconds}ms")}}),
        rest,
    )
}

#[test]
fn a_delay_is_exact_on_both_ip_families_and_spares_bystanders() {
    let namespace = Namespace::new();
    let [source, target, bystander] =
        namespace.pods([("source", 1), ("target", 2), ("bystander", 1)]);
    namespace.inject(
        "slow",
        &["source"],
        delay(100, json!({"target": named(&["target"])})),
    );
    for (to_target, to_bystander) in std::iter::zip(target.addresses(), bystander.addresses()) {
        assert_delays(&source.ping(&to_target), 100, 0);
        assert_delays(&source.ping(&to_bystander), 0, 0);
        assert_delays(&bystander.ping(&to_target), 0, 0);
    }
}

#[test]
fn tcp_through_a_delay_keeps_its_speed() {
    let namespace = Namespace::exclusive();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    namespace.inject("slow", &["source"], delay(10, json!({})));
    assert_delays(&source.ping(&target.address()), 10, 0);
    let transfer = source.transfer(&target.address(), 3000).unwrap();
    println!("TCP through 10 ms: {:.0} Mbit/s", transfer.megabits());
    assert!(
        transfer.intact && transfer.megabits() > 100.0,
        "{transfer:?}"
    );
}

#[test]
fn direction_decides_which_way_is_hit_for_pods_external_addresses_and_anything() {
    let namespace = Namespace::new();
    let [source, target, bystander] =
        namespace.pods([("source", 1), ("target", 2), ("bystander", 2)]);
    let externals = [target.ips[0].to_string(), format!("{}/128", target.ips[1])];
    for (other_end, spares) in [
        (json!({"target": named(&["target"])}), true),
        (json!({"externalTargets": externals}), true),
        (json!({}), false),
    ] {
        for (direction, out, back) in [("to", 40, 0), ("from", 0, 40), ("both", 40, 40)] {
            println!("{direction} {other_end}");
            let chaos = namespace.inject(
                "slow",
                &["source"],
                merged(
                    delay(40, json!({"direction": direction})),
                    other_end.clone(),
                ),
            );
            for address in target.addresses() {
                assert_delays(&source.ping(&address), out, back);
            }
            assert_delays(
                &source.ping(&bystander.address()),
                if spares { 0 } else { out },
                if spares { 0 } else { back },
            );
            chaos.remove();
        }
    }
}

#[test]
fn a_partition_is_silent_and_cuts_only_the_pods_meant() {
    let namespace = Namespace::new();
    let [source, target, bystander] =
        namespace.pods([("source", 1), ("target", 1), ("bystander", 2)]);
    for other_end in [
        json!({"target": named(&["target"])}),
        json!({"externalTargets": target.ips}),
    ] {
        for direction in ["to", "from", "both"] {
            println!("{direction} {other_end}");
            let chaos = namespace.inject(
                "cut",
                &["source"],
                merged(
                    json!({"action": "partition", "direction": direction}),
                    other_end.clone(),
                ),
            );
            for address in target.addresses() {
                let echoes = source.ping(&address);
                assert_eq!(
                    (echoes.replies.len(), echoes.send_errors),
                    (0, 0),
                    "to {address}"
                );
            }
            assert_delays(&source.ping(&bystander.address()), 0, 0);
            if direction == "both" {
                assert_delays(&bystander.ping(&target.address()), 0, 0);
                assert_eq!(
                    source.transfer(&target.addresses()[1], 100).unwrap_err(),
                    "connection timed out"
                );
            }
            chaos.remove();
        }
    }
    assert_delays(&source.ping(&target.address()), 0, 0);
}

#[test]
fn loss_drops_the_share_asked() {
    let namespace = Namespace::new();
    let [source, target] = namespace.pods([("source", 1), ("target", 2)]);
    namespace.inject(
        "lossy",
        &["source"],
        json!({"action": "loss", "loss": {"loss": 30}, "target": named(&["target"])}),
    );
    for address in target.addresses() {
        // The tolerance, a tenth of the loss rate, is six standard deviations at this sample size.
        let loss = source.send(&address, Stream::of(8400, 4000)).loss();
        assert!((loss - 0.3).abs() < 0.03, "lost {loss} to {address}");
    }
}
