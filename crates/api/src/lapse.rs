//! A time for which a target did not have its fault, although the experiment was running.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::values::Time;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lapse {
    /// The target's name, as in its record. It is empty if the lapse concerns all targets.
    pub target: String,
    /// PodGone means that the pod was deleted or evicted. Interrupted means that its daemon
    /// restarted or its lease ran out. Unconfirmed means that nothing showed the fault to be in
    /// force at the end. NoTarget means that followPods had no pod to follow at the end.
    /// Protected means that the pod was annotated faultline/protected.
    pub reason: LapseReason,
    /// When the controller learned of it.
    pub time: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LapseReason {
    PodGone,
    Interrupted,
    Unconfirmed,
    NoTarget,
    Protected,
}

/// Gives the lapse as the cause of a verdict.
impl fmt::Display for Lapse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let target = &self.target;
        f.write_str("the fault was not in force for all of its time: ")?;
        match self.reason {
            LapseReason::PodGone => write!(
                f,
                "{target} was deleted or evicted; set followPods to inject the pod that replaces it"
            ),
            LapseReason::Interrupted => write!(
                f,
                "{target} had to be injected again, after its daemon or pod restarted or its lease ran out"
            ),
            LapseReason::Unconfirmed => write!(
                f,
                "{target} may have lost it, because its daemon or the controller was away at the end"
            ),
            LapseReason::Protected => write!(f, "{target} was annotated faultline/protected"),
            LapseReason::NoTarget => f.write_str("no pod had it at the end"),
        }
    }
}
