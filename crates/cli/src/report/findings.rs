//! What each fault was, and what each check required and found.

use faultline_api::check::{Check, CheckSummary, Conclusion, Point};
use faultline_api::graph::{Graph, Purpose, Readiness, Step, StepAction};
use faultline_api::kinds::Kind;
use faultline_api::status_check;
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::values::Time;
use faultline_api::workflow::StepStatus;
use faultline_plan::description;
use serde::Deserialize;
use serde_json::Value;

use crate::shared::object::Object;
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::enum_name;

pub struct CheckFinding {
    /// The check's name, and its step if it is in a Workflow.
    pub name: String,
    pub requirement: String,
    /// Passed, Failed or Undecided. It is empty if the check has no result.
    pub result: String,
    pub detail: String,
    /// What the values in the series are.
    pub unit: &'static str,
    pub threshold: Option<f64>,
    /// When the time to recover began and ended.
    pub recovery: Option<(Time, Time)>,
    pub summary: CheckSummary,
}

/// Returns a description of each fault, with the name of its step if it is in a Workflow.
pub fn faults(object: &Object, graph: &Graph) -> Vec<(String, String)> {
    if object.is_experiment() {
        return vec![(
            String::new(),
            description::fault(object.kind, object.spec()),
        )];
    }
    let of_step = |(index, step): (usize, &Step)| {
        let (kind, spec) = experiment_of(step)?;
        let mut text = description::fault(kind, spec);
        if let (Purpose::RepeatedFault, StepAction::Object(_, schedule)) =
            (step.role.purpose, &step.action)
        {
            text = format!(
                "{text}, at {}",
                schedule["schedule"].as_str().unwrap_or_default()
            );
        }
        Some((graph.name(index).to_owned(), text))
    };
    graph.steps.iter().enumerate().filter_map(of_step).collect()
}

/// Returns the kind and the spec of the experiment that a step runs, once or by a Schedule.
fn experiment_of(step: &Step) -> Option<(&'static str, &Value)> {
    let StepAction::Object(kind, spec) = &step.action else {
        return None;
    };
    if step.role.purpose == Purpose::RepeatedFault {
        let kind = Kind::named(spec["type"].as_str()?)?;
        return Some((kind.name, &spec[kind.template_field]));
    }
    step.role.injects().then_some((kind, spec))
}

pub fn checks(object: &Object, status: &ObjectStatus, graph: &Graph) -> Vec<CheckFinding> {
    let finding = |(index, summary): (Option<usize>, &CheckSummary)| {
        let step = index.and_then(|index| graph.steps.get(index));
        let check = match step {
            Some(step) => of_step(step, &summary.field),
            None => of_spec(object.kind, object.spec(), &summary.field),
        };
        let is_kill = step.map_or_else(
            || object.is_one_shot(),
            |step| step.role.purpose == Purpose::Kill,
        );
        let start = if is_kill {
            summary.watched_from
        } else {
            summary.watched_until
        };
        let time = faultline_api::values::parse_duration(&summary.time_to_recover).ok();
        let (unit, threshold) = check.as_ref().map_or(("", None), scale);
        CheckFinding {
            name: match index.filter(|_| step.is_some()) {
                Some(index) => format!("{} ({})", summary.name, graph.name(index)),
                None => summary.name.clone(),
            },
            requirement: check.as_ref().map(description::check).unwrap_or_default(),
            result: enum_name(summary.result),
            detail: format!("It {}", summary.describe()),
            unit,
            threshold,
            recovery: start
                .zip(time)
                .map(|(start, time)| (start, start.plus(time))),
            summary: summary.clone(),
        }
    };
    let mut findings: Vec<_> = status.checks().into_iter().map(finding).collect();
    for (index, (step, step_status)) in graph.steps.iter().zip(status.steps()).enumerate() {
        for field in ["precondition", "readyWhen", "cleanedUpWhen"] {
            if let Some(summary) =
                of_step(step, field).and_then(|check| gate_summary(&check, field, step_status))
            {
                let detail = summary.message.clone();
                findings.push(CheckFinding {
                    detail,
                    ..finding((Some(index), &summary))
                });
            }
        }
    }
    findings
}

/// Sums up a step's check that was only waited for, and so has no summary in the status.
fn gate_summary(check: &Check, field: &str, step: &StepStatus) -> Option<CheckSummary> {
    let summary = CheckSummary::new(check, field);
    let last = step
        .check_results
        .iter()
        .rfind(|result| result.check == summary.name)?;
    let (result, message) = match last.outcome {
        ProbeOutcome::Success => (Conclusion::Passed, "Its last probe succeeded".into()),
        ProbeOutcome::Failure => (
            Conclusion::Failed,
            format!("Its last probe failed: {}", last.message),
        ),
    };
    let has_summary = step.checks.iter().any(|known| known.field == field);
    (!has_summary).then_some(CheckSummary {
        result: step.is_over().then_some(result),
        message,
        ..summary
    })
}

fn of_step(step: &Step, field: &str) -> Option<Check> {
    match (field, &step.readiness, &step.action) {
        ("precondition", ..) => step.precondition.clone(),
        ("cleanedUpWhen", ..) => step.cleaned_up_when.clone(),
        ("readyWhen", Readiness::Check(check), _) => Some((**check).clone()),
        (_, _, StepAction::Object(kind, spec)) => {
            let (kind, spec) = experiment_of(step).unwrap_or((kind, spec));
            of_spec(kind, spec, field)
        }
        _ => None,
    }
}

fn of_spec(kind: &str, spec: &Value, field: &str) -> Option<Check> {
    if kind == status_check::KIND {
        return Check::deserialize(spec).ok();
    }
    let index: usize = field
        .strip_prefix("checks[")?
        .strip_suffix(']')?
        .parse()
        .ok()?;
    faultline_api::parse(&spec["checks"][index]).ok()
}

/// Returns the unit of a check's values, and the value at which a probe fails.
fn scale(check: &Check) -> (&'static str, Option<f64>) {
    match (&check.http, &check.prometheus, &check.kubernetes) {
        (Some(http), ..) => {
            let seconds = |nanos| std::time::Duration::from_nanos(nanos).as_secs_f64();
            (
                " s",
                http.criteria.max_latency.map(|max| seconds(max.nanos)),
            )
        }
        (_, Some(query), _) => ("", query.threshold.0.parse().ok()),
        (.., pods) => (" Ready", pods.as_ref().map(|pods| pods.min_ready.into())),
    }
}

/// Returns the point's value, if it has one that can be plotted.
pub fn value_of(point: &Point) -> Option<f64> {
    point
        .value
        .parse()
        .ok()
        .filter(|value: &f64| value.is_finite())
}

impl CheckFinding {
    /// Returns the time and the value of each point that has a finite one.
    pub fn values(&self) -> impl Iterator<Item = (Time, f64)> {
        let points = self.summary.series.iter();
        points.filter_map(|point| Some((point.time, value_of(point)?)))
    }

    /// Returns the lowest and the highest value to plot. They include zero and the threshold.
    pub fn range(&self) -> (f64, f64) {
        let all = self.values().map(|(_, value)| value).chain(self.threshold);
        all.fold((0.0, 0.0), |(low, high), value| {
            (value.min(low), value.max(high))
        })
    }

    /// Returns where a value lies in the range, from 0 to 1.
    pub fn height(&self, value: f64) -> f64 {
        let (low, high) = self.range();
        if high > low {
            (value - low) / (high - low)
        } else {
            0.0
        }
    }
}
