//! The metrics that name what an alert or a dashboard's annotation is about: a fault in force, a
//! failed run, or a node with no daemon. They are read from the cache at each scrape.

use std::collections::{BTreeSet, HashSet};

use faultline_api::check::Conclusion;
use faultline_api::installation::VIRTUAL_NODE_LABELS;
use faultline_api::kinds::{Kind, Spec};
use faultline_api::object;
use faultline_api::status::Phase;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use kube::ResourceExt;
use kube::api::DynamicObject;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;

use super::cache::Cache;
use super::partial_status;
use super::tracked::has_finalizer;

type Labels<const N: usize> = [(&'static str, String); N];

/// One fault has a series for each of this many of the namespaces that it aims at.
const MAX_NAMESPACES: usize = 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Timing {
    phase: Option<Phase>,
    injected_at: Option<Time>,
    expires_at: Option<Time>,
}

#[derive(Default)]
struct AlertMetrics {
    fault_start: Family<Labels<6>, Gauge>,
    failure_time: Family<Labels<4>, Gauge>,
    without_daemon: Family<Labels<1>, Gauge>,
}

impl AlertMetrics {
    /// An experiment has the finalizer exactly while its fault may be in force.
    fn add_fault(&self, kind: &Kind, experiment: &DynamicObject) {
        if !has_finalizer(experiment) {
            return;
        }
        let Ok(timing) = object::status::<Timing>(experiment) else {
            return;
        };
        let own = experiment.namespace().unwrap_or_default();
        let spec = object::spec(experiment).and_then(kind.parse).ok();
        let groups = spec.iter().flat_map(Spec::groups);
        // A label's value is written as it is, and a spec's namespace can be any text.
        let mut targets: BTreeSet<&str> = groups
            .flat_map(|(_, group)| group.selector.scope(&own))
            .filter(|name| faultline_api::is_object_name(name))
            .collect();
        if targets.is_empty() {
            targets.insert(&own);
        }
        let start = timing
            .injected_at
            .unwrap_or_else(|| object::created_at(experiment));
        for target in targets.into_iter().take(MAX_NAMESPACES) {
            let labels = [
                ("namespace", own.clone()),
                ("kind", kind.name.into()),
                ("name", experiment.name_any()),
                ("target_namespace", target.into()),
                (
                    "phase",
                    format!("{:?}", timing.phase.unwrap_or(Phase::Pending)),
                ),
                ("has_end", timing.expires_at.is_some().to_string()),
            ];
            self.fault_start.get_or_create(&labels).set(start.second());
        }
    }

    /// A run that a check aborted is a finding too. One that a person aborted is not.
    fn add_failure(&self, kind: &str, run: &DynamicObject) {
        let Ok(Some(ending)) = partial_status::ending(run) else {
            return;
        };
        let has_failed_check = || {
            let checks = partial_status::checks(run).unwrap_or_default();
            checks
                .iter()
                .any(|(_, check)| check.result == Some(Conclusion::Failed))
        };
        if ending.verdict == Verdict::Failed
            || (ending.verdict == Verdict::Aborted && has_failed_check())
        {
            let labels = [
                ("namespace", run.namespace().unwrap_or_default()),
                ("kind", kind.into()),
                ("name", run.name_any()),
                ("verdict", format!("{:?}", ending.verdict)),
            ];
            self.failure_time
                .get_or_create(&labels)
                .set(ending.time.second());
        }
    }

    fn add_nodes(&self, cache: &Cache) {
        let ready = cache.daemons.all().filter(|daemon| daemon.is_ready);
        let served: HashSet<&str> = ready.map(|daemon| &*daemon.node).collect();
        for (name, labels) in cache.cluster.nodes.within("") {
            let is_virtual = VIRTUAL_NODE_LABELS
                .iter()
                .any(|(key, value)| labels.get(key) == Some(value));
            let is_linux = labels.get("kubernetes.io/os") == Some("linux");
            if is_linux && !is_virtual && !served.contains(name) {
                self.without_daemon
                    .get_or_create(&[("node", name.into())])
                    .set(1);
            }
        }
    }
}

pub fn register(registry: &mut Registry, cache: Option<&Cache>) {
    let metrics = AlertMetrics::default();
    if let Some(cache) = cache {
        metrics.add_nodes(cache);
        for (kind, objects) in &cache.objects {
            for object in objects.all() {
                metrics.add_failure(kind, object);
                if let Some(kind) = Kind::named(kind) {
                    metrics.add_fault(kind, object);
                }
            }
        }
    }
    registry.register(
        "faultline_fault_start_time_seconds",
        "When a fault that may be in force began",
        metrics.fault_start,
    );
    registry.register(
        "faultline_failure_time_seconds",
        "When a run that failed, or that a check aborted, ended",
        metrics.failure_time,
    );
    registry.register(
        "faultline_node_without_daemon",
        "A Linux node that has no ready daemon",
        metrics.without_daemon,
    );
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use faultline_api::FINALIZER;
    use faultline_api::testing::at;
    use faultline_plan::testing::pod;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_faults_in_force_findings_and_real_nodes_without_a_ready_daemon_are_named() {
        let mut cache = Cache::default();
        let aborted = |result: Value| json!({"finishedAt": at(0), "verdict": "Aborted", "checks": [{"result": result}]});
        for (name, finalizers, status) in [
            (
                "endless",
                &[FINALIZER][..],
                json!({"phase": "Running", "injectedAt": at(0)}),
            ),
            (
                "paused",
                &[],
                json!({"phase": "Paused", "injectedAt": at(0)}),
            ),
            ("by-check", &[], aborted("Failed".into())),
            ("by-person", &[], aborted(Value::Null)),
        ] {
            let selector = json!({"namespaces": ["shop", "\"}"]});
            let object = json!({
                "metadata": {"namespace": "chaos", "name": name, "finalizers": finalizers},
                "spec": {"action": "pod-failure", "mode": "all", "selector": selector},
                "status": status,
            });
            let store = cache.objects.entry("PodChaos".into()).or_default();
            store.put(
                "chaos",
                name,
                Arc::new(serde_json::from_value(object).unwrap()),
            );
        }
        for (name, os, kind) in [
            ("n1", "linux", ""),
            ("n2", "linux", ""),
            ("n3", "windows", ""),
            ("n4", "linux", "virtual-kubelet"),
        ] {
            let labels = [("kubernetes.io/os", os), ("type", kind)]
                .map(|(key, value)| (key.into(), value.into()));
            cache
                .cluster
                .nodes
                .put("", name, Some(labels.into()).into());
        }
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        cache
            .daemons
            .put("faultline", "daemon", pod("daemon", &ready));

        let mut registry = Registry::default();
        register(&mut registry, Some(&cache));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let series = text.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(
            series.map(|line| line.replace('"', "")).collect::<Vec<_>>(),
            [
                format!(
                    "faultline_fault_start_time_seconds{{namespace=chaos,kind=PodChaos,name=endless,\
                     target_namespace=shop,phase=Running,has_end=false}} {}",
                    at(0).second()
                ),
                format!(
                    "faultline_failure_time_seconds{{namespace=chaos,kind=PodChaos,name=by-check,\
                     verdict=Aborted}} {}",
                    at(0).second()
                ),
                "faultline_node_without_daemon{node=n2} 1".into(),
            ]
        );
    }
}
