//! Single fields of a status, for readers that must not decode thousands of records to get one.

use faultline_api::check::CheckSummary;
use faultline_api::object;
use faultline_api::status::Phase;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow::StepStatus;
use kube::api::DynamicObject;
use serde::Deserialize;

#[derive(Default, Deserialize)]
struct PhaseOnly {
    phase: Option<Phase>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct FinishedAtOnly {
    finished_at: Option<Time>,
}

/// How an experiment or a Workflow ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub time: Time,
    pub verdict: Verdict,
    pub cause: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct EndingOnly {
    finished_at: Option<Time>,
    injected_at: Option<Time>,
    verdict: Option<Verdict>,
    cause: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChecksOnly {
    checks: Vec<CheckSummary>,
    summary: Option<CheckSummary>,
    steps: Vec<StepStatus>,
}

/// How an experiment or a Workflow ended, if it has.
pub fn ending(object: &DynamicObject) -> serde_json::Result<Option<Ending>> {
    let status: EndingOnly = object::status(object)?;
    // An earlier release gave no verdict to an experiment without checks.
    let (verdict, cause) = match (status.verdict, status.injected_at) {
        (Some(verdict), _) => (verdict, status.cause),
        (None, Some(_)) => (Verdict::Passed, String::new()),
        (None, None) => (Verdict::Failed, "nothing was injected".into()),
    };
    Ok(status.finished_at.map(|time| Ending {
        time,
        verdict,
        cause,
    }))
}

/// The summary of each check of an experiment, a StatusCheck or a Workflow, with its step's path.
pub fn checks(object: &DynamicObject) -> serde_json::Result<Vec<(String, CheckSummary)>> {
    let status: ChecksOnly = object::status(object)?;
    let own = status.checks.into_iter().chain(status.summary);
    let of_step = |step: StepStatus| {
        step.checks
            .into_iter()
            .map(move |check| (step.path.clone(), check))
    };
    Ok(own
        .map(|check| (String::new(), check))
        .chain(status.steps.into_iter().flat_map(of_step))
        .collect())
}

/// The phase of an experiment. It has none until its first reconcile.
pub fn phase(experiment: &DynamicObject) -> serde_json::Result<Option<Phase>> {
    object::status(experiment).map(|status: PhaseOnly| status.phase)
}

/// When an experiment or a Workflow finished, if it has.
pub fn finished_at(object: &DynamicObject) -> serde_json::Result<Option<Time>> {
    object::status(object).map(|status: FinishedAtOnly| status.finished_at)
}
