//! Packs a status with more than 1,000 records, so that it fits in one object. The records are
//! stored as pod UIDs, grouped by the fields that they have in common.
//!
//! Unpacking takes a pod's name and node from the cache. Only the first errors are kept, because
//! every reconcile finds them again. The controllers always see unpacked records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use faultline_api::status::{Record, RecordGroup, Status};
use faultline_plan::cluster::state::ClusterState;

const MAX_UNPACKED_RECORDS: usize = 1000;
const MAX_RECORDS_WITH_ERRORS: usize = 100;

pub fn pack(mut status: Status) -> Status {
    let progress = &mut status.experiment;
    if progress.container_records.len() <= MAX_UNPACKED_RECORDS {
        return status;
    }
    let mut records = std::mem::take(&mut progress.container_records);
    // The sort key survives unpacking, so packing again gives the same status.
    records.sort_by(|a, b| {
        (&a.pod_uid, a.container(), &a.selector_key).cmp(&(
            &b.pod_uid,
            b.container(),
            &b.selector_key,
        ))
    });
    let mut groups: BTreeMap<RecordGroup, Vec<String>> = BTreeMap::new();
    for record in records {
        if !record.last_error.is_empty()
            && !record.gone
            && progress.container_records.len() < MAX_RECORDS_WITH_ERRORS
        {
            progress.container_records.push(record);
        } else {
            groups
                .entry(group_of(&record))
                .or_default()
                .push(member(&record));
        }
    }
    progress.record_groups = groups
        .into_iter()
        .map(|(group, members)| RecordGroup {
            members: members.join(" "),
            ..group
        })
        .collect();
    status
}

fn group_of(record: &Record) -> RecordGroup {
    RecordGroup {
        namespace: record.pod().0.into(),
        container: record.container().unwrap_or_default().into(),
        selector_key: record.selector_key.clone(),
        phase: record.phase,
        images: record.images.clone(),
        via: record.via,
        gone: record.gone,
        injected_count: record.injected_count,
        recovered_count: record.recovered_count,
        unmatched: record.unmatched.clone(),
        members: String::new(),
    }
}

fn member(record: &Record) -> String {
    let count = |count: u64| {
        if count == 0 {
            String::new()
        } else {
            count.to_string()
        }
    };
    let matched = count(record.matched_packets);
    let overflowed = count(record.overflowed_packets);
    [
        &*record.pod_uid,
        &matched,
        &overflowed,
        &record.container_id,
        &count(record.hit_operations),
    ]
    .join(",")
    .trim_end_matches(',')
    .into()
}

pub fn unpack(mut status: Status, cluster: &ClusterState) -> Status {
    let groups = std::mem::take(&mut status.experiment.record_groups);
    let namespaces: BTreeSet<&str> = groups.iter().map(|group| &*group.namespace).collect();
    let pods: HashMap<&str, _> = namespaces
        .into_iter()
        .flat_map(|namespace| cluster.pods.within(namespace))
        .map(|(_, pod)| (&*pod.uid, pod))
        .collect();
    for group in &groups {
        let records = group.records(|uid| pods.get(uid).map(|pod| (&*pod.name, &*pod.node)));
        status.experiment.container_records.extend(records);
    }
    status
}

#[cfg(test)]
mod tests {
    use faultline_api::status::{Channel, RecordPhase};
    use faultline_plan::safety::{MAX_CONTAINERS, MAX_TARGETS};
    use faultline_plan::testing::{add_pod, pod};
    use serde_json::json;

    use super::*;

    /// Every pod has the longest possible name and a node of its own, and every record has `error`.
    fn large_status(count: u32, container: Option<&str>, error: &str) -> (Status, ClusterState) {
        let mut status = Status::default();
        let mut cluster = ClusterState::default();
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..count {
            let name = format!("{number:0253}");
            let uid = format!("{number:036}");
            let node = format!("{number:063}");
            add_pod(
                &mut cluster,
                pod(
                    &name,
                    &json!({"metadata": {"uid": uid}, "spec": {"nodeName": node}}),
                ),
            );
            status.experiment.container_records.push(Record {
                id: ["shop", &name]
                    .into_iter()
                    .chain(container)
                    .collect::<Vec<_>>()
                    .join("/"),
                selector_key: ".".into(),
                phase: random
                    .choice([RecordPhase::Applying, RecordPhase::Injected])
                    .unwrap(),
                pod_uid: uid,
                node,
                container_id: container
                    .map(|_| format!("containerd://{number:064}"))
                    .unwrap_or_default(),
                via: Some(Channel::Daemon),
                last_error: error.into(),
                injected_count: random.u32(..9),
                matched_packets: random.u64(..1 << 40),
                overflowed_packets: random.u64(..2) << 30,
                ..Record::default()
            });
        }
        // A fault counts packets or file operations, and never both.
        let records = status.experiment.container_records.iter_mut();
        for record in records.filter(|_| container.is_some()).step_by(2) {
            record.hit_operations = std::mem::take(&mut record.matched_packets);
        }
        (status, cluster)
    }

    #[test]
    fn the_most_targets_fit_in_three_quarters_of_a_mebibyte() {
        for (count, container) in [(MAX_TARGETS, None), (MAX_CONTAINERS, Some("app"))] {
            let (status, cluster) = large_status(count, container, &"x".repeat(240));
            let packed = pack(status);
            assert!(
                json!(packed).to_string().len() < 768 << 10,
                "{}",
                json!(packed).to_string().len()
            );
            assert_eq!(packed.records().len(), MAX_RECORDS_WITH_ERRORS);
            assert!(
                pack(unpack(packed.clone(), &cluster)) == packed,
                "it would be written for ever"
            );
        }
    }

    #[test]
    fn records_come_back_as_they_were() {
        for (count, container) in [(1000, None), (1001, None), (1001, Some("app"))] {
            let (status, cluster) = large_status(count, container, "");
            let packed = pack(status.clone());
            assert_eq!(packed.records().is_empty(), count > 1000);
            let mut unpacked = unpack(packed, &cluster);
            unpacked
                .experiment
                .container_records
                .sort_by(|a, b| a.id.cmp(&b.id));
            assert!(unpacked == status);
        }
    }
}
