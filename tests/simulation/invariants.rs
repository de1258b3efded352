//! The invariants that must hold after every event. They read the stored JSON and the simulated
//! kernels, and share no code with the controllers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use faultline_api::values::Time;
use serde_json::Value;

use crate::api_server::Change;
use crate::cluster::Cluster;
use crate::objects::{expiry, has_finalizer, records, target_count, text, uid};
use crate::replica::LEASE;

/// How far a controller's clock may be from the API server's.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Invariants {
    /// The UIDs of experiments whose finalizer a user removed. Their faults may briefly outlast
    /// them.
    pub abandoned: BTreeSet<String>,
    /// Every pod UID or container ID that an experiment's stored status has targeted, by
    /// experiment.
    targets: BTreeMap<String, BTreeSet<String>>,
    /// The UID of each object's owner, by the object's UID.
    owners: BTreeMap<String, String>,
    /// The UID of the child that started, by its owner and its Schedule tick or Workflow step.
    runs: BTreeMap<(String, String), String>,
    /// Whether a fault took effect, a StatusCheck probed or a Task failed, which shows that the scenario tests
    /// something.
    pub saw_effect: bool,
}

impl Invariants {
    pub fn on_change(&mut self, Change { key, object, .. }: &Change) -> Result<()> {
        self.saw_effect |= key.resource == "statuschecks" && !object["status"]["records"].is_null();
        self.saw_effect |= key.resource == "pods" && object["status"]["phase"] == "Failed";
        let owner = text(&object["metadata"]["ownerReferences"][0]["uid"]);
        if !owner.is_empty() {
            self.owners.insert(uid(object).into(), owner.into());
        }
        if !owner.is_empty() && !object["status"].is_null() {
            let tick = object["metadata"]["annotations"]["faultline/scheduled-at"]
                .as_str()
                .unwrap_or(&key.name);
            let first = self
                .runs
                .entry((owner.into(), tick.into()))
                .or_insert_with(|| uid(object).into());
            ensure!(first == uid(object), "a second child runs for {tick}");
        }
        for child in object["status"]["active"].as_array().into_iter().flatten() {
            ensure!(
                self.owners[text(&child["uid"])] == uid(object),
                "adopted across UIDs: {} claims {child}",
                key.name
            );
        }
        // A container that runs in a failed pod may be killed, as the kubelet would kill it later.
        if !object["metadata"]["annotations"]["faultline/pod-failure"].is_null() {
            let id = text(&object["status"]["containerStatuses"][0]["containerID"]);
            let of_pod = self.targets.entry(uid(object).into()).or_default();
            of_pod.insert(id.trim_start_matches("sim://").into());
        }
        if records(object).is_empty() {
            return Ok(());
        }
        let is_first = !self.targets.contains_key(uid(object));
        let targets = self.targets.entry(uid(object).into()).or_default();
        for record in records(object) {
            ensure!(
                !is_first || record["injectedCount"] == 0,
                "adopted across UIDs: {} began with {record}",
                key.name
            );
            if record["phase"] != "Not Injected" {
                targets.insert(
                    text(record.get("containerID").unwrap_or(&record["podUID"]))
                        .trim_start_matches("sim://")
                        .into(),
                );
            }
        }
        ensure!(
            targets.len() <= target_count(object) || object["spec"]["followPods"] == true,
            "too many targets: {} has targeted {targets:?}",
            key.name
        );
        Ok(())
    }

    /// Checks that a stored status names the pod that a controller deleted, or the container that a
    /// daemon killed.
    pub fn on_kill(&mut self, target: &str) -> Result<()> {
        self.saw_effect = true;
        ensure!(
            self.targets
                .values()
                .any(|targets| targets.contains(target)),
            "a kill without a record: {target}"
        );
        Ok(())
    }

    /// Checks that each fault in force is recorded, is covered by a finalizer and will end in time.
    pub fn always(&mut self, cluster: &Cluster) -> Result<()> {
        let faults = cluster.faults();
        for fault in &faults {
            self.saw_effect = true;
            ensure!(
                fault.remaining.is_none_or(|remaining| remaining <= LEASE),
                "a fault outlasts its lease: {fault:?}"
            );
            if self.abandoned.contains(&fault.experiment) {
                continue;
            }
            let experiment = cluster
                .experiments()
                .find(|object| uid(object) == fault.experiment);
            let experiment = experiment
                .with_context(|| format!("a fault has outlived its experiment: {fault:?}"))?;
            let is_recorded = |record: &Value| {
                record["podUID"] == *fault.pod && record["phase"] != "Not Injected"
            };
            ensure!(
                records(experiment).iter().any(is_recorded),
                "a fault without a record: {fault:?}"
            );
            ensure!(
                has_finalizer(experiment),
                "no finalizer over a live fault: {fault:?}"
            );
            let is_late = |(remaining, expiry): (Duration, Time)| {
                cluster.now().plus(remaining)
                    > expiry.plus(MAX_CLOCK_SKEW + Duration::from_millis(2))
            };
            ensure!(
                !fault.remaining.zip(expiry(experiment)).is_some_and(is_late),
                "a fault outlasts its duration: {fault:?}"
            );
            let targets = faults
                .iter()
                .filter(|other| other.experiment == fault.experiment)
                .count();
            ensure!(
                targets <= target_count(experiment),
                "too many victims: {faults:?}"
            );
        }
        Ok(())
    }
}

/// Checks that the emergency stop has ended every node fault within 30 s. Failed pods are left to
/// convergence, since only a running controller restores them.
pub fn after_halt(cluster: &Cluster, elapsed: Duration) -> Result<()> {
    let mut faults = cluster.faults();
    faults.retain(|fault| fault.remaining.is_some());
    ensure!(
        faults.is_empty() || elapsed < Duration::from_secs(30),
        "the emergency stop is ignored: {faults:?}"
    );
    Ok(())
}
