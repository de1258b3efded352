//! Decides whether an object that has ended passed. One that injected nothing never passes.

use faultline_api::status_parts::Verdict;
use faultline_api::{status_check, workflow};

use super::object::Object;
use super::object_status::ObjectStatus;

/// Returns the verdict on an object that has ended, and the cause of that verdict.
pub fn judge(object: &Object, status: &ObjectStatus, require_effect: bool) -> (Verdict, String) {
    let steps = status.steps();
    let matched_packets = status
        .experiment()
        .and_then(|status| status.matched_packets);
    let step_without_packets = steps
        .iter()
        .find(|step| step.matched_packets == Some(0))
        .filter(|_| require_effect);
    let failed = |cause: &str| (Verdict::Failed, cause.to_owned());
    match object.kind {
        _ if status.verdict() == Some(Verdict::Aborted) => {
            (Verdict::Aborted, status.message().into())
        }
        _ if status.verdict() == Some(Verdict::Failed) || status.is_failed() => {
            failed(status.message())
        }
        status_check::KIND => (Verdict::Passed, status.message().into()),
        workflow::KIND if steps.iter().all(|step| step.injected_at.is_none()) => {
            failed("no step injected anything")
        }
        workflow::KIND if let Some(step) = step_without_packets => {
            failed(&format!("no packet matched in {}", step.path))
        }
        workflow::KIND => (
            Verdict::Passed,
            format!(
                "{} of its steps injected a fault",
                steps
                    .iter()
                    .filter(|step| step.injected_at.is_some())
                    .count()
            ),
        ),
        _ if status.injected_at().is_none() => failed("nothing was injected"),
        _ if require_effect && matched_packets == Some(0) => failed("no packet matched the fault"),
        _ if object.is_one_shot() => (Verdict::Passed, status.message().into()),
        _ => {
            let missed = status
                .experiment()
                .map(|status| status.missed_targets().count())
                .filter(|missed| *missed > 0);
            let parts = [
                Some("injected and recovered".into()),
                missed.map(|missed| format!("{missed} of its targets were missed")),
                matched_packets.map(|packets| format!("{packets} packets matched")),
            ];
            (
                Verdict::Passed,
                parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::status_parts::Verdict::*;
    use faultline_api::testing::{at, merged};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_took_effect_passes() {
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
        ] {
            let object = Object {
                kind,
                stored: serde_json::from_value(
                    json!({"metadata": {}, "status": merged(&ran, &change)}),
                )
                .unwrap(),
            };
            assert_eq!(
                [false, true].map(|require_effect| judge(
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
