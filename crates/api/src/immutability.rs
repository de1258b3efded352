//! The transition rules that keep a field from changing.
//!
//! An absent field equals its default. Chaos Mesh's webhook stored defaults that a manifest leaves
//! out, and a Go client drops empty fields, so neither is an edit.
//!
//! These rules can see neither an object's namespace nor the specs inside a Workflow. The chart's
//! `immutability` admission policy makes the comparisons that need those, and those of `checks`.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::schema::{properties, refusal, rule_on};

/// The annotation from which the admission policy reads `defaults`.
pub const DEFAULTS_ANNOTATION: &str = "faultline/defaults";

/// The spellings of each default that is not zero, by `field` or by `parent.field`. A field with
/// no spelling has a meaning of its own when it is absent.
pub fn defaults() -> Value {
    json!({
        "clockIds": [["CLOCK_REALTIME"]],
        "concurrencyPolicy": ["Forbid"],
        "continueOnFailure": [],
        "correlation": ["0", 0],
        "cpu.load": [100],
        "defaultMode": [],
        "direction": ["to"],
        "existingConnections": ["keep"],
        "failedHistoryLimit": [],
        "failureThreshold": [3],
        "grpcStatus": [],
        "historyLimit": [3],
        "http.method": ["GET"],
        "intervalSeconds": [10],
        "jitter": ["0ms", "0s", "0"],
        "mode": ["Synchronous"],
        "noData": ["Fail"],
        "partitionBehavior": ["drop"],
        "percent": ["100", 100],
        "rcode": ["SERVFAIL"],
        "readyWhen": ["Finished"],
        "recordsHistoryLimit": [100],
        "respond": [],
        "successThreshold": [1],
        "timeoutSeconds": [1],
        "type": ["HTTP"],
    })
}

/// The annotation from which the tenancy policies read the fields that cannot change.
pub const FIELDS_ANNOTATION: &str = "faultline/immutable-fields";

/// Returns the name and schema of each field of a spec that is not `mutable`.
pub fn fields<'a>(spec: &'a Value, mutable: &[&str]) -> Vec<(&'a String, &'a Value)> {
    let all = properties(spec);
    all.filter(|(field, _)| !mutable.contains(&field.as_str()))
        .collect()
}

/// Returns the rule that keeps those fields from changing. It goes at the root of the object. On
/// the spec, it would also make the templates in a Schedule immutable.
///
/// The API server checks it at every write, of the status too, and each lookup of a field costs it
/// a copy of the spec's schema. So there is one rule, which first compares the whole spec.
pub fn rule(spec: &Value, mutable: &[&str], advice: &str) -> Value {
    let mut holds = Vec::new();
    let mut message = String::new();
    for (field, schema) in fields(spec, mutable) {
        let is_unchanged = unchanged(&["spec", field], schema).join(" && ");
        _ = write!(message, "!({is_unchanged}) ? 'spec.{field}: {advice}' : ");
        holds.push(is_unchanged);
    }
    let holds = format!("self.spec == oldSelf.spec || {}", holds.join(" && "));
    let mut rule = rule_on("spec", holds, advice);
    rule["messageExpression"] = format!("{message}'{advice}'").into();
    rule
}

/// Returns CEL expressions that hold if the field at `path` has not changed.
fn unchanged(path: &[&str], schema: &Value) -> Vec<String> {
    if schema.get("properties").is_some() {
        return properties(schema)
            .filter(|(_, schema)| refusal(schema).is_none())
            .flat_map(|(field, schema)| unchanged(&[path, &[field]].concat(), schema))
            .collect();
    }
    // `namespace` is a reserved word in CEL.
    let escape = |text: String| match text.strip_suffix("namespace") {
        Some(parent) => format!("{parent}__namespace__"),
        None => text,
    };
    let plain = escape(path.join("."));
    let [new, old] = ["self", "oldSelf"].map(|root| escape(format!("{root}.{}", path.join(".?"))));
    let size = |list: &str| format!("size({list}.orValue([]))");
    let field = path.last().copied().unwrap_or_default();
    let both_default = match field {
        "checks" | "templates" => return vec![format!("{} == {}", size(&new), size(&old))],
        "namespaces" => format!("{} + {} <= 1", size(&new), size(&old)),
        "namespace" => format!("!{new}.hasValue() || !{old}.hasValue()"),
        _ => [&new, &old]
            .map(|value| is_default(value, path, schema))
            .join(" && "),
    };
    let normalised = if field == "expressionSelectors" {
        ".map(e, [[e.key, e.operator], e.?values.orValue([])])"
    } else {
        ""
    };
    // The values are compared by their plain paths, because the API server cannot estimate the cost
    // of comparing optionals, which have no size limit.
    vec![format!(
        "({new}.hasValue() && {old}.hasValue() \
         && self.{plain}{normalised} == oldSelf.{plain}{normalised} || {both_default})"
    )]
}

fn is_default(optional: &str, path: &[&str], schema: &Value) -> String {
    let defaults = defaults();
    let named = |parts: usize| defaults.get(path[path.len() - parts..].join("."));
    let zero = match (
        named(2).or(named(1)).map(|all| &all[0]),
        schema["type"].as_str(),
    ) {
        (Some(Value::String(text)), _) => {
            return format!("{optional}.orValue('') in ['', '{text}']");
        }
        (Some(Value::Number(number)), _) => &number.to_string(),
        (_, Some("array")) => "[]",
        (_, Some("object")) => "{}",
        (_, Some("boolean")) => "false",
        (_, Some("integer")) => "0",
        _ => "''",
    };
    format!("{optional}.orValue({zero}) == {zero}")
}
