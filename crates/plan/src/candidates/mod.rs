//! Finds the pods that a selector matches, or explains why it matches none.

mod advice;
#[cfg(test)]
mod tests;

use faultline_api::selector::{Operator, Requirement, Selector};

pub use self::advice::namespace_warnings;
use crate::cluster::pod::Pod;
use crate::cluster::state::ClusterState;
use crate::text::abbreviate;

/// A condition on a pod, with the phrase that describes a pod that meets it.
type Filter<'a> = (&'static str, Box<dyn Fn(&Pod) -> bool + 'a>);

pub(crate) struct Search<'a> {
    pub selector: &'a Selector,
    pub namespace: &'a str,
    /// A pod must have a container with one of these names, unless the list is empty.
    pub containers: &'a [String],
    /// Whether a pod that has not started yet is left out.
    pub started_only: bool,
    /// The namespace that Faultline is installed in. Faultline's own pods there are never
    /// candidates.
    pub own_namespace: &'a str,
    /// Whether a pod's namespace must have opted in.
    pub opted_in_only: bool,
}

impl Search<'_> {
    pub(crate) fn run<'c>(&self, cluster: &'c ClusterState) -> Result<Vec<&'c Pod>, String> {
        let scope = self.selector.scope(self.namespace);
        let is_named = |pod: &&Pod| self.selector.pods.is_empty() || names(self.selector, pod);
        let mut pods: Vec<&Pod> = scope
            .iter()
            .flat_map(|namespace| cluster.pods.within(namespace))
            .map(|(_, pod)| &**pod)
            .filter(is_named)
            .collect();
        if pods.is_empty() {
            return Err(advice::missing_namespaces(&scope, cluster)
                .or_else(|| missing_pods(self.selector, cluster))
                .unwrap_or_else(|| format!("there is no pod in {}", abbreviate(scope))));
        }

        let mut filters = pod_filters(self.selector);
        filters.extend::<[Filter; 8]>([
            (
                advice::ON_NODE,
                Box::new(|pod| is_on_selected_node(self.selector, pod, cluster)),
            ),
            (
                "is neither completed nor terminating",
                Box::new(|pod| !pod.is_completed() && !pod.terminating),
            ),
            (
                "has started",
                Box::new(|pod| !self.started_only || &*pod.phase != "Pending"),
            ),
            (
                "is other than Faultline's own",
                Box::new(|pod| *pod.namespace != *self.own_namespace || pod.component().is_none()),
            ),
            (
                "is without the annotation faultline/protected",
                Box::new(|pod| !pod.is_protected()),
            ),
            (
                "is open to chaos: the ConfigMap faultline-shield shields them",
                Box::new(|pod| !cluster.is_shielded(&pod.namespace)),
            ),
            (
                "is in a namespace annotated chaos-mesh.org/inject=enabled",
                Box::new(|pod| {
                    !self.opted_in_only || cluster.opted_in.get("", &pod.namespace) == Some(&true)
                }),
            ),
            (
                advice::CONTAINERS,
                Box::new(|pod| {
                    self.containers.is_empty()
                        || self
                            .containers
                            .iter()
                            .any(|name| pod.container_id(name).is_some())
                }),
            ),
        ]);
        let total = pods.len();
        for (phrase, filter) in filters {
            let narrowed = pods.len() < total;
            if !pods.iter().any(|pod| filter(pod)) {
                let detail = advice::on_filter(phrase, self.selector, self.containers, &pods);
                let which = if narrowed {
                    "that matches the rest of the selector "
                } else {
                    ""
                };
                return Err(format!(
                    "no pod in {} {which}{phrase}{detail}",
                    abbreviate(scope)
                ));
            }
            pods.retain(|pod| filter(pod));
        }
        Ok(pods)
    }
}

/// Whether a pod in the selector's namespaces matches the selector, ignoring its conditions on
/// nodes.
pub fn may_match(selector: &Selector, pod: &Pod) -> bool {
    (selector.pods.is_empty() || names(selector, pod))
        && pod_filters(selector).iter().all(|(_, filter)| filter(pod))
}

fn names(selector: &Selector, pod: &Pod) -> bool {
    selector
        .pods
        .get(&*pod.namespace)
        .is_some_and(|names| names.iter().any(|name| **name == *pod.name))
}

fn pod_filters(selector: &Selector) -> Vec<Filter<'_>> {
    if !selector.pods.is_empty() {
        return Vec::new();
    }
    let annotations = |pod: &Pod| {
        selector
            .annotation_selectors
            .iter()
            .all(|(key, value)| pod.has_annotation(key, value))
    };
    vec![
        (
            advice::LABELS,
            Box::new(|pod| pod.labels.include(&selector.label_selectors)),
        ),
        (
            advice::EXPRESSIONS,
            Box::new(|pod| {
                selector
                    .expression_selectors
                    .iter()
                    .all(|requirement| meets(pod, requirement))
            }),
        ),
        (advice::ANNOTATIONS, Box::new(annotations)),
        (
            advice::FIELDS,
            Box::new(|pod| {
                selector
                    .field_selectors
                    .iter()
                    .all(|(field, value)| has_field(pod, field, value))
            }),
        ),
        (
            advice::PHASES,
            Box::new(|pod| is_in_phase(pod, &selector.pod_phase_selectors)),
        ),
    ]
}

fn meets(pod: &Pod, requirement: &Requirement) -> bool {
    let label = pod.labels.get(&requirement.key);
    let is_listed = requirement.values.iter().any(|value| label == Some(value));
    match requirement.operator {
        Operator::In => is_listed,
        Operator::NotIn => !is_listed,
        Operator::Exists => label.is_some(),
        Operator::DoesNotExist => label.is_none(),
    }
}

fn has_field(pod: &Pod, field: &str, value: &str) -> bool {
    let found: &str = match field {
        "metadata.name" => &pod.name,
        "metadata.namespace" => &pod.namespace,
        "spec.nodeName" => &pod.node,
        "spec.restartPolicy" => &pod.template.restart_policy,
        "spec.schedulerName" => &pod.template.scheduler,
        "spec.serviceAccountName" => &pod.template.service_account,
        "status.phase" => &pod.phase,
        "status.nominatedNodeName" => pod.nominated_node(),
        "status.podIP" => {
            return pod.ips.first().map(ToString::to_string).unwrap_or_default() == value;
        }
        _ => return false,
    };
    found == value
}

fn is_in_phase(pod: &Pod, phases: &[String]) -> bool {
    let is_excluded = phases
        .iter()
        .any(|phase| phase.strip_prefix('!') == Some(&pod.phase));
    let mut included = phases
        .iter()
        .filter(|phase| !phase.starts_with('!'))
        .peekable();
    !is_excluded && (included.peek().is_none() || included.any(|phase| **phase == *pod.phase))
}

fn is_on_selected_node(selector: &Selector, pod: &Pod, cluster: &ClusterState) -> bool {
    let by_label = !selector.node_selectors.is_empty();
    !selector.pods.is_empty()
        || (selector.nodes.is_empty() && !by_label)
        || selector.nodes.iter().any(|node| **node == *pod.node)
        || (by_label
            && cluster
                .nodes
                .get("", &pod.node)
                .is_some_and(|labels| labels.include(&selector.node_selectors)))
}

/// Returns a message that names the pods in `selector.pods` that do not exist.
pub(crate) fn missing_pods(selector: &Selector, cluster: &ClusterState) -> Option<String> {
    let named = selector
        .pods
        .iter()
        .flat_map(|(namespace, names)| names.iter().map(move |name| (namespace, name)));
    let missing = named.filter(|(namespace, name)| cluster.pods.get(namespace, name).is_none());
    let missing: Vec<String> = missing
        .map(|(namespace, name)| format!("{namespace}/{name}"))
        .collect();
    (!missing.is_empty()).then(|| format!("there is no pod named {}", abbreviate(missing)))
}

/// Returns a message that names the nodes in `selector.nodes` that do not exist.
pub(crate) fn missing_nodes(selector: &Selector, cluster: &ClusterState) -> Option<String> {
    let missing: Vec<&String> = selector
        .nodes
        .iter()
        .filter(|node| selector.pods.is_empty() && cluster.nodes.get("", node).is_none())
        .collect();
    (!missing.is_empty()).then(|| format!("there is no node named {}", abbreviate(missing)))
}
