//! Asks the experiment's kind what the spec means for each chosen target.
//!
//! Writes `resolvedHosts`, and starts `warnings` afresh with those of the spec and the plan.

use std::collections::HashSet;

use faultline_api::status::Status;
use faultline_plan::candidates::namespace_warnings;
use faultline_plan::faults::{self, Injection, PlanInput, Target};
use faultline_plan::selection::PlannedTarget;
use faultline_plan::shield;

use crate::controllers::experiment::input::{Experiment, Snapshot};

const MAX_WARNINGS: usize = 32;
/// A new leader starts from the stored addresses, so every host has a part of this many.
const MAX_STORED_ADDRESSES: usize = 4096;

/// Sets the `injection` of each target that should be injected.
pub fn plan(
    experiment: &Experiment,
    snapshot: &Snapshot,
    planned: &mut [PlannedTarget],
    status: &mut Status,
) {
    let Ok(spec) = experiment.spec else { return };
    let mut targets = Vec::new();
    let mut injections = Vec::new();
    let chosen = planned
        .iter_mut()
        .filter(|target| target.is_chosen && !target.record.gone);
    for PlannedTarget {
        record, injection, ..
    } in chosen
    {
        let Some(pod) = snapshot.live_pod(record) else {
            continue;
        };
        // Selection leaves protected pods out, but this one was annotated after it was chosen.
        if pod.is_protected() {
            *injection = Some(Injection::Refuse(
                "the pod is annotated faultline/protected".into(),
            ));
            continue;
        }
        targets.push(Target {
            key: &record.selector_key,
            pod,
            container_id: experiment.container_id(record, Some(pod)),
        });
        injections.push(injection);
    }
    let plan = faults::plan(
        spec,
        &PlanInput {
            namespace: experiment.namespace,
            targets: &targets,
            cluster: snapshot.cluster,
            fetched: snapshot.fetched,
        },
    );
    for (injection, value) in std::iter::zip(injections, plan.injections) {
        *injection = Some(value);
    }

    let shielded = shield::warnings(spec, experiment.namespace, snapshot.cluster);
    let missing = namespace_warnings(spec, experiment.namespace, snapshot.cluster);
    status.warnings = [spec.warnings(), shielded, missing, plan.warnings].concat();
    let mut seen = HashSet::new();
    status
        .warnings
        .retain(|warning| seen.insert(warning.clone()));
    status.warnings.truncate(MAX_WARNINGS);
    status.matched_packets = status.matched_packets.or(plan.counts_packets.then_some(0));
    status.hit_operations = status
        .hit_operations
        .or(plan.counts_operations.then_some(0));
    let hosts = &snapshot.fetched.hosts;
    let resolved = hosts.iter().filter_map(|(host, answer)| {
        let addresses = answer
            .as_ref()
            .ok()?
            .iter()
            .take(MAX_STORED_ADDRESSES / hosts.len());
        Some((host.clone(), addresses.map(ToString::to_string).collect()))
    });
    status.resolved_hosts = resolved.collect();
}
