//! Triggers the reconcile of an object when something that concerns it changes.

use std::collections::BTreeMap;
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

type Predicate = Box<dyn Fn(Change) -> bool + Send>;
type Trigger = (Arc<Notify>, Option<Predicate>);

/// The trigger of each object, by the object's UID.
#[derive(Default)]
pub struct Triggers(Mutex<BTreeMap<String, Trigger>>);

impl Triggers {
    pub fn register(&self, uid: &str) -> Arc<Notify> {
        self.0.lock().entry(uid.to_owned()).or_default().0.clone()
    }

    pub fn unregister(&self, uid: &str) {
        self.0.lock().remove(uid);
    }

    /// Sets which changes wake the object. Call it before reading the cache, or a change in between
    /// would be missed.
    pub fn set_predicate(&self, uid: &str, predicate: impl Fn(Change) -> bool + Send + 'static) {
        if let Some((_, slot)) = self.0.lock().get_mut(uid) {
            *slot = Some(Box::new(predicate));
        }
    }

    pub fn wake(&self, uid: &str) {
        if let Some((notify, _)) = self.0.lock().get(uid) {
            notify.notify_one();
        }
    }

    pub fn wake_all(&self) {
        self.0
            .lock()
            .values()
            .for_each(|(notify, _)| notify.notify_one());
    }

    /// Wakes every object whose predicate matches the change.
    pub fn announce(&self, change: Change) {
        for (notify, predicate) in self.0.lock().values() {
            if predicate.as_ref().is_some_and(|matches| matches(change)) {
                notify.notify_one();
            }
        }
    }
}
