//! Triggers the reconcile of an object when something that concerns it changes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use faultline_plan::cluster::pod::Pod;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// A pod has changed. It is announced in both its old and its new state.
    Pod(&'a Pod),
    Nodes,
    /// A namespace has opted in or out.
    Namespaces,
    /// This namespace has been shielded, or no longer is.
    Shield(&'a str),
    /// A Service or an EndpointSlice in this namespace has changed.
    Services(&'a str),
    /// A daemon came or went, or started or stopped answering.
    Daemons,
}

/// Something that a pod has. A pod's change is shown only to the objects that listen for one of its
/// keys, so its cost does not grow with the number of objects.
#[derive(Clone, Copy, Hash)]
pub enum PodKey<'a> {
    Uid(&'a str),
    Namespace(&'a str),
    Name {
        namespace: &'a str,
        name: &'a str,
    },
    Label {
        namespace: &'a str,
        key: &'a str,
        value: &'a str,
    },
}

impl<'a> PodKey<'a> {
    fn all_of(pod: &'a Pod) -> impl Iterator<Item = Self> {
        let (namespace, name) = (&*pod.namespace, &*pod.name);
        let labels = pod.labels.iter();
        labels
            .map(move |(key, value)| Self::Label {
                namespace,
                key,
                value,
            })
            .chain([
                Self::Uid(&pod.uid),
                Self::Namespace(namespace),
                Self::Name { namespace, name },
            ])
    }

    /// A collision costs only a call of a predicate.
    fn hashed(self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(self)
    }
}

/// Which changes wake an object.
pub struct Predicate {
    pod_keys: Vec<u64>,
    matches: Box<dyn Fn(Change) -> bool + Send>,
}

impl Predicate {
    /// Every pod that `matches` accepts must have one of `pod_keys`.
    pub fn new<'a>(
        pod_keys: impl IntoIterator<Item = PodKey<'a>>,
        matches: impl Fn(Change) -> bool + Send + 'static,
    ) -> Self {
        Self {
            pod_keys: pod_keys.into_iter().map(PodKey::hashed).collect(),
            matches: Box::new(matches),
        }
    }
}

#[derive(Default)]
struct Trigger {
    notify: Arc<Notify>,
    predicate: Option<Predicate>,
}

impl Trigger {
    fn pod_keys(&self) -> &[u64] {
        self.predicate
            .as_ref()
            .map_or(&[], |predicate| &predicate.pod_keys)
    }

    fn show(&self, change: Change) {
        if self
            .predicate
            .as_ref()
            .is_some_and(|predicate| (predicate.matches)(change))
        {
            self.notify.notify_one();
        }
    }
}

#[derive(Default)]
struct State {
    by_uid: BTreeMap<Arc<str>, Trigger>,
    /// Each pod key, with the UID of an object that listens for it. A `None` is never stored. It
    /// sorts first, so it begins a search.
    listeners: BTreeSet<(u64, Option<Arc<str>>)>,
}

impl State {
    fn remove(&mut self, uid: &str) -> Option<(Arc<str>, Trigger)> {
        let (uid, trigger) = self.by_uid.remove_entry(uid)?;
        for key in trigger.pod_keys() {
            self.listeners.remove(&(*key, Some(uid.clone())));
        }
        Some((uid, trigger))
    }

    fn listeners_of(&self, key: u64) -> impl Iterator<Item = &str> {
        let from_first = self.listeners.range((key, None)..);
        from_first.map_while(move |(found, uid)| uid.as_deref().filter(|_| *found == key))
    }
}

/// The trigger of each object, by the object's UID.
#[derive(Default)]
pub struct Triggers(Mutex<State>);

impl Triggers {
    pub fn register(&self, uid: &str) -> Arc<Notify> {
        self.0
            .lock()
            .by_uid
            .entry(uid.into())
            .or_default()
            .notify
            .clone()
    }

    pub fn unregister(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// Sets which changes wake the object. Call it before reading the cache, or a change in between
    /// would be missed.
    pub fn set_predicate(&self, uid: &str, predicate: Predicate) {
        let mut state = self.0.lock();
        let known = state.by_uid.get_mut(uid);
        if let Some(trigger) = known.filter(|trigger| trigger.pod_keys() == predicate.pod_keys) {
            trigger.predicate = Some(predicate);
        } else if let Some((uid, mut trigger)) = state.remove(uid) {
            let keys = predicate.pod_keys.iter();
            state
                .listeners
                .extend(keys.map(|key| (*key, Some(uid.clone()))));
            trigger.predicate = Some(predicate);
            state.by_uid.insert(uid, trigger);
        }
    }

    pub fn wake(&self, uid: &str) {
        if let Some(trigger) = self.0.lock().by_uid.get(uid) {
            trigger.notify.notify_one();
        }
    }

    pub fn wake_all(&self) {
        for trigger in self.0.lock().by_uid.values() {
            trigger.notify.notify_one();
        }
    }

    /// Wakes every object whose predicate matches the change.
    pub fn announce(&self, change: Change) {
        let state = self.0.lock();
        if let Change::Pod(pod) = change {
            let uids = PodKey::all_of(pod).flat_map(|key| state.listeners_of(key.hashed()));
            let triggers = uids.filter_map(|uid| state.by_uid.get(uid));
            triggers.for_each(|trigger| trigger.show(change));
        } else {
            state
                .by_uid
                .values()
                .for_each(|trigger| trigger.show(change));
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_plan::testing::pod;
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_shown_only_to_those_who_listen_for_it_now() {
        let pod = pod("db", &json!({}));
        let triggers = Triggers::default();
        let [first, second] = ["first", "second"].map(|uid| triggers.register(uid));
        let woken = || {
            triggers.announce(Change::Pod(&pod));
            [&first, &second].map(|notify| notify.notified().now_or_never().is_some())
        };
        let listen = |uid, key| triggers.set_predicate(uid, Predicate::new([key], |_| true));
        listen("first", PodKey::Uid(&pod.uid));
        listen("second", PodKey::Uid("other"));
        assert_eq!(woken(), [true, false]);
        listen("second", PodKey::Uid(&pod.uid));
        assert_eq!(woken(), [true, true]);
        listen("first", PodKey::Namespace("other"));
        assert_eq!(woken(), [false, true]);
        triggers.unregister("first");
        triggers.unregister("second");
        assert!(triggers.0.lock().listeners.is_empty());
    }
}
