//! Watches one of our kinds, and starts a reconcile loop for each of its objects.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client, ResourceExt};

use super::reconcile::{self, Reconciler};
use super::reflector::Reflectors;
use super::spec_shares::SpecShares;
use super::tracked::Tracked;
use super::watcher::Source;
use super::{ownership, spawner};

#[derive(Clone)]
pub struct Controller {
    pub client: Client,
    pub shared: Reflectors,
    pub spec_shares: Arc<SpecShares>,
    /// The only namespace to watch, or `None` for all.
    pub namespace: Option<String>,
}

impl Controller {
    /// Watches the resource in the background, and gives each of its objects a reconciler.
    ///
    /// An object is reconciled when it, its parent or one of its children changes.
    pub fn start<R: Reconciler>(
        &self,
        resource: ApiResource,
        new_reconciler: impl Fn(&Tracked) -> R + Send + 'static,
    ) {
        let api: Api<DynamicObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let kind = resource.kind.clone();
        let plural = resource.plural.clone();
        let spec_shares = self.spec_shares.clone();
        let admit = move |mut object| {
            spec_shares.admit(&mut object);
            Arc::new(object)
        };
        let controller = self.clone();
        let changed = move |old: Option<&Arc<DynamicObject>>, new: Option<&Arc<DynamicObject>>| {
            let is_same = old
                .zip(new)
                .is_some_and(|(old, new)| old.metadata.uid == new.metadata.uid);
            if let Some(old) = old.filter(|_| !is_same) {
                controller.spec_shares.release(old);
            }
            if let Some(new) = new {
                if !is_same {
                    let tracked = Tracked::new(controller.client.clone(), resource.clone(), new);
                    controller.spawn(tracked, &new_reconciler);
                }
                for child in ownership::listed_children(new) {
                    controller.shared.triggers.wake(&child.uid);
                }
            }
            for object in old.into_iter().chain(new) {
                controller.wake_with_ancestors(object);
            }
        };
        self.shared.start(
            &plural,
            Source::all(api),
            move |cache| cache.objects.entry(kind.clone()).or_default(),
            admit,
            changed,
        );
    }

    fn spawn<R: Reconciler>(&self, tracked: Tracked, new_reconciler: impl Fn(&Tracked) -> R) {
        let uid = tracked.uid.clone();
        // Registered first, so that a new reconciler can set its predicate.
        let trigger = self.shared.triggers.register(&uid);
        let reconciler = new_reconciler(&tracked);
        let running = reconcile::run(reconciler, tracked, self.shared.cache.clone(), trigger);
        let triggers = self.shared.triggers.clone();
        spawner::spawn(async move {
            running.await;
            triggers.unregister(&uid);
        });
    }

    fn wake_with_ancestors(&self, object: &DynamicObject) {
        let uids: Vec<String> = ownership::ancestors(object, &self.shared.cache.read())
            .chain([object])
            .filter_map(ResourceExt::uid)
            .collect();
        for uid in uids {
            self.shared.triggers.wake(&uid);
        }
    }
}
