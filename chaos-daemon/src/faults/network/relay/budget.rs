//! Bounds the memory of queued frames, for each fault and for the whole daemon.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A number of bytes that can be reserved. Clones share the same bytes.
#[derive(Clone)]
pub struct Budget(Arc<Pool>);

struct Pool {
    free: AtomicUsize,
    parent: Option<Budget>,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Pool {
            free: bytes.into(),
            parent: None,
        }))
    }

    /// Returns a budget of at most `bytes`, whose reservations also count against this budget.
    pub fn child(&self, bytes: usize) -> Self {
        Self(Arc::new(Pool {
            free: bytes.into(),
            parent: Some(self.clone()),
        }))
    }

    pub fn try_reserve(&self, bytes: usize) -> bool {
        if self
            .0
            .free
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes))
            .is_err()
        {
            return false;
        }
        let granted = self
            .0
            .parent
            .as_ref()
            .is_none_or(|parent| parent.try_reserve(bytes));
        if !granted {
            self.0.free.fetch_add(bytes, Relaxed);
        }
        granted
    }

    pub fn release(&self, bytes: usize) {
        self.0.free.fetch_add(bytes, Relaxed);
        if let Some(parent) = &self.0.parent {
            parent.release(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_bounded_by_its_share_and_by_the_whole() {
        let whole = Budget::new(100);
        let first = whole.child(60);
        let second = whole.child(60);
        assert!(first.try_reserve(60) && !first.try_reserve(1));
        assert!(second.try_reserve(40) && !second.try_reserve(1));
        first.release(60);
        assert!(second.try_reserve(20) && !second.try_reserve(1));
    }
}
