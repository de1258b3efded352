//! The CustomResourceDefinition of a kind of experiment.

use serde_json::{Value, json};

use crate::crd::{column, crd};
use crate::experiment::{CommonSpec, KindSpec, follow_rule};
use crate::schema::{RULES, merge, of, properties, rule_on};
use crate::selector::PodSelection;
use crate::status::Status;

pub fn spec<K: KindSpec>() -> Value {
    let mut spec = of::<K>();
    merge(&mut spec, of::<PodSelection>());
    merge(&mut spec, of::<CommonSpec>());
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
