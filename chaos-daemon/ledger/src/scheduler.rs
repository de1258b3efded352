//! Divides the threads and the time of one request between the tenants.
//!
//! Pods are worked on in parallel. The faults of one pod are worked on in turn, since they stack on
//! each other.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use crate::entry::Entry;

type PodQueue<'a> = VecDeque<&'a mut Entry>;

#[derive(Default)]
struct Tenant<'a> {
    /// The pods that have work left, and that no thread is working on.
    pods: VecDeque<PodQueue<'a>>,
    busy_threads: usize,
    started: usize,
}

/// Calls `work` for the entries, which must be ordered with the most urgent first.
///
/// Once `is_late` is true, only a tenant that has had no turn starts anything more.
pub fn run(
    threads: usize,
    entries: Vec<&mut Entry>,
    is_late: impl Fn() -> bool + Sync,
    work: impl Fn(&mut Entry) + Sync,
) {
    let tenants = by_tenant(entries);
    let threads = threads.min(tenants.iter().map(|tenant| tenant.pods.len()).sum());
    let tenants = Mutex::new(tenants);
    let next = || {
        let is_late = is_late();
        let mut tenants = tenants.lock();
        // A tenant with slow work has more busy threads, so a free thread goes to another.
        let (index, tenant) = tenants
            .iter_mut()
            .enumerate()
            .filter(|(_, tenant)| !tenant.pods.is_empty() && (tenant.started == 0 || !is_late))
            .min_by_key(|(_, tenant)| (tenant.busy_threads, tenant.started))?;
        tenant.busy_threads += 1;
        tenant.started += 1;
        Some((index, tenant.pods.pop_front()?))
    };
    let take_turns = || {
        while let Some((index, mut pod)) = next() {
            pod.pop_front().map(&work);
            let tenant = &mut tenants.lock()[index];
            tenant.busy_threads -= 1;
            tenant.pods.extend((!pod.is_empty()).then_some(pod));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be started, the calling thread does all the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
}

/// Groups the entries by pod, and gives each pod to the tenant of its most urgent entry.
fn by_tenant(entries: Vec<&mut Entry>) -> Vec<Tenant<'_>> {
    // Tenants that have faults on the same pod take turns there too.
    let mut counts: BTreeMap<(String, String), usize> = BTreeMap::new();
    let mut ranked = Vec::new();
    for entry in entries {
        let count = counts
            .entry((entry.tenant().into(), entry.pod_uid().into()))
            .or_default();
        *count += 1;
        ranked.push((*count, entry));
    }
    ranked.sort_by_key(|(rank, _)| *rank);

    let mut tenants: BTreeMap<String, Tenant> = BTreeMap::new();
    let mut places: BTreeMap<String, (String, usize)> = BTreeMap::new();
    for (_, entry) in ranked {
        let (tenant, position) = places.entry(entry.pod_uid().into()).or_insert_with(|| {
            let pods = &mut tenants.entry(entry.tenant().into()).or_default().pods;
            pods.push_back(PodQueue::new());
            (entry.tenant().into(), pods.len() - 1)
        });
        tenants.entry(tenant.clone()).or_default().pods[*position].push_back(entry);
    }
    tenants.into_values().collect()
}
