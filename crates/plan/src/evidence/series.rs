//! Keeps a bounded series of a check's probes that spans the whole run.

use faultline_api::check::Point;

use crate::history::ProbeResult;

pub const MAX_POINTS: usize = 60;

/// Formats a value to six significant digits.
pub fn format_value(value: f64) -> String {
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-6..1e15).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

pub(super) fn add(series: &mut Vec<Point>, probe: &ProbeResult, is_lower_worse: bool) {
    series.push(Point {
        time: probe.time,
        value: probe.value.map(format_value).unwrap_or_default(),
        failed: probe.result.is_err(),
    });
    shrink(series, MAX_POINTS, is_lower_worse);
}

/// Merges neighbours until at most `limit` points are left. It takes those that cover the least
/// time, and keeps the worse value, so that no spike or failure disappears.
pub fn shrink(series: &mut Vec<Point>, limit: usize, is_lower_worse: bool) {
    while series.len() > limit {
        let cost = |(_, three): &(usize, &[Point])| {
            (
                three[0].failed != three[1].failed,
                three[2].time.since(three[0].time),
            )
        };
        let Some((index, _)) = series.windows(3).enumerate().min_by_key(cost) else {
            return series.clear();
        };
        let second = series.remove(index + 1);
        let first = &mut series[index];
        let is_worse = match (first.value.parse::<f64>(), second.value.parse::<f64>()) {
            (Ok(first), Ok(second)) => (second < first) == is_lower_worse,
            (first, _) => first.is_err(),
        };
        if is_worse {
            first.value = second.value;
        }
        first.failed |= second.failed;
    }
}
