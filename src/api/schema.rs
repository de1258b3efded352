//! Builds the CustomResourceDefinitions from the types.

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema,
    transform::RecursiveTransform,
};
use serde_json::{Map, Value, json};

use super::{
    GROUP, VERSION,
    experiment::{KindSpec, Life, follow_rule},
    selector::Group,
    status::Status,
};

pub const RULES: &str = "x-kubernetes-validations";

pub fn rule(holds: impl Into<String>, advice: &str) -> Value {
    json!({"rule": holds.into(), "message": advice})
}

/// A rule on an object that is reported against one of its fields.
pub fn rule_on(field: &str, holds: impl Into<String>, advice: &str) -> Value {
    json!({"rule": holds.into(), "message": advice, "fieldPath": format!(".{field}")})
}

pub fn text(longest: usize) -> Value {
    json!({"type": "string", "maxLength": longest})
}

/// Text that must match a regular expression.
pub fn matching(longest: usize, pattern: &str, advice: &str) -> Value {
    json!({"type": "string", "maxLength": longest, RULES: [rule(format!("self.matches('{pattern}')"), advice)]})
}

/// An object that is stored whole, whatever it holds.
pub fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// A spec inside another. The controller checks it, since its rules would cost too much in a list.
pub fn nested(description: &str) -> Value {
    json!({"type": "object", "description": description, "maxProperties": 64, "x-kubernetes-preserve-unknown-fields": true})
}

pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings
        .with_transform(RecursiveTransform(make_structural))
        .into_generator();
    generator.into_root_schema_for::<T>().to_value()
}

/// Rewrites one node in the subset of JSON Schema that Kubernetes takes.
fn make_structural(schema: &mut Schema) {
    let Some(node) = schema.as_object_mut() else {
        return;
    };
    // Nothing is nullable: the API server then drops a null, which is what `None` means.
    if let Some(Value::Array(mut choices)) = node.remove("anyOf") {
        let Value::Object(some) = choices.swap_remove(0) else {
            return;
        };
        some.into_iter()
            .for_each(|(key, value)| _ = node.entry(key).or_insert(value));
    }
    if let Some(first) = node.get("type").and_then(|types| types.get(0)).cloned() {
        node.insert("type".into(), first);
    }
    if let Some(Value::Array(choices)) = node.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if node.get("type").is_some_and(|kind| kind == "integer")
        && node.insert("format".into(), "int64".into()) == Some("uint32".into())
    {
        node.entry("maximum").or_insert(u32::MAX.into());
    }
    // A stored spec stays as it was written, so that GitOps tools see no drift.
    node.retain(|key, value| !matches!(key.as_str(), "default" | "title") && *value != false);
}

/// Adds the fields and rules of one object schema to another.
pub fn merge(into: &mut Value, from: Value) {
    let Value::Object(from) = from else { return };
    for (key, value) in from {
        match (&mut into[key], value) {
            (Value::Object(into), Value::Object(from)) => into.extend(from),
            (Value::Array(into), Value::Array(from)) => into.extend(from),
            (slot @ Value::Null, value) => *slot = value,
            _ => {}
        }
    }
}

pub fn spec<K: KindSpec>() -> Value {
    let mut spec = of::<K>();
    merge(&mut spec, of::<Group>());
    merge(&mut spec, of::<Life>());
    merge(
        &mut spec,
        json!({RULES: Vec::from_iter(follow_rule::<K>())}),
    );
    spec
}

pub fn experiment_crd<K: KindSpec>() -> Value {
    let spec = spec::<K>();
    let editable = [K::PARAMETERS, &["duration", "remoteCluster", "scheduler"]].concat();
    // These go at the root. On the spec they would also freeze the templates in a Schedule.
    let frozen: Vec<Value> = properties(&spec)
        .filter(|(field, _)| !editable.contains(&field.as_str()))
        .map(|(field, schema)| {
            let advice = "what an experiment aims at cannot change: delete it and create a new one";
            // The first test spares every write of a status the cost of the rest.
            let holds = format!(
                "self.spec == oldSelf.spec || {}",
                unchanged(&format!(".?{field}"), schema).join(" && ")
            );
            rule_on(&format!("spec.{field}"), holds, advice)
        })
        .collect();
    let columns = [
        column("Action", "string", ".spec.action", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Injected", "string", ".status.injected", 0),
        column("Duration", "string", ".spec.duration", 0),
        column("Age", "date", ".metadata.creationTimestamp", 0),
        column("Verdict", "string", ".status.verdict", 1),
        column("Packets", "integer", ".status.matchedPackets", 1),
        column("Message", "string", ".status.message", 1),
    ];
    crd(K::KIND, &spec, &of::<Status>(), &frozen, &columns)
}

/// The schema of a whole object.
pub fn root(crd: &Value) -> &Value {
    &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
}

pub fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::iter)
}

/// CEL tests that a field is as it was. Absent counts as empty, since a Go client that sends the
/// whole object back drops empty fields.
fn unchanged(path: &str, schema: &Value) -> Vec<String> {
    if schema.get("properties").is_some() {
        return properties(schema)
            .flat_map(|(field, schema)| unchanged(&format!("{path}.?{field}"), schema))
            .collect();
    }
    let empty = match schema["type"].as_str() {
        _ if path.ends_with("?direction") => "'to'",
        Some("array") => "[]",
        Some("object") => "{}",
        Some("boolean") => "false",
        Some("integer") => "0",
        _ => "''",
    };
    let normalised = if path.ends_with("?expressionSelectors") {
        ".map(e, [[e.key, e.operator], e.?values.orValue([])])"
    } else {
        ""
    };
    // The values are compared by their plain paths, since an optional has no size to cost the rule by.
    let (new, old, plain) = (
        format!("self.spec{path}"),
        format!("oldSelf.spec{path}"),
        path.replace('?', ""),
    );
    vec![format!(
        "({new}.hasValue() && {old}.hasValue() ? self.spec{plain}{normalised} == oldSelf.spec{plain}{normalised} \
        : {new}.orValue({empty}) == {empty} && {old}.orValue({empty}) == {empty})"
    )]
}

/// A column with a priority above 0 is shown only by `-o wide`.
pub fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    let mut column = json!({"name": name, "type": kind, "jsonPath": path});
    if priority > 0 {
        column["priority"] = priority.into();
    }
    column
}

pub fn crd(kind: &str, spec: &Value, status: &Value, rules: &[Value], columns: &[Value]) -> Value {
    let plural = super::resource(kind).plural;
    let mut root = json!({
        "type": "object",
        "description": spec["description"],
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    });
    if !rules.is_empty() {
        root[RULES] = rules.into();
    }
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            // Deleting a CRD deletes every object of its kind.
            "annotations": {"helm.sh/resource-policy": "keep", "argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "plural": plural,
                "singular": kind.to_lowercase(),
                "categories": ["chaos"],
            },
            "versions": [{
                "name": VERSION,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::schedule;

    fn assert_bounded(path: &str, schema: &Value) {
        let is_bounded = match schema["type"].as_str() {
            Some("string") | None => schema.get("maxLength").or(schema.get("enum")).is_some(),
            Some("array") => schema.get("maxItems").is_some(),
            Some("object") => schema
                .get("properties")
                .or(schema.get("maxProperties"))
                .is_some(),
            _ => true,
        };
        assert!(is_bounded, "{path} has no size limit");
        let inner = ["items", "additionalProperties"]
            .into_iter()
            .filter_map(|key| Some((key, schema.get(key)?)));
        for (field, schema) in properties(schema)
            .map(|(field, schema)| (field.as_str(), schema))
            .chain(inner)
        {
            assert_bounded(&format!("{path}.{field}"), schema);
        }
    }

    #[test]
    fn every_field_has_a_size_limit() {
        // A Schedule holds the spec of every kind.
        assert_bounded("spec", &root(&schedule::crd())["properties"]["spec"]);
    }

    fn undescribed(path: &str, schema: &Value) -> Vec<String> {
        let of_field = |(field, inner): (&String, &Value)| {
            let path = format!("{path}.{field}");
            let own = inner["description"]
                .as_str()
                .is_none_or(str::is_empty)
                .then(|| path.clone());
            own.into_iter()
                .chain(undescribed(&path, inner.get("items").unwrap_or(inner)))
        };
        properties(schema).flat_map(of_field).collect()
    }

    #[test]
    fn kubectl_explain_describes_every_field() {
        for crd in crate::kinds::crds() {
            assert_eq!(
                undescribed("", root(&crd)),
                [""; 0],
                "in {}",
                crd["metadata"]["name"]
            );
        }
    }
}
