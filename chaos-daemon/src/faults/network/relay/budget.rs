//! Bounds the memory of held frames, per fault and for the whole daemon.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Clones draw on the same bytes.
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

    /// A budget of at most `bytes`, which also counts against this one.
    pub fn share(&self, bytes: usize) -> Self {
        Self(Arc::new(Pool {
            free: bytes.into(),
            parent: Some(self.clone()),
        }))
    }

    pub fn take(&self, bytes: usize) -> bool {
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
            .is_none_or(|parent| parent.take(bytes));
        if !granted {
            self.0.free.fetch_add(bytes, Relaxed);
        }
        granted
    }

    pub fn give_back(&self, bytes: usize) {
        self.0.free.fetch_add(bytes, Relaxed);
        if let Some(parent) = &self.0.parent {
            parent.give_back(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_is_bounded_by_its_share_and_by_the_whole() {
        let whole = Budget::new(100);
        let (first, second) = (whole.share(60), whole.share(60));
        assert!(first.take(60) && !first.take(1));
        assert!(second.take(40) && !second.take(1));
        first.give_back(60);
        assert!(second.take(20) && !second.take(1));
    }
}
