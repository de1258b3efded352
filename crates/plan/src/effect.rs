//! Says what a fault does, in words for someone who has never seen its manifest.
//!
//! The text goes to the namespaces of the victims. So it never quotes a header, a body or a Secret.

use serde_json::Value;

use crate::description::{fields, scalar};
use crate::text::{abbreviate, shorten};

const MAX_CHARS: usize = 400;

/// Returns a phrase such as "delays packets by 50ms, from pods app=web in shop to anywhere".
/// `own` is the experiment's namespace.
pub fn of(kind: &str, spec: &Value, own: &str) -> String {
    let text = match kind {
        "PodChaos" => pod(spec),
        "NetworkChaos" => format!("{}, {}", impairments(spec), ends(spec, own)),
        "StressChaos" => stress(spec),
        "DNSChaos" => dns(spec),
        "HTTPChaos" => http(spec),
        "IOChaos" => io(spec),
        "TimeChaos" => format!("moves the clock by {}", scalar(&spec["timeOffset"])),
        _ => "injects a fault".into(),
    };
    shorten(&text, MAX_CHARS)
}

/// Returns a field between two texts, or `None` if the field is absent or empty.
fn around(before: &str, value: &Value, after: &str) -> Option<String> {
    let text = match value {
        Value::Null => String::new(),
        Value::Array(items) => abbreviate(items.iter().map(scalar)),
        _ => scalar(value),
    };
    (!text.is_empty()).then(|| format!("{before}{text}{after}"))
}

fn joined<const N: usize>(parts: [Option<String>; N], separator: &str) -> String {
    parts
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(separator)
}

fn pod(spec: &Value) -> String {
    let containers = around("the container ", &spec["containerNames"], "");
    let containers = containers.as_deref().unwrap_or("the containers");
    match spec["action"].as_str() {
        Some("pod-kill") => "deletes pods".into(),
        Some("container-kill") => format!("kills {containers}, which exits with code 137"),
        Some("pod-freeze") => format!("freezes every process in {containers}"),
        _ => "keeps the containers from running, by replacing their images".into(),
    }
}

fn impairments(spec: &Value) -> String {
    match spec["action"].as_str() {
        Some("partition") if spec["partitionBehavior"] == "reject" => "rejects all packets".into(),
        Some("partition") => "drops all packets".into(),
        Some("bandwidth") => format!("limits traffic to {}", scalar(&spec["bandwidth"]["rate"])),
        _ => joined(
            [
                around("delays packets by ", &spec["delay"]["latency"], ""),
                around("drops ", &spec["loss"]["loss"], "% of packets"),
                around(
                    "duplicates ",
                    &spec["duplicate"]["duplicate"],
                    "% of packets",
                ),
                around("corrupts ", &spec["corrupt"]["corrupt"], "% of packets"),
                around("limits traffic to ", &spec["rate"]["rate"], ""),
            ],
            " and ",
        ),
    }
}

fn ends(spec: &Value, own: &str) -> String {
    let near = pods(&spec["selector"], own);
    let target = spec["target"]
        .is_object()
        .then(|| pods(&spec["target"]["selector"], own));
    let far = joined([target, around("", &spec["externalTargets"], "")], " or ");
    let far = if far.is_empty() { "anywhere" } else { &far };
    let ports: Vec<Value> = (spec["ports"].as_array().into_iter().flatten())
        .map(|range| {
            joined(
                [
                    around("", &range["port"], ""),
                    around("-", &range["endPort"], ""),
                ],
                "",
            )
            .into()
        })
        .collect();
    let ports = around(", on port ", &ports.into(), "").unwrap_or_default();
    match spec["direction"].as_str() {
        Some("from") => format!("from {far} to {near}{ports}"),
        Some("both") => format!("between {near} and {far}{ports}"),
        _ => format!("from {near} to {far}{ports}"),
    }
}

fn pods(selector: &Value, own: &str) -> String {
    let named = fields(&selector["pods"]).flat_map(|(namespace, names)| {
        let names = names.as_array().into_iter().flatten();
        names.map(move |name| format!("{namespace}/{}", scalar(name)))
    });
    let named = abbreviate(named);
    if !named.is_empty() {
        return format!("pods {named}");
    }
    let label = |(key, value): (&String, &Value)| format!("{key}={}", scalar(value));
    let labels = abbreviate(fields(&selector["labelSelectors"]).map(label));
    let namespaces = around("", &selector["namespaces"], "");
    let namespaces = namespaces.as_deref().unwrap_or(own);
    if labels.is_empty() {
        format!("chosen pods in {namespaces}")
    } else {
        format!("pods {labels} in {namespaces}")
    }
}

fn stress(spec: &Value) -> String {
    if let Some(text) = around("loads the container with ", &spec["stressngStressors"], "") {
        return text;
    }
    let at_work =
        |name| Some(&spec["stressors"][name]).filter(|load| load["workers"].as_u64() > Some(0));
    let cpu = at_work("cpu").and_then(|cpu| around("burns CPU (threads: ", &cpu["workers"], ")"));
    let memory =
        at_work("memory").and_then(|memory| around("takes ", &memory["size"], " of memory"));
    joined([cpu, memory], " and ")
}

fn dns(spec: &Value) -> String {
    let verb = match spec["action"].as_str() {
        Some("random") => "gives wrong addresses to".into(),
        Some("delay") => format!("adds {} to", scalar(&spec["delay"])),
        _ => "fails".to_owned(),
    };
    let names = around("", &spec["patterns"], "");
    format!(
        "{verb} DNS queries for {}",
        names.as_deref().unwrap_or("any name")
    )
}

fn http(spec: &Value) -> String {
    let is_set = |field: &str, verb: &str| {
        (spec[field].is_object() || spec[field] == true).then(|| verb.to_owned())
    };
    let verbs = [
        around("adds ", &spec["delay"], " to"),
        is_set("abort", "breaks off"),
        is_set("respond", "sends its own answer to"),
        is_set("replace", "alters").or_else(|| is_set("patch", "alters")),
    ];
    let messages = if spec["target"] == "Response" {
        "HTTP responses"
    } else {
        "HTTP requests"
    };
    let parts = [
        Some(joined(verbs, " and ")),
        around("", &spec["percent"], "% of"),
        Some(messages.into()),
        around("on port ", &spec["port"], ""),
        around("for ", &spec["path"], ""),
    ];
    joined(parts, " ")
}

fn io(spec: &Value) -> String {
    let volume = scalar(&spec["volumePath"]);
    let verb = match spec["action"].as_str() {
        Some("fill") => return format!("fills the volume at {volume}"),
        Some("latency") => format!("adds {} to", scalar(&spec["delay"])),
        Some("fault") => format!("returns errno {} from", scalar(&spec["errno"])),
        Some("mistake") => "spoils the data of".into(),
        _ => "falsifies the attributes from".into(),
    };
    let share = around("", &spec["percent"], "% of ").unwrap_or_default();
    format!("{verb} {share}file operations in {volume}")
}

#[cfg(test)]
mod tests {
    use faultline_api::kinds::KINDS;
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_is_told_in_plain_words_and_no_header_is_quoted() {
        let web = json!({"labelSelectors": {"app": "web"}});
        let cases = [
            (
                "PodChaos",
                json!({"action": "container-kill", "containerNames": ["app"]}),
                "kills the container app, which exits with code 137",
            ),
            (
                "NetworkChaos",
                json!({
                    "action": "partition",
                    "direction": "both",
                    "selector": web,
                    "target": {"selector": {"namespaces": ["bank"]}},
                }),
                "drops all packets, between pods app=web in shop and chosen pods in bank",
            ),
            (
                "NetworkChaos",
                json!({
                    "action": "netem",
                    "delay": {"latency": "50ms"},
                    "loss": {"loss": "10"},
                    "selector": {"pods": {"bank": ["vault"]}},
                    "ports": [{"port": 80, "endPort": 90}],
                }),
                "delays packets by 50ms and drops 10% of packets, from pods bank/vault to anywhere, \
                 on port 80-90",
            ),
            (
                "StressChaos",
                json!({"stressors": {"cpu": {"workers": 0}, "memory": {"workers": 1, "size": "50%"}}}),
                "takes 50% of memory",
            ),
            (
                "DNSChaos",
                json!({"action": "error"}),
                "fails DNS queries for any name",
            ),
            (
                "HTTPChaos",
                json!({"port": 80, "percent": 20, "replace": {"headers": {"Authorization": "x"}}}),
                "alters 20% of HTTP requests on port 80",
            ),
            (
                "IOChaos",
                json!({"action": "fault", "errno": 5, "volumePath": "/data"}),
                "returns errno 5 from file operations in /data",
            ),
            (
                "TimeChaos",
                json!({"timeOffset": "-10m"}),
                "moves the clock by -10m",
            ),
        ];
        for (kind, spec, expected) in &cases {
            assert_eq!(of(kind, spec, "shop"), *expected);
        }
        for kind in KINDS {
            assert!(
                cases.iter().any(|case| case.0 == kind.name),
                "{}",
                kind.name
            );
        }
    }
}
