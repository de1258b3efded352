//! What a namespace's shield means for an experiment, wherever that lives.
//!
//! An experiment that has a target there ends for good, so removing the shield brings nothing back.
//! So does one that aims nowhere else. Any other leaves the namespace out.

use faultline_api::SHIELD;
use faultline_api::kinds::Spec;
use faultline_api::status::Record;

use crate::cluster::state::ClusterState;

/// Returns why an experiment in namespace `own` must end, if a shield demands that.
pub fn conflict(
    spec: &Spec,
    own: &str,
    records: &[Record],
    cluster: &ClusterState,
) -> Option<String> {
    let is_shielded = |namespace: &&str| cluster.is_shielded(namespace);
    let with_target = records
        .iter()
        .filter(|record| !record.gone)
        .map(|record| record.pod().0)
        .filter(is_shielded);
    let with_no_alternative = spec
        .groups()
        .map(|(_, group)| group.selector.scope(own))
        .filter(|scope| scope.iter().all(is_shielded))
        .flatten();
    with_target.chain(with_no_alternative).next().map(describe)
}

/// Returns a warning for each namespace that the spec names, and that is left out.
pub fn warnings(spec: &Spec, own: &str, cluster: &ClusterState) -> Vec<String> {
    let mut named: Vec<&str> = spec
        .groups()
        .flat_map(|(_, group)| group.selector.scope(own))
        .filter(|namespace| cluster.is_shielded(namespace))
        .collect();
    named.sort_unstable();
    named.dedup();
    let warning = |namespace| format!("{}, so its pods are left out", describe(namespace));
    named.into_iter().map(warning).collect()
}

fn describe(namespace: &str) -> String {
    format!("namespace {namespace} is shielded by its ConfigMap {SHIELD}")
}

#[cfg(test)]
mod tests {
    use faultline_api::testing::{merged, parse_spec};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_experiment_ends_if_it_has_a_target_behind_a_shield_or_aims_nowhere_else() {
        let mut cluster = ClusterState::default();
        cluster.shields.put("bank", SHIELD, "bank".into());
        let within = |names: &[&str]| json!({"mode": "all", "selector": {"namespaces": names}});
        for (own, change, targets, ends) in [
            ("shop", json!({}), &["shop/web"][..], false),
            ("bank", json!({}), &[], true),
            ("bank", within(&["shop"]), &["shop/web"], false),
            ("shop", within(&["bank"]), &[], true),
            ("shop", json!({"target": within(&["bank"])}), &[], true),
            (
                "shop",
                json!({"selector": {"pods": {"bank": ["a"]}}}),
                &[],
                true,
            ),
            ("shop", within(&["bank", "shop"]), &["shop/web"], false),
            (
                "shop",
                within(&["bank", "shop"]),
                &["shop/web", "bank/a"],
                true,
            ),
        ] {
            let base = json!({"action": "partition", "mode": "all", "selector": {}});
            let spec = parse_spec(&merged(&base, &change)).unwrap();
            let record = |id: &&str| Record {
                id: (*id).into(),
                ..Record::default()
            };
            let records: Vec<Record> = targets.iter().map(record).collect();
            assert_eq!(
                conflict(&spec, own, &records, &cluster),
                ends.then(|| describe("bank")),
                "{own} {change} {targets:?}"
            );
        }
    }
}
