//! Restores pods that were failed by an experiment that no longer has a record of them.
//!
//! That happens when a finalizer is stripped or forced, or when a patch lands late. Node faults
//! need no such controller, since a daemon ends whatever it is not asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::faults::PodAction;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::context::Context;
use crate::runtime::spawner;

const INTERVAL: Duration = Duration::from_secs(2);

const CONCURRENCY: usize = 8;

/// A pod to restore, with the UIDs of the experiments that have left it failed.
type Orphan = (Vec<String>, PodRequest);

/// Each namespace has a task of its own, since its tenant decides how slow its pods are to patch.
pub async fn run(context: Arc<Context>) {
    let busy = Arc::<Mutex<BTreeSet<String>>>::default();
    loop {
        for (namespace, orphans) in orphans(&context) {
            if !busy.lock().insert(namespace.clone()) {
                continue;
            }
            let context = context.clone();
            let busy = busy.clone();
            spawner::spawn(async move {
                let restores = stream::iter(orphans).map(|orphan| restore(&context, orphan));
                restores.buffer_unordered(CONCURRENCY).count().await;
                busy.lock().remove(&namespace);
            });
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn restore(context: &Context, (holders, request): Orphan) {
    let pod = format!("{}/{}", request.namespace, request.name);
    match pod_actions::restore(&context.client, &holders, &request).await {
        Outcome::Failed { error, .. } => {
            tracing::warn!(pod, error, "cannot restore a pod whose experiment has gone")
        }
        Outcome::Done | Outcome::Gone => {
            tracing::info!(pod, "restored a pod whose experiment has gone")
        }
    }
}

/// Returns the orphaned pods by namespace.
fn orphans(context: &Context) -> BTreeMap<String, Vec<Orphan>> {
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
    let mut orphans: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in failed {
        let Some(failure) = &pod.failure else {
            continue;
        };
        let holders = failure.orphaned_holders(&pod.uid, &tracked);
        if !holders.is_empty() {
            let restore =
                PodRequest::new((&pod.namespace, &pod.name), &pod.uid, PodAction::Restore);
            orphans
                .entry(pod.namespace.to_string())
                .or_default()
                .push((holders, restore));
        }
    }
    orphans
}
