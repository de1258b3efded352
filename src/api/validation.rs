//! Checks a spec as the cluster would, with no cluster: against its schema, and then by its parser.
//!
//! The command line uses this, and so does a Workflow for the specs that its own schema leaves open.

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Map, Value};

use super::{
    Invalid,
    check::Check,
    schedule::{self, ScheduleSpec},
    schema, status_check,
    workflow::{self, Graph},
};
use crate::kinds::{self, Kind};

static SPEC_SCHEMAS: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let entry = |crd: Value| {
        (
            crd["spec"]["names"]["kind"]
                .as_str()
                .unwrap_or_default()
                .into(),
            schema::root(&crd)["properties"]["spec"].clone(),
        )
    };
    kinds::crds().map(entry).collect()
});

/// Returns the warnings, or everything that is wrong with its shape, or else the first other error.
pub fn validate(kind: &str, spec: &Value) -> Result<Vec<String>, Vec<Invalid>> {
    let spec = &without_nulls(spec);
    let misfits = misfits(SPEC_SCHEMAS.get(kind).unwrap_or(&Value::Null), spec);
    if !misfits.is_empty() {
        return Err(misfits);
    }
    let warnings = match Kind::named(kind) {
        Some(kind) => (kind.parse)(spec).map(|spec| spec.warnings()),
        None if kind == workflow::KIND => Graph::parse(spec).map(|graph| graph.warnings),
        None if kind == status_check::KIND => Check::parse(spec).map(|_| Vec::new()),
        None if kind == schedule::KIND => super::parse::<ScheduleSpec>(spec).and_then(|spec| {
            spec.timetable(chrono_tz::UTC)
                .and(spec.template())
                .map(|_| spec.warnings())
        }),
        None => Err(Invalid::new(
            "",
            format!("only Faultline's controller may write a {kind}"),
        )),
    };
    warnings.map_err(|invalid| vec![invalid])
}

/// The API server drops a field that is null.
pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.clone(), without_nulls(value)))
            .collect(),
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        other => other.clone(),
    }
}

pub fn misfits(schema: &Value, value: &Value) -> Vec<Invalid> {
    if let Some(problem) = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)) {
        return vec![Invalid::new("", problem)];
    }
    match value {
        Value::Object(fields) => misfit_fields(schema, fields),
        Value::Array(items) => {
            let of_item = |(index, item)| {
                misfits(&schema["items"], item)
                    .into_iter()
                    .map(move |invalid| invalid.under(&format!("[{index}]")))
            };
            items.iter().enumerate().flat_map(of_item).collect()
        }
        _ => Vec::new(),
    }
}

fn misfit_fields(schema: &Value, fields: &Map<String, Value>) -> Vec<Invalid> {
    let mut found = Vec::new();
    for (name, value) in fields {
        match (
            schema["properties"]
                .get(name)
                .or(schema.get("additionalProperties")),
            schema["properties"].as_object(),
        ) {
            (Some(inner), _) => found.extend(
                misfits(inner, value)
                    .into_iter()
                    .map(|invalid| invalid.under(name)),
            ),
            (None, Some(known)) => found.push(Invalid::new(
                name,
                unknown_field(name, known.keys().map(String::as_str)),
            )),
            (None, None) => {}
        }
    }
    let required = schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    found.extend(
        required
            .filter(|name| !fields.contains_key(*name))
            .map(|name| Invalid::new(name, "is required: add it")),
    );
    found
}

fn unknown_field<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known
        .clone()
        .filter(|other| likeness(other) > 0.85)
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) => format!("unknown field; did you mean {nearest}?"),
        None => format!(
            "unknown field; those here are {}",
            known.collect::<Vec<_>>().join(", ")
        ),
    }
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let quote = if value.is_number() || value.is_boolean() {
        ": put it in quotes"
    } else {
        ""
    };
    let (fits, wanted, fix) = match schema["type"].as_str() {
        None if schema["x-kubernetes-int-or-string"] == true => (
            is_whole || value.is_string(),
            "a whole number or text",
            quote,
        ),
        Some("string") => (value.is_string(), "text", quote),
        Some("integer") => (is_whole, "a whole number, with no quotes", ""),
        Some("boolean") => (value.is_boolean(), "true or false, with no quotes", ""),
        Some("array") => (value.is_array(), "a list, such as [a, b]", ""),
        Some("object") => (value.is_object(), "a map of names to values", ""),
        _ => return None,
    };
    (!fits).then(|| format!("must be {wanted}{fix}"))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"]
        .as_array()
        .filter(|choices| !choices.contains(value))
    {
        let choices = choices
            .iter()
            .filter_map(Value::as_str)
            .collect::<Vec<_>>()
            .join(", ");
        let absent_kind = value.as_str().filter(|word| word.ends_with("Chaos"));
        return Some(absent_kind.map_or_else(
            || format!("must be one of {choices}"),
            |kind| format!("Faultline has no {kind}; it has {choices}"),
        ));
    }
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let (size, [least, most], verb, unit) = match value {
        Value::String(text) => (
            count(text.chars().count()),
            ["minLength", "maxLength"],
            "have",
            " characters",
        ),
        Value::Array(items) => (
            count(items.len()),
            ["minItems", "maxItems"],
            "have",
            " items",
        ),
        Value::Object(fields) => (
            count(fields.len()),
            ["minProperties", "maxProperties"],
            "have",
            " entries",
        ),
        Value::Number(number) => (number.as_i64()?, ["minimum", "maximum"], "be", ""),
        _ => return None,
    };
    let too_small = schema[least]
        .as_i64()
        .filter(|least| size < *least)
        .map(|least| format!("must {verb} at least {least}{unit}"));
    too_small.or_else(|| {
        schema[most]
            .as_i64()
            .filter(|most| size > *most)
            .map(|most| format!("must {verb} at most {most}{unit}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::merged;

    #[test]
    fn each_misfit_names_its_field_and_its_fix() {
        let loss = json!({"action": "loss", "mode": "one", "selector": {}, "loss": {"loss": "1"}});
        for (change, expected) in [
            (
                json!({"loss": {"loss": 0.5}}),
                &["spec.loss.loss: must be a whole number or text: put it in quotes"][..],
            ),
            (
                json!({"mode": null, "durration": "1s"}),
                &[
                    "spec.durration: unknown field; did you mean duration?",
                    "spec.mode: is required: add it",
                ],
            ),
            (
                json!({"selector": {"namespaces": "shop"}}),
                &["spec.selector.namespaces: must be a list, such as [a, b]"],
            ),
            (
                json!({"selector": {"namespaces": ["a", "x".repeat(64)]}}),
                &["spec.selector.namespaces[1]: must have at most 63 characters"],
            ),
            (
                json!({"direction": "out"}),
                &["spec.direction: must be one of to, from, both"],
            ),
            (
                json!({"mode": "fixed"}),
                &["spec.value: mode fixed needs a value of at least 1, such as \"2\""],
            ),
        ] {
            let found = validate("NetworkChaos", &merged(&loss, &change)).unwrap_err();
            assert_eq!(
                found.iter().map(ToString::to_string).collect::<Vec<_>>(),
                expected
            );
        }
    }
}
