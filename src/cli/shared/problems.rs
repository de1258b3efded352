//! What is wrong with a manifest, and where.

use std::fmt;

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    cluster,
    manifest::{Files, Manifest},
    output,
};
use crate::{
    api::{GROUP, Invalid, VERSION, validation},
    kinds,
};

#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub line: u64,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, field, message } = self;
        write!(f, "{file}:{line}: {field}{}{message}", if field.is_empty() { "" } else { ": " })
    }
}

/// Everything around the spec.
fn envelope() -> Value {
    let (text, texts) =
        (json!({"type": "string"}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
    let mut metadata =
        json!({"name": text, "generateName": text, "namespace": text, "labels": texts, "annotations": texts});
    for set_by_server in [
        "creationTimestamp",
        "deletionGracePeriodSeconds",
        "deletionTimestamp",
        "finalizers",
        "generation",
        "managedFields",
        "ownerReferences",
        "resourceVersion",
        "selfLink",
        "uid",
    ] {
        metadata[set_by_server] = json!({});
    }
    let version = json!({"enum": [format!("{GROUP}/{VERSION}")]});
    let properties = json!({"apiVersion": version, "kind": {"enum": kinds::names().collect::<Vec<_>>()}, "metadata": {"type": "object", "properties": metadata}, "spec": {}, "status": {}});
    json!({"type": "object", "required": ["apiVersion", "kind", "metadata", "spec"], "properties": properties})
}

/// Returns its warnings, if it has no problem.
pub fn examine(manifest: &Manifest) -> Result<Vec<String>, Vec<Problem>> {
    let object = validation::without_nulls(&manifest.value);
    let mut found = validation::misfits(&envelope(), &object);
    let generated = object["metadata"]["generateName"].as_str().map(|prefix| format!("{prefix}x"));
    let name = object["metadata"]["name"].as_str().or(generated.as_deref()).unwrap_or_default();
    let namespace = object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty());
    for (field, name) in
        [("metadata.name", name)].into_iter().chain(namespace.map(|namespace| ("metadata.namespace", namespace)))
    {
        found.extend(cluster::name(name).err().map(|advice| Invalid::new(field, advice)));
    }
    let mut warnings = Vec::new();
    if kinds::names().any(|kind| kind == manifest.kind()) && !object["spec"].is_null() {
        match validation::validate(manifest.kind(), &object["spec"]) {
            Ok(more) => warnings = more,
            Err(invalid) => found.extend(invalid.into_iter().map(|invalid| invalid.under("spec"))),
        }
    }
    let locate = |Invalid { path, problem }| Problem {
        file: manifest.file.clone(),
        line: manifest.line_of(&path),
        field: path.trim_start_matches('.').into(),
        message: problem,
    };
    let mut problems: Vec<Problem> = found.into_iter().map(locate).collect();
    problems.sort_by_key(|problem| problem.line);
    if problems.is_empty() { Ok(warnings) } else { Err(problems) }
}

/// Ours among the files, valid or not.
pub fn our_manifests(files: &Files) -> anyhow::Result<Vec<Manifest>> {
    let all = files.read_each()?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let (ours, others): (Vec<_>, Vec<_>) = all.into_iter().flatten().partition(Manifest::is_ours);
    for other in others {
        output::note(&format!("skipped {} {} in {}, which is not Faultline's", other.kind(), other.name(), other.file));
    }
    ensure!(!ours.is_empty(), "these files have no experiment, Schedule, Workflow or StatusCheck");
    Ok(ours
        .into_iter()
        .map(|manifest| Manifest { value: validation::without_nulls(&manifest.value), ..manifest })
        .collect())
}

/// Ours among the files, if every one is valid.
pub fn valid_manifests(files: &Files) -> anyhow::Result<Vec<Manifest>> {
    let manifests = our_manifests(files)?;
    let problems: Vec<String> = manifests
        .iter()
        .filter_map(|manifest| examine(manifest).err())
        .flatten()
        .map(|problem| problem.to_string())
        .collect();
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(manifests)
}
