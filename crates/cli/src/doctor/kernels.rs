//! Checks each node's daemon and kernel, by reading the daemon's metrics. The daemon itself says
//! what it cannot do, from the requirements that it checks before each fault.

use std::collections::BTreeMap;

use faultline_plan::cluster::pod::Pod;
use faultline_plan::text::abbreviate;
use faultline_proto::DAEMON_HTTP_PORT;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use kube::Api;

use super::finding::{Finding, Level};
use super::missing_daemon::{self, Node};
use crate::shared::cluster::{Cluster, call, explain, list, list_map};
use crate::shared::installation::Installation;

const CONCURRENCY: usize = 16;
const FIX: &str = "load those modules on the node, or use a kernel that has them";

pub async fn check(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Vec<Finding>> {
    let all_nodes = Api::<v1::Node>::all(cluster.client.clone());
    let nodes = list_map(&all_nodes, "kubernetes.io/os=linux", |node| {
        Some(Node::from(node))
    })
    .await
    .map_err(explain)?;
    let daemons: Vec<Pod> = list(
        &installation.api::<v1::Pod>(),
        "app.kubernetes.io/component=daemon",
    )
    .await?
    .into_iter()
    .map(Pod::from)
    .collect();
    let namespace = &installation.namespace;
    let refusal = missing_daemon::refusal(installation).await;
    let of_node = async |node: Node| {
        let on_node = daemons.iter().filter(|daemon| *daemon.node == node.name);
        let daemon = on_node.max_by_key(|daemon| daemon.is_ready);
        let Some(daemon) = daemon.filter(|daemon| daemon.is_ready) else {
            let finding = missing_daemon::explain(&node, daemon, refusal.as_deref(), namespace);
            return (node.name, vec![finding]);
        };
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{}:{DAEMON_HTTP_PORT}/proxy/metrics",
            daemon.name
        );
        let findings = match call(async {
            let request = http::Request::get(path).body(Vec::new());
            cluster
                .client
                .request_text(request.map_err(kube::Error::HttpError)?)
                .await
        })
        .await
        {
            Ok(metrics) => diagnose(&metrics),
            Err(error) => vec![Level::Warning.of(
                "",
                format!("its daemon's metrics cannot be read: {error}"),
                "let the API server reach the daemons on port 31766, or see \"probed the kernel\" \
                 in their logs",
            )],
        };
        (node.name, findings)
    };
    // Nodes with the same finding share one line of output.
    let mut alike: BTreeMap<(String, String), (Level, Vec<String>)> = BTreeMap::new();
    for (node, findings) in stream::iter(nodes)
        .map(of_node)
        .buffered(CONCURRENCY)
        .collect::<Vec<_>>()
        .await
    {
        for Finding {
            level, detail, fix, ..
        } in findings
        {
            alike
                .entry((fix, detail))
                .or_insert((level, Vec::new()))
                .1
                .push(node.clone());
        }
    }
    Ok(alike
        .into_iter()
        .map(|((fix, detail), (level, nodes))| level.of(&abbreviate(nodes), detail, &fix))
        .collect())
}

/// Returns the value of a label in one line of metrics.
fn label<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_once(&format!("{name}=\""))?.1.split('"').next()
}

fn diagnose(metrics: &str) -> Vec<Finding> {
    let series = |name: &'static str| metrics.lines().filter(move |line| line.starts_with(name));
    let capabilities: Vec<&str> = series("faultline_daemon_capability{").collect();
    let finding = |line: &&str| {
        let is_essential = label(line, "essential") == Some("true");
        let level = if is_essential {
            Level::Problem
        } else {
            Level::Warning
        };
        level.of("", label(line, "problem").unwrap_or(line), FIX)
    };
    let missing = capabilities.iter().filter(|line| !line.ends_with(" 1"));
    let mut findings: Vec<Finding> = missing.map(finding).collect();
    if capabilities.is_empty() {
        findings.push(Level::Warning.of(
            "",
            "its daemon does not say what the kernel can do",
            "run helm upgrade with this version's chart",
        ));
    } else if findings.is_empty() {
        let has_netem = series("faultline_daemon_kernel_feature{")
            .any(|line| label(line, "feature") == Some("Netem") && line.ends_with(" 1"));
        let shapers = if has_netem {
            "netem and the relay"
        } else {
            "the relay"
        };
        findings.push(Level::Ok.of(
            "",
            format!("the kernel can carry every fault, with {shapers} for shaping"),
            "",
        ));
    }
    if metrics.lines().any(|line| {
        line.starts_with("chaos_daemon_grpc_server_handling_seconds_count") && line.ends_with(" 0")
    }) {
        findings.push(Level::Problem.of(
            "",
            "no controller has reached its daemon",
            "let the controller reach the daemons' pods on TCP port 31767, and see that their \
             certificates match",
        ));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_daemon_vouches_for_counts_as_working() {
        let capability = |essential: bool, problem: &str| {
            let value = u8::from(problem.is_empty());
            format!(
                "faultline_daemon_capability{{capability=\"X\",essential=\"{essential}\",\
                 problem=\"{problem}\"}} {value}\n"
            )
        };
        let netem = "faultline_daemon_kernel_feature{feature=\"Netem\",needs=\"netem\"} 1\n";
        let sound = capability(true, "");
        for (metrics, level, detail) in [
            (
                sound.clone() + netem,
                Level::Ok,
                "every fault, with netem and the relay for shaping",
            ),
            (
                sound.clone(),
                Level::Ok,
                "every fault, with the relay for shaping",
            ),
            (
                sound.clone() + &capability(false, "no resets"),
                Level::Warning,
                "no resets",
            ),
            (
                sound + &capability(true, "no delays"),
                Level::Problem,
                "no delays",
            ),
            (
                netem.into(),
                Level::Warning,
                "does not say what the kernel can do",
            ),
        ] {
            let found = diagnose(&metrics);
            assert!(
                matches!(&found[..], [only] if only.level == level && only.detail.ends_with(detail)),
                "{metrics}: {found:?}"
            );
        }
    }
}
