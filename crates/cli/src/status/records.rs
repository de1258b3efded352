//! The rows that `faultline status` shows for an experiment's pods.

use std::collections::{BTreeMap, HashSet};

use faultline_api::selector::SOURCE;
use faultline_api::status::{Record, RecordPhase, Status};

use crate::shared::output::{Table, enum_name};

/// Adds a row for each target. A pod that both selectors chose is shown once, as a source.
pub fn add(table: &mut Table, status: &Status, one_shot: bool, max_rows: usize) {
    let groups = &status.experiment.record_groups;
    let mut keys = (status.records().iter().map(|record| &record.selector_key))
        .chain(groups.iter().map(|group| &group.selector_key));
    let has_roles = keys.any(|key| key != SOURCE && !key.is_empty());
    let mut row = |name: &str, key: &str, rest: [&str; 3]| {
        let mut cells = vec!["", name];
        cells.extend(has_roles.then_some(role(key)));
        cells.extend(rest);
        table.row(&cells);
    };

    let records = in_order(status.records());
    for record in records.iter().take(max_rows) {
        let state = state(record.phase, record.recovered_count, one_shot);
        let detail = detail(status, record);
        row(
            &record.id,
            &record.selector_key,
            [&record.node, &state, &detail],
        );
    }

    let mut packed = BTreeMap::<_, usize>::new();
    for group in groups {
        let state = state(group.phase, group.recovered_count, one_shot);
        let key = (&group.selector_key, &group.namespace, state);
        *packed.entry(key).or_default() += group.pod_uids().count();
    }
    for ((key, namespace, state), count) in packed {
        row(
            &format!("{count} more in {namespace}"),
            key,
            ["", &state, ""],
        );
    }
    if records.len() > max_rows {
        let hidden = records.len() - max_rows;
        table.line(&format!(
            "  and {hidden} more: name the experiment to see them"
        ));
    }
}

/// Returns one record for each target: first those with an error, and then the sources.
pub fn in_order(records: &[Record]) -> Vec<&Record> {
    let mut records: Vec<&Record> = records.iter().collect();
    records.sort_by_key(|record| record.selector_key != SOURCE);
    let mut seen = HashSet::new();
    records.retain(|record| seen.insert((&record.id, &record.pod_uid)));
    records.sort_by_key(|record| record.last_error.is_empty());
    records
}

pub fn role(selector_key: &str) -> &'static str {
    if selector_key == SOURCE {
        "source"
    } else {
        "target"
    }
}

/// A stored phase does not tell a pod that has recovered from one that was never injected.
pub fn state(phase: RecordPhase, recovered_count: u32, one_shot: bool) -> String {
    match phase {
        RecordPhase::Injected if one_shot => "Killed".into(),
        RecordPhase::NotInjected if recovered_count > 0 => "Recovered".into(),
        RecordPhase::Applying => "Injecting".into(),
        RecordPhase::Recovering => "Recovering".into(),
        RecordPhase::NotInjected | RecordPhase::Injected => enum_name(phase),
    }
}

pub fn detail(status: &Status, record: &Record) -> String {
    let is_target = record.selector_key != SOURCE;
    let (count, what) = match (status.matched_packets, status.hit_operations) {
        _ if !record.last_error.is_empty() => return record.last_error.clone(),
        _ if record.injected_count == 0 => return String::new(),
        // A packet is counted once, in the pod that applies the fault to it.
        _ if record.via.is_none() || (is_target && record.matched_packets == 0) => {
            return "the other end".into();
        }
        (Some(_), _) => (record.matched_packets, "packets matched"),
        (_, Some(_)) => (record.hit_operations, "file operations hit"),
        (None, None) => return String::new(),
    };
    if count == 0 && record.phase != RecordPhase::NotInjected {
        format!("no {what} yet; the count lags by up to 30 s")
    } else {
        format!("{count} {what}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_isolated_member_is_shown_once_and_reads_as_recovered_afterwards() {
        let text = |phase, recovered: u8, packets: u8| {
            let record = |(pod, key): (&str, &str)| {
                json!({
                    "id": format!("shop/{pod}"),
                    "podUID": pod,
                    "node": "n1",
                    "selectorKey": key,
                    "phase": phase,
                    "via": "Daemon",
                    "injectedCount": 1,
                    "recoveredCount": recovered,
                    "matchedPackets": if pod == "b" { packets } else { 0 },
                })
            };
            let records = [("a", ".Target"), ("b", ".Target"), ("b", ".")].map(record);
            let status =
                json!({"matchedPackets": packets, "experiment": {"containerRecords": records}});
            let mut table = Table::default();
            add(
                &mut table,
                &serde_json::from_value(status).unwrap(),
                false,
                10,
            );
            table.finish()
        };
        assert_eq!(
            text("Injected", 0, 0),
            "  shop/b  source  n1  Injected  no packets matched yet; the count lags by up to 30 s\n  \
             shop/a  target  n1  Injected  the other end\n"
        );
        assert_eq!(
            text("Not Injected", 1, 9),
            "  shop/b  source  n1  Recovered  9 packets matched\n  \
             shop/a  target  n1  Recovered  the other end\n"
        );
    }
}
