//! Reads the verdict of an object that has ended. The controller has decided it.

use faultline_api::status::NO_EFFECT;
use faultline_api::status_parts::Verdict;
use faultline_api::workflow::WorkflowStatus;

use super::object::Object;
use super::object_status::ObjectStatus;

/// Returns the verdict on an object that has ended, with its cause or else what the object did.
///
/// `require_effect` matters only with an earlier release, whose CRDs drop `spec.requireEffect`.
pub fn of(object: &Object, status: &ObjectStatus, require_effect: bool) -> (Verdict, String) {
    let of_experiment = status.experiment().map(|status| status.matched_packets);
    let of_steps = status.steps().iter().map(|step| step.matched_packets);
    let has_no_effect = of_steps
        .chain(of_experiment)
        .any(|packets| packets == Some(0));
    match status.verdict() {
        Some(verdict @ (Verdict::Failed | Verdict::Aborted)) => (verdict, status.message().into()),
        // An earlier release gave no verdict to an experiment without checks.
        None if status.is_failed() => (Verdict::Failed, status.message().into()),
        None if status.injected_at().is_none() => (Verdict::Failed, "nothing was injected".into()),
        // An earlier release also passed a Workflow that injected nothing, and gave no reason.
        _ if matches!(status, ObjectStatus::Workflow(workflow) if is_unexplained(workflow)) => {
            (Verdict::Failed, "no step injected anything".into())
        }
        _ if require_effect && has_no_effect => (Verdict::Failed, NO_EFFECT.into()),
        _ => (Verdict::Passed, describe_pass(object, status)),
    }
}

fn is_unexplained(workflow: &WorkflowStatus) -> bool {
    workflow.cause.is_empty() && workflow.steps.iter().all(|step| step.injected_at.is_none())
}

fn describe_pass(object: &Object, status: &ObjectStatus) -> String {
    let parts = match status {
        ObjectStatus::Workflow(workflow) => {
            let injected = workflow
                .steps
                .iter()
                .filter(|step| step.injected_at.is_some())
                .count();
            vec![
                (injected > 0).then(|| format!("{injected} of its steps injected a fault")),
                Some(workflow.cause.clone()),
            ]
        }
        ObjectStatus::Experiment(experiment) if !object.is_one_shot() => {
            let missed = Some(experiment.missed_targets().count()).filter(|missed| *missed > 0);
            vec![
                Some("injected and recovered".into()),
                missed.map(|missed| format!("{missed} of its targets were missed")),
                experiment
                    .matched_packets
                    .map(|packets| format!("{packets} packets matched")),
                experiment
                    .hit_operations
                    .map(|operations| format!("{operations} file operations hit")),
                Some(experiment.cause.clone()),
            ]
        }
        _ => vec![Some(status.message().into())],
    };
    let parts: Vec<String> = parts
        .into_iter()
        .flatten()
        .filter(|part| !part.is_empty())
        .collect();
    parts.join("; ")
}

#[cfg(test)]
mod tests {
    use faultline_api::status_parts::Verdict::*;
    use faultline_api::testing::{at, merged};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_controllers_verdict_stands_and_an_old_status_without_one_must_have_taken_effect() {
        let ran = json!({"phase": "Finished", "injectedAt": at(0)});
        let step = |packets: u8| json!([{"injectedAt": at(0), "matchedPackets": packets}]);
        for (kind, change, verdicts) in [
            (
                "NetworkChaos",
                json!({"matchedPackets": 1}),
                [Passed, Passed],
            ),
            (
                "NetworkChaos",
                json!({"matchedPackets": 0}),
                [Passed, Failed],
            ),
            ("StressChaos", json!({}), [Passed, Passed]),
            ("StressChaos", json!({"injectedAt": null}), [Failed, Failed]),
            ("StressChaos", json!({"phase": "Failed"}), [Failed, Failed]),
            (
                "StressChaos",
                json!({"verdict": "Aborted"}),
                [Aborted, Aborted],
            ),
            (
                "Workflow",
                json!({"verdict": "Passed", "steps": step(1)}),
                [Passed, Passed],
            ),
            (
                "Workflow",
                json!({"verdict": "Passed", "steps": step(0)}),
                [Passed, Failed],
            ),
            (
                "Workflow",
                json!({"verdict": "Failed", "steps": step(1)}),
                [Failed, Failed],
            ),
            (
                "Workflow",
                json!({"verdict": "Passed", "steps": [{}]}),
                [Failed, Failed],
            ),
            (
                "Workflow",
                json!({"verdict": "Passed", "cause": "it has no fault", "steps": [{}]}),
                [Passed, Passed],
            ),
        ] {
            let object = Object {
                kind,
                stored: serde_json::from_value(
                    json!({"metadata": {}, "status": merged(&ran, &change)}),
                )
                .unwrap(),
            };
            assert_eq!(
                [false, true].map(|require_effect| of(
                    &object,
                    &object.status().unwrap(),
                    require_effect
                )
                .0),
                verdicts,
                "{kind} {change}"
            );
        }
    }
}
