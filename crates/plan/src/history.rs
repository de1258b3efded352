//! Keeps a check's results in a status. Only changes are kept, so a steady check causes no writes.

use faultline_api::status_check::ProbeRecord;
use faultline_api::status_parts::{CheckResult, ProbeOutcome};
use faultline_api::values::Time;

pub const MAX_RESULTS: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct ProbeResult {
    /// When the probe began.
    pub time: Time,
    /// When the probe got its answer or gave up.
    pub ended: Time,
    /// The latency in seconds, the query's value or the number of Ready pods.
    pub value: Option<f64>,
    /// Why the probe failed, if it did. The message is written by Faultline, and never quotes a
    /// response.
    pub result: Result<(), String>,
}

impl From<&ProbeRecord> for ProbeResult {
    fn from(record: &ProbeRecord) -> Self {
        Self {
            time: record.start_time,
            ended: record.start_time,
            value: None,
            result: if record.outcome == ProbeOutcome::Success {
                Ok(())
            } else {
                Err(String::new())
            },
        }
    }
}

impl ProbeResult {
    pub fn outcome(&self) -> ProbeOutcome {
        if self.result.is_ok() {
            ProbeOutcome::Success
        } else {
            ProbeOutcome::Failure
        }
    }
}

/// Appends each new change of outcome to `results`, and keeps only the check's last `limit`
/// results.
pub fn record_changes(
    results: &mut Vec<CheckResult>,
    check: &str,
    probe_results: &[ProbeResult],
    limit: usize,
) {
    for probe_result in probe_results {
        let last = results.iter().rfind(|result| result.check == check);
        if last.is_none_or(|last| {
            last.time < probe_result.time && last.outcome != probe_result.outcome()
        }) {
            let message = probe_result.result.clone().err().unwrap_or_default();
            results.push(CheckResult {
                check: check.into(),
                time: probe_result.time,
                outcome: probe_result.outcome(),
                message,
            });
        }
    }
    let mut excess = results
        .iter()
        .filter(|result| result.check == check)
        .count()
        .saturating_sub(limit);
    results.retain(|result| {
        let is_dropped = excess > 0 && result.check == check;
        excess -= usize::from(is_dropped);
        !is_dropped
    });
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::at;

    use super::*;
    use crate::testing::probe_results;

    #[test]
    fn only_the_last_changes_are_kept_and_seeing_them_again_adds_none() {
        let mut results = Vec::new();
        for _ in 0..2 {
            record_changes(&mut results, "steady", &probe_results("+++"), 2);
            record_changes(&mut results, "flapping", &probe_results("++--+-"), 2);
            let kept: Vec<_> = results
                .iter()
                .map(|result| (&*result.check, result.time))
                .collect();
            assert_eq!(
                kept,
                [("steady", at(0)), ("flapping", at(4)), ("flapping", at(5))]
            );
        }
    }
}
