//! Renders a report as one HTML page with no script and no external file. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::diagram::{Diagram, Node};
use super::model::Report;
use super::timeline::{Lane, Span, Timeline};
use crate::shared::output::{format_duration, plain};

/// The width and height of a step's box, in pixels. `CELL` is the grid cell around it.
const BOX: (usize, usize) = (170, 48);
const CELL: (usize, usize) = (226, 68);
const LABEL_CHARS: usize = 20;

pub fn render(reports: &[Report]) -> String {
    let titles: Vec<String> = reports
        .iter()
        .map(|report| format!("{}: {}", report.state, report.title))
        .collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (titles.join("; ")) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                @for report in reports { (article(report)) }
                footer { "Faultline " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    page.into_string()
        .lines()
        .flat_map(|line| [plain(line), "\n".into()])
        .collect()
}

fn article(report: &Report) -> Markup {
    let timeline = &report.timeline;
    let spans = timeline
        .sections
        .values()
        .flatten()
        .flat_map(|lane| lane.spans.iter().map(move |span| (lane, span)));
    let mut events: Vec<(&Lane, &Span)> = spans.collect();
    events.sort_by_key(|(_, span)| span.from);
    html! {
        article {
            h1 { span.verdict data-state=(report.state) { (report.state) } " " (report.title) }
            p.summary { (report.summary) }
            dl { @for (name, value) in &report.facts { div { dt { (name) } dd { (value) } } } }
            @for warning in &report.warnings { p.warning { (warning) } }
            @if !events.is_empty() { h2 { "Timeline" } (chart(timeline)) }
            @if !report.diagram.nodes.is_empty() {
                h2 { "Graph" }
                div.graph { (graph(&report.diagram)) }
            }
            @if !events.is_empty() {
                h2 { "In order" }
                table {
                    tr { th { "At" } th { "For" } th { "What" } th { "State" } }
                    @for (lane, span) in events {
                        tr {
                            td { (format!("{:.1} s", timeline.offset(span.from))) }
                            td {
                                @if span.to > span.from {
                                    (format!("{:.1} s", span.to.since(span.from).as_secs_f64()))
                                }
                            }
                            td { (lane.name) " " small { (lane.detail) } }
                            td { (span.caption()) }
                        }
                    }
                }
            }
        }
    }
}

fn chart(timeline: &Timeline) -> Markup {
    let length = timeline.offset(timeline.end).max(1.0);
    let percent = |seconds: f64| format!("{:.2}%", (seconds / length * 100.0).min(100.0));
    let steps = [
        1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 86_400, 604_800,
    ];
    let step = steps
        .into_iter()
        .find(|step| length / f64::from(*step) <= 8.0)
        .unwrap_or(u32::MAX);
    let ticks: Vec<u32> = (0..9)
        .map_while(|count| step.checked_mul(count))
        .filter(|tick| f64::from(*tick) <= length)
        .collect();
    let mut marks: Vec<&str> = timeline
        .sections
        .values()
        .flatten()
        .flat_map(|lane| &lane.spans)
        .map(|span| span.mark.words())
        .collect();
    marks.sort_unstable();
    marks.dedup();
    html! {
        div.chart style={ "--tick:" (percent(step.into())) } {
            div {}
            div.axis {
                @for tick in ticks {
                    span style={ "left:" (percent(tick.into())) } {
                        (format_duration(std::time::Duration::from_secs(tick.into())))
                    }
                }
            }
            @for (section, lanes) in &timeline.sections {
                h3 { (format!("{section:?}")) }
                @for lane in lanes {
                    div.name { (lane.name) " " small { (lane.detail) } }
                    div.lane {
                        @for span in &lane.spans {
                            @let from = timeline.offset(span.from);
                            @let to = timeline.offset(span.to);
                            @let width = to.min(length) - from.min(length);
                            i data-mark=(span.mark.words()) title=(span.caption())
                                style={ "left:" (percent(from)) ";width:" (percent(width)) } {}
                        }
                    }
                }
            }
        }
        p.legend {
            @for mark in marks { span { i data-mark=(mark) {} (mark) } }
            @if timeline.left_out > 0 { span { (timeline.left_out) " more rows are left out" } }
        }
    }
}

fn graph(diagram: &Diagram) -> Markup {
    let corner = |node: &Node| (node.column * CELL.0 + 2, node.row * CELL.1 + 2);
    let (right, bottom) = diagram
        .nodes
        .iter()
        .map(corner)
        .fold((0, 0), |(right, bottom), (x, y)| {
            (right.max(x), bottom.max(y))
        });
    let arrow = |(from, to): &(usize, usize)| {
        let (x1, y1) = corner(&diagram.nodes[*from]);
        let (x2, y2) = corner(&diagram.nodes[*to]);
        let x1 = x1 + BOX.0;
        let y1 = y1 + BOX.1 / 2;
        let y2 = y2 + BOX.1 / 2;
        let bend = (CELL.0 - BOX.0) / 2;
        // An arrow that skips a column runs between the rows, so that it does not seem to touch a
        // box there.
        let between = y1 + CELL.1 / 2;
        let detour = if x2 - x1 > CELL.0 {
            format!(
                "C{0} {y1} {0} {between} {1} {between}H{2}C{3} {between}",
                x1 + bend,
                x1 + 2 * bend,
                x2 - 2 * bend,
                x2 - bend
            )
        } else {
            format!("C{} {y1}", x1 + bend)
        };
        format!(
            "M{x1} {y1}{detour} {} {y2} {x2} {y2}m-7 -4l7 4l-7 4",
            x2 - bend
        )
    };
    let label = |name: &str| {
        if name.chars().count() > LABEL_CHARS {
            name.chars().take(LABEL_CHARS - 1).chain(['…']).collect()
        } else {
            name.to_owned()
        }
    };
    html! {
        svg role="img" aria-label="The steps, and what each follows"
            width=(right + BOX.0 + 2) height=(bottom + CELL.1) {
            @for pair in &diagram.arrows { path d=(arrow(pair)) {} }
            @for node in &diagram.nodes {
                @let (x, y) = corner(node);
                g data-state=(node.state) {
                    title { (node.name) }
                    rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="6" {}
                    text x=(x + 12) y=(y + 20) { (label(&node.name)) }
                    text.small x=(x + 12) y=(y + 37) { (node.kind) ", " (node.state) }
                }
            }
        }
    }
}
