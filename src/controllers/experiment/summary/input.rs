//! What the other controllers have decided that is not in the status.

use faultline_api::values::Time;

use crate::controllers::experiment::desired_phase::StopReason;

pub struct SummaryInput {
    pub stop: Option<StopReason>,
    /// A description of the chosen targets, or the reason why there are none.
    pub selection: Result<String, String>,
    /// When the leases of the nodes that do not answer will certainly have run out.
    pub waits_until: Option<Time>,
    /// What holds up the recovery of the first target that has a reason.
    pub recovery_delay: Option<String>,
    /// A check whose result the verdict is waiting for.
    pub awaited_check: Option<String>,
    pub now: Time,
}
