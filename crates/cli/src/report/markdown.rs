//! Renders a report as Markdown, with the graph in Mermaid.

use super::model::Report;
use super::timeline::{Lane, Mark, Timeline};
use crate::shared::output::plain;

/// The width of a lane's bar, in characters.
const WIDTH: u32 = 40;

pub fn render(reports: &[Report]) -> String {
    reports
        .iter()
        .map(|report| lines(report).join("\n") + "\n")
        .collect::<Vec<_>>()
        .join("\n")
}

/// Escapes with numeric entities, which are plain text in Markdown, in its tables and in embedded
/// HTML.
fn text(raw: &str) -> String {
    escaped(raw, "&#")
}

fn escaped(raw: &str, entity_start: &str) -> String {
    let escape = |c: char| {
        if c.is_ascii_punctuation() && !"-.,/:;'=%+?".contains(c) {
            format!("{entity_start}{};", u32::from(c))
        } else {
            c.into()
        }
    };
    plain(raw).chars().map(escape).collect()
}

fn lines(report: &Report) -> Vec<String> {
    let Report {
        timeline, diagram, ..
    } = report;
    let mut lines = vec![
        format!("# {}: {}", text(&report.state), text(&report.title)),
        String::new(),
        format!("- Result: {}", text(&report.summary)),
    ];
    lines.extend(
        report
            .facts
            .iter()
            .map(|(name, value)| format!("- {name}: {}", text(value))),
    );
    lines.extend(
        report
            .warnings
            .iter()
            .map(|warning| format!("- Warning: {}", text(warning))),
    );
    lines
        .extend((timeline.left_out > 0).then(|| format!("- Rows left out: {}", timeline.left_out)));
    for (section, lanes) in &timeline.sections {
        lines.extend([
            String::new(),
            format!("| {section:?} | Timeline | Seconds from the start |"),
            "|---|---|---|".into(),
        ]);
        for lane in lanes {
            let spans = lane.spans.iter().map(|span| {
                let to =
                    (span.to > span.from).then(|| format!(" to {:.1}", timeline.offset(span.to)));
                format!(
                    "{:.1}{} {}",
                    timeline.offset(span.from),
                    to.unwrap_or_default(),
                    text(&span.caption())
                )
            });
            let name = if lane.detail.is_empty() {
                text(&lane.name)
            } else {
                format!("{} ({})", text(&lane.name), text(&lane.detail))
            };
            lines.push(format!(
                "| {name} | `{}` | {} |",
                bar(timeline, lane),
                spans.collect::<Vec<_>>().join("; ")
            ));
        }
    }
    if !diagram.nodes.is_empty() {
        lines.extend(["", "```mermaid", "flowchart LR"].map(String::from));
        let label = |raw: &str| escaped(raw, "#");
        lines.extend(diagram.nodes.iter().enumerate().map(|(place, node)| {
            format!(
                "  n{place}[\"{}: {}\"]",
                label(&node.name),
                label(&node.state)
            )
        }));
        lines.extend(
            diagram
                .arrows
                .iter()
                .map(|(from, to)| format!("  n{from} --> n{to}")),
        );
        lines.push("```".into());
    }
    lines
}

fn bar(timeline: &Timeline, lane: &Lane) -> String {
    let cell = timeline.offset(timeline.end).max(1.0) / f64::from(WIDTH);
    let character = |place: u32| {
        let from = f64::from(place) * cell;
        let to = if place + 1 == WIDTH {
            f64::INFINITY
        } else {
            f64::from(place + 1) * cell
        };
        let here = lane
            .spans
            .iter()
            .filter(|span| timeline.offset(span.from) < to && timeline.offset(span.to) >= from);
        // An error or a failing check takes priority in its cell, so that it shows however brief it
        // was.
        match here
            .map(|span| span.mark)
            .max_by_key(|mark| matches!(mark, Mark::Error | Mark::Failing))
        {
            Some(Mark::InForce | Mark::Running) => '#',
            Some(Mark::Struck) => '*',
            Some(Mark::Passing) => '=',
            Some(Mark::Error | Mark::Failing) => '!',
            None => '.',
        }
    };
    (0..WIDTH).map(character).collect()
}
