//! Walks the CRDs' schemas, from which the form is made.

use std::sync::LazyLock;

use faultline_api::catalog;
use faultline_api::schema::{properties, refusal};
use serde_json::{Value, json};

static METADATA: LazyLock<Value> = LazyLock::new(|| {
    json!({
        "type": "object",
        "required": ["name", "namespace"],
        "properties": {
            "name": {"type": "string"},
            "namespace": {"type": "string", "description": "Where it is created. Its selectors look there too, unless they name namespaces."},
        },
    })
});

/// These come first or last, in this order: what it is, what it does, for how long, and to whom.
const FIRST: [&str; 5] = ["name", "type", "templateType", "action", "entry"];
const LAST: [&str; 7] = [
    "duration",
    "selector",
    "mode",
    "value",
    "target",
    "checks",
    "templates",
];

/// Returns the schema of the field at a JSON pointer into a manifest.
pub fn at(kind: &str, pointer: &str) -> Option<&'static Value> {
    let mut steps = pointer.strip_prefix('/')?.split('/');
    let root = match steps.next()? {
        "metadata" => &*METADATA,
        "spec" => catalog::spec_schema(kind),
        _ => return None,
    };
    steps.try_fold(root, child)
}

/// Returns the schema of a field, or of a list's item.
pub fn child(schema: &'static Value, step: &str) -> Option<&'static Value> {
    let inner = schema.get("items").or(schema["properties"].get(step))?;
    // A Workflow's schema leaves its steps' specs open, and says only whose they are.
    let nested = description(inner)
        .strip_prefix("The spec of the step's ")
        .and_then(|rest| rest.strip_suffix('.'));
    Some(
        nested
            .map(catalog::spec_schema)
            .filter(|spec| !spec.is_null())
            .unwrap_or(inner),
    )
}

pub fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

pub fn is_required(schema: &Value, name: &str) -> bool {
    schema["required"]
        .as_array()
        .is_some_and(|names| names.iter().any(|known| known == name))
}

/// Whether a field is declared only so that it can be refused, or kept for Chaos Mesh.
pub fn is_unusable(schema: &Value) -> bool {
    refusal(schema).is_some()
        || ["is not supported.", "does not support this"]
            .iter()
            .any(|words| description(schema).contains(words))
}

/// Returns an object's fields in the order of the form. The order depends on no value, so a field
/// never moves while it is edited.
pub fn fields(schema: &'static Value) -> Vec<(&'static str, &'static Value)> {
    let mut fields: Vec<_> = properties(schema)
        .filter_map(|(name, _)| Some((&**name, child(schema, name)?)))
        .collect();
    fields.sort_by_key(|(name, inner)| {
        let place = |names: &[&str]| names.iter().position(|known| known == name);
        // HTTPChaos has a `target` too, which says what it does.
        let last = place(&LAST).filter(|_| *name != "target" || inner["type"] == "object");
        (
            last,
            place(&FIRST).unwrap_or(FIRST.len()),
            !is_required(schema, name),
        )
    });
    fields
}

/// Returns the values that a field may take, if it has a fixed list of them.
pub fn choices(name: &str, schema: &'static Value) -> Vec<&'static str> {
    // The schema lists none here, so that it can keep the steps that Chaos Mesh stored.
    if name == "templateType" {
        let kinds = catalog::names().filter(|kind| *kind != faultline_api::workflow::KIND);
        return ["Serial", "Parallel", "DAG", "Suspend", "Task"]
            .into_iter()
            .chain(kinds)
            .collect();
    }
    let listed = schema["enum"].as_array().into_iter().flatten();
    listed
        .filter_map(Value::as_str)
        .filter(|choice| !choice.is_empty())
        .collect()
}
