//! When each pod was under which fault, and how the checks and steps stood meanwhile.

use std::collections::BTreeMap;

use faultline_api::graph::{Graph, Readiness, StepAction};
use faultline_api::object::created_at;
use faultline_api::status::{Operation, Outcome, Record, Status};
use faultline_api::status_parts::{CheckResult, ProbeOutcome};
use faultline_api::values::Time;
use faultline_api::workflow::WorkflowStatus;
use faultline_plan::history::{self, ProbeResult};

use crate::shared::object::{Object, is_one_shot};
use crate::shared::object_status::ObjectStatus;

/// The most lanes that the Pods or the Checks section shows.
const MAX_LANES: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Pods,
    Checks,
    Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    InForce,
    Struck,
    Error,
    Passing,
    Failing,
    Running,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub mark: Mark,
    pub from: Time,
    pub to: Time,
    pub note: String,
}

pub struct Lane {
    pub name: String,
    /// A second label, such as the pod's node or the step that the fault or check belongs to.
    pub detail: String,
    pub spans: Vec<Span>,
}

pub struct Timeline {
    pub start: Time,
    pub end: Time,
    pub sections: BTreeMap<Section, Vec<Lane>>,
    /// The number of lanes that were left out because their section was full.
    pub left_out: usize,
}

impl Span {
    pub fn caption(&self) -> String {
        [
            self.mark.words(),
            if self.note.is_empty() { "" } else { ": " },
            &self.note,
        ]
        .concat()
    }
}

impl Mark {
    pub fn words(self) -> &'static str {
        match self {
            Self::InForce => "in force",
            Self::Struck => "struck",
            Self::Error => "error",
            Self::Passing => "passing",
            Self::Failing => "failing",
            Self::Running => "running",
        }
    }

    fn during(self, from: Time, to: Time, note: &str) -> Span {
        Span {
            mark: self,
            from,
            to: if matches!(self, Self::Struck | Self::Error) {
                from
            } else {
                to.max(from)
            },
            note: note.into(),
        }
    }
}

impl Timeline {
    pub fn of(object: &Object, status: &ObjectStatus, graph: &Graph, now: Time) -> Self {
        let start = status
            .started_at()
            .unwrap_or_else(|| created_at(&object.stored));
        let mut timeline = Self {
            start,
            end: status.ended_at().unwrap_or(now).max(start),
            sections: BTreeMap::new(),
            left_out: 0,
        };
        match status {
            ObjectStatus::Experiment(status) => timeline.add_experiment(object, status),
            ObjectStatus::StatusCheck(status) => {
                let probes: Vec<_> = status.records.iter().map(ProbeResult::from).collect();
                let mut results = Vec::new();
                let name = status
                    .summary
                    .as_ref()
                    .map_or("probes", |summary| &summary.name);
                history::record_changes(&mut results, name, &probes, usize::MAX);
                timeline.add_checks(&results, object.action(), timeline.end);
            }
            ObjectStatus::Workflow(status) => timeline.add_workflow(status, graph),
            // A Schedule is reported through its runs.
            ObjectStatus::Schedule(_) => {}
        }
        if let Some(pods) = timeline.sections.get_mut(&Section::Pods) {
            pods.sort_by(|a, b| a.name.cmp(&b.name));
        }
        timeline
    }

    pub fn spans(&self) -> impl Iterator<Item = (&Lane, &Span)> {
        let lanes = self.sections.values().flatten();
        lanes.flat_map(|lane| lane.spans.iter().map(move |span| (lane, span)))
    }

    /// Returns the seconds from the start of the timeline to `time`.
    pub fn offset(&self, time: Time) -> f64 {
        time.since(self.start).as_secs_f64()
    }

    /// Returns the seconds that the timeline covers, and at least one.
    pub fn length(&self) -> f64 {
        self.offset(self.end).max(1.0)
    }

    /// Returns how far along the timeline `time` is, in percent.
    pub fn share(&self, time: Time) -> f64 {
        (self.offset(time) / self.length() * 100.0).min(100.0)
    }

    /// Returns the times at which any fault was in force or struck, in order and without overlap.
    pub fn fault_times(&self) -> Vec<(Time, Time)> {
        let spans = self
            .sections
            .get(&Section::Pods)
            .into_iter()
            .flatten()
            .flat_map(|lane| &lane.spans);
        let mut times: Vec<_> = spans
            .filter(|span| span.mark != Mark::Error)
            .map(|span| (span.from, span.to))
            .collect();
        times.sort();
        times.dedup_by(|next, merged| {
            let overlaps = next.0 <= merged.1;
            if overlaps {
                merged.1 = merged.1.max(next.1);
            }
            overlaps
        });
        times
    }

    fn add(&mut self, section: Section, name: &str, detail: &str, spans: Vec<Span>) {
        let lanes = self.sections.entry(section).or_default();
        if lanes.len() >= MAX_LANES && section != Section::Steps {
            self.left_out += 1;
        // Skip duplicates, because a pod in both the selector and the target has two records.
        } else if !lanes
            .iter()
            .any(|lane| (&*lane.name, &*lane.detail, &lane.spans) == (name, detail, &spans))
        {
            lanes.push(Lane {
                name: name.into(),
                detail: detail.into(),
                spans,
            });
        }
    }

    fn add_experiment(&mut self, object: &Object, status: &Status) {
        let mark = if object.is_one_shot() {
            Mark::Struck
        } else {
            Mark::InForce
        };
        // Skip the pods that are only the other end of a network fault, since nothing is injected
        // into them.
        for record in status
            .records()
            .iter()
            .filter(|record| record.via.is_some() || record.injected_count == 0)
        {
            self.add(
                Section::Pods,
                &record.id,
                &record.node,
                self.spans_of(record, mark, status),
            );
        }
        for group in status
            .experiment
            .record_groups
            .iter()
            .filter(|group| group.via.is_some() && group.injected_count > 0)
        {
            let spans = status
                .injected_at
                .map(|from| mark.during(from, self.end, "times are the whole experiment's"));
            self.add(
                Section::Pods,
                &format!("{} targets", group.members.split(' ').count()),
                &group.namespace,
                Vec::from_iter(spans),
            );
        }
        self.add_checks(&status.check_results, "", self.end);
    }

    fn spans_of(&self, record: &Record, mark: Mark, status: &Status) -> Vec<Span> {
        if record.events.is_empty() {
            let whole = status
                .injected_at
                .filter(|_| record.injected_count > 0)
                .map(|from| mark.during(from, self.end, "times are the whole experiment's"));
            return whole
                .into_iter()
                .chain(
                    (!record.last_error.is_empty())
                        .then(|| Mark::Error.during(self.end, self.end, &record.last_error)),
                )
                .collect();
        }
        let mut spans = Vec::new();
        let mut since = None;
        for event in &record.events {
            // A failed recovery leaves the fault in force, so it does not end the span.
            if (event.operation, event.outcome) != (Operation::Recover, Outcome::Failed) {
                spans.extend(
                    since
                        .take()
                        .map(|from| mark.during(from, event.timestamp, "")),
                );
            }
            match (event.operation, event.outcome) {
                (_, Outcome::Failed) => {
                    spans.push(Mark::Error.during(event.timestamp, event.timestamp, &event.message))
                }
                (Operation::Apply, _) => since = Some(event.timestamp),
                (Operation::Recover, _) => {}
            }
        }
        spans.extend(since.map(|from| mark.during(from, self.end, "")));
        spans
    }

    fn add_checks(&mut self, results: &[CheckResult], owner: &str, end: Time) {
        let mut by_check: BTreeMap<&str, Vec<&CheckResult>> = BTreeMap::new();
        for result in results {
            by_check.entry(&result.check).or_default().push(result);
        }
        for (check, results) in by_check {
            let ends = results.iter().skip(1).map(|next| next.time).chain([end]);
            let span = |(result, to): (&&CheckResult, Time)| {
                if result.outcome == ProbeOutcome::Success {
                    Mark::Passing
                } else {
                    Mark::Failing
                }
                .during(result.time, to, &result.message)
            };
            self.add(
                Section::Checks,
                check,
                owner,
                results.iter().zip(ends).map(span).collect(),
            );
        }
    }

    fn add_workflow(&mut self, status: &WorkflowStatus, graph: &Graph) {
        for (index, (step, step_status)) in graph.steps.iter().zip(&status.steps).enumerate() {
            let name = graph.name(index);
            let end = step_status.end_time.unwrap_or(self.end);
            if let (StepAction::Object(kind, spec), Some(from)) =
                (&step.action, step_status.injected_at)
            {
                let is_one_shot_step = is_one_shot(kind, spec)
                    || spec.as_object().into_iter().flatten().any(|(_, inner)| {
                        is_one_shot(spec["type"].as_str().unwrap_or_default(), inner)
                    });
                let is_exact = step_status.targets.len() == 1
                    && spec["schedule"].is_null()
                    && !step_status.interrupted;
                let note = if is_exact {
                    ""
                } else {
                    "times are the whole step's"
                };
                let span = if is_one_shot_step {
                    Mark::Struck
                } else {
                    Mark::InForce
                }
                .during(from, step_status.stop_time.unwrap_or(end), note);
                step_status
                    .targets
                    .iter()
                    .for_each(|target| self.add(Section::Pods, target, name, vec![span.clone()]));
            }
            // A readyWhen check is probed only until it passes, so its lane ends when the step is
            // ready.
            let ready_when = match &step.readiness {
                Readiness::Check(check) => check.name_or("readyWhen"),
                _ => String::new(),
            };
            let (once, rest): (Vec<_>, Vec<_>) = step_status
                .check_results
                .iter()
                .cloned()
                .partition(|result| result.check == ready_when);
            self.add_checks(&once, name, step_status.ready_time.unwrap_or(end));
            self.add_checks(&rest, name, end);
            if !matches!(step.action, StepAction::Group) {
                let ran = step_status
                    .start_time
                    .map(|from| Mark::Running.during(from, end, ""));
                let has_error = step_status.is_over()
                    && !step_status.message.is_empty()
                    && step_status.verdict.is_some();
                self.add(
                    Section::Steps,
                    name,
                    &step.template_type,
                    ran.into_iter()
                        .chain(
                            has_error.then(|| Mark::Error.during(end, end, &step_status.message)),
                        )
                        .collect(),
                );
            }
        }
    }
}
