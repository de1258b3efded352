//! Restores pods that were failed by an experiment that no longer accounts for them: its finalizer
//! was stripped or forced, or a patch landed late. Node faults need no such thing, since a daemon
//! ends whatever it is not asked for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::faults::PodAction;
use parking_lot::Mutex;

use super::Context;

const INTERVAL: Duration = Duration::from_secs(2);

/// By experiment UID, the UIDs of the pods that it will restore itself.
pub type Accounted = Mutex<HashMap<String, HashSet<String>>>;

pub async fn restore(context: Arc<Context>) {
    loop {
        for (holder, order) in orphans(&context) {
            let pod = format!("{}/{}", order.namespace, order.name);
            match pod_actions::perform(&context.client, &holder, &order).await {
                Outcome::Failed { error, .. } => {
                    tracing::warn!(pod, error, "cannot restore a pod whose experiment has gone")
                }
                Outcome::Done | Outcome::Gone => {
                    tracing::info!(pod, "restored a pod whose experiment has gone")
                }
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn orphans(context: &Context) -> Vec<(String, PodRequest)> {
    let failed: Vec<_> = context
        .cache
        .read()
        .cluster
        .pods
        .all()
        .filter(|pod| pod.failure.is_some())
        .cloned()
        .collect();
    let accounted = context.failed_pods.lock();
    let mut orphans = Vec::new();
    for pod in failed {
        for holder in pod.failure.iter().flat_map(|failure| &failure.holders) {
            if !accounted
                .get(holder)
                .is_some_and(|pods| pods.contains(&*pod.uid))
            {
                orphans.push((
                    holder.clone(),
                    PodRequest::new((&pod.namespace, &pod.name), &pod.uid, PodAction::Restore),
                ));
            }
        }
    }
    orphans
}
