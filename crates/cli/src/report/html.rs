//! Renders a report as one HTML page with no script and no external file. maud escapes every value.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::model::Report;
use super::timeline::{Lane, Span};
use super::{graph, plot};
use crate::shared::output::{enum_name, format_duration, format_time, plain};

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
            (findings(report))
            @if !events.is_empty() { h2 { "Timeline" } (chart(report)) }
            @if !report.diagram.nodes.is_empty() {
                h2 { "Graph" }
                (graph::render(&report.diagram))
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

fn findings(report: &Report) -> Markup {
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

fn chart(report: &Report) -> Markup {
    let timeline = &report.timeline;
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
            @if report.plotted().next().is_some() { h3 { "Probes, in front of the faults" } }
            @for check in report.plotted() {
                div.name {
                    (check.name) br;
                    @let (low, high) = check.range();
                    @if check.values().next().is_some() { small { (low) " to " (high) (check.unit) } br; }
                    @if check.recovery.is_some() { small { "recovered in " (check.summary.time_to_recover) } }
                }
                div.lane { (plot::render(check, timeline)) }
            }
        }
        p.legend {
            @for mark in marks { span { i data-mark=(mark) {} (mark) } }
            @if timeline.left_out > 0 { span { (timeline.left_out) " more rows are left out" } }
        }
    }
}
