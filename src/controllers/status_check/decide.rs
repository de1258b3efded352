//! Decides a StatusCheck's next status from the stored one and the probes since.

use faultline_api::Invalid;
use faultline_api::check::{Check, CheckSummary, Conclusion};
use faultline_api::status_check::{CheckCondition, CheckStatus, ProbeRecord};
use faultline_api::status_parts::ProbeOutcome;
use faultline_api::values::Time;
use faultline_plan::evidence::{self, Judge, Probes};
use faultline_plan::history::ProbeResult;

const DEFAULT_HISTORY_LIMIT: u32 = 100;

/// What a StatusCheck's next status is decided from.
pub struct Input<'a> {
    pub check: Result<&'a Check, &'a Invalid>,
    pub stored: &'a CheckStatus,
    pub probes: &'a Probes,
    /// When its Workflow has told it to end.
    pub until: Option<Time>,
    /// Why a user wants it ended, if one does.
    pub abort: Option<&'a str>,
    pub now: Time,
}

impl Input<'_> {
    /// Returns when the check's time ends, if it has an end.
    pub fn end(&self) -> Option<Time> {
        let start = self.stored.start_time.unwrap_or(self.now);
        let of_duration = self
            .check
            .ok()?
            .duration
            .map(|duration| start.plus(duration.0));
        of_duration.into_iter().chain(self.until).min()
    }

    /// Returns the check, or why it must not run.
    fn runnable(&self) -> Result<&Check, String> {
        match self.abort {
            Some(why) => Err(why.into()),
            None => self.check.map_err(ToString::to_string),
        }
    }

    fn summary(&self, check: &Check) -> CheckSummary {
        let stored = self.stored;
        let mut summary = stored.summary.clone().unwrap_or_else(|| {
            let mut summary = CheckSummary::new(check, "statusCheck");
            evidence::open(&mut summary, self.now);
            // An earlier release kept records and no summary.
            let last = stored
                .records
                .last()
                .map(|last| last.start_time.plus(check.interval()));
            summary.next_probe_at = last.or(Some(self.now));
            summary
        });
        if let Some(end) = self
            .end()
            .filter(|end| check.is_continuous() && *end <= self.now)
        {
            evidence::close(&mut summary, end);
        }
        let judge = Judge {
            check,
            is_kill: false,
            is_exposed: true,
        };
        judge.update(&mut summary, self.probes, self.now);
        summary
    }
}

pub fn decide(input: &Input) -> CheckStatus {
    let Input { stored, now, .. } = *input;
    let mut status = CheckStatus {
        start_time: stored.start_time.or(Some(now)),
        ..stored.clone()
    };
    let check = match input.runnable() {
        _ if stored.completion_time.is_some() => return stored.clone(),
        Ok(check) => check,
        Err(message) => {
            return CheckStatus {
                phase: "Failed".into(),
                message,
                completion_time: Some(now),
                ..status
            };
        }
    };
    let newest = stored.records.last().map(|record| record.start_time);
    for probe_result in input
        .probes
        .results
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

    let mut summary = input.summary(check);
    let subject = check
        .name
        .as_ref()
        .map_or_else(|| "it".into(), |name| format!("the check {name}"));
    let failed = if check.is_continuous() {
        summary.result == Some(Conclusion::Failed)
    } else {
        has_reached_threshold(check, &status, ProbeOutcome::Failure)
    };
    let succeeded = has_reached_threshold(check, &status, ProbeOutcome::Success);
    let is_over = input.end().is_some_and(|end| end <= now);
    let (phase, reason) = match (failed, is_over) {
        (true, _) => ("Failed", "StatusCheckFailureThresholdExceed"),
        _ if succeeded && !check.is_continuous() => ("Passed", "StatusCheckSuccessThresholdExceed"),
        (_, true) if check.is_continuous() => match summary.result {
            // Its next probe decides it.
            None => ("Running", ""),
            Some(Conclusion::Passed) => ("Passed", "StatusCheckDurationExceed"),
            Some(_) => {
                status.message = format!("{subject} {}", summary.describe());
                ("Failed", "StatusCheckDurationExceed")
            }
        },
        (_, true) => ("Failed", "StatusCheckDurationExceed"),
        _ => ("Running", ""),
    };
    let is_completed = phase != "Running";
    if failed && !summary.last_error.is_empty() {
        let prefix = check.name.as_ref().map(|_| format!("{subject} failed: "));
        status.message = prefix.unwrap_or_default() + &summary.last_error;
    }
    if !check.is_continuous() {
        // A synchronous check waits for a success, so a gap can hide nothing that counts.
        let has_passed = phase == "Passed";
        summary.result = is_completed.then_some(if has_passed {
            Conclusion::Passed
        } else {
            Conclusion::Failed
        });
        summary.message = if is_completed && !has_passed {
            summary.last_error.clone()
        } else {
            String::new()
        };
    }
    status.summary = Some(summary);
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
        || (!check.is_continuous() && has_reached_threshold(check, status, ProbeOutcome::Success))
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
            ("Continuous", "+--", 60, "Failed", 3),
            ("Continuous", &"+".repeat(60), 60, "Passed", 60),
            ("Continuous", &"+".repeat(30), 60, "Failed", 30),
            ("Continuous", &("+".repeat(59) + "-"), 60, "Running", 60),
            ("Continuous", &("+".repeat(59) + "-+"), 60, "Passed", 61),
            ("Continuous", &("+".repeat(58) + "-+--"), 61, "Failed", 62),
            ("Continuous", "--", 60, "Failed", 2),
        ] {
            let check = faultline_api::parse(
                &json!({"mode": mode, "duration": "1m", "intervalSeconds": 1, "recordsHistoryLimit": 2}),
            )
            .unwrap();
            let mut probes = Probes::default();
            let mut status = CheckStatus::default();
            let mut reconcile = |probes: &Probes, now| {
                status = decide(&Input {
                    check: Ok(&check),
                    stored: &status,
                    probes,
                    until: None,
                    abort: None,
                    now,
                });
            };
            for result in faultline_plan::testing::probe_results(results) {
                probes.results.push(result.clone());
                reconcile(&probes, result.time);
            }
            reconcile(&probes, at(now));
            assert_eq!(
                (&*status.phase, status.count, status.records.len() <= 2),
                (phase, count, true),
                "{mode} {results}"
            );
        }
    }
}
