//! Judges a check when its window ends.

use std::time::Duration;

use faultline_api::check::{CheckSummary, Conclusion};
use faultline_api::values::Time;

use super::{Judge, conclude, gaps, healthy_before, seconds};
use crate::history::ProbeResult;

/// A probe that has had no answer for this long at the end may be hanging.
const SLOW_ANSWER: Duration = Duration::from_secs(1);

impl Judge<'_> {
    /// Judges a check whose window has ended. It stays open only if its next probe decides it.
    /// `next_began` is when the probe after the last counted one began, or now if none has.
    pub(super) fn judge_end(&self, summary: &mut CheckSummary, next_began: Time) {
        let Some(end) = summary.watched_until else {
            return;
        };
        if summary.is_settled() || self.is_recovering(summary) {
            return;
        }
        if let Some(why) = self.fatal_gap(summary, next_began) {
            return conclude(summary, Conclusion::Undecided, why);
        }
        let is_answered = summary.probes > 0 && summary.next_probe_at >= Some(end);
        if is_answered && summary.consecutive_failures == 0 {
            if self.check.recover_within().is_none() && succeeded_only_at_end(summary, end) {
                let why = "it succeeded only as the fault ended; lower intervalSeconds, timeoutSeconds or \
                    failureThreshold, or lengthen the run";
                return conclude(summary, Conclusion::Undecided, why.into());
            }
            return conclude(summary, Conclusion::Passed, String::new());
        }
        let length = end.since(summary.watched_from.unwrap_or(end));
        // A probe that has only just gone out is no sign of trouble.
        let due = summary.next_probe_at.unwrap_or(end);
        let healthy = healthy_before(summary, due, end.since(due) < SLOW_ANSWER);
        if healthy > length / 2 || self.check.recover_within().is_some() {
            return;
        }
        let seen = format!(
            "it was seen healthy for {} of {}",
            seconds(healthy),
            seconds(length)
        );
        let why = if summary.probes == 0 && length < self.check.timeout().min(gaps::HANDOVER_TIME) {
            format!(
                "no probe was answered in the {} that it was watched; lengthen the duration",
                seconds(length)
            )
        } else if summary.probes > 0 && summary.consecutive_failures > 0 {
            format!(
                "it was failing at the end, under its threshold ({}), and {seen}; lower \
                 intervalSeconds or failureThreshold, or lengthen the run",
                summary.last_error
            )
        } else {
            format!("its last probe had no answer at the end, and {seen}; lower timeoutSeconds")
        };
        conclude(summary, Conclusion::Undecided, why);
    }
}

/// Whether the only successes came so late that the fault may already have been over. Its deadline
/// may have been set by a leader with another clock.
fn succeeded_only_at_end(summary: &CheckSummary, end: Time) -> bool {
    let length = end.since(summary.watched_from.unwrap_or(end));
    let has_earlier_success = summary.probes
        > summary
            .failures
            .saturating_add(summary.consecutive_successes);
    length > gaps::HANDOVER_TIME
        && !has_earlier_success
        && healthy_before(summary, end, true) <= (length / 2).min(gaps::HANDOVER_TIME)
}

/// Decides a check that ended failing or unanswered, after most of its window was healthy.
pub fn judge_next_probe(summary: &mut CheckSummary, probe: &ProbeResult) {
    match &probe.result {
        _ if summary.is_settled() => {}
        Ok(()) => conclude(summary, Conclusion::Passed, String::new()),
        // The end of a fault can itself break a request, so the one under way then does not decide.
        Err(why) if Some(probe.time) >= summary.watched_until => {
            let message = format!(
                "it was failing at the end, under its threshold, and its next probe failed too \
                 ({why}); lower intervalSeconds or failureThreshold, or lengthen the run"
            );
            conclude(summary, Conclusion::Undecided, message);
        }
        _ => {}
    }
}
