//! What a report says of one object, in no particular format.

use faultline_api::graph::Graph;
use faultline_api::run_history::RecentRun;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow::{self, StepStatus};

use super::diagram::Diagram;
use super::findings::{self, CheckFinding};
use super::timeline::Timeline;
use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::object_status::ObjectStatus;
use crate::shared::output::{enum_name, format_duration, format_time};
use crate::shared::verdict;

pub struct Report {
    pub title: String,
    /// The verdict, or the phase if the object has not ended.
    pub state: String,
    pub summary: String,
    pub facts: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    /// What each fault was, with the name of its step if it has one.
    pub faults: Vec<(String, String)>,
    pub checks: Vec<CheckFinding>,
    /// The runs that a Schedule remembers, newest first.
    pub runs: Vec<RecentRun>,
    pub timeline: Timeline,
    pub diagram: Diagram,
}

impl Report {
    /// Returns the checks that have a series.
    pub fn plotted(&self) -> impl Iterator<Item = &CheckFinding> {
        self.checks
            .iter()
            .filter(|check| !check.summary.series.is_empty())
    }

    pub fn of(
        object: &Object,
        verdict: Option<(Verdict, String)>,
        now: Time,
    ) -> Result<Self, UnreadableStatus> {
        let status = object.status()?;
        let verdict = verdict.or_else(|| {
            status
                .ended_at()
                .map(|_| verdict::of(object, &status, false))
        });
        let (state, summary) = verdict.map_or_else(
            || (status.phase_name(), summary_so_far(&status)),
            |(verdict, cause)| (enum_name(verdict), cause),
        );
        let graph = Some(object)
            .filter(|object| object.kind == workflow::KIND)
            .and_then(|object| Graph::parse(object.spec()).ok())
            .unwrap_or_default();
        let steps = status.steps();
        let timeline = Timeline::of(object, &status, &graph, now);
        let experiment = status.experiment();
        let total = |own: Option<u64>, of_step: fn(&StepStatus) -> Option<u64>| {
            let of_steps = || steps.iter().filter_map(of_step).reduce(u64::saturating_add);
            own.or_else(of_steps)
                .map(|count| count.to_string())
                .unwrap_or_default()
        };
        let packets = experiment.and_then(|status| status.matched_packets);
        let operations = experiment.and_then(|status| status.hit_operations);
        let facts = [
            ("Namespace", object.namespace().into()),
            ("Action", object.action().into()),
            ("Began", format_time(timeline.start)),
            (
                if status.ended_at().is_some() {
                    "Took"
                } else {
                    "So far"
                },
                format_duration(timeline.end.since(timeline.start)),
            ),
            (
                "Packets matched",
                total(packets, |step| step.matched_packets),
            ),
            (
                "File operations hit",
                total(operations, |step| step.hit_operations),
            ),
        ];
        Ok(Self {
            title: format!(
                "{} {}",
                object.kind,
                object.stored.metadata.name.as_deref().unwrap_or_default()
            ),
            state,
            summary,
            facts: facts
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
            warnings: status.warnings(),
            faults: findings::faults(object, &graph),
            checks: findings::checks(object, &status, &graph),
            runs: runs(&status),
            diagram: Diagram::of(&graph, steps),
            timeline,
        })
    }
}

fn runs(status: &ObjectStatus) -> Vec<RecentRun> {
    match status {
        ObjectStatus::Schedule(schedule) => schedule.recent_runs.iter().rev().cloned().collect(),
        _ => Vec::new(),
    }
}

/// Sums up an object that has not ended. For a Schedule, that counts its runs by verdict.
fn summary_so_far(status: &ObjectStatus) -> String {
    let ObjectStatus::Schedule(schedule) = status else {
        return status.message().into();
    };
    let counts = schedule
        .verdicts
        .by_verdict()
        .map(|(verdict, count)| format!("{count} {verdict:?}"));
    format!(
        "Its runs so far: {}. {}",
        counts.join(", "),
        schedule.message
    )
    .trim_end()
    .into()
}
