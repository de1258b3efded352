//! Keeps one store of the cache in step with the API server.
//!
//! It is built on kube's `watcher`, but not on kube's `reflector`, which stores whole objects and
//! does not report the value that a change replaced. This one reduces each object before it stores
//! it, and reports both the old and the new value.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use faultline_plan::cluster::store::Store;
use futures::{Stream, StreamExt, stream};
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::backoff::Backoff;
use super::cache::Cache;
use super::spawner;

/// A small page limits memory, because objects stay whole until their page has been reduced.
const PAGE_SIZE: u32 = 250;

/// Returns a watch that never ends. It retries with our own [`Backoff`], because kube's would leave
/// it stale for up to a minute after an outage.
pub fn watch<K>(api: Api<K>, config: Config) -> impl Stream<Item = Event<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let resource = api.resource_url().to_owned();
    let events = watcher(api, config.page_size(PAGE_SIZE)).boxed();
    stream::unfold(
        (events, resource, Backoff::default()),
        async |(mut events, resource, mut backoff)| {
            loop {
                match events.next().await? {
                    Ok(event) => {
                        // A listing that keeps failing sends these events at every try, so they do
                        // not count as success.
                        if !matches!(event, Event::Init | Event::InitApply(_)) {
                            backoff.reset();
                        }
                        return Some((event, (events, resource, backoff)));
                    }
                    Err(error) => {
                        tracing::warn!(resource, %error, "a watch failed, and will be tried again")
                    }
                }
                tokio::time::sleep(backoff.next()).await;
            }
        },
    )
}

/// Returns once the store has had its first full listing, and goes on in the background.
///
/// `changed` is called with the old and the new value of each object that changes. The cache is not
/// locked during the call.
pub async fn start<K, T>(
    (api, config): (Api<K>, Config),
    cache: Arc<RwLock<Cache>>,
    store: impl Fn(&mut Cache) -> &mut Store<T> + Send + 'static,
    reduce: fn(K) -> T,
    changed: impl Fn(Option<&T>, Option<&T>) + Send + 'static,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + PartialEq + Send + 'static,
{
    let (listed, first_listing) = oneshot::channel();
    let mut listed = Some(listed);
    spawner::spawn(async move {
        let mut events = pin!(watch(api, config));
        while let Some(event) = events.next().await {
            match event {
                Event::Init => store(&mut cache.write()).begin_listing(),
                Event::InitApply(object) | Event::Apply(object) => {
                    let namespace = object.namespace().unwrap_or_default();
                    let name = object.name_any();
                    let new = reduce(object);
                    let old = store(&mut cache.write()).put(&namespace, &name, new.clone());
                    if old.as_ref() != Some(&new) {
                        changed(old.as_ref(), Some(&new));
                    }
                }
                Event::Delete(object) => {
                    let old = store(&mut cache.write())
                        .remove(&object.namespace().unwrap_or_default(), &object.name_any());
                    changed(old.as_ref(), None);
                }
                Event::InitDone => {
                    let missing = store(&mut cache.write()).end_listing();
                    for old in &missing {
                        changed(Some(old), None);
                    }
                    _ = listed.take().map(|listed| listed.send(()));
                }
            }
        }
    });
    // The stream never ends, so the sender is never dropped unused.
    let _ = first_listing.await;
}
