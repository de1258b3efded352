//! Which watched resources an object needs. While one of them has not synced, the object is halted
//! as the emergency stop would halt it, and every other object goes on.

use faultline_api::graph::{Graph, StepAction};
use faultline_api::kinds::{Kind, Spec};
use faultline_api::{resource, workflow};
use faultline_plan::faults;

use crate::runtime::health::{ENDPOINT_SLICES, NAMESPACES, NODES, PODS, SERVICES, SHIELDS};

/// An experiment needs its own kind too, or it would not see its pause or its deletion.
pub fn of_experiment(kind: &Kind, spec: Option<&Spec>) -> Vec<String> {
    let mut needs = vec![PODS, NAMESPACES, SHIELDS];
    if let Some(spec) = spec {
        let selects_nodes = spec.groups().any(|(_, group)| {
            !group.selector.nodes.is_empty() || !group.selector.node_selectors.is_empty()
        });
        if selects_nodes {
            needs.push(NODES);
        }
        if faults::of(spec).reads_services() {
            needs.extend([SERVICES, ENDPOINT_SLICES]);
        }
    }
    let needs = needs.into_iter().map(str::to_owned);
    needs.chain([kind.resource().plural]).collect()
}

/// A Workflow needs all that its steps need, or a step could pass while its fault was halted.
pub fn of_workflow(graph: &Graph) -> Vec<String> {
    let mut needs = vec![PODS.to_owned(), resource(workflow::KIND).plural];
    for step in &graph.steps {
        let StepAction::Object(kind, spec) = &step.action else {
            continue;
        };
        match Kind::named(kind) {
            Some(kind) => needs.extend(of_experiment(kind, (kind.parse)(spec).ok().as_ref())),
            None => needs.push(resource(kind).plural),
        }
    }
    needs.sort();
    needs.dedup();
    needs
}
