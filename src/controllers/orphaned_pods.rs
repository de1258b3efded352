//! Restores pods that were failed by an experiment that no longer has a record of them.
//!
//! That happens when a finalizer is stripped or forced, or when a patch lands late. Node faults
//! need no such controller, since a daemon ends whatever it is not asked for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use faultline_client::pod_actions::{self, Outcome, PodRequest};
use faultline_plan::cluster::pod::Pod;
use faultline_plan::faults::PodAction;
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use super::context::Context;
use crate::runtime::spawner;

const INTERVAL: Duration = Duration::from_secs(2);

const CONCURRENCY: usize = 8;

/// A pod as the cache has it, with the UIDs of the experiments that have left it failed.
type Orphan = (Arc<Pod>, Vec<String>);

#[derive(Default)]
struct State {
    /// The namespaces that have a task. Each has its own, since its tenant decides how slow its
    /// pods are to patch.
    busy: BTreeSet<String>,
    /// The pods that are restored, by UID, while the cache does not show that yet.
    restored: HashMap<Box<str>, Orphan>,
}

pub async fn run(context: Arc<Context>) {
    let state = Arc::<Mutex<State>>::default();
    loop {
        for (namespace, orphans) in due(&mut state.lock(), orphans(&context)) {
            let context = context.clone();
            let state = state.clone();
            spawner::spawn(async move {
                let restores =
                    stream::iter(orphans).map(|orphan| restore(&context, &state, orphan));
                restores.buffer_unordered(CONCURRENCY).count().await;
                state.lock().busy.remove(&namespace);
            });
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Returns the orphans to restore now, by namespace, and marks those namespaces as busy.
fn due(state: &mut State, orphans: Vec<Orphan>) -> BTreeMap<String, Vec<Orphan>> {
    let mut earlier = std::mem::take(&mut state.restored);
    let mut due: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (pod, holders) in orphans {
        let is_same =
            |(known, known_holders): &Orphan| Arc::ptr_eq(known, &pod) && *known_holders == holders;
        if let Some(restored) = earlier.remove(&pod.uid).filter(is_same) {
            state.restored.insert(pod.uid.clone(), restored);
        } else if !state.busy.contains(&*pod.namespace) {
            due.entry(pod.namespace.to_string())
                .or_default()
                .push((pod, holders));
        }
    }
    state.busy.extend(due.keys().cloned());
    due
}

async fn restore(context: &Context, state: &Mutex<State>, (pod, holders): Orphan) {
    let request = PodRequest::new((&pod.namespace, &pod.name), &pod.uid, PodAction::Restore);
    let name = format!("{}/{}", pod.namespace, pod.name);
    match pod_actions::restore(&context.client, &holders, &request).await {
        Outcome::Failed { error, .. } => {
            tracing::warn!(
                pod = name,
                error,
                "cannot restore a pod whose experiment has gone"
            )
        }
        Outcome::Done | Outcome::Gone => {
            tracing::info!(pod = name, "restored a pod whose experiment has gone");
            state
                .lock()
                .restored
                .insert(pod.uid.clone(), (pod, holders));
        }
    }
}

fn orphans(context: &Context) -> Vec<Orphan> {
    let cache = context.cache.read();
    let failed: Vec<_> = (cache.pods_with_failure.iter())
        .filter_map(|(namespace, name)| cache.cluster.pods.get(namespace, name))
        .cloned()
        .collect();
    drop(cache);
    let tracked = context.failed_pods.lock();
    let orphan = |pod: Arc<Pod>| {
        let holders = pod.failure.as_ref()?.orphaned_holders(&pod.uid, &tracked);
        (!holders.is_empty()).then_some((pod, holders))
    };
    failed.into_iter().filter_map(orphan).collect()
}
