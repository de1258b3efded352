//! What is wrong with a manifest, and where.

use std::fmt;

use faultline_api::{GROUP, Invalid, VERSION, catalog, schema_errors, size, validation};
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
        "spec": {"description": "It says what to do: faultline new KIND prints an example."},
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
pub fn blank_selectors(spec: &Value) -> Vec<String> {
    let mut warnings = Vec::new();
    find_blanks(spec, &mut "spec".into(), false, &mut warnings);
    warnings
}

/// One `path` is extended and cut back, since a copy for each value would be quadratic.
fn find_blanks(value: &Value, path: &mut String, in_selector: bool, warnings: &mut Vec<String>) {
    if value.is_null() && in_selector && warnings.len() < schema_errors::MAX_ERRORS {
        warnings.push(format!(
            "{path} has no value and is dropped, so the selector matches more pods"
        ));
    }
    let in_selector = in_selector || (value.is_object() && path.ends_with(".selector"));
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, inner)| (format!(".{name}"), inner));
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, inner)| (format!("[{index}]"), inner));
    let length = path.len();
    for (step, inner) in fields.chain(items) {
        path.push_str(&step);
        find_blanks(inner, path, in_selector, warnings);
        path.truncate(length);
    }
}

/// Validates a manifest. Returns its warnings if it is valid, and its problems if it is not.
pub fn check(manifest: &Manifest) -> Result<Vec<String>, Vec<Problem>> {
    let locate = |Invalid { path, problem }| Problem {
        file: manifest.file.clone(),
        line: manifest.line_of(&path),
        field: path.trim_start_matches('.').into(),
        message: problem,
    };
    // The size is checked first, because the other checks copy the manifest.
    size::check(size::of_value(&manifest.value["spec"]))
        .map_err(|invalid| vec![locate(invalid.under("spec"))])?;
    let object = schema_errors::without_nulls(&manifest.value);
    let mut found = schema_errors::find(&envelope_schema(), &object);
    if object.is_object() {
        found.extend(metadata_errors(&object["metadata"]));
    }
    let mut warnings = blank_selectors(&manifest.value["spec"]);
    if catalog::names().any(|kind| kind == manifest.kind()) && !object["spec"].is_null() {
        match validation::validate(manifest.kind(), &object["spec"]) {
            Ok(more) => warnings.extend(more),
            Err(invalid) => found.extend(invalid.into_iter().map(|invalid| invalid.under("spec"))),
        }
    }
    found.truncate(schema_errors::MAX_ERRORS);
    let mut problems: Vec<Problem> = found.into_iter().map(locate).collect();
    problems.sort_by_key(|problem| problem.line);
    if problems.is_empty() {
        Ok(warnings)
    } else {
        Err(problems)
    }
}
