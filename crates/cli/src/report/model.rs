//! What a report says of one object, in no particular format.

use faultline_api::graph::Graph;
use faultline_api::status_parts::Verdict;
use faultline_api::values::Time;
use faultline_api::workflow;

use super::diagram::Diagram;
use super::timeline::Timeline;
use crate::shared::object::{Object, UnreadableStatus};
use crate::shared::output::{enum_name, format_duration};
use crate::shared::verdict::judge;

pub struct Report {
    pub title: String,
    /// The verdict, or the phase if the object has not ended.
    pub state: String,
    pub summary: String,
    pub facts: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    pub timeline: Timeline,
    pub diagram: Diagram,
}

impl Report {
    pub fn of(
        object: &Object,
        verdict: Option<(Verdict, String)>,
        now: Time,
    ) -> Result<Self, UnreadableStatus> {
        let status = object.status()?;
        let verdict = verdict.or_else(|| status.ended_at().map(|_| judge(object, &status, false)));
        let (state, summary) = verdict.map_or_else(
            || (status.phase_name(), status.message().into()),
            |(verdict, cause)| (enum_name(verdict), cause),
        );
        let graph = Some(object)
            .filter(|object| object.kind == workflow::KIND)
            .and_then(|object| Graph::parse(object.spec()).ok())
            .unwrap_or_default();
        let steps = status.steps();
        let timeline = Timeline::of(object, &status, &graph, now);
        let packets = status
            .experiment()
            .and_then(|status| status.matched_packets)
            .or_else(|| {
                steps
                    .iter()
                    .filter_map(|step| step.matched_packets)
                    .reduce(u64::saturating_add)
            });
        let facts = [
            ("Namespace", object.namespace().into()),
            ("Action", object.action().into()),
            (
                "Began",
                timeline
                    .start
                    .0
                    .strftime("%Y-%m-%d %H:%M:%S UTC")
                    .to_string(),
            ),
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
                packets
                    .map(|packets| packets.to_string())
                    .unwrap_or_default(),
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
            diagram: Diagram::of(&graph, steps),
            timeline,
        })
    }
}
