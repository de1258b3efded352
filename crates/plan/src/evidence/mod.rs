//! Decides whether a check's probes show that the service held. Not having seen a failure is not
//! enough.
//!
//! A check is judged on a *window*: the time for which its fault is in force, or for which a kill
//! or a StatusCheck is watched. All that is known is in the stored [`CheckSummary`], so a new leader
//! goes on from there, and whatever was not stored counts as not watched.

mod ending;
mod gaps;
mod recovery;
pub mod series;
#[cfg(test)]
mod tests;

use std::time::Duration;

use faultline_api::check::{Check, CheckSummary, Conclusion};
use faultline_api::values::Time;

use crate::history::ProbeResult;

/// How often the summaries of steady checks are stored. It is a little under 10 s, so that a check
/// with the default interval is stored at every probe.
const WRITE_INTERVAL: Duration = Duration::from_millis(9500);
/// A fault's deadline in the kernel may come this much before its expiry in the controller. An
/// answer that late may have come after the fault.
pub const DEADLINE_MARGIN: Duration = Duration::from_millis(50);
/// How long a kill with checks and no duration is watched after its last strike.
pub const DEFAULT_KILL_WATCH: Duration = Duration::from_mins(1);
/// A kill is watched at least this long after it strikes, since its victim may still answer at first.
pub const MIN_KILL_WATCH: Duration = Duration::from_secs(10);

/// What this controller has seen of one running check.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// The latest results, oldest first.
    pub results: Vec<ProbeResult>,
    /// When the probe that is waiting for its answer began.
    pub pending_since: Option<Time>,
}

/// Judges one check.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub check: &'a Check,
    /// Whether the window begins with a kill. Its time to recover counts from then, and not from
    /// the end of the window.
    pub is_kill: bool,
    /// Whether a fault may have been in force since the summary was stored, even if the window has
    /// not begun.
    pub is_exposed: bool,
}

/// Begins the window, or begins it again after a pause.
pub fn open(summary: &mut CheckSummary, now: Time) {
    summary.watched_from = Some(now);
    summary.probes = 0;
    summary.failures = 0;
    summary.healthy_milliseconds = 0;
    summary.time_to_recover.clear();
}

/// Ends the window, though not before a probe that it has already counted.
pub fn close(summary: &mut CheckSummary, end: Time) {
    summary.watched_until = summary
        .watched_until
        .or(summary.last_probe_at.max(Some(end)));
}

/// Whether the summaries have changed enough to be worth a write of their own.
pub fn is_worth_storing(stored: &[CheckSummary], next: &[CheckSummary]) -> bool {
    let outline = |summary: &CheckSummary| {
        (
            summary.result,
            [summary.watched_from, summary.watched_until],
            [summary.probes == 0, summary.consecutive_failures == 0],
            summary.time_to_recover.clone(),
        )
    };
    let differs = |(old, new): (&CheckSummary, &CheckSummary)| {
        let times = new.last_probe_at.zip(old.last_probe_at);
        outline(old) != outline(new)
            || times.is_some_and(|(new, old)| new < old || new.since(old) >= WRITE_INTERVAL)
            || old.last_probe_at.is_some() != new.last_probe_at.is_some()
    };
    stored.len() != next.len() || stored.iter().zip(next).any(differs)
}

/// Drops the times that a leader with a faster clock has stored. They would hide this leader's first
/// probes, and make an old success look newer than a fault.
fn forget_future(summary: &mut CheckSummary, probes: &Probes, now: Time) {
    if summary.last_probe_at <= Some(now) {
        return;
    }
    let first_own = probes
        .results
        .first()
        .map(|probe| probe.time)
        .or(probes.pending_since);
    let start = first_own.map_or(now, |time| time.min(now));
    summary.series.retain(|point| point.time < start);
    summary.last_probe_at = Some(start.minus(Duration::from_millis(1)));
    summary.next_probe_at = Some(start);
}

fn milliseconds(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

fn conclude(summary: &mut CheckSummary, result: Conclusion, message: String) {
    summary.result = Some(result);
    summary.message = message;
}

impl Judge<'_> {
    /// Adds the probes that the summary lacks, and gives it a result if there is enough for one.
    pub fn update(&self, summary: &mut CheckSummary, probes: &Probes, now: Time) {
        forget_future(summary, probes, now);
        for probe in &probes.results {
            if Some(probe.ended) > summary.last_probe_at && probe.ended <= now {
                self.add(summary, probe);
            }
        }
        self.judge_end(summary, probes.pending_since.unwrap_or(now));
        self.judge_recovery(summary, now);
    }

    /// Returns the time since which a probe must have begun, whatever the check's interval.
    pub fn probe_since(&self, summary: &CheckSummary, now: Time) -> Option<Time> {
        let last_chance = self.last_chance(summary).filter(|time| *time <= now);
        summary
            .watched_from
            .max(self.recovery_start(summary))
            .max(last_chance)
    }

    /// Returns when to update the summary again, even if no probe has ended by then.
    pub fn wake_at(&self, summary: &CheckSummary, now: Time) -> Option<Time> {
        let times = [self.last_chance(summary), self.deadline(summary)];
        times
            .into_iter()
            .flatten()
            .find(|time| *time >= now)
            .filter(|_| !summary.is_settled())
    }

    fn add(&self, summary: &mut CheckSummary, probe: &ProbeResult) {
        series::add(&mut summary.series, probe, summary.lower_is_worse);
        let is_after_end = summary.watched_until.is_some_and(|end| probe.ended > end);
        if is_after_end {
            self.judge_end(summary, probe.time);
        }
        if !summary.is_settled() {
            self.count(summary, probe);
            if is_after_end && !self.is_recovering(summary) {
                ending::judge_next_probe(summary, probe);
            }
        }
        summary.last_probe_at = Some(probe.ended);
        summary.next_probe_at = Some(self.next_due(probe));
    }

    fn next_due(&self, probe: &ProbeResult) -> Time {
        probe.time.plus(self.check.interval()).max(probe.ended)
    }

    fn count(&self, summary: &mut CheckSummary, probe: &ProbeResult) {
        let is_watching = self.is_exposed || summary.watched_from.is_some();
        if is_watching {
            self.count_gap(summary, probe.time);
        }
        let is_in_window = summary
            .watched_from
            .is_some_and(|start| probe.time >= start)
            && summary.watched_until.is_none_or(|end| probe.ended <= end);
        if is_in_window {
            summary.healthy_milliseconds =
                milliseconds(healthy_before(summary, probe.time, probe.result.is_ok()));
            summary.probes = summary.probes.saturating_add(1);
            if probe.result.is_ok() {
                let span = milliseconds(self.next_due(probe).since(probe.time));
                summary.healthy_milliseconds = summary.healthy_milliseconds.saturating_add(span);
            } else {
                summary.failures = summary.failures.saturating_add(1);
            }
        }
        if let Err(why) = &probe.result {
            summary.consecutive_failures = summary.consecutive_failures.saturating_add(1);
            summary.consecutive_successes = 0;
            summary.passing_since = None;
            summary.last_error.clone_from(why);
        } else {
            summary.consecutive_successes = summary.consecutive_successes.saturating_add(1);
            summary.consecutive_failures = 0;
            summary.passing_since.get_or_insert(probe.ended);
            summary.recently_unwatched_milliseconds = 0;
        }
        let is_failing = summary.consecutive_failures >= self.check.threshold(false);
        if self.may_fail_at(summary, probe.ended) {
            self.track_recovery(summary, probe, is_failing);
        } else if is_watching && is_failing && !self.is_recovering(summary) {
            conclude(summary, Conclusion::Failed, summary.last_error.clone());
        } else {
            self.confirm_recovery(summary, probe);
        }
    }
}

/// Returns the healthy time, given whether the probe that began at this time is a good one.
///
/// A success was counted as healthy until the next probe was due. A probe that comes early takes the
/// rest of that time back. A bad one takes half of the time between the two, since the service went
/// down somewhere in it.
fn healthy_before(summary: &CheckSummary, began: Time, is_good: bool) -> Duration {
    let counted = Duration::from_millis(summary.healthy_milliseconds);
    let times = summary.last_probe_at.zip(summary.next_probe_at);
    let Some((answered, due)) = times.filter(|_| summary.consecutive_successes > 0) else {
        return counted;
    };
    let doubtful = if is_good {
        Duration::ZERO
    } else {
        began.min(due).since(answered) / 2
    };
    counted.saturating_sub(due.since(began) + doubtful)
}
