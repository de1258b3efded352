//! The status of an object of any of Faultline's kinds, read through that kind's type.

use faultline_api::check::CheckSummary;
use faultline_api::object;
use faultline_api::pod_counts::PodCounts;
use faultline_api::schedule::{self, SchedulePhase, ScheduleStatus};
use faultline_api::status::{Phase, Status};
use faultline_api::status_check::{self, CheckStatus};
use faultline_api::status_parts::{ChildReference, Verdict};
use faultline_api::values::Time;
use faultline_api::workflow::{self, StepStatus, WorkflowPhase, WorkflowStatus};
use kube::api::DynamicObject;

use super::output::enum_name;

/// The most targets that are each given a warning for never having been injected.
const MAX_MISSED_TARGETS: usize = 10;

pub enum ObjectStatus {
    Experiment(Box<Status>),
    Schedule(Box<ScheduleStatus>),
    Workflow(Box<WorkflowStatus>),
    StatusCheck(Box<CheckStatus>),
}

impl ObjectStatus {
    /// Returns the status of an object that no controller has seen yet.
    pub fn empty(kind: &str) -> Self {
        match kind {
            schedule::KIND => Self::Schedule(Box::default()),
            workflow::KIND => Self::Workflow(Box::default()),
            status_check::KIND => Self::StatusCheck(Box::default()),
            _ => Self::Experiment(Box::default()),
        }
    }

    /// Reads an object's status. An absent or null status is empty, and not an error.
    pub fn read(kind: &str, stored: &DynamicObject) -> serde_json::Result<Self> {
        match kind {
            _ if stored.data["status"].is_null() => Ok(Self::empty(kind)),
            schedule::KIND => object::status(stored).map(Self::Schedule),
            workflow::KIND => object::status(stored).map(Self::Workflow),
            status_check::KIND => object::status(stored).map(Self::StatusCheck),
            _ => object::status(stored).map(Self::Experiment),
        }
    }

    pub fn experiment(&self) -> Option<&Status> {
        match self {
            Self::Experiment(status) => Some(status),
            _ => None,
        }
    }

    /// Returns a Workflow's steps. The other kinds have none.
    pub fn steps(&self) -> &[StepStatus] {
        match self {
            Self::Workflow(status) => &status.steps,
            _ => &[],
        }
    }

    /// Returns the objects that a Schedule or a Workflow has created and still has.
    pub fn active(&self) -> &[ChildReference] {
        match self {
            Self::Schedule(status) => &status.active,
            Self::Workflow(status) => &status.active,
            _ => &[],
        }
    }

    /// Returns the name of the phase, which is empty until Faultline's controller has written one.
    pub fn phase_name(&self) -> String {
        match self {
            Self::Experiment(status) => enum_name(status.phase),
            Self::Schedule(status) => enum_name(status.phase),
            Self::Workflow(status) => enum_name(status.phase),
            Self::StatusCheck(status) => status.phase.clone(),
        }
    }

    pub fn has_phase(&self) -> bool {
        !self.phase_name().is_empty()
    }

    pub fn is_running_experiment(&self) -> bool {
        self.experiment()
            .is_some_and(|status| status.phase == Some(Phase::Running))
    }

    pub fn is_paused(&self) -> bool {
        match self {
            Self::Experiment(status) => status.phase == Some(Phase::Paused),
            Self::Schedule(status) => status.phase == Some(SchedulePhase::Paused),
            Self::Workflow(status) => status.phase == Some(WorkflowPhase::Paused),
            Self::StatusCheck(_) => false,
        }
    }

    /// Whether it has ended, is paused, or only waits for a check after its fault.
    pub fn is_at_rest(&self) -> bool {
        self.ended_at().is_some()
            || self.is_paused()
            || self.experiment().is_some_and(Status::awaits_check)
    }

    pub fn is_failed(&self) -> bool {
        match self {
            Self::Experiment(status) => status.phase == Some(Phase::Failed),
            Self::Schedule(status) => status.phase == Some(SchedulePhase::Failed),
            Self::Workflow(status) => status.phase == Some(WorkflowPhase::Failed),
            Self::StatusCheck(status) => status.phase == "Failed",
        }
    }

    pub fn verdict(&self) -> Option<Verdict> {
        match self {
            Self::Experiment(status) => status.verdict,
            Self::Workflow(status) => status.verdict,
            Self::Schedule(status) => status.last_verdict,
            Self::StatusCheck(status) => match &*status.phase {
                "Passed" => Some(Verdict::Passed),
                "Failed" => Some(Verdict::Failed),
                _ => None,
            },
        }
    }

    /// Returns the summary of each check, with the index of its step if it is in a Workflow.
    pub fn checks(&self) -> Vec<(Option<usize>, &CheckSummary)> {
        match self {
            Self::Experiment(status) => status.checks.iter().map(|check| (None, check)).collect(),
            Self::StatusCheck(status) => status.summary.iter().map(|check| (None, check)).collect(),
            Self::Workflow(status) => (status.steps.iter().enumerate())
                .flat_map(|(index, step)| step.checks.iter().map(move |check| (Some(index), check)))
                .collect(),
            Self::Schedule(_) => Vec::new(),
        }
    }

    /// Returns a line on each check that has been probed, such as "db recovered in 4.200s".
    pub fn check_lines(&self) -> Vec<String> {
        let line = |(step, check): (Option<usize>, &CheckSummary)| {
            let step = step.map(|index| format!(" of {}", self.steps()[index].path));
            format!(
                "{}{} {}",
                check.name,
                step.unwrap_or_default(),
                check.describe()
            )
        };
        let is_probed = |(_, check): &(_, &CheckSummary)| {
            check.watched_from.is_some() || check.result.is_some()
        };
        self.checks()
            .into_iter()
            .filter(is_probed)
            .map(line)
            .collect()
    }

    /// Returns one sentence on the object's state: the cause of its verdict, or else its message.
    pub fn message(&self) -> &str {
        match self {
            _ if !self.has_phase() => "no controller has seen it yet",
            Self::Experiment(status) if status.cause.is_empty() => &status.message,
            Self::Experiment(status) => &status.cause,
            Self::Schedule(status) => &status.message,
            Self::Workflow(status) => &status.cause,
            Self::StatusCheck(status) => &status.message,
        }
    }

    /// Returns what a recovery is waiting for. An early verdict's cause would hide that.
    pub fn recovery_message(&self) -> &str {
        match self {
            Self::Experiment(status) if self.has_phase() => &status.message,
            _ => self.message(),
        }
    }

    /// Returns the injected pods or the finished steps out of all, such as 2/3.
    pub fn progress(&self, one_shot: bool) -> String {
        match self {
            // The count is made here, because an earlier release does not store it.
            Self::Experiment(status) => PodCounts::of(status).progress(status, one_shot),
            Self::Workflow(status) => status.progress.clone(),
            _ => String::new(),
        }
    }

    /// Returns when a Workflow or a StatusCheck began. The other kinds do not record that.
    pub fn started_at(&self) -> Option<Time> {
        match self {
            Self::Workflow(status) => status.start_time,
            Self::StatusCheck(status) => status.start_time,
            _ => None,
        }
    }

    pub fn injected_at(&self) -> Option<Time> {
        self.experiment()?.injected_at
    }

    pub fn ended_at(&self) -> Option<Time> {
        match self {
            Self::Experiment(status) => status.finished_at,
            Self::Schedule(_) => None,
            Self::Workflow(status) => status.finished_at,
            Self::StatusCheck(status) => status.completion_time,
        }
    }

    /// Returns the stored warnings. An experiment that has ended also warns of its missed targets.
    pub fn warnings(&self) -> Vec<String> {
        match self {
            Self::Experiment(status) => {
                let mut warnings = status.warnings.clone();
                if status.finished_at.is_some() {
                    warnings.extend(status.missed_targets().take(MAX_MISSED_TARGETS));
                }
                warnings
            }
            Self::Schedule(status) => status.warnings.clone(),
            Self::Workflow(status) => status.warnings.clone(),
            Self::StatusCheck(_) => Vec::new(),
        }
    }
}
