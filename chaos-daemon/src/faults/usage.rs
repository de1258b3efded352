//! Counts what the faults of each tenant, or of each pod, use of one of the node's resources.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    pub claims: u64,
    pub bytes: u64,
}

#[derive(Clone, Default)]
pub struct Usage(Arc<Mutex<HashMap<String, Total>>>);

/// One fault's part of its owner's total. Dropping it gives that part back.
pub struct Claim {
    usage: Usage,
    owner: String,
    pub bytes: u64,
}

impl Usage {
    pub fn claim(&self, owner: &str) -> Claim {
        self.0.lock().entry(owner.into()).or_default().claims += 1;
        Claim {
            usage: self.clone(),
            owner: owner.into(),
            bytes: 0,
        }
    }
}

impl Claim {
    pub fn total(&self) -> Total {
        self.usage
            .0
            .lock()
            .get(&self.owner)
            .copied()
            .unwrap_or_default()
    }

    /// Sets this claim's bytes, from what the owner's other claims use.
    pub fn set(&mut self, bytes: impl FnOnce(u64) -> u64) {
        let mut totals = self.usage.0.lock();
        let total = totals.entry(self.owner.clone()).or_default();
        total.bytes -= self.bytes;
        self.bytes = bytes(total.bytes);
        total.bytes += self.bytes;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut totals = self.usage.0.lock();
        if let Some(total) = totals.get_mut(&self.owner) {
            total.bytes -= self.bytes;
            total.claims -= 1;
            if total.claims == 0 {
                totals.remove(&self.owner);
            }
        }
    }
}
