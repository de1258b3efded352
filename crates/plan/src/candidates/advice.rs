//! Says what a selector asked for when no pod has it, and what its author may have meant.

use std::collections::{BTreeMap, BTreeSet};

use faultline_api::kinds::Spec;
use faultline_api::schema_errors::nearest;
use faultline_api::selector::{NO_WILDCARD, PodSelection, Requirement, Selector};

use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::text::abbreviate;

// The phrases of the filters that have more to say.
pub const LABELS: &str = "matches labelSelectors";
pub const EXPRESSIONS: &str = "matches expressionSelectors";
pub const ANNOTATIONS: &str = "matches annotationSelectors";
pub const FIELDS: &str = "matches fieldSelectors";
pub const PHASES: &str = "matches podPhaseSelectors";
pub const ON_NODE: &str = "is on a selected node";
pub const CONTAINERS: &str = "has a container in containerNames";

/// Returns the text that follows a filter's phrase, when none of `pods` passes that filter.
pub fn on_filter(
    phrase: &str,
    selector: &Selector,
    containers: &[String],
    pods: &[&Pod],
) -> String {
    let expression = |Requirement {
                          key,
                          operator,
                          values,
                      }: &Requirement| {
        format!("{key} {operator:?} {}", abbreviate(values))
            .trim_end()
            .to_owned()
    };
    let asked: Vec<String> = match phrase {
        LABELS => pairs(&selector.label_selectors),
        EXPRESSIONS => selector
            .expression_selectors
            .iter()
            .map(expression)
            .collect(),
        ANNOTATIONS => pairs(&selector.annotation_selectors),
        FIELDS => pairs(&selector.field_selectors),
        PHASES => selector.pod_phase_selectors.clone(),
        ON_NODE => [selector.nodes.clone(), pairs(&selector.node_selectors)].concat(),
        CONTAINERS => containers.to_vec(),
        _ => return String::new(),
    };
    let found = match phrase {
        LABELS => Some(on_labels(&selector.label_selectors, pods)),
        PHASES => Some(found("they are", pods.iter().map(|pod| &*pod.phase))),
        ON_NODE => Some(found("they are on", pods.iter().map(|pod| &*pod.node))),
        CONTAINERS => {
            let names = pods.iter().flat_map(|pod| pod.containers());
            Some(found("they have", names.map(|(name, _)| name)))
        }
        _ => None,
    };
    let found = found.map(|text| format!("; {text}")).unwrap_or_default();
    format!(" ({}){found}", abbreviate(asked))
}

fn pairs(map: &BTreeMap<String, String>) -> Vec<String> {
    map.iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect()
}

fn found<'a>(start: &str, values: impl Iterator<Item = &'a str>) -> String {
    let values = values.map(|value| if value.is_empty() { "none" } else { value });
    format!("{start} {}", abbreviate(values.collect::<BTreeSet<_>>()))
}

/// Looks at the first label that no pod has.
fn on_labels(wanted: &BTreeMap<String, String>, pods: &[&Pod]) -> String {
    let is_absent = |(key, value): &(&String, &String)| {
        pods.iter().all(|pod| pod.labels.get(key) != Some(value))
    };
    let Some((key, value)) = wanted.iter().find(is_absent) else {
        return "each label is on some pod, but no pod has them all".into();
    };
    let values: BTreeSet<&str> = pods.iter().filter_map(|pod| pod.labels.get(key)).collect();
    if let Some(nearest) = nearest(value, values.iter().copied()) {
        return format!("did you mean {key}={nearest}?");
    }
    let labels = || pods.iter().flat_map(|pod| pod.labels.iter());
    let with_value = labels()
        .filter(|(_, known)| known == value)
        .map(|(key, _)| key);
    match with_value.min() {
        Some(other) => format!("did you mean {other}={value}?"),
        None if labels().next().is_none() => "they have no labels".into(),
        None if values.is_empty() => found("their labels are", labels().map(|(key, _)| key)),
        None => found(&format!("their values of {key} are"), values.into_iter()),
    }
}

/// Warns of a namespace that does not exist, which a selector that names others too would hide.
pub fn namespace_warnings(spec: &Spec, own: &str, cluster: &ClusterState) -> Vec<String> {
    let of_group = |(_, group): (_, &PodSelection)| {
        let mut scope = group.selector.scope(own);
        let has_others = scope.len() > 1;
        // The spec itself warns of a wildcard. A namespace with pods exists, whatever its watch says.
        scope.retain(|name| {
            has_others && !name.contains('*') && cluster.pods.within(name).next().is_none()
        });
        missing_namespaces(&scope, cluster)
    };
    spec.groups().filter_map(of_group).collect()
}

/// Returns a message on the first of these namespaces that does not exist.
pub fn missing_namespaces(scope: &[&str], cluster: &ClusterState) -> Option<String> {
    if scope.iter().any(|name| name.contains('*')) {
        return Some(NO_WILDCARD.into());
    }
    // Every cluster has some namespaces, so an empty store means that they were not listed.
    let known = || cluster.opted_in.within("").map(|(name, _)| name);
    known().next()?;
    let missing = scope
        .iter()
        .find(|name| cluster.opted_in.get("", name).is_none())?;
    let advice = nearest(missing, known()).map(|name| format!("; did you mean {name}?"));
    Some(format!(
        "there is no namespace {missing}{}",
        advice.unwrap_or_default()
    ))
}
