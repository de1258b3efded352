//! Keeps one store of the cache in step with the API server, and records how well that is going.
//!
//! kube's `reflector` is not used, because it stores whole objects and does not report the value
//! that a change replaced.

use std::pin::pin;
use std::sync::Arc;

use faultline_client::Unreadable;
use faultline_client::listing::Change;
use faultline_plan::cluster::store::Store;
use futures::StreamExt;
use kube::{Resource, ResourceExt};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::cache::Cache;
use super::health::Health;
use super::spawner;
use super::triggers::Triggers;
use super::watcher::{self, Event, Source};

/// What every reflector writes to.
#[derive(Clone)]
pub struct Reflectors {
    pub cache: Arc<RwLock<Cache>>,
    pub health: Arc<Health>,
    pub triggers: Arc<Triggers>,
}

impl Reflectors {
    /// Starts a reflector in the background, under the name `resource`.
    ///
    /// `changed` is called with the old and the new value of each object that changes. The cache is
    /// not locked during the call.
    pub fn start<K, T>(
        &self,
        resource: &str,
        source: Source<K>,
        store: impl Fn(&mut Cache) -> &mut Store<T> + Send + 'static,
        reduce: impl Fn(K) -> T + Send + 'static,
        changed: impl Fn(Option<&T>, Option<&T>) + Send + 'static,
    ) where
        K: Resource + Clone + DeserializeOwned + Send + 'static,
        T: Clone + PartialEq + Send + 'static,
    {
        self.health.register(resource);
        let reflector = Reflector {
            shared: self.clone(),
            resource: resource.into(),
            store: Box::new(store),
            reduce: Box::new(reduce),
            changed: Box::new(changed),
        };
        spawner::spawn(reflector.run(source));
    }
}

type StoreOf<T> = dyn Fn(&mut Cache) -> &mut Store<T> + Send;
type Changed<T> = dyn Fn(Option<&T>, Option<&T>) + Send;

struct Reflector<K, T> {
    shared: Reflectors,
    resource: String,
    store: Box<StoreOf<T>>,
    reduce: Box<dyn Fn(K) -> T + Send>,
    changed: Box<Changed<T>>,
}

impl<K, T> Reflector<K, T>
where
    K: Resource + Clone + DeserializeOwned + Send + 'static,
    T: Clone + PartialEq,
{
    async fn run(self, source: Source<K>) {
        let max_age = source.max_age();
        let mut events = pin!(watcher::watch(source));
        let mut deadline = Instant::now() + max_age;
        loop {
            let next = timeout_at(deadline, events.next()).await;
            let Reflectors {
                health, triggers, ..
            } = &self.shared;
            let Ok(Some(event)) = next else {
                deadline = Instant::now() + max_age;
                if health.lose(&self.resource) {
                    tracing::warn!(
                        resource = self.resource,
                        "out of date, so whatever needs it is halted"
                    );
                    triggers.wake_all();
                }
                continue;
            };
            let by_watch = matches!(event, Event::Watched(_));
            let is_current = by_watch || matches!(event, Event::ListEnded);
            self.handle(event);
            if is_current {
                deadline = Instant::now() + max_age;
                if health.confirm(&self.resource, by_watch) {
                    tracing::info!(resource = self.resource, "synced again");
                    triggers.wake_all();
                }
            }
        }
    }

    fn handle(&self, event: Event<K>) {
        let Reflectors { cache, health, .. } = &self.shared;
        match event {
            Event::ListBegan => {
                (self.store)(&mut cache.write()).begin_listing();
                health.list_began(&self.resource);
            }
            Event::Listed(Ok(object)) | Event::Watched(Change::Applied(Ok(object))) => {
                self.put(object)
            }
            Event::Listed(Err(object)) | Event::Watched(Change::Applied(Err(object))) => {
                self.skip(&object)
            }
            Event::Watched(Change::Deleted { namespace, name }) => {
                health.unskip(&self.resource, &namespace, &name);
                self.remove(&namespace, &name);
            }
            Event::Watched(Change::Bookmark) => {}
            Event::ListEnded => {
                let missing = (self.store)(&mut cache.write()).end_listing();
                for old in &missing {
                    (self.changed)(Some(old), None);
                }
            }
            Event::Failed(error) => {
                tracing::warn!(
                    resource = self.resource,
                    %error,
                    "a watch failed, and will be tried again"
                );
                if health.fail(&self.resource, &error) {
                    self.shared.triggers.wake_all();
                }
            }
        }
    }

    fn put(&self, object: K) {
        let namespace = object.namespace().unwrap_or_default();
        let name = object.name_any();
        self.shared.health.unskip(&self.resource, &namespace, &name);
        let new = (self.reduce)(object);
        let old = (self.store)(&mut self.shared.cache.write()).put(&namespace, &name, new.clone());
        if old.as_ref() != Some(&new) {
            (self.changed)(old.as_ref(), Some(&new));
        }
    }

    fn remove(&self, namespace: &str, name: &str) {
        let old = (self.store)(&mut self.shared.cache.write()).remove(namespace, name);
        (self.changed)(old.as_ref(), None);
    }

    /// An object that cannot be read counts as absent, which ends its faults. Its last readable
    /// version would keep them going after it was paused or deleted.
    fn skip(&self, object: &Unreadable) {
        if self.shared.health.skip(&self.resource, object) {
            tracing::warn!(resource = self.resource, "skipping an object: {object}");
        }
        self.remove(&object.namespace, &object.name);
    }
}
