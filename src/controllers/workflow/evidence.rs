//! Copies what a step's object has done into the step, since the object is deleted when the step ends.

use faultline_api::object;
use faultline_api::status::Status;
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::workflow::{StepPhase, StepStatus};
use faultline_plan::history::{self, ProbeResult};
use kube::api::DynamicObject;

const MAX_WARNINGS: usize = 3;
const MAX_WARNING_CHARS: usize = 300;

/// How many targets, and results of each check, one step may keep.
pub fn allowance(steps: usize) -> usize {
    (800 / steps.max(1)).min(history::MAX_RESULTS)
}

pub fn keep(step: &mut StepStatus, kind: &str, object: &DynamicObject, most: usize) {
    if step.phase == StepPhase::Running && !step.revoked {
        step.message = object.data["status"]["message"]
            .as_str()
            .unwrap_or_default()
            .into();
    }
    if kind == status_check::KIND {
        let probe_results: Vec<ProbeResult> = object::status::<CheckStatus>(object)
            .unwrap_or_default()
            .records
            .iter()
            .map(ProbeResult::from)
            .collect();
        history::record_changes(&mut step.check_results, "statusCheck", &probe_results, most);
    } else if let Ok(status) = object::status::<Status>(object) {
        let hit = status
            .records()
            .iter()
            .filter(|record| record.via.is_some() && record.injected_count > 0);
        for record in hit {
            if step.targets.len() < most && !step.targets.contains(&record.id) {
                step.targets.push(record.id.clone());
            }
        }
        // A Schedule's own status has no records, and must not blank what its runs said.
        if !status.records().is_empty() {
            let warnings = status
                .missed_targets()
                .chain(status.warnings.iter().cloned())
                .take(MAX_WARNINGS);
            step.warnings = warnings
                .map(|warning| warning.chars().take(MAX_WARNING_CHARS).collect())
                .collect();
        }
        (step.injected_at, step.matched_packets) = (
            step.injected_at.or(status.injected_at),
            step.matched_packets.max(status.matched_packets),
        );
        for result in &status.check_results {
            let outcome = if result.outcome == ProbeOutcome::Success {
                Ok(())
            } else {
                Err(result.message.clone())
            };
            history::record_changes(
                &mut step.check_results,
                &result.check,
                &[ProbeResult {
                    time: result.time,
                    result: outcome,
                }],
                most,
            );
        }
    }
}
