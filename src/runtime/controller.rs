//! Watches one of our kinds, and starts a reconcile loop for each of its objects.

use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::Config;
use kube::{Api, Client, ResourceExt};
use parking_lot::RwLock;

use super::cache::Cache;
use super::reconcile::{self, Reconciler};
use super::tracked::Tracked;
use super::triggers::Triggers;
use super::{ownership, reflector, spawner};

#[derive(Clone)]
pub struct Controller {
    pub client: Client,
    pub cache: Arc<RwLock<Cache>>,
    pub triggers: Arc<Triggers>,
    /// The only namespace to watch, or `None` for all.
    pub namespace: Option<String>,
}

impl Controller {
    /// Returns once every object of the first listing has a reconciler, and goes on watching.
    ///
    /// An object is reconciled when it, its parent or one of its children changes.
    pub async fn start<R: Reconciler>(
        &self,
        resource: ApiResource,
        new_reconciler: impl Fn(&Tracked) -> R + Send + 'static,
    ) {
        let api: Api<DynamicObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let kind = resource.kind.clone();
        let controller = self.clone();
        let changed = move |old: Option<&Arc<DynamicObject>>, new: Option<&Arc<DynamicObject>>| {
            if let Some(new) = new {
                if old.is_none_or(|old| old.metadata.uid != new.metadata.uid) {
                    let tracked = Tracked::new(controller.client.clone(), resource.clone(), new);
                    controller.spawn(tracked, &new_reconciler);
                }
                for child in ownership::listed_children(new) {
                    controller.triggers.wake(&child.uid);
                }
            }
            for object in old.into_iter().chain(new) {
                controller.wake_with_ancestors(object);
            }
        };
        reflector::start(
            (api, Config::default()),
            self.cache.clone(),
            move |cache| cache.objects.entry(kind.clone()).or_default(),
            without_managed_fields,
            changed,
        )
        .await;
    }

    fn spawn<R: Reconciler>(&self, tracked: Tracked, new_reconciler: impl Fn(&Tracked) -> R) {
        let uid = tracked.uid.clone();
        // Registered first, so that a new reconciler can set its predicate.
        let trigger = self.triggers.register(&uid);
        let reconciler = new_reconciler(&tracked);
        let running = reconcile::run(reconciler, tracked, self.cache.clone(), trigger);
        let triggers = self.triggers.clone();
        spawner::spawn(async move {
            running.await;
            triggers.unregister(&uid);
        });
    }

    fn wake_with_ancestors(&self, object: &DynamicObject) {
        let uids: Vec<String> = ownership::ancestors(object, &self.cache.read())
            .chain([object])
            .filter_map(ResourceExt::uid)
            .collect();
        for uid in uids {
            self.triggers.wake(&uid);
        }
    }
}

fn without_managed_fields(mut object: DynamicObject) -> Arc<DynamicObject> {
    object.metadata.managed_fields = None;
    Arc::new(object)
}
