//! Gives each namespace the same share of something that the controller has little of.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Share {
    permits: usize,
    /// A namespace's semaphore lasts while anything holds or awaits one of its permits.
    by_namespace: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Share {
    pub fn new(permits: usize) -> Self {
        Self {
            permits,
            by_namespace: Mutex::default(),
        }
    }

    pub fn of(&self, namespace: &str) -> Arc<Semaphore> {
        let mut by_namespace = self.by_namespace.lock();
        if let Some(semaphore) = by_namespace.get(namespace).and_then(Weak::upgrade) {
            return semaphore;
        }
        by_namespace.retain(|_, semaphore| semaphore.strong_count() > 0);
        let semaphore = Arc::new(Semaphore::new(self.permits));
        by_namespace.insert(namespace.into(), Arc::downgrade(&semaphore));
        semaphore
    }

    /// Waits for one of the namespace's permits. The semaphores are never closed, so there is one.
    pub async fn acquire(&self, namespace: &str) -> Option<OwnedSemaphorePermit> {
        self.of(namespace).acquire_owned().await.ok()
    }
}
