//! Reads Prometheus metrics.

use super::{namespace::Namespace, sandbox::run};

/// The sum of the series whose lines have all of these parts.
pub fn sum(metrics: &str, parts: &[&str]) -> f64 {
    let lines = metrics
        .lines()
        .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Requests to change a NetworkChaos, refused ones included, and this namespace's Events about one.
/// Creations and deletions are the test's own.
pub fn writes(namespace: &Namespace) -> f64 {
    let metrics = run("kubectl", &["get", "--raw", "/metrics"], "").unwrap();
    let of = |verb| {
        sum(
            &metrics,
            &[
                "apiserver_request_total{",
                "resource=\"networkchaos\"",
                verb,
            ],
        )
    };
    let events = namespace
        .list("Event")
        .into_iter()
        .filter(|event| event["involvedObject"]["kind"] == "NetworkChaos");
    of("verb=\"PUT\"") + of("verb=\"PATCH\"") + events.map(|_| 1.0).sum::<f64>()
}
