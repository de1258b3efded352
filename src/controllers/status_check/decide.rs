//! Decides a StatusCheck's next status from the stored one and the probes since.

use faultline_api::Invalid;
use faultline_api::check::{Check, Mode};
use faultline_api::status_check::{CheckCondition, CheckStatus, ProbeRecord};
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::values::Time;
use faultline_plan::history::ProbeResult;

const DEFAULT_HISTORY_LIMIT: u32 = 100;

/// Returns when the check's duration ends, if it has one and has started.
pub fn end(check: &Check, status: &CheckStatus) -> Option<Time> {
    Some(status.start_time?.plus(check.duration?.0))
}

pub fn decide(
    check: Result<&Check, &Invalid>,
    stored: &CheckStatus,
    probe_results: &[ProbeResult],
    now: Time,
) -> CheckStatus {
    let mut status = CheckStatus {
        start_time: stored.start_time.or(Some(now)),
        ..stored.clone()
    };
    let check = match check {
        _ if stored.completion_time.is_some() => return stored.clone(),
        Ok(check) => check,
        Err(invalid) => {
            return CheckStatus {
                phase: "Failed".into(),
                message: invalid.to_string(),
                completion_time: Some(now),
                ..status
            };
        }
    };
    let newest = stored.records.last().map(|record| record.start_time);
    for probe_result in probe_results
        .iter()
        .filter(|probe_result| Some(probe_result.time) > newest)
    {
        if !is_decided(check, &status) {
            add(&mut status, probe_result);
        }
    }
    let limit = check
        .records_history_limit
        .unwrap_or(DEFAULT_HISTORY_LIMIT)
        .max(1) as usize;
    status
        .records
        .drain(..status.records.len().saturating_sub(limit));

    let failed = has_reached_threshold(check, &status, ProbeOutcome::Failure);
    let succeeded = has_reached_threshold(check, &status, ProbeOutcome::Success);
    let is_over = end(check, &status).is_some_and(|end| end <= now);
    let (phase, reason) = match (failed, is_over) {
        (true, _) => ("Failed", "StatusCheckFailureThresholdExceed"),
        _ if succeeded && !is_continuous(check) => ("Passed", "StatusCheckSuccessThresholdExceed"),
        // A continuous check passes by never reaching its failure threshold, but only if a probe
        // has succeeded.
        (_, true) if is_continuous(check) && has_ever_succeeded(&status) => {
            ("Passed", "StatusCheckDurationExceed")
        }
        (_, true) => ("Failed", "StatusCheckDurationExceed"),
        _ => ("Running", ""),
    };
    let is_completed = phase != "Running";
    status.phase = phase.into();
    status.completion_time = is_completed.then_some(now);
    status.conditions = [
        ("Completed", is_completed, reason),
        ("DurationExceed", is_over, ""),
        ("FailureThresholdExceed", failed, ""),
        ("SuccessThresholdExceed", succeeded, ""),
    ]
    .map(|(kind, holds, reason)| CheckCondition {
        kind: kind.into(),
        status: holds.into(),
        reason: reason.into(),
        last_probe_time: status.records.last().map(|record| record.start_time),
        last_transition_time: last_transition(stored, kind, holds).or(Some(now)),
    })
    .into();
    status
}

fn is_continuous(check: &Check) -> bool {
    check.mode == Some(Mode::Continuous)
}

fn last_outcome_is(status: &CheckStatus, outcome: ProbeOutcome) -> bool {
    status
        .records
        .last()
        .is_some_and(|last| last.outcome == outcome)
}

fn has_reached_threshold(check: &Check, status: &CheckStatus, outcome: ProbeOutcome) -> bool {
    last_outcome_is(status, outcome)
        && status.streak >= check.threshold(outcome == ProbeOutcome::Success)
}

/// Whether a threshold has ended the check, so that later probes do not count.
fn is_decided(check: &Check, status: &CheckStatus) -> bool {
    has_reached_threshold(check, status, ProbeOutcome::Failure)
        || (!is_continuous(check) && has_reached_threshold(check, status, ProbeOutcome::Success))
}

/// Old records are dropped, so this compares the number of probes with the failures in a row.
fn has_ever_succeeded(status: &CheckStatus) -> bool {
    let last_succeeded = last_outcome_is(status, ProbeOutcome::Success);
    status.count > status.streak * u32::from(!last_succeeded)
}

/// Returns the stored `lastTransitionTime` of a condition, unless the condition has flipped.
fn last_transition(stored: &CheckStatus, kind: &str, holds: bool) -> Option<Time> {
    stored
        .conditions
        .iter()
        .find(|old| old.kind == kind && old.status == holds.into())?
        .last_transition_time
}

fn add(status: &mut CheckStatus, probe_result: &ProbeResult) {
    let outcome = probe_result.outcome();
    let continues = last_outcome_is(status, outcome);
    status.streak = if continues {
        status.streak.saturating_add(1)
    } else {
        1
    };
    status.count = status.count.saturating_add(1);
    status.message = probe_result
        .result
        .clone()
        .err()
        .unwrap_or_else(|| "the last probe succeeded".into());
    status.records.push(ProbeRecord {
        start_time: probe_result.time,
        outcome,
    });
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_threshold_or_the_duration_ends_the_check() {
        for (mode, results, now, phase, count) in [
            ("Synchronous", "--", 5, "Running", 2),
            ("Synchronous", "--+-", 5, "Passed", 3),
            ("Synchronous", "---+", 5, "Failed", 3),
            ("Synchronous", "-", 60, "Failed", 1),
            ("Continuous", "++--+", 5, "Running", 5),
            ("Continuous", "+---", 5, "Failed", 4),
            ("Continuous", "+--", 60, "Passed", 3),
            ("Continuous", "--", 60, "Failed", 2),
        ] {
            let check = faultline_api::parse(
                &json!({"mode": mode, "duration": "1m", "recordsHistoryLimit": 2}),
            )
            .unwrap();
            let probe_results = faultline_plan::testing::probe_results(results);
            let mut status = CheckStatus::default();
            for known in 0..=probe_results.len() {
                status = decide(Ok(&check), &status, &probe_results[..known], at(0));
            }
            status = decide(Ok(&check), &status, &probe_results, at(now));
            assert_eq!(
                (&*status.phase, status.count, status.records.len() <= 2),
                (phase, count, true),
                "{mode} {results}"
            );
        }
    }
}
