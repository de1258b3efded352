//! The rules of a check with `recoverWithin`. It may fail until its deadline, and after that it is
//! judged as any other check is.

use faultline_api::check::{CheckSummary, Conclusion};
use faultline_api::values::Time;

use super::{Judge, conclude, gaps};
use crate::history::ProbeResult;

/// The time to recover of a check that has not failed since its fault.
const AT_ONCE: &str = "0.000s";

impl Judge<'_> {
    /// Returns when the time to recover starts to count.
    pub(super) fn recovery_start(&self, summary: &CheckSummary) -> Option<Time> {
        self.check.recover_within()?;
        summary
            .watched_from
            .filter(|_| self.is_kill)
            .or(summary.watched_until)
    }

    pub(super) fn deadline(&self, summary: &CheckSummary) -> Option<Time> {
        Some(
            self.recovery_start(summary)?
                .plus(self.check.recover_within()?),
        )
    }

    /// Returns when to send an extra probe, so that a long interval cannot miss a recovery.
    pub(super) fn last_chance(&self, summary: &CheckSummary) -> Option<Time> {
        let limit = self.check.recover_within()?;
        let time = limit.saturating_sub(self.check.timeout()).max(limit / 2);
        Some(self.recovery_start(summary)?.plus(time))
            .filter(|_| summary.time_to_recover.is_empty())
    }

    pub(super) fn may_fail_at(&self, summary: &CheckSummary, time: Time) -> bool {
        self.check.recover_within().is_some()
            && self
                .deadline(summary)
                .is_none_or(|deadline| time <= deadline)
    }

    /// Whether the rules in this file decide the check, and not those for the end of a window.
    pub(super) fn is_recovering(&self, summary: &CheckSummary) -> bool {
        let ends_early = summary
            .watched_until
            .is_some_and(|end| self.may_fail_at(summary, end));
        self.check.recover_within().is_some() && (ends_early || summary.time_to_recover.is_empty())
    }

    /// Follows a probe that ended before the deadline.
    pub(super) fn track_recovery(
        &self,
        summary: &mut CheckSummary,
        probe: &ProbeResult,
        is_failing: bool,
    ) {
        // The first outage counts however short it is. After that, stray failures do not.
        let is_first = !has_measured(summary);
        let has_hung = probe.ended.since(probe.time) > self.check.interval();
        if is_failing || (is_first && (probe.result.is_err() || has_hung)) {
            summary.time_to_recover.clear();
            summary.passing_since = probe.result.is_ok().then_some(probe.ended);
        }
        self.confirm_recovery(summary, probe);
    }

    /// Sets the time to recover once enough probes in a row have succeeded, starting in time.
    pub(super) fn confirm_recovery(&self, summary: &mut CheckSummary, probe: &ProbeResult) {
        let Some((start, since)) = self.recovery_start(summary).zip(summary.passing_since) else {
            return;
        };
        let is_in_time = self.may_fail_at(summary, probe.ended)
            || self.is_confirming(summary)
            || !summary.time_to_recover.is_empty();
        let is_passing = summary.consecutive_successes >= self.check.threshold(true);
        if probe.time < start || !is_in_time || !is_passing {
            return;
        }
        if summary.time_to_recover.is_empty() {
            summary.time_to_recover = format!("{:.3}s", since.since(start).as_secs_f64());
        }
        if summary.result.is_none() && summary.watched_until.is_some_and(|end| probe.time >= end) {
            conclude(summary, Conclusion::Passed, String::new());
        }
    }

    /// Whether successes began in time, and may yet reach the success threshold.
    fn is_confirming(&self, summary: &CheckSummary) -> bool {
        let since = summary.passing_since;
        since >= self.recovery_start(summary) && since <= self.deadline(summary)
    }

    /// Fails a check that has not recovered by its deadline.
    pub(super) fn judge_recovery(&self, summary: &mut CheckSummary, now: Time) {
        let Some(limit) = self.check.recover_within() else {
            return;
        };
        if summary.result.is_some()
            || self.may_fail_at(summary, now)
            || !self.is_recovering(summary)
        {
            return;
        }
        let is_unwatched = gaps::is_late(summary, now.minus(self.check.timeout()));
        let has_recovered = !summary.time_to_recover.is_empty();
        if (has_recovered || self.is_confirming(summary)) && !is_unwatched {
            return;
        }
        if is_unwatched {
            return conclude(
                summary,
                Conclusion::Undecided,
                gaps::missed_recovery(summary, now),
            );
        }
        let why = Some(&*summary.last_error).filter(|why| !why.is_empty());
        let why = why.unwrap_or("no probe was answered in that time");
        conclude(
            summary,
            Conclusion::Failed,
            format!("it did not pass again within {limit:?}: {why}"),
        );
    }
}

/// Whether the check has failed since its fault, and then recovered.
pub fn has_measured(summary: &CheckSummary) -> bool {
    ![AT_ONCE, ""].contains(&&*summary.time_to_recover)
}
