//! Renders a report as Markdown, with the graph in Mermaid.

use super::findings::CheckFinding;
use super::model::Report;
use super::timeline::{Lane, Mark, Timeline};
use crate::shared::output::{enum_name, format_time, plain};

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
    lines.extend(findings(report));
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
    if report.plotted().next().is_some() {
        lines.extend(["", "| Probes | Timeline | Range |", "|---|---|---|"].map(String::from));
    }
    for check in report.plotted() {
        let (low, high) = check.range();
        let range = check
            .values()
            .next()
            .map(|_| format!("{low} to {high}{}", check.unit));
        lines.push(format!(
            "| {} | `{}` | {} |",
            text(&check.name),
            sparkline(timeline, check),
            range.unwrap_or_default()
        ));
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

fn findings(report: &Report) -> Vec<String> {
    let fault = |(step, fault): &(String, String)| {
        format!(
            "- {}: {}",
            text(format!("Fault {step}").trim_end()),
            text(fault)
        )
    };
    let row = |cells: &[&str]| {
        format!(
            "| {} |",
            cells
                .iter()
                .map(|cell| text(cell))
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let mut lines: Vec<String> = report.faults.iter().map(fault).collect();
    if !report.checks.is_empty() {
        lines.extend(
            [
                "",
                "| Result | Check | Required | Found |",
                "|---|---|---|---|",
            ]
            .map(String::from),
        );
    }
    lines.extend(report.checks.iter().map(|check| {
        row(&[
            &check.result,
            &check.name,
            &check.requirement,
            &check.detail,
        ])
    }));
    if !report.runs.is_empty() {
        lines.extend(
            ["", "| Verdict | Time | Run | Cause |", "|---|---|---|---|"].map(String::from),
        );
    }
    lines.extend(report.runs.iter().map(|run| {
        row(&[
            &enum_name(run.verdict),
            &format_time(run.time),
            &run.name,
            &run.cause,
        ])
    }));
    lines
}

/// Draws a check's series with one character for each cell of a bar. A failure is `!`.
fn sparkline(timeline: &Timeline, check: &CheckFinding) -> String {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let character = |place: u32| {
        let (from, to) = cell(timeline, place);
        let is_here = |time| (from..to).contains(&timeline.offset(time));
        let here = || {
            check
                .summary
                .series
                .iter()
                .filter(|point| is_here(point.time))
        };
        let highest = check
            .values()
            .filter(|(time, _)| is_here(*time))
            .map(|(_, value)| check.height(value))
            .reduce(f64::max);
        match highest {
            _ if here().any(|point| point.failed) => '!',
            Some(height) => {
                LEVELS[(1..8)
                    .filter(|level| height * 8.0 >= f64::from(*level))
                    .count()]
            }
            None if here().next().is_some() => '=',
            None => '.',
        }
    };
    (0..WIDTH).map(character).collect()
}

/// Returns the seconds at which a cell of a bar begins and ends.
fn cell(timeline: &Timeline, place: u32) -> (f64, f64) {
    let length = timeline.offset(timeline.end).max(1.0) / f64::from(WIDTH);
    let to = if place + 1 == WIDTH {
        f64::INFINITY
    } else {
        f64::from(place + 1) * length
    };
    (f64::from(place) * length, to)
}

fn bar(timeline: &Timeline, lane: &Lane) -> String {
    let character = |place: u32| {
        let (from, to) = cell(timeline, place);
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
