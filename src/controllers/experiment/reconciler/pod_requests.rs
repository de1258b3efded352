//! Sends one experiment's pod requests to the API server, and remembers the outcome of each.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use faultline_api::status::Record;
use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::cluster::state::ClusterState;
use faultline_plan::faults::PodAction;
use tokio::time::Instant;

use futures::{StreamExt, stream};
use kube::Client;

use crate::daemons::ObservedState;

const CONCURRENCY: usize = 32;
/// A reconcile starts no more requests than this, and none after this long, so that a halt or a
/// deletion is soon seen.
const MAX_REQUESTS_PER_RECONCILE: usize = 128;
const MAX_BATCH_TIME: Duration = Duration::from_secs(2);

/// The outcomes by target. They are lost in a restart, and every request is then sent again.
#[derive(Default)]
pub struct PodRequests {
    outcomes: HashMap<String, (PodAction, Outcome)>,
    /// The batch in which each target was last tried, so that those that keep failing take turns
    /// with the rest.
    last_batch: HashMap<String, u64>,
    batch: u64,
}

/// Whether the cache shows that the pod's images are swapped for this experiment.
fn is_swapped(cluster: &ClusterState, experiment: &str, request: &PodRequest) -> bool {
    let pod = cluster.pod((&request.namespace, &request.name), &request.uid);
    let failure = pod.and_then(|pod| pod.failure.as_ref());
    failure.is_some_and(|failure| failure.is_applied_for(experiment))
}

impl PodRequests {
    /// Returns the action of the last request for this target, if it succeeded.
    pub fn last_done(&self, record: &Record) -> Option<PodAction> {
        let (action, outcome) = self.outcomes.get(&record.target())?;
        (*outcome == Outcome::Done).then_some(*action)
    }

    /// `of_failure` gives the state of a pod once it has been failed or restored.
    pub fn observe(
        &self,
        cluster: &ClusterState,
        record: &Record,
        one_shot: bool,
        of_failure: impl FnOnce(PodAction) -> ObservedState,
    ) -> ObservedState {
        let is_dying = || {
            cluster
                .pod(record.pod(), &record.pod_uid)
                .is_none_or(|pod| pod.terminating || pod.is_completed())
        };
        match self.outcomes.get(&record.target()) {
            Some((
                PodAction::Delete { .. },
                Outcome::Failed {
                    may_have_acted: false,
                    error,
                },
            )) if is_dying() => {
                ObservedState::TargetGone(format!("something else removed the pod, after {error}"))
            }
            Some((_, Outcome::Failed { error, .. })) => ObservedState::Failed(error.clone()),
            Some((PodAction::Restore, Outcome::Gone)) => ObservedState::Absent,
            Some((_, Outcome::Gone)) => {
                ObservedState::TargetGone("the pod was already gone".into())
            }
            Some((PodAction::Delete { .. }, Outcome::Done)) => ObservedState::Struck,
            Some((action, Outcome::Done)) => of_failure(*action),
            None if one_shot => ObservedState::Absent,
            None => ObservedState::Pending,
        }
    }

    /// Keeps only the requests that still need sending. Returns whether that changed what `observe`
    /// reports.
    pub fn keep_due(
        &mut self,
        cluster: &ClusterState,
        experiment: &str,
        requests: &mut BTreeMap<String, PodRequest>,
    ) -> bool {
        let before = self.outcomes.len();
        self.outcomes.retain(|target, (_, outcome)| {
            requests.contains_key(target) || !matches!(outcome, Outcome::Failed { .. })
        });
        requests.retain(|target, request| {
            match self
                .outcomes
                .get(target)
                .filter(|(action, _)| *action == request.action)
            {
                None | Some((_, Outcome::Failed { .. })) => true,
                Some((PodAction::Fail, Outcome::Done)) => !is_swapped(cluster, experiment, request),
                Some(_) => false,
            }
        });
        self.outcomes.len() != before
    }

    /// Forgets the targets that have left the status.
    pub fn forget_others(&mut self, records: &[Record]) {
        if self.outcomes.len() > records.len() {
            let targets: std::collections::HashSet<String> =
                records.iter().map(Record::target).collect();
            self.outcomes.retain(|target, _| targets.contains(target));
            self.last_batch.retain(|target, _| targets.contains(target));
        }
    }

    /// Sends one batch, with the recoveries first. Returns whether any outcome is new, or any
    /// request is still untried.
    pub async fn perform(
        &mut self,
        client: &Client,
        experiment: &str,
        requests: BTreeMap<String, PodRequest>,
    ) -> bool {
        let perform = |(target, request): (String, PodRequest)| async move {
            (
                target,
                request.action,
                pod_actions::perform(client, experiment, &request).await,
            )
        };
        let mut requests = Vec::from_iter(requests);
        requests.sort_by_key(|(target, request)| {
            (
                request.action != PodAction::Restore,
                self.last_batch.get(target).copied(),
            )
        });
        let untried = requests
            .iter()
            .filter(|(target, _)| !self.last_batch.contains_key(target));
        let mut untried = untried.count();
        let mut changed = false;
        self.batch += 1;
        let deadline = Instant::now() + MAX_BATCH_TIME;
        let batch = requests
            .into_iter()
            .take(MAX_REQUESTS_PER_RECONCILE)
            .take_while(|_| Instant::now() < deadline);
        let mut outcomes = stream::iter(batch)
            .map(perform)
            .buffer_unordered(CONCURRENCY);
        while let Some((target, action, outcome)) = outcomes.next().await {
            untried -= usize::from(self.last_batch.insert(target.clone(), self.batch).is_none());
            changed |= self.record_outcome(target, action, outcome);
        }
        changed || untried > 0
    }

    /// Returns whether the outcome differs from the last one for this target.
    fn record_outcome(&mut self, target: String, action: PodAction, mut outcome: Outcome) -> bool {
        let earlier = self.outcomes.get(&target);
        // If the reply to an earlier deletion was lost, that deletion is why the pod is gone.
        if matches!(
            earlier,
            Some((
                PodAction::Delete { .. },
                Outcome::Failed {
                    may_have_acted: true,
                    ..
                }
            ))
        ) && outcome == Outcome::Gone
        {
            outcome = Outcome::Done;
        }
        let entry = (action, outcome);
        self.outcomes.insert(target, entry.clone()) != Some(entry)
    }

    pub fn has_failures(&self) -> bool {
        self.outcomes
            .values()
            .any(|(_, outcome)| matches!(outcome, Outcome::Failed { .. }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_has_gone_counts_as_struck_only_if_we_may_have_deleted_it() {
        let record = Record {
            id: "shop/a".into(),
            pod_uid: "a".into(),
            ..Record::default()
        };
        let delete = PodAction::Delete {
            grace_seconds: 0,
            evict: false,
        };
        let failed = |may_have_acted| Outcome::Failed {
            error: "no".into(),
            may_have_acted,
        };
        for (outcomes, is_struck) in [
            (vec![Outcome::Done], true),
            (vec![failed(true), Outcome::Gone], true),
            (vec![Outcome::Gone], false),
            (vec![failed(false), Outcome::Gone], false),
            (vec![failed(false)], false),
        ] {
            let mut requests = PodRequests::default();
            for outcome in &outcomes {
                requests.record_outcome(record.target(), delete, outcome.clone());
            }
            let state = requests.observe(&ClusterState::default(), &record, true, |_| {
                ObservedState::Pending
            });
            assert!(
                if is_struck {
                    state == ObservedState::Struck
                } else {
                    matches!(state, ObservedState::TargetGone(_))
                },
                "{outcomes:?}"
            );
        }
    }
}
