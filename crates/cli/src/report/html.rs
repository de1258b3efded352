//! Renders a report as one HTML page with no script and no external file. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::model::Report;
use super::timeline::Timeline;
use super::{chart, graph};
use crate::shared::output::{enum_name, format_time, plain};

/// The styles of the parts that the dashboard shows too.
pub const COMPONENTS_CSS: &str = include_str!("components.css");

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
                style { (PreEscaped(COMPONENTS_CSS)) (PreEscaped(include_str!("page.css"))) }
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
    html! {
        article {
            h1 { span.verdict data-state=(report.state) { (report.state) } " " (report.title) }
            (overview(report))
            (findings(report))
            (chart::render(report))
            (graph::render(&report.diagram))
            @if let Some(events) = events(&report.timeline) { h2 { "In order" } (events) }
        }
    }
}

pub fn overview(report: &Report) -> Markup {
    html! {
        p.summary { (report.summary) }
        dl.facts { @for (name, value) in &report.facts { div { dt { (name) } dd { (value) } } } }
        @for warning in &report.warnings { p.warning { (warning) } }
    }
}

/// Lists the timeline's spans as a table. Returns `None` if it has none.
pub fn events(timeline: &Timeline) -> Option<Markup> {
    let mut events: Vec<_> = timeline.spans().collect();
    events.sort_by_key(|(_, span)| span.from);
    (!events.is_empty()).then(|| {
        html! {
            table.events {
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
    })
}

pub fn findings(report: &Report) -> Markup {
    html! {
        @if !report.faults.is_empty() { h2 { "Faults" } }
        @for (step, fault) in &report.faults { p { @if !step.is_empty() { strong { (step) } ": " } (fault) } }
        @if !report.checks.is_empty() {
            h2 { "Checks" }
            table.findings {
                tr { th { "Result" } th { "Check" } th { "Found" } }
                @for check in &report.checks {
                    (finding(&check.result, &check.name, &check.requirement, &check.detail))
                }
            }
        }
        @if !report.runs.is_empty() {
            h2 { "Recent runs" }
            table.findings {
                tr { th { "Verdict" } th { "Run" } th { "Cause" } }
                @for run in &report.runs {
                    (finding(&enum_name(run.verdict), &format_time(run.time), &run.name, &run.cause))
                }
            }
        }
    }
}

fn finding(state: &str, title: &str, subtitle: &str, detail: &str) -> Markup {
    html! {
        tr {
            td data-state=(state) { (state) }
            td { (title) br; small { (subtitle) } }
            td { (detail) }
        }
    }
}
