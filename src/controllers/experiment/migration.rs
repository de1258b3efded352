//! The migration controller. It converts a status that Chaos Mesh wrote into ours, once, before the
//! other controllers run.
//!
//! Chaos Mesh's records name pods but not their UIDs, and it injects before it stores a record. So
//! Faultline never carries out a kill that Chaos Mesh has seen, whatever the status says.
//!
//! Writes the first values of `phase`, `expired`, `injectedAt`, the records and the message of
//! `Selected`. From then on `summary`, `duration` and `records` write them.

use faultline_api::status::{
    Channel, ConditionType, Operation, Outcome, Phase, Record, RecordPhase, Status,
};

use super::input::{Experiment, Snapshot};
use crate::daemons::{Observation, ObservedState};

const MAY_HAVE_STRUCK: &str =
    "Chaos Mesh may have struck without recording it; create a new experiment to strike";
const LEFT_IN_FORCE: &str =
    "Chaos Mesh left its fault in force, which Faultline cannot undo: delete the pod";

/// A status that Faultline wrote always has a phase, and one from Chaos Mesh never does.
pub fn is_from_chaos_mesh(status: &Status) -> bool {
    status.phase.is_none() && status.experiment.desired_phase.is_some()
}

/// Returns the converted status, or `None` if Chaos Mesh did not write the stored one.
pub fn adopt(experiment: &Experiment, snapshot: &Snapshot) -> Option<Status> {
    if !is_from_chaos_mesh(experiment.stored) {
        return None;
    }
    let mut status = Status {
        phase: Some(Phase::Pending),
        ..experiment.stored.clone()
    };
    let records = &mut status.experiment.container_records;
    let is_unproven_kill = records.is_empty() && experiment.is_one_shot();
    status.expired = is_unproven_kill;
    for record in records.iter_mut() {
        if !experiment.is_one_shot() {
            bind_to_current_pod(record, snapshot);
        } else if !record.has_struck(true) {
            record.gone = true;
            record.last_error = MAY_HAVE_STRUCK.into();
        }
    }

    let events = records.iter().flat_map(|record| &record.events);
    let applied = events
        .filter(|event| (event.operation, event.outcome) == (Operation::Apply, Outcome::Succeeded));
    let took_effect = records
        .iter()
        .any(|record| record.injected_count > 0 || record.phase == RecordPhase::Injected);
    status.injected_at = applied
        .map(|event| event.timestamp)
        .min()
        .or(took_effect.then_some(experiment.created));
    for selected in status
        .conditions
        .iter_mut()
        .filter(|condition| condition.kind == ConditionType::Selected)
    {
        selected.message = match experiment.stored.records().len() {
            0 if is_unproven_kill => MAY_HAVE_STRUCK.into(),
            count => format!("Chaos Mesh chose {count} targets"),
        };
    }
    Some(status)
}

/// Binds the record to the pod that has its name now, which is the pod that Chaos Mesh would have
/// resumed on.
fn bind_to_current_pod(record: &mut Record, snapshot: &Snapshot) {
    let (namespace, name) = record.pod();
    if let Some(pod) = snapshot
        .cluster
        .pods
        .get(namespace, name)
        .filter(|pod| pod.component().is_none())
    {
        record.pod_uid = pod.uid.to_string();
        record.node = pod.node.to_string();
    }
    record.via = (record.phase != RecordPhase::NotInjected).then_some(Channel::ChaosMesh);
}

/// A fault that Chaos Mesh left in force ends only with its pod, so it is always observed as
/// failed.
pub fn observe() -> Observation {
    Observation {
        state: ObservedState::Failed(LEFT_IN_FORCE.into()),
        ..Observation::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::controllers::experiment::testing::Fixture;

    #[test]
    fn a_stored_experiment_goes_on_from_where_chaos_mesh_left_it() {
        for (action, duration, record, expected, message, requested_count) in [
            (
                "pod-kill",
                None,
                Some(("p0", "Injected", 1)),
                Phase::Finished,
                "struck 1 of 1",
                0,
            ),
            (
                "pod-kill",
                None,
                Some(("p0", "Not Injected", 0)),
                Phase::Failed,
                MAY_HAVE_STRUCK,
                0,
            ),
            ("pod-kill", None, None, Phase::Failed, MAY_HAVE_STRUCK, 0),
            (
                "partition",
                Some("0"),
                Some(("p0", "Not Injected", 1)),
                Phase::Finished,
                "ran on 1 of 1 pod, and recovered",
                0,
            ),
            (
                "partition",
                None,
                Some(("p0", "Not Injected", 1)),
                Phase::Running,
                "1 of 1",
                1,
            ),
            ("partition", None, None, Phase::Running, "2 of 2", 2),
            (
                "pod-failure",
                None,
                Some(("p0", "Injected", 1)),
                Phase::Injecting,
                LEFT_IN_FORCE,
                0,
            ),
            (
                "partition",
                Some("0"),
                Some(("p0", "Injected/Wait", 1)),
                Phase::Recovering,
                "1 pod left",
                0,
            ),
            (
                "partition",
                Some("0"),
                Some(("deleted", "Injected", 1)),
                Phase::Finished,
                "ran on 1 of 1 pod, and recovered",
                0,
            ),
        ] {
            let mut fixture =
                Fixture::new(&json!({"action": action, "duration": duration})).with_pods(2);
            let records = Vec::from_iter(record.map(|(pod, phase, count)| {
                json!({
                    "id": format!("shop/{pod}"),
                    "selectorKey": ".",
                    "phase": phase,
                    "injectedCount": count,
                    "recoveredCount": 0,
                })
            }));
            let stored = json!({
                "conditions": [{"type": "Selected", "status": "True"}],
                "experiment": {"desiredPhase": "Run", "containerRecords": records},
            });
            fixture.status = serde_json::from_value(stored).unwrap();
            assert_eq!(
                (fixture.settle(), fixture.requested.len(), fixture.finalizer),
                (expected, requested_count, requested_count > 0),
                "{action} {record:?}"
            );
            assert!(
                fixture.status.message.contains(message),
                "{action} {record:?}: {}",
                fixture.status.message
            );
        }
    }
}
