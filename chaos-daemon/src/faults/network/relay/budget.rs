//! Bounds the relay's memory, or its real-time CPU: for the daemon, for each tenant and for each
//! fault.
//!
//! A tenant or a fault may hold at most three times what it leaves free for the others. So one
//! alone gets most of it, and one that comes later always finds some.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const HELD_PER_FREE: usize = 3;

/// An amount that can be reserved, in bytes or microseconds. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Pool>);

struct Pool {
    limit: usize,
    used: AtomicUsize,
    parent: Option<Budget>,
    tenants: Mutex<HashMap<String, Weak<Pool>>>,
}

impl Budget {
    pub fn new(amount: usize) -> Self {
        Self::under(None, amount)
    }

    fn under(parent: Option<Self>, limit: usize) -> Self {
        Self(Arc::new(Pool {
            limit,
            used: 0.into(),
            parent,
            tenants: Mutex::default(),
        }))
    }

    /// Returns a budget of at most `amount` for one of a tenant's faults, within this budget.
    pub fn for_fault(&self, tenant: &str, amount: usize) -> Self {
        let mut tenants = self.0.tenants.lock();
        tenants.retain(|_, pool| pool.strong_count() > 0);
        let known = tenants.get(tenant).and_then(Weak::upgrade).map(Self);
        let of_tenant = known.unwrap_or_else(|| Self::under(Some(self.clone()), usize::MAX));
        tenants.insert(tenant.into(), Arc::downgrade(&of_tenant.0));
        Self::under(Some(of_tenant), amount)
    }

    fn room(&self) -> usize {
        let used = self.0.used.load(Relaxed);
        let share = |parent: &Self| {
            parent
                .room()
                .saturating_mul(HELD_PER_FREE)
                .saturating_sub(used)
                / (HELD_PER_FREE + 1)
        };
        let shared = self.0.parent.as_ref().map_or(usize::MAX, share);
        shared.min(self.0.limit.saturating_sub(used))
    }

    fn pools(&self) -> impl Iterator<Item = &Pool> {
        std::iter::successors(Some(self), |budget| budget.0.parent.as_ref())
            .map(|budget| &*budget.0)
    }

    /// Threads that reserve at the same moment may each pass a limit by one frame.
    pub fn try_reserve(&self, amount: usize) -> bool {
        let fits = amount <= self.room();
        if fits {
            self.reserve(amount);
        }
        fits
    }

    /// Reserves even beyond the limits, for what has been used already.
    pub fn reserve(&self, amount: usize) {
        for pool in self.pools() {
            pool.used.fetch_add(amount, Relaxed);
        }
    }

    pub fn has_room(&self) -> bool {
        self.room() > 0
    }

    pub fn release(&self, amount: usize) {
        for pool in self.pools() {
            pool.used.fetch_sub(amount, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the mebibytes that a new fault of the tenant can reserve, and keeps them reserved.
    fn fill(whole: &Budget, tenant: &str, faults: &mut Vec<Budget>) -> usize {
        let fault = whole.for_fault(tenant, 64 << 20);
        let frames = std::iter::repeat_n((), 1 << 20)
            .take_while(|()| fault.try_reserve(1 << 10))
            .count();
        faults.push(fault);
        frames >> 10
    }

    #[test]
    fn a_tenant_that_takes_all_it_can_leaves_room_for_the_next() {
        let whole = Budget::new(256 << 20);
        let mut faults = Vec::new();
        let greedy: Vec<usize> = (0..50).map(|_| fill(&whole, "a", &mut faults)).collect();
        assert_eq!(greedy[..4], [64, 64, 48, 12]);
        assert_eq!(fill(&whole, "b", &mut faults), 36);
        assert!(fill(&whole, "c", &mut faults) >= 15);
        faults[0].release(64 << 20);
        assert!(fill(&whole, "a", &mut faults) >= 16);
    }
}
