//! Sets the time that an experiment's checks are judged on: from when its fault is in force until
//! it expires.

use std::time::Duration;

use faultline_api::status::{Channel, Record, RecordPhase, Status};
use faultline_api::values::Time;
use faultline_plan::evidence::{self, DEADLINE_MARGIN};

use crate::controllers::experiment::desired_phase::StopReason;
use crate::controllers::experiment::input::Experiment;

/// A running controller notices an expiry well within this time.
pub const LATE_EXPIRY: Duration = Duration::from_secs(5);

/// Ends the window when the experiment expires.
///
/// The end does not depend on when a controller notices, or a probe that was answered after the
/// recovery could count as evidence.
pub fn close_at_expiry(experiment: &Experiment, now: Time, status: &mut Status) {
    let Some(expiry) = status.expires_at.filter(|_| status.expired) else {
        return;
    };
    // A failed pod stays failed until a controller restores it.
    let has_overrun = !experiment.is_one_shot()
        && now.since(expiry) > LATE_EXPIRY
        && status
            .records()
            .iter()
            .any(|record| record.via == Some(Channel::ApiServer));
    let end = if has_overrun {
        now
    } else {
        expiry.minus(DEADLINE_MARGIN)
    };
    for summary in status
        .checks
        .iter_mut()
        .filter(|summary| summary.watched_from.is_some())
    {
        evidence::close(summary, end);
    }
}

/// Begins the window once every target is injected or has an error. A pause drops it, and so does
/// having no pod to follow. Each new strike of a kill begins it again.
pub fn follow_records(
    experiment: &Experiment,
    stop: Option<StopReason>,
    now: Time,
    status: &mut Status,
) {
    if status.checks.is_empty() || status.expired || status.verdict.is_some() {
        return;
    }
    let injected = |status: &Status| {
        let is_injected =
            |record: &&Record| record.via.is_some() && record.phase == RecordPhase::Injected;
        status.records().iter().filter(is_injected).count()
    };
    let records = status.records();
    let is_open = status.checks[0].watched_from.is_some();
    let (opens, drops) = if experiment.is_one_shot() {
        (
            injected(status)
                > if is_open {
                    injected(experiment.stored)
                } else {
                    0
                },
            false,
        )
    } else {
        let has_no_pod = experiment.follows_pods()
            && !records.iter().any(|record| record.may_be_in_force(false));
        let drops = has_no_pod || matches!(stop, Some(StopReason::Paused | StopReason::Halted));
        (
            !is_open
                && stop.is_none()
                && injected(status) > 0
                && records.iter().all(Record::is_settled),
            drops,
        )
    };
    for summary in &mut status.checks {
        if opens {
            evidence::open(summary, now);
        } else if drops {
            summary.watched_from = None;
        }
        // The checks stop for a pause, and start afresh after it.
        if drops && stop.is_some() {
            summary.next_probe_at = None;
            summary.consecutive_failures = 0;
        }
    }
}
