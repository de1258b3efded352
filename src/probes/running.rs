//! Runs a task for each check that an object's controller wants.

use std::collections::BTreeMap;
use std::sync::Arc;

use faultline_api::check::Check;
use faultline_api::values::Time;
use faultline_plan::evidence::Probes;
use kube::Api;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::handover;
use super::health::{CheckState, Health};
use super::probe::Prober;
use super::secret::SecretReader;
use crate::runtime::{clock, spawner};

struct RunningCheck {
    state: Arc<Mutex<CheckState>>,
    /// The time since which a probe must have begun. Dropping this ends the task.
    probe_since: watch::Sender<Option<Time>>,
}

/// One object's running checks, by key. A check's task ends once the check is removed from here.
pub struct RunningChecks<K> {
    checks: BTreeMap<K, RunningCheck>,
    handover_guard: Option<handover::Guard>,
}

impl<K> Default for RunningChecks<K> {
    fn default() -> Self {
        Self {
            checks: BTreeMap::new(),
            handover_guard: None,
        }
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
        self.checks
            .retain(|key, _| wanted.iter().any(|(wanted, _)| wanted == key));
        self.handover_guard.take_if(|_| wanted.is_empty());
        for (key, check) in wanted {
            self.checks.entry(key.clone()).or_insert_with(|| {
                self.handover_guard = prober.handover.guard();
                let state = Arc::<Mutex<CheckState>>::default();
                let (probe_since, requests) = watch::channel(None);
                let task = Task {
                    state: state.clone(),
                    check: (*check).clone(),
                    prober: prober.clone(),
                    namespace: namespace.into(),
                    uid: uid.into(),
                };
                spawner::spawn(task.run(requests));
                RunningCheck { state, probe_since }
            });
        }
    }

    /// Sends a probe now, in place of any that is under way, unless one has begun since `time`.
    pub fn probe_since(&self, key: &K, time: Option<Time>) {
        if let Some(check) = self.checks.get(key) {
            check
                .probe_since
                .send_if_modified(|since| std::mem::replace(since, time) != time);
        }
    }

    /// Returns a check's health. A check that passed and then failed is reported as failing until
    /// it is stopped or `clear_failure` is called.
    pub fn health(&self, key: &K) -> Health {
        let Some(state) = self.checks.get(key).map(|check| check.state.lock()) else {
            return Health::Undecided;
        };
        state
            .latched_failure
            .clone()
            .map_or_else(|| state.health.clone(), Health::Failing)
    }

    /// Forgets that a check failed after it had passed, so that it can pass again.
    pub fn clear_failure(&self, key: &K) {
        self.checks
            .get(key)
            .inspect(|check| check.state.lock().latched_failure = None);
    }

    /// Returns a check's latest probes. About a hundred are kept.
    pub fn probes(&self, key: &K) -> Probes {
        let probes = |check: &RunningCheck| check.state.lock().probes.clone();
        self.checks.get(key).map(probes).unwrap_or_default()
    }

    /// Lets a leader that is stopping go on, now that the latest probes are stored.
    pub fn confirm_handover(&mut self) {
        self.handover_guard = None;
    }
}

struct Task {
    state: Arc<Mutex<CheckState>>,
    check: Check,
    prober: Arc<Prober>,
    namespace: String,
    uid: String,
}

impl Task {
    /// Probes at the check's interval, and whenever asked, until the sender is dropped.
    async fn run(self, mut requests: watch::Receiver<Option<Time>>) {
        let client = self.prober.settings.client.clone();
        let mut secret = SecretReader::new(Api::namespaced(client, &self.namespace));
        loop {
            let began = clock::now();
            // A time from another leader's clock may lie ahead. It is served once it has come.
            let asked = async {
                loop {
                    let since = requests.borrow_and_update().filter(|since| *since > began);
                    let wait = since.map(|since| since.since(clock::now()));
                    tokio::select! {
                        biased;
                        changed = requests.changed() => changed?,
                        () = sleep_until(Instant::now() + wait.unwrap_or_default()), if wait.is_some() => {
                            return Ok::<_, watch::error::RecvError>(());
                        }
                    }
                }
            };
            tokio::select! {
                biased;
                asked = asked => if asked.is_err() { return },
                () = self.probe_and_wait(&mut secret) => {}
            }
        }
    }

    async fn probe_and_wait(&self, secret: &mut SecretReader) {
        let state = &self.state;
        let credentials = secret.read(self.check.secret()).await;
        let next = Instant::now() + self.check.interval();
        state.lock().probes.pending_since = Some(clock::now());
        let result = self
            .prober
            .run(&self.check, credentials, &self.namespace)
            .await;
        state.lock().record(&self.check, result);
        self.prober.settings.triggers.wake(&self.uid);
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
            let check = RunningCheck {
                state: Arc::new(state.into()),
                probe_since: watch::channel(None).0,
            };
            let running = RunningChecks {
                checks: [(0, check)].into(),
                handover_guard: None,
            };
            assert_eq!(running.health(&0), expected, "{results}");
        }
    }
}
