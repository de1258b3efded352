//! Restores pods that were failed by an experiment that no longer has a record of them.
//!
//! That happens when a finalizer is stripped or forced, or when a patch lands late. Node faults
//! need no such controller, since a daemon ends whatever it is not asked for.

use std::sync::Arc;
use std::time::Duration;

use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::faults::PodAction;

use super::context::Context;

const INTERVAL: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    loop {
        for (holder, restore) in orphans(&context) {
            let pod = format!("{}/{}", restore.namespace, restore.name);
            match pod_actions::perform(&context.client, &holder, &restore).await {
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

/// A request for each orphaned failure, with the UID of the experiment that caused it.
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
    let tracked = context.failed_pods.lock();
    let mut orphans = Vec::new();
    for pod in failed {
        let Some(failure) = &pod.failure else {
            continue;
        };
        for holder in failure.orphaned_holders(&pod.uid, &tracked) {
            let restore =
                PodRequest::new((&pod.namespace, &pod.name), &pod.uid, PodAction::Restore);
            orphans.push((holder, restore));
        }
    }
    orphans
}
