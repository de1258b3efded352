//! The parts of a new manifest that depend on its workload.

use anyhow::Context;
use serde_json::{Map, Value, json};

use crate::shared::cluster::{Cluster, call};
use crate::shared::workload::Workload;

pub struct Aim {
    pub name: String,
    pub namespace: Option<String>,
    pub selector: Value,
    /// The labels by which a check finds the pods.
    pub labels: Value,
    pub port: Value,
    pub volume: Value,
}

impl Aim {
    /// Matches no real pod, so that applying the manifest unread breaks nothing.
    pub fn placeholder(namespace: Option<String>) -> Self {
        let labels = json!({"app": "replace-me"});
        Self {
            name: "my".into(),
            namespace,
            selector: json!({"labelSelectors": labels}),
            labels,
            port: 8080.into(),
            volume: "/data".into(),
        }
    }

    pub async fn at(cluster: &Cluster, workload: &Workload) -> anyhow::Result<Self> {
        let found = call(workload.api(cluster).get_opt(&workload.name)).await?;
        let found = found.with_context(|| {
            format!(
                "namespace {} has no {}",
                cluster.namespace,
                workload.label()
            )
        })?;
        Ok(Self::of(workload, &cluster.namespace, &json!(found)))
    }

    pub fn of(workload: &Workload, namespace: &str, object: &Value) -> Self {
        let placeholder = Self::placeholder(Some(namespace.into()));
        let pod = if workload.is_pod() {
            object
        } else {
            &object["spec"]["template"]
        };
        let own = &object["spec"]["selector"];
        let selector = if workload.is_pod() {
            json!({"pods": {namespace: [workload.name]}})
        } else {
            let fields = [
                ("labelSelectors", "matchLabels"),
                ("expressionSelectors", "matchExpressions"),
            ];
            let copy =
                |(ours, theirs): (&str, &str)| Some((ours.to_owned(), own.get(theirs)?.clone()));
            fields
                .into_iter()
                .filter_map(copy)
                .collect::<Map<_, _>>()
                .into()
        };
        let container = &pod["spec"]["containers"][0];
        let mut mounts = container["volumeMounts"].as_array().into_iter().flatten();
        let writable = mounts.find(|mount| mount["readOnly"] != true);
        let labels = own.get("matchLabels").or(pod["metadata"].get("labels"));
        Self {
            name: workload.name.clone(),
            selector,
            labels: labels.cloned().unwrap_or(placeholder.labels),
            port: container["ports"][0]
                .get("containerPort")
                .cloned()
                .unwrap_or(placeholder.port),
            volume: writable.map_or(placeholder.volume, |mount| mount["mountPath"].clone()),
            namespace: placeholder.namespace,
        }
    }
}
