//! Single fields of a status, for readers that must not decode thousands of records to get one.

use faultline_api::object;
use faultline_api::status::Phase;
use faultline_api::values::Time;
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

/// The phase of an experiment. It has none until its first reconcile.
pub fn phase(experiment: &DynamicObject) -> serde_json::Result<Option<Phase>> {
    object::status(experiment).map(|status: PhaseOnly| status.phase)
}

/// When an experiment or a Workflow finished, if it has.
pub fn finished_at(object: &DynamicObject) -> serde_json::Result<Option<Time>> {
    object::status(object).map(|status: FinishedAtOnly| status.finished_at)
}
