//! What is wrong with a manifest, and where.

use std::fmt;

use faultline_api::{GROUP, Invalid, VERSION, catalog, schema_errors, validation};
use serde::Serialize;
use serde_json::{Value, json};

use super::cluster;
use super::manifest::Manifest;

#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub line: u64,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            line,
            field,
            message,
        } = self;
        write!(
            f,
            "{file}:{line}: {field}{}{message}",
            if field.is_empty() { "" } else { ": " }
        )
    }
}

/// Returns the schema of a manifest's outer fields. It accepts any spec and any status.
fn envelope_schema() -> Value {
    let text = json!({"type": "string"});
    let texts = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let mut metadata = json!({
        "name": text,
        "generateName": text,
        "namespace": text,
        "labels": texts,
        "annotations": texts,
    });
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
    let properties = json!({
        "apiVersion": version,
        "kind": {"enum": catalog::names().collect::<Vec<_>>()},
        "metadata": {"type": "object", "properties": metadata},
        "spec": {},
        "status": {},
    });
    json!({
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": properties,
    })
}

fn metadata_errors(metadata: &Value) -> Vec<Invalid> {
    let is_word = |text: &str| {
        text.len() <= 63
            && text.trim_matches(['-', '_', '.']) == text
            && text
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let generated = metadata["generateName"]
        .as_str()
        .map(|prefix| format!("{prefix}x"));
    let name = metadata["name"]
        .as_str()
        .or(generated.as_deref())
        .unwrap_or_default();
    let mut found = Vec::from_iter(
        cluster::name(name)
            .err()
            .map(|advice| Invalid::new("metadata.name", advice)),
    );
    let namespace = metadata["namespace"]
        .as_str()
        .filter(|namespace| !namespace.is_empty());
    if namespace.is_some_and(|namespace| {
        cluster::name(namespace).is_err() || namespace.len() > 63 || namespace.contains('.')
    }) {
        found.push(Invalid::new(
            "metadata.namespace",
            "must be up to 63 lower-case letters, digits and dashes",
        ));
    }
    for (key, value) in metadata["labels"].as_object().into_iter().flatten() {
        let (domain, word) = key.split_once('/').unwrap_or(("x", key));
        if cluster::name(domain).is_err()
            || word.is_empty()
            || !is_word(word)
            || !value.as_str().is_none_or(is_word)
        {
            let advice = "a label's name and value must each be up to 63 letters, digits, dashes, \
                dots and underscores";
            found.push(Invalid::new(&format!("metadata.labels.{key}"), advice));
        }
    }
    found
}

/// Warns of each null in a selector. A template that renders nothing leaves a null, which the API
/// server drops, so the selector matches more pods than was meant.
pub fn blank_selectors(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Null if path.contains(".selector.") => {
            vec![format!(
                "{path} has no value and is dropped, so the selector matches more pods"
            )]
        }
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, inner)| blank_selectors(inner, &format!("{path}.{name}")))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, item)| blank_selectors(item, &format!("{path}[{at}]")))
            .collect(),
        _ => Vec::new(),
    }
}

/// Validates a manifest. Returns its warnings if it is valid, and its problems if it is not.
pub fn check(manifest: &Manifest) -> Result<Vec<String>, Vec<Problem>> {
    let object = schema_errors::without_nulls(&manifest.value);
    let mut found = schema_errors::find(&envelope_schema(), &object);
    if object.is_object() {
        found.extend(metadata_errors(&object["metadata"]));
    }
    let mut warnings = blank_selectors(&manifest.value["spec"], "spec");
    if catalog::names().any(|kind| kind == manifest.kind()) && !object["spec"].is_null() {
        match validation::validate(manifest.kind(), &object["spec"]) {
            Ok(more) => warnings.extend(more),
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
    if problems.is_empty() {
        Ok(warnings)
    } else {
        Err(problems)
    }
}
