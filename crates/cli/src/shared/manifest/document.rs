//! One manifest, with the line of each of its fields.

use anyhow::ensure;
use faultline_api::{ABORT, AUTHOR, GROUP, VERSION, catalog};
use kube::api::{DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::lines::Lines;
use crate::shared::cluster::Cluster;

pub struct Manifest {
    pub file: String,
    pub value: Value,
    pub lines: Lines,
}

impl Manifest {
    /// Wraps a manifest that no file holds.
    pub fn unsaved(value: Value) -> Self {
        Self {
            file: "the manifest".into(),
            value,
            lines: Lines::default(),
        }
    }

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

    /// Whether the manifest is meant for Faultline. The kind alone cannot tell, because other
    /// projects have a Workflow and a Schedule too. A misspelt group counts, so that it cannot hide
    /// an experiment.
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

    /// Returns the object without the fields that a server sets, so that the output of `kubectl
    /// get` can be run again.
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
            mut annotations,
            ..
        } = metadata;
        // These describe an earlier run.
        if let Some(annotations) = &mut annotations {
            annotations.retain(|key, _| ![ABORT, AUTHOR].contains(&key.as_str()));
        }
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

    /// Returns the line of a field, or of its nearest ancestor if the field is absent.
    pub fn line_of(&self, path: &str) -> u64 {
        self.lines.of(path)
    }
}
