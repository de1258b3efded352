//! Which changes in the cluster concern an experiment.

use std::collections::{BTreeSet, HashSet};

use faultline_api::selector::{Operator, Selector};
use faultline_plan::candidates;
use faultline_plan::faults::{self, Dependencies};

use crate::controllers::experiment::input::Experiment;
use crate::runtime::triggers::{Change, PodKey, Predicate};

/// A selector that would need more keys for a label listens to its whole namespaces.
const MAX_LABEL_KEYS: usize = 256;

pub fn of(experiment: &Experiment, is_running: bool, dependencies: &Dependencies) -> Predicate {
    let records = if experiment.stored.finished_at.is_some() {
        &[]
    } else {
        experiment.stored.records()
    };
    let target_uids: HashSet<String> = records
        .iter()
        .map(|record| record.pod_uid.clone())
        .collect();
    let groups = || {
        experiment
            .groups()
            .filter(|_| is_running)
            .map(|(_, group)| &group.selector)
    };
    // This is kept during a pause, since a shield ends a paused experiment too.
    let scope: BTreeSet<String> = experiment
        .groups()
        .filter(|_| experiment.stored.finished_at.is_none())
        .flat_map(|(_, group)| group.selector.scope(experiment.namespace))
        .map(str::to_owned)
        .collect();
    let active = || groups().filter(|_| records.is_empty() || experiment.follows_pods());
    let active_selectors: Vec<Selector> = active().cloned().collect();
    let keys = (records.iter().map(|record| PodKey::Uid(&record.pod_uid)))
        .chain(active().flat_map(|selector| pod_keys(selector, experiment.namespace)));
    let services: BTreeSet<String> = scope
        .iter()
        .filter(|_| {
            is_running
                && experiment
                    .spec
                    .is_ok_and(|spec| faults::of(spec).reads_services())
        })
        .chain(&dependencies.service_namespaces)
        .cloned()
        .collect();
    Predicate::new(keys, move |change| match change {
        Change::Pod(pod) => {
            target_uids.contains(&*pod.uid)
                || (scope.contains(&*pod.namespace)
                    && active_selectors
                        .iter()
                        .any(|selector| candidates::may_match(selector, pod)))
        }
        Change::Nodes => active_selectors
            .iter()
            .any(|selector| !selector.nodes.is_empty() || !selector.node_selectors.is_empty()),
        Change::Namespaces => !active_selectors.is_empty(),
        Change::Shield(namespace) => scope.contains(namespace),
        Change::Services(namespace) => services.contains(namespace),
        Change::Daemons => !target_uids.is_empty(),
    })
}

/// Returns keys of which every pod that the selector matches has one.
fn pod_keys<'a>(selector: &'a Selector, own_namespace: &'a str) -> Vec<PodKey<'a>> {
    if !selector.pods.is_empty() {
        let in_namespace = |(namespace, names): (&'a String, &'a Vec<String>)| {
            names
                .iter()
                .map(move |name| PodKey::Name { namespace, name })
        };
        return selector.pods.iter().flat_map(in_namespace).collect();
    }
    let equalities =
        (selector.label_selectors.iter()).map(|(key, value)| (key, std::slice::from_ref(value)));
    let lists = (selector.expression_selectors.iter())
        .filter(|requirement| requirement.operator == Operator::In)
        .map(|requirement| (&requirement.key, &*requirement.values));
    let scope = selector.scope(own_namespace);
    // A pod must meet every requirement, so any one of them will do.
    let fits = |(_, values): &(&String, &[String])| scope.len() * values.len() <= MAX_LABEL_KEYS;
    let Some((key, values)) = equalities.chain(lists).find(fits) else {
        return scope.into_iter().map(PodKey::Namespace).collect();
    };
    let in_namespace = |namespace| {
        values.iter().map(move |value| PodKey::Label {
            namespace,
            key,
            value,
        })
    };
    scope.into_iter().flat_map(in_namespace).collect()
}

#[cfg(test)]
mod tests {
    use faultline_plan::testing::pod;
    use futures::FutureExt;
    use serde_json::json;

    use super::*;
    use crate::runtime::triggers::Triggers;

    #[test]
    fn a_selector_listens_for_every_pod_that_it_matches() {
        let labels =
            json!({"metadata": {"namespace": "shop", "labels": {"app": "db", "zone": "a"}}});
        let pod = pod("db-0", &labels);
        let expression = |operator, values: &[&str]| json!({"expressionSelectors": [{"key": "zone", "operator": operator, "values": values}]});
        for (selector, is_woken) in [
            (json!({}), true),
            (
                json!({"namespaces": ["bank", "shop"], "labelSelectors": {"app": "db"}}),
                true,
            ),
            (
                json!({"pods": {"shop": ["db-0"]}, "labelSelectors": {"app": "web"}}),
                true,
            ),
            (expression("In", &["b", "a"]), true),
            (expression("NotIn", &["b"]), true),
            (expression("In", &["b"]), false),
            (json!({"labelSelectors": {"app": "web"}}), false),
            (json!({"pods": {"shop": ["db-1"]}}), false),
            (json!({"namespaces": ["bank"]}), false),
        ] {
            let parsed: Selector = serde_json::from_value(selector.clone()).unwrap();
            let triggers = Triggers::default();
            let notify = triggers.register("uid");
            triggers.set_predicate("uid", Predicate::new(pod_keys(&parsed, "shop"), |_| true));
            triggers.announce(Change::Pod(&pod));
            assert_eq!(
                notify.notified().now_or_never().is_some(),
                is_woken,
                "{selector}"
            );
        }
    }
}
