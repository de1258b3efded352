//! The CustomResourceDefinition of a kind of experiment.

use serde_json::{Value, json};

use crate::crd::{column, crd};
use crate::experiment::{CommonSpec, KindSpec, follow_rule};
use crate::schema::{RULES, merge, of, properties, refusal, rule_on};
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
    let mutable = [K::PARAMETERS, &["duration", "remoteCluster", "scheduler"]].concat();
    // The immutability rules go at the root of the object. On the spec, they would also make the
    // templates in a Schedule immutable.
    let immutable: Vec<Value> = properties(&spec)
        .filter(|(field, _)| !mutable.contains(&field.as_str()))
        .map(|(field, schema)| {
            let advice = "what an experiment aims at cannot change: delete it and create a new one";
            // Comparing the whole spec first lets a status write skip the costlier comparisons.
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
    crd(K::KIND, &spec, &of::<Status>(), &immutable, &columns)
}

/// Returns CEL expressions that hold if a field has not changed. An absent field equals an empty
/// one, because a Go client that sends the whole object back drops empty fields.
fn unchanged(path: &str, schema: &Value) -> Vec<String> {
    if schema.get("properties").is_some() {
        return properties(schema)
            .filter(|(_, schema)| refusal(schema).is_none())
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
    // The values are compared by their plain paths, because the API server cannot estimate the cost
    // of comparing optionals, which have no size limit.
    let new = format!("self.spec{path}");
    let old = format!("oldSelf.spec{path}");
    let plain = path.replace('?', "");
    vec![format!(
        "({new}.hasValue() && {old}.hasValue() \
         ? self.spec{plain}{normalised} == oldSelf.spec{plain}{normalised} \
        : {new}.orValue({empty}) == {empty} && {old}.orValue({empty}) == {empty})"
    )]
}
