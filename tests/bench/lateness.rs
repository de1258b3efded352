//! How late the relay's packets are on a node whose cores are all busy.

use faultline_probe::quantile;
use serde_json::json;

use crate::harness::busy::{busy_pod, cores, heavy_container};
use crate::harness::{Namespace, Pod, transit_times};
use crate::table::print_comparison;

const DELAY_MS: f64 = 10.0;
const PACKETS: usize = 2000;

pub fn under_load(namespace: &Namespace) {
    let [from, to] = namespace.pods([("from", 1), ("to", 2)]);
    let busy = busy_pod(namespace);
    let measure = "Lateness of a 10 ms delay by the relay, beside a pod that keeps every core busy";
    print_lateness(namespace, measure, &from, &to);
    busy.object.remove();

    // The stress runs in its target's cgroup, and so has that pod's weight.
    let [stressed] = namespace.custom_pods([("stressed", 1, heavy_container(json!({})))]);
    let stress = json!({"stressors": {"cpu": {"workers": 2 * cores()}}});
    let stress = namespace.inject_kind("StressChaos", "stress", &["stressed"], stress);
    print_lateness(namespace, "The same, beside a StressChaos", &from, &to);
    stress.remove();
    stressed.object.remove();
}

fn print_lateness(namespace: &Namespace, measure: &str, from: &Pod, to: &Pod) {
    let beyond = |asked_ms: f64| {
        let times = transit_times(from, to, PACKETS);
        let [median, p90, p99] =
            [0.5, 0.9, 0.99].map(|share| quantile(times.clone(), share) - asked_ms);
        format!("median {median:.2} ms, p90 {p90:.2} ms, p99 {p99:.2} ms")
    };
    let direct = beyond(0.0);
    let delay = json!({"action": "delay", "delay": {"latency": format!("{DELAY_MS}ms")}});
    let chaos = namespace.inject("delay", &["from"], delay);
    assert!(
        !from.network_state().contains("netem"),
        "the relay is not in use"
    );
    let found = beyond(DELAY_MS);
    chaos.remove();
    print_comparison(
        measure,
        &found,
        &format!("No fault: {direct}"),
        "0.5 ms, 1 ms",
    );
}
