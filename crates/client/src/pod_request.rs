//! A request to act on one pod, and its outcome.

use faultline_api::status::Record;
use faultline_plan::faults::PodAction;
use faultline_plan::pod_failure::Images;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRequest {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub action: PodAction,
    /// The true images that the experiment has recorded, for a pod-failure.
    pub images: Images,
}

impl PodRequest {
    pub fn new((namespace, name): (&str, &str), uid: &str, action: PodAction) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uid.into(),
            action,
            images: Images::new(),
        }
    }

    pub fn for_record(record: &Record, action: PodAction) -> Self {
        Self {
            images: record.images.clone(),
            ..Self::new(record.pod(), &record.pod_uid, action)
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

impl Outcome {
    /// A failure that certainly left the pod as it was.
    pub(crate) fn untouched(error: String) -> Self {
        Self::Failed {
            error,
            may_have_acted: false,
        }
    }
}
