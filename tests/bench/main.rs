//! Measures the operator's speed and size, against the real API server and etcd.
//!
//! `make bench` runs it in the sandbox. Naming `proxies`, `latency`, `hundred`, `events`, `cycles`,
//! `crowd`, `dashboard` or `memory` runs only those parts.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::cast_precision_loss
)]

mod dashboard;
mod events;
mod footprint;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod proxies;
mod speed;
mod table;
mod timing;

use harness::{FakeNodes, Namespace};

fn main() {
    let named: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    let wants = |part: &str| named.is_empty() || named.iter().any(|name| name == part);
    let namespace = Namespace::exclusive();
    println!("| Measure | Found | Target |\n|---|---|---|");
    let unit = timing::WriteUnit::measure(&namespace);
    footprint::idle();
    namespace.pods([("one", 1)]);
    if wants("proxies") {
        proxies::unmatched(&namespace);
    }
    if wants("latency") {
        speed::one_pod(&namespace, unit);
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
    let crowded = namespace.sibling();
    let nodes = FakeNodes::start(&namespace, 250);
    if wants("crowd") {
        speed::ten_thousand_targets(&crowded, &nodes, unit);
        speed::thousand_experiments(&namespace, &crowded, &nodes);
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
