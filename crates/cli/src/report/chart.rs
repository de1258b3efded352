//! Draws the timeline, with a lane for each pod, check and step.
//!
//! Positions are SVG attributes, because the dashboard's content security policy allows no inline
//! style.

use std::time::Duration;

use maud::{Markup, html};

use super::model::Report;
use super::plot;
use super::timeline::{Lane, Mark, Timeline};
use crate::shared::output::format_duration;

/// The seconds between two ticks of the axis are the first of these that needs few enough ticks.
const STEPS: [u32; 16] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 86_400, 604_800,
];
const MAX_TICKS: u32 = 6;
/// The least share of the width that a span gets, in percent, so that a short one stays visible.
const MIN_WIDTH: f64 = 0.5;

pub fn render(report: &Report) -> Markup {
    let timeline = &report.timeline;
    let mut marks: Vec<Mark> = timeline.spans().map(|(_, span)| span.mark).collect();
    marks.sort_unstable_by_key(|mark| mark.words());
    marks.dedup();
    html! {
        @if !marks.is_empty() {
            h2 { "Timeline" }
            div.chart {
                (axis(timeline))
                @for (section, lanes) in &timeline.sections {
                    h3 { (format!("{section:?}")) }
                    @for each in lanes { (lane(each, timeline)) }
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
                @for mark in marks {
                    span { svg aria-hidden="true" width="16" height="20" { (sample(mark)) } (mark.words()) }
                }
                @if timeline.left_out > 0 { span { (timeline.left_out) " more rows are left out" } }
            }
        }
    }
}

fn axis(timeline: &Timeline) -> Markup {
    let length = timeline.length();
    let fits = |step: &u32| length / f64::from(*step) <= f64::from(MAX_TICKS);
    let step = STEPS.into_iter().find(fits).unwrap_or(u32::MAX);
    let ticks = (0..=MAX_TICKS)
        .map_while(|count| step.checked_mul(count))
        .filter(|tick| f64::from(*tick) <= length);
    html! {
        div.axis {
            svg aria-hidden="true" width="100%" height="100%" {
                @for tick in ticks {
                    @let x = percent(f64::from(tick) / length * 100.0);
                    line x1=(x) x2=(x) y1="20" y2="100%" {}
                    text x=(x) y="13" { (format_duration(Duration::from_secs(tick.into()))) }
                }
            }
        }
    }
}

fn lane(lane: &Lane, timeline: &Timeline) -> Markup {
    let captions: Vec<&str> = lane.spans.iter().map(|span| span.mark.words()).collect();
    html! {
        div.name { (lane.name) " " small { (lane.detail) } }
        div.lane {
            svg role="img" aria-label=(captions.join(", then ")) width="100%" height="20" {
                @for span in &lane.spans {
                    g {
                        title { (span.caption()) }
                        (shape(span.mark, timeline.share(span.from), timeline.share(span.to)))
                    }
                }
            }
        }
    }
}

fn sample(mark: Mark) -> Markup {
    match mark {
        Mark::Struck | Mark::Error => shape(mark, 50.0, 50.0),
        _ => shape(mark, 0.0, 100.0),
    }
}

/// Draws a mark between two shares of the width. No two marks differ only in colour.
fn shape(mark: Mark, from: f64, to: f64) -> Markup {
    let x = percent(from);
    let width = (to - from).max(MIN_WIDTH);
    html! {
        g data-mark=(mark.words()) {
            @match mark {
                Mark::Struck => svg x=(x) { path d="M0 2l8 8-8 8-8-8z" {} },
                Mark::Error => circle cx=(x) cy="10" r="7" {},
                Mark::Passing => rect x=(x) width=(percent(width)) y="7" height="6" rx="3" {},
                _ => rect x=(x) width=(percent(width)) y="3" height="14" rx="3" {},
            }
            @if mark == Mark::Failing { line x1=(x) x2=(percent(from + width)) y1="10" y2="10" {} }
        }
    }
}

fn percent(share: f64) -> String {
    format!("{share:.2}%")
}
