//! One object that `faultline run` has created, as it was last seen.

use std::collections::HashMap;
use std::time::Duration;

use faultline_api::status::{ConditionType, Record, Status};
use faultline_api::status_parts::Verdict;

use crate::shared::object::Object;

pub struct RunObject {
    /// The object as it was last read.
    pub object: Object,
    /// A verdict and cause that the status does not show: the run gave up on the object, or its
    /// fault lapsed while the command ran.
    pub verdict_override: Option<(Verdict, String)>,
    pub time: Duration,
    pub is_gone: bool,
}

impl RunObject {
    pub fn is_over(&self) -> bool {
        self.is_gone || self.object.ended_at().is_some()
    }

    pub fn is_in_force(&self) -> bool {
        !self.is_gone
            && (self.object.text("phase") == "Running"
                || (self.object.is_one_shot()
                    && self.is_over()
                    && self.object.time("injectedAt").is_some()))
    }

    /// Whether the experiment waits for its checks. They have their own time limit, so the start
    /// timeout does not run meanwhile.
    pub fn is_checking(&self) -> bool {
        self.object
            .status::<Status>()
            .condition(ConditionType::Selected)
            .is_some_and(|selected| selected.reason == "Checking")
    }

    /// Whether this is a paused experiment. A Workflow's own verdict already accounts for a pause.
    pub fn is_paused(&self) -> bool {
        self.object.is_experiment() && self.object.text("phase") == "Paused"
    }

    /// Describes a target that was injected again since `earlier`, which means that its fault had a
    /// gap, however brief.
    pub fn reinjected_since(&self, earlier: &Status) -> Option<String> {
        let status: Status = self.object.status();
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
