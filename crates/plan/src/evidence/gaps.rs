//! Counts the time for which a probe was due and no controller sent it.

use std::time::Duration;

use faultline_api::check::{CheckSummary, Conclusion};
use faultline_api::values::Time;

use super::recovery::has_measured;
use super::{Judge, conclude, milliseconds, seconds};

/// What a change of leader may add to the outage that a check's threshold allows.
pub const HANDOVER_TIME: Duration = Duration::from_secs(2);
/// A probe that is less late than this was only waiting for a processor.
const JITTER: Duration = Duration::from_millis(100);

impl Judge<'_> {
    /// Counts how late a probe that began at this time was.
    pub(super) fn count_gap(&self, summary: &mut CheckSummary, began: Time) {
        if let Some(why) = self
            .fatal_gap(summary, began)
            .filter(|_| summary.result.is_none())
        {
            conclude(summary, Conclusion::Undecided, why);
        }
        let was_recovering = summary
            .next_probe_at
            .is_some_and(|due| self.may_fail_at(summary, due));
        if was_recovering && is_late(summary, began) && !has_measured(summary) {
            if !self.may_fail_at(summary, began) && summary.result.is_none() {
                conclude(
                    summary,
                    Conclusion::Undecided,
                    missed_recovery(summary, began),
                );
            }
            // The service may have been down meanwhile, so its recovery is measured afresh.
            summary.consecutive_successes = 0;
            summary.passing_since = None;
            summary.time_to_recover.clear();
        }
        let late = milliseconds(self.lateness(summary, began));
        summary.unwatched_milliseconds = summary.unwatched_milliseconds.saturating_add(late);
        summary.recently_unwatched_milliseconds =
            summary.recently_unwatched_milliseconds.saturating_add(late);
    }

    /// Says why the check cannot pass, if its next probe began at this time: the gap could have
    /// hidden a failure, or most of the window was not watched.
    pub(super) fn fatal_gap(&self, summary: &CheckSummary, began: Time) -> Option<String> {
        let late = self.lateness(summary, began);
        let recent = Duration::from_millis(summary.recently_unwatched_milliseconds) + late;
        let total = Duration::from_millis(summary.unwatched_milliseconds) + late;
        let interval = self.check.interval();
        let failures_left = self
            .check
            .threshold(false)
            .saturating_sub(summary.consecutive_failures.saturating_add(1));
        let length = summary
            .watched_until
            .zip(summary.watched_from)
            .map(|(end, start)| end.since(start));
        if recent > interval.saturating_mul(failures_left) + HANDOVER_TIME {
            Some(format!(
                "no controller probed it for {}, which could have hidden a failure; run it again",
                seconds(recent + interval)
            ))
        } else {
            let length = length.filter(|length| total > HANDOVER_TIME.max(*length / 2))?;
            Some(format!(
                "no controller probed it for {} of {}; run it again",
                seconds(total),
                seconds(length)
            ))
        }
    }

    /// Returns for how long the probe was overdue, within the time in which it must not fail.
    fn lateness(&self, summary: &CheckSummary, began: Time) -> Duration {
        let Some(due) = summary
            .next_probe_at
            .filter(|_| !self.may_fail_at(summary, began))
        else {
            return Duration::ZERO;
        };
        let from = self
            .deadline(summary)
            .map_or(due, |deadline| deadline.max(due));
        let until = summary.watched_until.map_or(began, |end| end.min(began));
        Some(until.since(from))
            .filter(|late| *late > JITTER)
            .unwrap_or_default()
    }
}

/// Says that the deadline of a recovery check passed with no controller.
pub fn missed_recovery(summary: &CheckSummary, now: Time) -> String {
    format!(
        "no controller probed it for {}, so it is not known to have recovered in time; run it again",
        seconds(
            now.since(
                summary
                    .last_probe_at
                    .or(summary.watched_from)
                    .unwrap_or(now)
            )
        )
    )
}

/// Whether a probe that began at this time was later than a change of leader explains.
pub fn is_late(summary: &CheckSummary, began: Time) -> bool {
    summary
        .next_probe_at
        .is_some_and(|due| began.since(due) > HANDOVER_TIME)
}
