//! A request to act on one pod, and its outcome.

use faultline_plan::faults::PodAction;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRequest {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub action: PodAction,
}

impl PodRequest {
    pub fn new((namespace, name): (&str, &str), uid: &str, action: PodAction) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            action,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// No pod has the UID any more.
    Gone,
    Failed {
        error: String,
        may_have_acted: bool,
    },
}
