//! One object that `faultline run` has created, as it was last seen.

use std::time::Duration;

use faultline_api::check::CheckSummary;
use faultline_api::graph::Graph;
use faultline_api::status::ConditionType;
use faultline_api::status_parts::Verdict;
use faultline_api::values::parse_duration;
use faultline_api::workflow;
use faultline_plan::evidence::DEFAULT_KILL_WATCH;

use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::object_status::ObjectStatus;

pub struct RunObject {
    /// The object as it was last read with a readable status.
    pub object: Object,
    pub status: ObjectStatus,
    /// A verdict and cause that the status does not show: the run gave up on the object.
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

    /// Whether a command may start: the fault is in force or has struck, or a Workflow has reached
    /// its first fault or has none.
    pub fn is_in_force(&self) -> bool {
        let has_begun = match &self.status {
            ObjectStatus::Workflow(status) => {
                let has_no_fault = || {
                    Graph::parse(self.object.spec())
                        .is_ok_and(|graph| !graph.steps.iter().any(|step| step.role.injects()))
                };
                status.steps.iter().any(|step| step.injected_at.is_some())
                    || (status.phase.is_some() && has_no_fault())
            }
            status => {
                status.is_running_experiment()
                    || (self.object.is_one_shot()
                        && self.is_over()
                        && status.injected_at().is_some())
            }
        };
        has_begun && !self.is_gone && self.bad_verdict().is_none()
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

    /// Returns the verdict, if there is one already and it is not Passed.
    pub fn bad_verdict(&self) -> Option<Verdict> {
        let own = self.verdict_override.as_ref().map(|(verdict, _)| *verdict);
        own.or(self.status.verdict())
            .filter(|verdict| *verdict != Verdict::Passed)
    }

    /// Whether this is a lasting fault whose duration has run out.
    pub fn has_expired(&self) -> bool {
        self.status
            .experiment()
            .is_some_and(|status| status.expired)
            && !self.object.is_one_shot()
    }

    /// Whether this is a Workflow that a controller has begun. Its first fault may come much later.
    pub fn is_workflow_under_way(&self) -> bool {
        self.object.kind == workflow::KIND && self.status.has_phase()
    }

    pub fn awaits_first_probe(&self) -> bool {
        let is_unprobed = |check: &CheckSummary| {
            check.watched_from.is_some() && check.watched_until.is_none() && check.probes == 0
        };
        let experiment = self
            .status
            .experiment()
            .filter(|status| status.verdict.is_none());
        !self.is_over() && experiment.is_some_and(|status| status.checks.iter().any(is_unprobed))
    }

    /// Returns the duration that ends an experiment once it has run for `elapsed`. A kill with
    /// checks is still watched for its default time, unless its own duration is shorter.
    pub fn duration_to_end(&self, elapsed: Duration) -> Option<Duration> {
        let status = self
            .status
            .experiment()
            .filter(|status| !status.expired && !self.is_over())?;
        let is_watched_kill = self.object.is_one_shot() && !status.checks.is_empty();
        let duration = if is_watched_kill {
            elapsed.max(DEFAULT_KILL_WATCH)
        } else {
            elapsed
        };
        let own = self.object.spec()["duration"]
            .as_str()
            .and_then(|text| parse_duration(text).ok());
        own.is_none_or(|own| duration < own).then_some(duration)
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
