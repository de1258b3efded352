//! Says why a node has no daemon that is ready.

use faultline_api::installation::VIRTUAL_NODE_LABELS;
use faultline_client::request;
use faultline_plan::cluster::pod::Pod;
use k8s_openapi::api::core::v1::{self, Event};
use kube::ResourceExt;
use kube::api::ListParams;

use super::finding::{Finding, Level};
use crate::shared::installation::Installation;

const LIMITED: &str = "so only pod-kill and pod-failure work";

pub struct Node {
    pub name: String,
    is_virtual: bool,
    is_ready: bool,
}

impl From<v1::Node> for Node {
    fn from(node: v1::Node) -> Self {
        let has_label =
            |(key, value): &(&str, &str)| node.labels().get(*key).is_some_and(|own| own == value);
        Self {
            name: node.name_any(),
            is_virtual: VIRTUAL_NODE_LABELS.iter().any(has_label),
            is_ready: (node.status.into_iter())
                .flat_map(|status| status.conditions.unwrap_or_default())
                .any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        }
    }
}

/// Returns the reason for which the daemon's pods were last refused, if the user may read Events.
pub async fn refusal(installation: &Installation) -> Option<String> {
    let failures = ListParams::default()
        .fields("involvedObject.kind=DaemonSet,involvedObject.name=faultline-daemon");
    let events = request(installation.api::<Event>().list(&failures))
        .await
        .ok()?;
    let is_about_creation = |event: &Event| {
        matches!(
            event.reason.as_deref(),
            Some("FailedCreate" | "SuccessfulCreate")
        )
    };
    let last = (events.into_iter().filter(is_about_creation))
        .max_by_key(|event| event.last_timestamp.clone())?;
    last.message
        .filter(|_| last.reason.as_deref() == Some("FailedCreate"))
}

pub fn explain(
    node: &Node,
    daemon: Option<&Pod>,
    refusal: Option<&str>,
    namespace: &str,
) -> Finding {
    let (level, detail, fix) = match (daemon, refusal) {
        _ if node.is_virtual => (
            Level::Warning,
            format!("a virtual node cannot run the daemon, {LIMITED}"),
            "run the targets of other faults on ordinary nodes".into(),
        ),
        _ if !node.is_ready => (
            Level::Problem,
            "the node is not Ready, so no fault can reach its pods".into(),
            "repair the node, or delete it".into(),
        ),
        (Some(_), _) => (
            Level::Problem,
            format!("no daemon is ready, {LIMITED}"),
            format!(
                "see kubectl -n {namespace} describe pods -l app.kubernetes.io/component=daemon"
            ),
        ),
        (None, Some(refusal)) => (
            Level::Problem,
            format!("the daemon's pods are refused, {LIMITED}: {refusal}"),
            if refusal.contains("PodSecurity") {
                format!(
                    "run kubectl label --overwrite namespace {namespace} \
                     pod-security.kubernetes.io/enforce=privileged"
                )
            } else {
                "let the ServiceAccount faultline-daemon run privileged pods with hostPID".into()
            },
        ),
        (None, None) => (
            Level::Problem,
            format!("no daemon is placed on it, {LIMITED}"),
            "see the Helm values daemon.nodeSelector, daemon.affinity and daemon.tolerations"
                .into(),
        ),
    };
    level.of("", detail, &fix)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn node(labels: &Value, ready: &str) -> Node {
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let node = json!({"metadata": {"name": "n", "labels": labels}, "status": status});
        serde_json::from_value::<v1::Node>(node).unwrap().into()
    }

    #[test]
    fn each_cause_has_its_own_advice() {
        let fargate = json!({"eks.amazonaws.com/compute-type": "fargate"});
        let virtual_kubelet = json!({"type": "virtual-kubelet"});
        let plain = json!({});
        let pod = Pod::from(v1::Pod::default());
        let refused = Some("violates PodSecurity \"baseline:latest\"");
        for (node, daemon, refusal, level, words) in [
            (
                node(&fargate, "True"),
                None,
                refused,
                Level::Warning,
                "ordinary nodes",
            ),
            (
                node(&virtual_kubelet, "True"),
                None,
                None,
                Level::Warning,
                "ordinary nodes",
            ),
            (
                node(&plain, "Unknown"),
                Some(&pod),
                refused,
                Level::Problem,
                "repair the node",
            ),
            (
                node(&plain, "True"),
                Some(&pod),
                refused,
                Level::Problem,
                "describe pods",
            ),
            (
                node(&plain, "True"),
                None,
                refused,
                Level::Problem,
                "enforce=privileged",
            ),
            (
                node(&plain, "True"),
                None,
                Some("no SCC"),
                Level::Problem,
                "ServiceAccount",
            ),
            (
                node(&plain, "True"),
                None,
                None,
                Level::Problem,
                "daemon.nodeSelector",
            ),
        ] {
            let finding = explain(&node, daemon, refusal, "faultline");
            assert!(
                finding.level == level && finding.fix.contains(words),
                "{finding:?}"
            );
        }
    }
}
