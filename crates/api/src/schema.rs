//! Generates the OpenAPI schemas and CEL rules of the CustomResourceDefinitions from Rust types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

pub(crate) const RULES: &str = "x-kubernetes-validations";

pub(crate) fn rule(holds: impl Into<String>, advice: &str) -> Value {
    json!({"rule": holds.into(), "message": advice})
}

/// Builds a CEL rule for an object, whose failure is reported against one of the object's fields.
pub(crate) fn rule_on(field: &str, holds: impl Into<String>, advice: &str) -> Value {
    json!({"rule": holds.into(), "message": advice, "fieldPath": format!(".{field}")})
}

/// Makes a rule that was added after a release spare the values that are already stored.
///
/// Before Kubernetes 1.33, a status write checks the rules of the whole object again. A stored
/// value that broke the rule would leave its object with no status, and stuck on deletion.
pub(crate) fn unless_stored(mut rule: Value) -> Value {
    let holds = rule["rule"].as_str().unwrap_or_default();
    rule["rule"] = format!("({holds}) || oldSelf.hasValue() && oldSelf.value() == self").into();
    rule["optionalOldSelf"] = true.into();
    rule
}

/// Builds the schema of a field that is declared only so that the API server refuses it. An
/// undeclared field is dropped in silence if the client does not ask for validation.
pub(crate) fn refused(mut schema: Value, advice: &str) -> Value {
    schema["description"] = format!("This field is refused: {advice}.").into();
    schema[RULES] = json!([rule("false", advice)]);
    schema
}

/// Returns the advice for a field that is always refused.
pub fn refusal(schema: &Value) -> Option<&str> {
    let first = &schema[RULES][0];
    first["message"]
        .as_str()
        .filter(|_| first["rule"] == "false")
}

pub(crate) fn text(max_length: usize) -> Value {
    json!({"type": "string", "maxLength": max_length})
}

/// Builds the schema of a string that must match a regular expression.
pub(crate) fn matching(max_length: usize, pattern: &str, advice: &str) -> Value {
    json!({
        "type": "string",
        "maxLength": max_length,
        RULES: [rule(format!("self.matches('{pattern}')"), advice)],
    })
}

/// Builds the schema of an object that is stored as it is, whatever fields it has.
pub(crate) fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Builds the schema of a spec that is nested in another spec. The controller validates it, because
/// its CEL rules would exceed the API server's cost limit inside a list.
pub(crate) fn nested(description: &str) -> Value {
    json!({
        "type": "object",
        "description": description,
        "maxProperties": 64,
        "x-kubernetes-preserve-unknown-fields": true,
    })
}

pub(crate) fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings
        .with_transform(RecursiveTransform(make_structural))
        .into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// Rewrites one node of a schema in the subset of JSON Schema that Kubernetes accepts.
fn make_structural(schema: &mut Schema) {
    let Some(node) = schema.as_object_mut() else {
        return;
    };
    // No field is nullable, so the API server drops a null, and the field is then read as `None`.
    if let Some(Value::Array(mut variants)) = node.remove("anyOf") {
        let Value::Object(some) = variants.swap_remove(0) else {
            return;
        };
        some.into_iter()
            .for_each(|(key, value)| _ = node.entry(key).or_insert(value));
    }
    if let Some(first) = node.get("type").and_then(|types| types.get(0)).cloned() {
        node.insert("type".into(), first);
    }
    if let Some(Value::Array(variants)) = node.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    if node.get("type").is_some_and(|kind| kind == "integer")
        && node.insert("format".into(), "int64".into()) == Some("uint32".into())
    {
        node.entry("maximum").or_insert(u32::MAX.into());
    }
    // Doc comments are wrapped in the source, but `kubectl explain` wraps descriptions itself.
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // Defaults are removed so that a stored spec stays as it was written, and GitOps tools see no
    // drift.
    node.retain(|key, value| !matches!(key.as_str(), "default" | "title") && *value != false);
}

/// Adds the fields and rules of one object schema to another.
pub(crate) fn merge(into: &mut Value, from: Value) {
    let Value::Object(from) = from else { return };
    for (key, value) in from {
        match (&mut into[key], value) {
            (Value::Object(into), Value::Object(from)) => into.extend(from),
            (Value::Array(into), Value::Array(from)) => into.extend(from),
            (target @ Value::Null, value) => *target = value,
            _ => {}
        }
    }
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::iter)
}
