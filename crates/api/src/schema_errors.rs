//! Checks a value against a schema, as the API server does.

use serde_json::{Map, Value};

use crate::Invalid;
use crate::schema::{RULES, properties, refusal};

/// Each error has a copy of its path, which may be long, so only this many are reported.
pub const MAX_ERRORS: usize = 100;

/// Removes the fields that are null, as the API server does.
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

pub fn find(schema: &Value, value: &Value) -> Vec<Invalid> {
    let problem = (refusal(schema).map(String::from))
        .or_else(|| wrong_type(schema, value))
        .or_else(|| out_of_bounds(schema, value));
    if let Some(problem) = problem {
        return vec![Invalid::new("", problem)];
    }
    match value {
        Value::Object(fields) => field_errors(schema, fields),
        Value::Array(items) => {
            let of_item = |(index, item)| {
                find(&schema["items"], item)
                    .into_iter()
                    .map(move |invalid| invalid.under(&format!("[{index}]")))
            };
            items
                .iter()
                .enumerate()
                .flat_map(of_item)
                .take(MAX_ERRORS)
                .collect()
        }
        _ => Vec::new(),
    }
}

fn field_errors(schema: &Value, fields: &Map<String, Value>) -> Vec<Invalid> {
    let mut found = Vec::new();
    for (name, value) in fields {
        if found.len() >= MAX_ERRORS {
            break;
        }
        match (
            schema["properties"]
                .get(name)
                .or(schema.get("additionalProperties")),
            schema["properties"].as_object(),
        ) {
            (Some(inner), _) => found.extend(
                find(inner, value)
                    .into_iter()
                    .map(|invalid| invalid.under(name)),
            ),
            (None, Some(known)) => found.push(Invalid::new(name, unknown_field(name, known))),
            (None, None) => {}
        }
    }
    let required = texts(&schema["required"]);
    found.extend(
        required
            .filter(|name| !fields.contains_key(*name))
            .map(|name| Invalid::new(name, required_advice(&schema["properties"][name]))),
    );
    found.truncate(MAX_ERRORS);
    found
}

/// Says what to write in a field that is missing.
fn required_advice(schema: &Value) -> String {
    let names = |list: Vec<&str>| list.join(", ");
    let required: Vec<&str> = texts(&schema["required"]).collect();
    let fields: Vec<&str> = properties(schema)
        .filter(|(_, schema)| refusal(schema).is_none())
        .map(|(name, _)| name.as_str())
        .collect();
    if schema["enum"].is_array() {
        format!(
            "is required, and must be one of {}",
            names(texts(&schema["enum"]).collect())
        )
    } else if let Some(advice) = format_advice(schema) {
        format!("is required, and {advice}")
    } else if !required.is_empty() {
        format!("is required, and must have {}", names(required))
    } else if !fields.is_empty() {
        format!("is required, and may have {}", names(fields))
    } else {
        format!(
            "is required. {}",
            schema["description"].as_str().unwrap_or("Add it.")
        )
    }
}

/// Returns the texts in a list, without the empty one that stands for a default.
fn texts(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
}

/// Returns the message of the rule that gives a field's format, if it has one.
fn format_advice(schema: &Value) -> Option<&str> {
    let message = schema[RULES][0]["message"].as_str();
    message.filter(|message| message.starts_with("must be "))
}

/// Returns the known name that an unknown one is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let similarity =
        |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    known
        .filter(|other| similarity(other) > 0.85)
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))
}

pub(crate) fn unknown_field(name: &str, properties: &Map<String, Value>) -> String {
    let known = (properties.iter())
        .filter(|(_, schema)| refusal(schema).is_none())
        .map(|(name, _)| name.as_str());
    match nearest(name, known.clone()) {
        Some(nearest) => format!("unknown field; did you mean {nearest}?"),
        None => format!(
            "unknown field; those here are {}",
            known.collect::<Vec<_>>().join(", ")
        ),
    }
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    // Quotes would only lead to the next error.
    let lacks_unit = |advice: &&str| value.is_number() && advice.contains(" unit");
    if let Some(advice) = format_advice(schema).filter(lacks_unit) {
        return Some(advice.into());
    }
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
    if schema["enum"]
        .as_array()
        .is_some_and(|allowed| !allowed.contains(value))
    {
        let allowed = texts(&schema["enum"]).collect::<Vec<_>>().join(", ");
        let absent_kind = value.as_str().filter(|text| text.ends_with("Chaos"));
        return Some(absent_kind.map_or_else(
            || format!("must be one of {allowed}"),
            |kind| format!("Faultline has no {kind}; it has {allowed}"),
        ));
    }
    let count = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);
    let (size, [min, max], verb, unit) = match value {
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
    let too_small = schema[min]
        .as_i64()
        .filter(|min| size < *min)
        .map(|min| format!("must {verb} at least {min}{unit}"));
    too_small.or_else(|| {
        schema[max]
            .as_i64()
            .filter(|max| size > *max)
            .map(|max| format!("must {verb} at most {max}{unit}"))
    })
}
