//! Which changes in the cluster concern an experiment.

use std::collections::{BTreeSet, HashSet};

use faultline_api::selector::Selector;
use faultline_plan::candidates;
use faultline_plan::faults::{self, Dependencies};

use crate::controllers::experiment::input::Experiment;
use crate::runtime::triggers::Change;

pub fn of(
    experiment: &Experiment,
    is_running: bool,
    dependencies: &Dependencies,
) -> impl Fn(Change) -> bool + Send + 'static {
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
    let active_selectors: Vec<Selector> = groups()
        .filter(|_| records.is_empty() || experiment.follows_pods())
        .cloned()
        .collect();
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
    move |change| match change {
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
    }
}
