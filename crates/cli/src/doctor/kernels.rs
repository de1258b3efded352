//! Checks each node's daemon and kernel features, by reading the daemon's metrics.

use std::collections::BTreeMap;

use faultline_plan::cluster::pod::Pod;
use faultline_plan::text::abbreviate;
use faultline_proto::DAEMON_HTTP_PORT;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1;
use kube::api::PartialObjectMeta;
use kube::{Api, ResourceExt};

use super::finding::{Finding, Level};
use crate::shared::cluster::{Cluster, call, list};
use crate::shared::installation::Installation;

const CONCURRENCY: usize = 16;
const LOAD: &str = "load those modules on the node, or use a kernel that has them";
const UPGRADE: &str = "use a newer kernel";

pub async fn check(cluster: &Cluster, installation: &Installation) -> anyhow::Result<Vec<Finding>> {
    let nodes = list(
        &Api::<PartialObjectMeta<v1::Node>>::all(cluster.client.clone()),
        "kubernetes.io/os=linux",
    )
    .await?;
    let daemons: Vec<Pod> = list(
        &installation.api::<v1::Pod>(),
        "app.kubernetes.io/component=daemon",
    )
    .await?
    .into_iter()
    .map(Pod::from)
    .collect();
    let namespace = &installation.namespace;
    let of_node = async |node: String| {
        let Some(daemon) = daemons
            .iter()
            .find(|daemon| *daemon.node == node && daemon.is_ready)
        else {
            let fix = format!(
                "see kubectl -n {namespace} describe daemonset faultline-daemon; the namespace \
                 must admit privileged pods"
            );
            return (
                node,
                vec![Level::Problem.of(
                    "",
                    "no daemon is ready, so only pod-kill and pod-failure work",
                    &fix,
                )],
            );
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
        (node, findings)
    };
    // Nodes with the same finding share one line of output.
    let mut alike: BTreeMap<(String, String), (Level, Vec<String>)> = BTreeMap::new();
    for (node, findings) in stream::iter(nodes.iter().map(ResourceExt::name_any))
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

/// Returns what a kernel feature requires, if the metrics say that the feature is missing.
fn missing_requirement<'a>(metrics: &'a str, feature: &str) -> Option<&'a str> {
    let start = format!("faultline_daemon_kernel_feature{{feature=\"{feature}\",needs=\"");
    metrics
        .lines()
        .find_map(|line| line.strip_prefix(&start)?.strip_suffix("\"} 0"))
}

/// Lists each feature, with how much its lack matters, what then fails, and the fix.
fn gaps(
    netem: bool,
    has_egress_hook: bool,
) -> [(&'static str, Level, &'static str, &'static str); 9] {
    [
        (
            "Nftables",
            Level::Problem,
            "no network, DNS or HTTP fault works",
            LOAD,
        ),
        (
            "OwnedTables",
            Level::Warning,
            "a killed daemon's faults last until their lease ends",
            UPGRADE,
        ),
        (
            "NetdevTables",
            Level::Warning,
            "incoming packets can be dropped but not shaped",
            LOAD,
        ),
        (
            "EgressHook",
            Level::Warning,
            "outgoing packets take a tc filter, which a pod's ingress qdisc rules out",
            UPGRADE,
        ),
        (
            "BpfFilter",
            Level::Problem.unless(has_egress_hook),
            "outgoing packets cannot be shaped",
            LOAD,
        ),
        (
            "Tap",
            if netem {
                Level::Warning
            } else {
                Level::Problem
            },
            if netem {
                "jitter, correlation and corruption are less exact"
            } else {
                "nothing can be delayed or shaped"
            },
            LOAD,
        ),
        (
            "Nat",
            Level::Warning,
            "DNSChaos and HTTPChaos do not work",
            LOAD,
        ),
        ("Reject", Level::Warning, "partitions cannot reject", LOAD),
        (
            "Redirect",
            Level::Warning,
            "incoming packets can be dropped but not shaped",
            LOAD,
        ),
    ]
}

fn diagnose(metrics: &str) -> Vec<Finding> {
    if !metrics.contains("faultline_daemon_kernel_feature{") {
        return vec![Level::Warning.of(
            "",
            "its daemon does not say what the kernel can do",
            "run helm upgrade with this version's chart",
        )];
    }
    let has = |feature| missing_requirement(metrics, feature).is_none();
    let netem = has("Netem") && has("Tbf") && has("Redirect");
    let gaps = gaps(netem, has("EgressHook"));
    let finding = |(feature, level, effect, fix): (&str, Level, &str, &str)| {
        Some(level.of(
            "",
            format!(
                "without {}, {effect}",
                missing_requirement(metrics, feature).filter(|_| level != Level::Ok)?
            ),
            fix,
        ))
    };
    let mut findings: Vec<Finding> = gaps.into_iter().filter_map(finding).collect();
    if findings.is_empty() {
        findings.push(Level::Ok.of(
            "",
            format!(
                "the kernel can carry every fault, with {} for shaping",
                if netem {
                    "netem and the relay"
                } else {
                    "the relay"
                }
            ),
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
    fn a_gap_matters_only_if_nothing_stands_in_for_it() {
        for (missing, level, detail) in [
            (
                &[][..],
                Level::Ok,
                "the kernel can carry every fault, with netem and the relay for shaping",
            ),
            (
                &["Netem", "BpfFilter"],
                Level::Ok,
                "the kernel can carry every fault, with the relay for shaping",
            ),
            (
                &["Tap"],
                Level::Warning,
                "without TAP, jitter, correlation and corruption are less exact",
            ),
            (
                &["Tap", "Netem"],
                Level::Problem,
                "without TAP, nothing can be delayed or shaped",
            ),
            (
                &["EgressHook", "BpfFilter"],
                Level::Problem,
                "without BPFFILTER, outgoing packets cannot be shaped",
            ),
            (
                &["Redirect"],
                Level::Warning,
                "without REDIRECT, incoming packets can be dropped but not shaped",
            ),
            (
                &["Nat"],
                Level::Warning,
                "without NAT, DNSChaos and HTTPChaos do not work",
            ),
        ] {
            let line = |(feature, value): (&&str, u8)| {
                format!(
                    "faultline_daemon_kernel_feature{{feature=\"{feature}\",\
                     needs=\"{}\"}} {value}\n",
                    feature.to_uppercase()
                )
            };
            let metrics: String = missing
                .iter()
                .map(|feature| (feature, 0))
                .chain([(&"Nftables", 1)])
                .map(line)
                .collect();
            let found = diagnose(&metrics).pop().unwrap();
            assert_eq!(
                (found.level, &*found.detail, found.fix.is_empty()),
                (level, detail, level == Level::Ok)
            );
        }
    }
}
