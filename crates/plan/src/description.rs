//! Says in one line what a fault does, and what a check probes.

use faultline_api::check::{Check, Method};
use serde_json::Value;

use crate::text::shorten;

const MAX_CHARS: usize = 400;
/// These fields say where and for how long a fault applies, or how it is judged.
const NOT_PARAMETERS: [&str; 8] = [
    "action",
    "checks",
    "duration",
    "followPods",
    "mode",
    "requireEffect",
    "selector",
    "value",
];

/// Describes the spec of an experiment, such as "delay on one pod with app=web (delay.latency: 50ms)".
pub fn fault(kind: &str, spec: &Value) -> String {
    let action = spec["action"]
        .as_str()
        .map_or_else(|| kind.to_owned(), |action| format!("{kind} {action}"));
    let mut text = format!("{action} on {}", pods(spec));
    if spec["target"].is_object() {
        let direction = match spec["direction"].as_str() {
            Some("from") => "from",
            Some("both") => "to and from",
            _ => "to",
        };
        text = format!("{text}, {direction} {}", pods(&spec["target"]));
    }
    if let Some(duration) = spec["duration"].as_str() {
        text = format!("{text}, for {duration}");
    }
    let is_parameter = |(field, _): &(&String, &Value)| {
        let is_told =
            spec["target"].is_object() && ["target", "direction"].contains(&field.as_str());
        !is_told && !NOT_PARAMETERS.contains(&field.as_str())
    };
    let parameters: Vec<String> = fields(spec)
        .filter(is_parameter)
        .flat_map(|(field, value)| flatten(field, value))
        .collect();
    if !parameters.is_empty() {
        text = format!("{text} ({})", parameters.join("; "));
    }
    shorten(&text, MAX_CHARS)
}

/// Describes what a check requires. It leaves out headers and bodies, which may hold credentials.
pub fn check(check: &Check) -> String {
    let probe = match (&check.http, &check.prometheus, &check.kubernetes) {
        (Some(http), ..) => {
            let method = if http.method == Method::Post {
                "POST"
            } else {
                "GET"
            };
            let criteria = &http.criteria;
            let body = (!criteria.body_contains.is_empty())
                .then(|| format!(" with {:?}", criteria.body_contains));
            let latency = criteria
                .max_latency
                .map(|max| format!(" within {:?}", std::time::Duration::from_nanos(max.nanos)));
            format!(
                "{method} {} answers {}{}{}",
                http.url,
                criteria.status_code.0,
                body.unwrap_or_default(),
                latency.unwrap_or_default()
            )
        }
        (_, Some(query), _) => format!(
            "{} {} {}",
            shorten(&query.query, MAX_CHARS),
            query.operator.symbol(),
            query.threshold.0
        ),
        (.., Some(pods)) => {
            let labels: Vec<String> = pods
                .label_selectors
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
            format!(
                "at least {} Ready pods with {}",
                pods.min_ready,
                labels.join(", ")
            )
        }
        _ => String::new(),
    };
    let rule = match check.recover_within() {
        Some(time) => format!("it must pass again within {time:?}"),
        None => format!("it fails at {} in a row", check.threshold(false)),
    };
    format!("{probe}; every {:?}, and {rule}", check.interval())
}

pub(crate) fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn pods(selection: &Value) -> String {
    let value = scalar(&selection["value"]);
    let count = match selection["mode"].as_str() {
        Some("one") => "one pod".into(),
        Some("fixed") => format!("{value} pods"),
        Some("fixed-percent") => format!("{value}% of the pods"),
        Some("random-max-percent") => format!("up to {value}% of the pods"),
        _ => "all pods".into(),
    };
    let condition = |(field, value): (&String, &Value)| match &**field {
        "labelSelectors" => fields(value)
            .map(|(key, value)| format!("{key}={}", scalar(value)))
            .collect(),
        _ => flatten(field, value),
    };
    let conditions: Vec<String> = fields(&selection["selector"]).flat_map(condition).collect();
    if conditions.is_empty() {
        count
    } else {
        format!("{count} with {}", conditions.join(", "))
    }
}

/// Returns each value in a map as `path: value`.
fn flatten(path: &str, value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Object(map) => map
            .iter()
            .flat_map(|(field, value)| flatten(&format!("{path}.{field}"), value))
            .collect(),
        _ => vec![format!("{path}: {}", scalar(value))],
    }
}

pub(crate) fn scalar(value: &Value) -> String {
    let joined = |parts: Vec<String>| parts.join(" ");
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(scalar).collect()),
        Value::Object(map) => joined(map.values().map(scalar).collect()),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fault_is_told_with_its_pods_its_other_end_and_its_parameters() {
        let spec = json!({
            "action": "delay",
            "mode": "fixed-percent",
            "value": 50,
            "selector": {"labelSelectors": {"app": "web"}},
            "target": {"mode": "one", "selector": {"namespaces": ["db"]}},
            "direction": "both",
            "duration": "30s",
            "delay": {"latency": "50ms"},
        });
        assert_eq!(
            fault("NetworkChaos", &spec),
            "NetworkChaos delay on 50% of the pods with app=web, to and from one pod with namespaces: db, \
             for 30s (delay.latency: 50ms)"
        );
    }
}
