//! One object that `faultline run` has created, as it was last seen.

use std::collections::HashMap;
use std::time::Duration;

use faultline_api::status::{ConditionType, Record, Status};
use faultline_api::status_parts::Verdict;

use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::object_status::ObjectStatus;

pub struct RunObject {
    /// The object as it was last read with a readable status.
    pub object: Object,
    pub status: ObjectStatus,
    /// A verdict and cause that the status does not show: the run gave up on the object, or its
    /// fault lapsed while the command ran.
    pub verdict_override: Option<(Verdict, String)>,
    pub time: Duration,
    pub is_gone: bool,
}

impl RunObject {
    /// Tracks an object that was just created, and so has no status yet.
    pub fn new(object: Object) -> Self {
        Self {
            status: ObjectStatus::empty(object.kind),
            object,
            verdict_override: None,
            time: Duration::ZERO,
            is_gone: false,
        }
    }

    /// Takes over the latest version of the object, or changes nothing if its status is unreadable.
    pub fn update(&mut self, latest: Object) -> Result<(), UnreadableStatus> {
        self.status = latest.status()?;
        self.object = latest;
        Ok(())
    }

    pub fn is_over(&self) -> bool {
        self.is_gone || self.status.ended_at().is_some()
    }

    pub fn is_in_force(&self) -> bool {
        !self.is_gone
            && (self.status.is_running_experiment()
                || (self.object.is_one_shot()
                    && self.is_over()
                    && self.status.injected_at().is_some()))
    }

    /// Whether the experiment waits for its checks. They have their own time limit, so the start
    /// timeout does not run meanwhile.
    pub fn is_checking(&self) -> bool {
        self.status
            .experiment()
            .and_then(|status| status.condition(ConditionType::Selected))
            .is_some_and(|selected| selected.reason == "Checking")
    }

    /// Whether this is a paused experiment. A Workflow's own verdict already accounts for a pause.
    pub fn is_paused(&self) -> bool {
        self.object.is_experiment() && self.status.is_paused()
    }

    /// Describes a target that was injected again since `earlier`, which means that its fault had a
    /// gap, however brief.
    pub fn reinjected_since(&self, earlier: &Status) -> Option<String> {
        let status = self.status.experiment()?;
        let counts: HashMap<_, _> = earlier
            .records()
            .iter()
            .map(|old| (old.target(), old.injected_count))
            .collect();
        let has_risen = |record: &&Record| {
            record.injected_count > counts.get(&record.target()).map_or(1, |old| 1.max(*old))
        };
        status
            .records()
            .iter()
            .find(has_risen)
            .map(|record| format!("{} had to be injected again", record.id))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::shared::testing::{UNREADABLE, object, unreadable};

    #[test]
    fn an_unreadable_status_is_an_error_and_leaves_the_object_to_be_deleted() {
        let mut tracked = RunObject::new(object("PodChaos", "odd", &Value::Null));
        let error = tracked.update(unreadable()).unwrap_err();
        assert!(error.to_string().starts_with(UNREADABLE), "{error}");
        assert!(!tracked.is_over());
    }
}
