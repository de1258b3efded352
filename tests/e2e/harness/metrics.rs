//! Reads Prometheus metrics.

use super::namespace::Namespace;
use super::sandbox::run;

/// Returns the sum of the series whose lines contain all of `parts`.
pub fn sum(metrics: &str, parts: &[&str]) -> f64 {
    let lines = metrics
        .lines()
        .filter(|line| !line.starts_with('#') && parts.iter().all(|part| line.contains(part)));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

/// Counts the requests to update or patch any NetworkChaos, refused ones included, plus this
/// namespace's Events about a NetworkChaos. Creations and deletions are left out, since the test
/// makes those itself.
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
