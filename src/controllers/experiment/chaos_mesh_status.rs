//! Shows a kill that has struck as Chaos Mesh does, for tests that wait for exactly that.
//!
//! Rewrites Chaos Mesh's `experiment.desiredPhase` and the `AllRecovered` condition. No decision
//! reads the first, and `Condition::holds` sees through the second.

use faultline_api::status::{ChaosMeshDesiredPhase, Condition, ConditionType, Status};
use faultline_api::status_parts::ConditionStatus;

use super::input::{Experiment, Snapshot};

pub fn reconcile(experiment: &Experiment, snapshot: &Snapshot, status: &mut Status) {
    if !snapshot.chaos_mesh_status || !experiment.is_one_shot() || status.injected_at.is_none() {
        return;
    }
    status.experiment.desired_phase = Some(ChaosMeshDesiredPhase::Run);
    for condition in &mut status.conditions {
        if condition.kind == ConditionType::AllRecovered && condition.holds() {
            condition.status = ConditionStatus::False;
            condition.reason = Condition::STRUCK.into();
            condition.message = "a kill has nothing to recover".into();
        }
    }
}
