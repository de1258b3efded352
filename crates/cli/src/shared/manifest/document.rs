//! One manifest, with the line of each of its fields.

use std::collections::BTreeMap;

use anyhow::ensure;
use faultline_api::{GROUP, VERSION, catalog};
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use crate::shared::cluster::Cluster;

pub struct Manifest {
    pub file: String,
    pub value: Value,
    /// By path, such as `.spec.ports[0]`.
    pub lines: BTreeMap<String, u64>,
}

impl Manifest {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        let metadata = &self.value["metadata"];
        metadata["name"]
            .as_str()
            .or(metadata["generateName"].as_str())
            .unwrap_or_default()
    }

    /// Other projects have kinds named Workflow and Schedule, but a misspelt group must not hide an experiment.
    pub fn is_ours(&self) -> bool {
        let group = self.value["apiVersion"]
            .as_str()
            .unwrap_or_default()
            .split('/')
            .next()
            .unwrap_or_default();
        let lacks_group =
            ["", VERSION].contains(&group) && catalog::names().any(|kind| kind == self.kind());
        self.kind().ends_with("Chaos")
            || strsim::levenshtein(group, GROUP) <= 3
            || lacks_group
            || !self.value.is_object()
    }

    pub fn namespace<'a>(&'a self, cluster: &'a Cluster) -> anyhow::Result<&'a str> {
        let own = self.value["metadata"]["namespace"]
            .as_str()
            .filter(|own| !own.is_empty())
            .unwrap_or(&cluster.namespace);
        ensure!(
            !cluster.is_namespace_given || own == cluster.namespace,
            "{} is for namespace {own}, not {}: leave out --namespace",
            self.file,
            cluster.namespace
        );
        Ok(own)
    }

    /// Without what a server has set, so that the output of `kubectl get` can be run again.
    pub fn to_new_object(&self) -> anyhow::Result<DynamicObject> {
        let DynamicObject {
            types,
            metadata,
            data,
        } = serde_json::from_value(self.value.clone())?;
        let ObjectMeta {
            name,
            generate_name,
            labels,
            annotations,
            ..
        } = metadata;
        let metadata = ObjectMeta {
            name,
            generate_name,
            labels,
            annotations,
            ..ObjectMeta::default()
        };
        Ok(DynamicObject {
            types,
            metadata,
            data: json!({"spec": data["spec"]}),
        })
    }

    /// Of the field, or else of the nearest one around it.
    pub fn line_of(&self, path: &str) -> u64 {
        let mut paths =
            std::iter::successors(Some(path), |path| Some(&path[..path.rfind(['.', '['])?]));
        paths
            .find_map(|path| self.lines.get(path))
            .or(self.lines.values().min())
            .copied()
            .unwrap_or(1)
    }
}
