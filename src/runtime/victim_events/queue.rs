//! The Events that wait to be sent. Tenants take turns, and each has a bounded share.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

/// How much one tenant may have waiting.
pub const MAX_WEIGHT: usize = 5000;

pub struct Queue<T> {
    /// Each tenant's total weight, and its items with their weights.
    tenants: BTreeMap<String, (usize, VecDeque<(usize, T)>)>,
    last_served: String,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            tenants: BTreeMap::new(),
            last_served: String::new(),
        }
    }
}

impl<T> Queue<T> {
    /// Returns how many of the tenant's items were dropped for room. The oldest go first, since
    /// later ones outdate them.
    pub fn push(&mut self, tenant: &str, weight: usize, item: T) -> u64 {
        let (total, items) = self.tenants.entry(tenant.into()).or_default();
        let mut dropped = 0;
        while *total + weight > MAX_WEIGHT
            && let Some((freed, _)) = items.pop_front()
        {
            *total -= freed;
            dropped += 1;
        }
        *total += weight;
        items.push_back((weight, item));
        dropped
    }

    pub fn pop(&mut self) -> Option<T> {
        let after = (Bound::Excluded(&self.last_served), Bound::Unbounded);
        let mut in_turn = self.tenants.range::<String, _>(after).chain(&self.tenants);
        self.last_served = in_turn.next()?.0.clone();
        let (total, items) = self.tenants.get_mut(&self.last_served)?;
        let (weight, item) = items.pop_front()?;
        *total -= weight;
        if items.is_empty() {
            self.tenants.remove(&self.last_served);
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_loses_only_its_own_oldest_and_delays_another_tenant_by_one() {
        let mut queue = Queue::default();
        let dropped: u64 = (0..6000).map(|number| queue.push("flood", 1, number)).sum();
        assert_eq!(dropped, 1000);
        assert_eq!(queue.push("quiet", 1, -1), 0);
        let sent: Vec<i32> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(sent[..3], [1000, -1, 1001]);
        assert_eq!(sent.len(), MAX_WEIGHT + 1);
    }
}
