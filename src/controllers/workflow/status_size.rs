//! Keeps a Workflow's status small enough to be stored beside its spec.

use faultline_api::graph::Graph;
use faultline_api::workflow::WorkflowStatus;
use kube::api::DynamicObject;
use serde::Serialize;

use super::input::CheckRole;

/// etcd's default limit on a request, less room for what the API server adds.
const MAX_OBJECT_BYTES: usize = (3 << 19) - (8 << 10);
/// What a step's fields, its shortened message and its entry in `active` take, besides its path.
const MIN_STEP_BYTES: usize = 700;
/// What the shortened summary of a step's own check takes.
const MIN_SUMMARY_BYTES: usize = 900;
const SHORT_CHARS: usize = 100;
const SHORTENED: &str = "the Workflow is near the size limit of an object, so its steps \
     keep no targets, \
    warnings or check results, and long messages are cut";

fn bytes(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}

/// Returns how many bytes the object leaves for its status.
pub fn room(object: &DynamicObject) -> usize {
    MAX_OBJECT_BYTES.saturating_sub(bytes(&object.metadata) + bytes(&object.data["spec"]))
}

/// Returns why the Workflow must not start, if even its shortest status might not fit.
pub fn refusal(graph: &Graph, room: usize) -> Option<String> {
    let needed: usize = graph
        .steps
        .iter()
        .map(|step| {
            let checks = [&step.precondition, &step.cleaned_up_when]
                .into_iter()
                .flatten()
                .count();
            step.path.len() + MIN_STEP_BYTES + checks * MIN_SUMMARY_BYTES
        })
        .sum();
    (needed > room).then(|| {
        format!(
            "spec: its status needs {} KiB, and only {} KiB of an object's 1.5 MiB are \
         left: use fewer steps, shorter names or smaller templates",
            needed.div_ceil(1024),
            room / 1024
        )
    })
}

/// Drops the details that no decision reads, if the status does not fit in `room` with them.
pub fn fit(status: &mut WorkflowStatus, room: usize) {
    if bytes(status) <= room {
        return;
    }
    let shorten = |text: &mut String, chars| *text = text.chars().take(chars).collect();
    for step in &mut status.steps {
        step.targets.clear();
        step.warnings.clear();
        step.check_results.clear();
        // The summaries of the step's own checks stay, since the verdict rests on them.
        step.checks.retain(|summary| {
            CheckRole::ALL
                .iter()
                .any(|role| role.field() == summary.field)
        });
        for summary in &mut step.checks {
            summary
                .series
                .drain(..summary.series.len().saturating_sub(1));
            shorten(&mut summary.message, SHORT_CHARS);
            shorten(&mut summary.last_error, SHORT_CHARS);
        }
        shorten(&mut step.message, SHORT_CHARS);
    }
    shorten(&mut status.cause, 10 * SHORT_CHARS);
    status.warnings = vec![SHORTENED.into()];
}

#[cfg(test)]
mod tests {
    use faultline_api::workflow::StepStatus;

    use super::*;

    #[test]
    fn details_go_only_when_they_do_not_fit() {
        let step = StepStatus {
            message: "m".repeat(400),
            targets: vec!["t".repeat(300); 4],
            ..StepStatus::default()
        };
        let whole = WorkflowStatus {
            steps: vec![step; 200],
            ..WorkflowStatus::default()
        };
        let mut status = whole.clone();
        fit(&mut status, bytes(&whole));
        assert!(status == whole);
        fit(&mut status, 200 * MIN_STEP_BYTES);
        assert!(bytes(&status) < 200 * MIN_STEP_BYTES && status.warnings == [SHORTENED]);
    }
}
