//! Measures the operator's speed and size, against the real API server and etcd.
//!
//! `make bench` runs it in the sandbox. Naming some of `PARTS` runs only those.
//! `make bench-latency` runs the part `latency` in the cluster that `BENCH_CONTEXT` names.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::cast_precision_loss
)]

mod churn;
mod dashboard;
mod events;
mod footprint;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod http_load;
mod latency;
mod lateness;
mod peers;
mod proxies;
mod speed;
mod table;
mod timing;

use std::env;

use harness::{FakeNodes, Namespace};
use latency::Latency;
use timing::WriteUnit;

const PARTS: [&str; 10] = [
    "latency",
    "lateness",
    "proxies",
    "hundred",
    "events",
    "cycles",
    "crowd",
    "churn",
    "dashboard",
    "memory",
];

fn main() {
    match env::var("BENCH_CONTEXT") {
        Ok(context) => in_cluster(context),
        Err(_) => in_sandbox(),
    }
}

fn in_cluster(context: String) {
    harness::sandbox::CONTEXT.set(context).unwrap();
    let namespace = Namespace::exclusive();
    eprintln!(
        "If this is interrupted, delete the namespace {}.",
        namespace.name
    );
    table::print_header();
    let latency = Latency {
        namespace: &namespace,
        unit: WriteUnit::measure(&namespace),
        image: &env::var("BENCH_IMAGE").expect("BENCH_IMAGE names the pods' image"),
        runs: 30,
    };
    latency.measure();
}

fn in_sandbox() {
    let named: Vec<String> = env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    for name in &named {
        assert!(PARTS.contains(&&**name), "{name} is none of {PARTS:?}");
    }
    let wants = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let namespace = Namespace::exclusive();
    table::print_header();
    namespace.pods([("one", 1)]);
    // W must be measured at rest, and the cluster is busy for a while after it starts.
    std::thread::sleep(std::time::Duration::from_secs(10));
    let unit = WriteUnit::measure(&namespace);
    footprint::idle();
    if wants("latency") {
        let latency = Latency {
            namespace: &namespace.sibling(),
            unit,
            image: harness::manifest::WORKLOAD_IMAGE,
            runs: 200,
        };
        latency.measure();
    }
    if wants("lateness") {
        lateness::under_load(&namespace.sibling());
    }
    if wants("proxies") {
        proxies::unmatched(&namespace);
    }
    if wants("hundred") {
        speed::hundred_pods(&namespace.sibling(), unit);
    }
    if wants("events") {
        events::on_and_off(&namespace.sibling());
    }
    if wants("cycles") {
        footprint::cycles(&namespace);
    }
    if !["crowd", "churn", "dashboard", "memory"]
        .into_iter()
        .any(wants)
    {
        return;
    }
    let crowded = namespace.sibling();
    let nodes = FakeNodes::start(&namespace, 250);
    if wants("crowd") {
        speed::ten_thousand_targets(&crowded, &nodes, unit);
        speed::thousand_experiments(&namespace, &crowded, &nodes);
    }
    if wants("churn") {
        churn::beside_experiments(&crowded, &nodes);
    }
    if wants("dashboard") {
        dashboard::crowded(&crowded, &nodes);
    }
    if wants("memory") {
        footprint::many_pods(&crowded, &nodes);
    }
    // Exiting skips the clean-up, since the sandbox is about to be thrown away.
    std::process::exit(0);
}
