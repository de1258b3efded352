//! Draws a check's series as SVG, on the timeline's axis and in front of the faults.

use faultline_api::values::Time;
use maud::{Markup, html};

use super::findings::{CheckFinding, value_of};
use super::timeline::Timeline;

/// The plot's height in pixels, and the margin above and below its values. Its width is 100%.
const HEIGHT: f64 = 72.0;
const MARGIN: f64 = 7.0;

pub fn render(check: &CheckFinding, timeline: &Timeline) -> Markup {
    let share = |time: Time| timeline.share(time);
    let x = |time: Time| format!("{:.2}%", share(time));
    let width = |from: Time, to: Time| format!("{:.2}%", (share(to) - share(from)).max(0.3));
    let y = |value: f64| {
        format!(
            "{:.1}",
            HEIGHT - MARGIN - check.height(value) * (HEIGHT - 2.0 * MARGIN)
        )
    };
    let values: Vec<(Time, f64)> = check.values().collect();
    html! {
        svg.plot role="img" aria-label={ "The probes of " (check.name) } width="100%" height=(HEIGHT) {
            @for (from, to) in timeline.fault_times() {
                rect.fault x=(x(from)) width=(width(from, to)) height="100%" {}
            }
            @if let Some(threshold) = check.threshold {
                line.threshold x1="0" x2="100%" y1=(y(threshold)) y2=(y(threshold)) {}
            }
            @for pair in values.windows(2) {
                line.curve x1=(x(pair[0].0)) y1=(y(pair[0].1)) x2=(x(pair[1].0)) y2=(y(pair[1].1)) {}
            }
            @for point in &check.summary.series {
                circle.failed[point.failed] cx=(x(point.time)) r=(if point.failed { 4 } else { 2 })
                    cy=(value_of(point).map_or_else(|| (HEIGHT / 2.0).to_string(), y)) {
                    title {
                        @if point.failed { "failed " }
                        @if point.value.is_empty() { "with no value" } @else { (point.value) (check.unit) }
                    }
                }
            }
            @if let Some((from, to)) = check.recovery {
                rect.recovery x=(x(from)) width=(width(from, to)) y=(HEIGHT - 4.0) height="4" {}
            }
        }
    }
}
