//! Runs a task for each check that an object's controller wants.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use faultline_api::check::Check;
use faultline_plan::history::ProbeResult;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::health::{CheckState, Health};
use super::probe::{self, Prober};
use crate::runtime::{clock, spawner};

/// One object's running checks, by key. A check's task ends once the check is removed from here.
pub struct RunningChecks<K>(BTreeMap<K, Arc<Mutex<CheckState>>>);

impl<K> Default for RunningChecks<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> RunningChecks<K> {
    /// Starts the wanted checks and stops all others. Each result wakes the object with this UID.
    pub fn set_desired(
        &mut self,
        wanted: &[(K, &Check)],
        prober: &Arc<Prober>,
        namespace: &str,
        uid: &str,
    ) {
        self.0
            .retain(|key, _| wanted.iter().any(|(wanted, _)| wanted == key));
        for (key, check) in wanted {
            self.0.entry(key.clone()).or_insert_with(|| {
                let state = Arc::default();
                spawner::spawn(probe_periodically(
                    Arc::downgrade(&state),
                    (*check).clone(),
                    prober.clone(),
                    namespace.into(),
                    uid.into(),
                ));
                state
            });
        }
    }

    /// Returns a check's health. A check that passed and then failed is reported as failing until
    /// it is stopped or `clear_failure` is called.
    pub fn health(&self, key: &K) -> Health {
        let Some(state) = self.0.get(key).map(|state| state.lock()) else {
            return Health::Undecided;
        };
        state
            .latched_failure
            .clone()
            .map_or_else(|| state.health.clone(), Health::Failing)
    }

    /// Forgets that a check failed after it had passed, so that it can pass again.
    pub fn clear_failure(&self, key: &K) {
        self.0
            .get(key)
            .inspect(|state| state.lock().latched_failure = None);
    }

    /// Returns a check's latest results, oldest first. About a hundred are kept.
    pub fn probe_results(&self, key: &K) -> Vec<ProbeResult> {
        self.0
            .get(key)
            .map(|state| state.lock().probe_results.clone())
            .unwrap_or_default()
    }
}

/// Probes at the check's interval until the check is removed from its `RunningChecks`.
async fn probe_periodically(
    state: Weak<Mutex<CheckState>>,
    check: Check,
    prober: Arc<Prober>,
    namespace: String,
    uid: String,
) {
    while state.strong_count() > 0 {
        let time = clock::now();
        let next = Instant::now() + check.interval();
        let result = probe::run(&check, &prober, &namespace).await;
        state
            .upgrade()
            .inspect(|state| state.lock().record(&check, ProbeResult { time, result }));
        prober.triggers.wake(&uid);
        sleep_until(next).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn thresholds_count_results_in_a_row_and_a_failure_is_not_forgotten() {
        let check: Check =
            faultline_api::parse(&json!({"failureThreshold": 2, "successThreshold": 2})).unwrap();
        let failing = || Health::Failing("no".into());
        for (results, expected) in [
            ("+-+-", Health::Undecided),
            ("++-+-", Health::Passing),
            ("--+", failing()),
            ("--++", Health::Passing),
            ("++--++", failing()),
        ] {
            let mut state = CheckState::default();
            for probe_result in faultline_plan::testing::probe_results(results) {
                state.record(&check, probe_result);
            }
            assert_eq!(
                RunningChecks([(0, Arc::new(state.into()))].into()).health(&0),
                expected,
                "{results}"
            );
        }
    }
}
