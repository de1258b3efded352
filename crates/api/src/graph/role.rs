//! What a step's object is for, and whether the step must wait for that object's verdict.

use std::time::Duration;

use serde_json::Value;

use super::action::StepAction;
use crate::check::Check;
use crate::kinds::Kind;
use crate::{schedule, status_check};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// An experiment whose fault stays in force until it is recovered.
    LastingFault,
    /// An experiment that strikes once.
    Kill,
    /// A Schedule of experiments.
    RepeatedFault,
    ContinuousCheck,
    /// A StatusCheck that ends at its first threshold.
    SynchronousCheck,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Role {
    pub purpose: Purpose,
    /// Whether the step kills anything, directly or through its Schedule.
    pub strikes: bool,
    /// Whether the step deletes pods, directly or through its Schedule.
    pub deletes_pods: bool,
    /// Set if the object, or each run of its Schedule, has checks or `requireEffect`. It is the
    /// longest that those can take to give a result once the object is told to end.
    pub time_to_settle: Option<Duration>,
}

impl Role {
    pub(super) fn of(action: &StepAction) -> Self {
        match action {
            StepAction::Object(status_check::KIND, spec) => Self::of_check(spec),
            StepAction::Object(schedule::KIND, spec) => Self::of_schedule(spec),
            StepAction::Object(kind, spec) => {
                Kind::named(kind).and_then(|kind| Self::of_experiment(kind, spec))
            }
            _ => None,
        }
        .unwrap_or_default()
    }

    fn of_check(spec: &Value) -> Option<Self> {
        let check = Check::parse(spec).ok()?;
        let is_continuous = check.is_continuous();
        Some(Self {
            purpose: if is_continuous {
                Purpose::ContinuousCheck
            } else {
                Purpose::SynchronousCheck
            },
            time_to_settle: is_continuous.then(|| check.time_to_settle()),
            ..Self::default()
        })
    }

    fn of_schedule(spec: &Value) -> Option<Self> {
        let kind = Kind::named(spec["type"].as_str()?)?;
        let run = Self::of_experiment(kind, &spec[kind.template_field])?;
        let requires_effect = spec["requireEffect"] == true;
        Some(Self {
            purpose: Purpose::RepeatedFault,
            strikes: run.strikes,
            deletes_pods: run.deletes_pods,
            time_to_settle: run
                .time_to_settle
                .or(requires_effect.then_some(Duration::ZERO)),
        })
    }

    fn of_experiment(kind: &Kind, spec: &Value) -> Option<Self> {
        let parsed = (kind.parse)(spec).ok()?;
        let of_checks = parsed.common.checks.iter().map(Check::time_to_settle).max();
        Some(Self {
            purpose: if parsed.one_shot {
                Purpose::Kill
            } else {
                Purpose::LastingFault
            },
            strikes: parsed.one_shot,
            deletes_pods: spec["action"] == "pod-kill",
            time_to_settle: of_checks.or(parsed.common.require_effect.then_some(Duration::ZERO)),
        })
    }

    /// Whether the step's fault, or each run of its Schedule, stays in force for some time.
    pub fn lasts(&self) -> bool {
        self.injects() && !self.strikes
    }

    pub fn injects(&self) -> bool {
        matches!(
            self.purpose,
            Purpose::LastingFault | Purpose::Kill | Purpose::RepeatedFault
        )
    }
}
