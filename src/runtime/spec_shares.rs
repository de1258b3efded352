//! Limits the memory that the large specs of one namespace take in the cache, over all kinds.
//!
//! A spec that does not fit is replaced by the reason, and its object is then refused.

use std::collections::HashMap;

use faultline_api::size::{self, MAX_SPEC_BYTES};
use kube::ResourceExt;
use kube::api::DynamicObject;
use parking_lot::Mutex;

/// An ordinary spec takes a few kilobytes, and is always kept.
const LARGE_SPEC_BYTES: usize = 64 << 10;
/// The fields of which one is set once an object will never need its spec again.
const END_TIMES: [&str; 2] = ["finishedAt", "completionTime"];
const OVER_SHARE: &str = "the large specs in this namespace would take over 16 MiB in memory: \
    create it again when others have finished";

/// The size of each large spec that is kept, by namespace and then by UID.
#[derive(Default)]
pub struct SpecShares(Mutex<HashMap<String, HashMap<String, usize>>>);

impl SpecShares {
    /// Counts the object's spec against its namespace's share, or drops the spec.
    pub fn admit(&self, object: &mut DynamicObject) {
        self.release(object);
        let bytes = size::of_value(&object.data["spec"]);
        if bytes <= LARGE_SPEC_BYTES {
            return;
        }
        let has_ended = END_TIMES
            .iter()
            .any(|field| object.data["status"][field].is_string());
        let namespace = object.namespace().unwrap_or_default();
        let mut shares = self.0.lock();
        let used: usize = shares
            .get(&namespace)
            .map_or(0, |share| share.values().sum());
        if has_ended || used + bytes > MAX_SPEC_BYTES {
            object.data["spec"] = OVER_SHARE.into();
        } else {
            shares
                .entry(namespace)
                .or_default()
                .insert(object.uid().unwrap_or_default(), bytes);
        }
    }

    pub fn release(&self, object: &DynamicObject) {
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let mut shares = self.0.lock();
        if let Some((share, uid)) = shares.get_mut(namespace).zip(object.metadata.uid.as_ref()) {
            share.remove(uid);
            if share.is_empty() {
                shares.remove(namespace);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use faultline_api::object;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_namespace_spends_only_its_own_share_and_gets_it_back() {
        let shares = SpecShares::default();
        let admits = |namespace: &str, uid: &str, maps: usize, status: Value| {
            let spec = json!({"list": vec![json!({"a": 1}); maps]});
            let metadata = json!({"namespace": namespace, "uid": uid});
            let object = json!({"metadata": metadata, "spec": spec, "status": status});
            let mut object = serde_json::from_value(object).unwrap();
            shares.admit(&mut object);
            object::spec(&object).is_ok()
        };
        assert!(admits("a", "1", 15_000, json!({})));
        assert!(admits("a", "1", 15_000, json!({})), "an update counts once");
        assert!(!admits("a", "2", 15_000, json!({})));
        assert!(admits("a", "3", 10, json!({})));
        assert!(admits("b", "4", 15_000, json!({})));
        assert!(!admits("a", "1", 15_000, json!({"finishedAt": "now"})));
        assert!(admits("a", "2", 15_000, json!({})));
    }
}
