//! Turns a check's probe results into its health, by counting results in a row against its
//! thresholds.

use faultline_api::check::Check;
use faultline_plan::evidence::Probes;
use faultline_plan::history::ProbeResult;

/// How many earlier results a check keeps besides its latest one.
const MAX_RESULTS: usize = 100;

/// Whether a check has reached its success or its failure threshold. A check keeps that state until
/// it reaches the other threshold.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Undecided,
    Passing,
    Failing(String),
}

/// The results of one running check.
#[derive(Default)]
pub struct CheckState {
    pub health: Health,
    last_succeeded: bool,
    /// How many probes in a row have had the same outcome as the latest one.
    streak: u32,
    /// The first failure of the check after it had passed. It is kept because the next reconcile
    /// must see it, even if the service has recovered by then.
    pub latched_failure: Option<String>,
    pub probes: Probes,
}

impl CheckState {
    pub fn record(&mut self, check: &Check, probe_result: ProbeResult) {
        let success = probe_result.result.is_ok();
        if self.last_succeeded != success {
            self.streak = 0;
        }
        self.last_succeeded = success;
        self.streak = self.streak.saturating_add(1);
        if self.streak >= check.threshold(success) {
            if self.health == Health::Passing {
                self.latched_failure = self
                    .latched_failure
                    .take()
                    .or(probe_result.result.clone().err());
            }
            self.health = probe_result
                .result
                .clone()
                .map_or_else(Health::Failing, |()| Health::Passing);
        }
        self.probes.pending_since = None;
        let results = &mut self.probes.results;
        results.drain(..results.len().saturating_sub(MAX_RESULTS));
        results.push(probe_result);
    }
}
